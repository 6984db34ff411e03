"""Lower and upper case."""

from __future__ import annotations

import numpy as np
import tensorflow as tf

from tfrewrite.ops import Tensor
from tfrewrite.ops.shapes import size_of
from tfrewrite.passes.text.rules import unicode_tables, utf8
from tfrewrite.passes.text.rules.registry import RULES
from tfrewrite.passes.text.values import (
    Rows,
    Text,
    ahead,
    bytes_of,
    filtered,
    is_first,
    packed,
    sliced,
    text_from,
    translated,
)
from tfrewrite.support.diagnostics import Declined

_REPLACEMENT_CHARACTER = 0xFFFD


@RULES.add("StringLower", "StringUpper")
def change_case(text: Text, *, op: str, encoding: bytes, seconds: float) -> Text:
    if not encoding:
        change = bytes.lower if op == "StringLower" else bytes.upper
        text = text if text.is_packed else packed(text)
        return text._replace(pool=translated(text.pool, np.frombuffer(change(bytes(range(256))), np.uint8)))
    if encoding != b"utf-8":
        raise Declined(f"its encoding is {encoding.decode(errors='replace')}, which TensorFlow refuses too")
    casing = unicode_tables.casing(op, seconds)
    codes, _, splits = utf8.decoded(bytes_of(text))
    codes = tf.where(codes < 0, _REPLACEMENT_CHARACTER, codes)
    if op == "StringLower":
        codes = _with_final_sigmas(Rows(codes, splits), casing)
    return text_from(utf8.encoded(_mapped(Rows(codes, splits), casing.changes)), text.spans)


def _mapped(rows: Rows, changes: dict[int, str]) -> Rows:
    """A character may become several."""
    old = np.array([-1, *changes], np.int32)
    new = np.array([ord(each) for text in changes.values() for each in text], np.int32)
    sizes = np.array([0, *map(len, changes.values())], np.int32)
    places = utf8.count_up_to(rows.data, old[1:])
    changes_here = tf.equal(tf.gather(old, places), rows.data)
    own = tf.range(size_of(rows.data)) + new.size
    starts = tf.where(changes_here, tf.gather(np.cumsum(sizes, dtype=np.int32) - sizes, places), own)
    data, edges = sliced(tf.concat([new, rows.data], 0), starts, tf.where(changes_here, tf.gather(sizes, places), 1))
    return Rows(data, tf.gather(edges, rows.splits))


def _with_final_sigmas(rows: Rows, casing: unicode_tables.Casing) -> Tensor:
    """A capital sigma has another small form where it follows a letter and no letter follows it."""
    counts = ~utf8.is_in_set(rows.data, casing.skipped)
    codes, splits = filtered(rows, counts)
    is_letter, starts_string = utf8.is_in_set(codes, casing.cased), is_first(splits)
    is_final = ahead(is_letter, -1) & ~starts_string[:-1] & ~(ahead(is_letter, 1) & ~starts_string[1:])
    is_final = tf.gather(tf.concat([[False], is_final], 0), tf.cumsum(tf.cast(counts, tf.int32)))
    return tf.where(
        is_final & tf.equal(rows.data, ord(unicode_tables.SIGMA)), ord(unicode_tables.FINAL_SIGMA), rows.data
    )
