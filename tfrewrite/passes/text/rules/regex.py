"""Regular expressions."""

from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow as tf

from tfrewrite.ops import Tensor
from tfrewrite.ops import indexing as ix
from tfrewrite.passes.text.rules import finders, patterns
from tfrewrite.passes.text.rules.finders import Stretches
from tfrewrite.passes.text.rules.registry import RULES
from tfrewrite.passes.text.values import (
    Rows,
    Text,
    ahead,
    bytes_of,
    filtered,
    is_first,
    row_sums,
    shaped,
    sliced,
    text_from,
    translated,
)


def _matches(rows: Rows, pattern: patterns.Pattern) -> Stretches:
    if pattern.members is None:
        return finders.of_literal(rows, pattern.literal)
    return finders.of_class(rows, pattern.members, pattern.repeats)


@RULES.add("StaticRegexReplace")
def replace(text: Text, *, pattern: bytes, rewrite: bytes, replace_global: bool, seconds: float) -> Text:
    parsed, rows = patterns.parse(pattern, seconds), bytes_of(text)
    if replace_global and not rewrite and parsed.members is not None and finders.is_ascii(parsed.members):
        return text_from(filtered(rows, translated(rows.data, ~parsed.members[:256])), text.spans)
    matches = _matches(rows, parsed)
    kept = finders.between(matches if replace_global else matches.first(1), rows.splits)
    return text_from(_interleaved(rows.data, kept, patterns.replacement_parts(rewrite, parsed)), text.spans)


def _interleaved(data: Tensor, kept: Stretches, parts: list[bytes]) -> Rows:
    """Puts the parts, joined by what was matched, behind each kept stretch but a string's last."""
    added = b"".join(parts)
    has_match = tf.cast(~is_first(kept.splits)[1:], tf.int32)
    match = (kept.ends + len(added), (ahead(kept.starts, 1) - kept.ends) * has_match)
    pieces, offset = [(kept.starts + len(added), kept.ends - kept.starts)], 0
    for index, part in enumerate(parts):
        pieces += [match] * (index > 0) + [(has_match * offset, has_match * len(part))] * bool(part)
        offset += len(part)
    pool = ix.with_spare_row(tf.concat([np.frombuffer(added, np.uint8), data], 0) if added else data)
    joined, edges = sliced(pool, *(ix.flat(tf.stack(column, 1)) for column in zip(*pieces)))
    return Rows(joined, tf.gather(edges, kept.splits * len(pieces)))


@RULES.add("RegexReplace", constants={1: "pattern", 2: "replacement"})
def replace_given(text: Text, pattern: bytes, rewrite: bytes, *, replace_global: bool, seconds: float) -> Text:
    return replace(text, pattern=pattern, rewrite=rewrite, replace_global=replace_global, seconds=seconds)


@RULES.add("StaticRegexFullMatch")
def full_match(text: Text, *, pattern: bytes, seconds: float) -> Tensor:
    rows = bytes_of(text)
    matches = _matches(rows, patterns.parse(pattern, seconds))
    is_covered = tf.equal(row_sums(matches.ends - matches.starts, matches.splits), ix.lengths_of(rows.splits))
    return shaped(is_covered & tf.equal(ix.lengths_of(matches.splits), 1), text.spans)


@RULES.add("RegexFullMatch", constants={1: "pattern"})
def full_match_given(text: Text, pattern: bytes, *, seconds: float) -> Any:
    return full_match(text, pattern=pattern, seconds=seconds)
