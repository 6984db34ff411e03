"""Splits strings into a sparse matrix of tokens."""

from __future__ import annotations

import tensorflow as tf

from tfrewrite.ops import Tensor
from tfrewrite.ops import indexing as ix
from tfrewrite.ops.shapes import size_of
from tfrewrite.passes.text.rules import finders
from tfrewrite.passes.text.rules.finders import Stretches
from tfrewrite.passes.text.rules.registry import RULES
from tfrewrite.passes.text.rules.substrings import WHITESPACE
from tfrewrite.passes.text.values import Rows, Text, bytes_of, is_among, pool_of, spans_of, spread


@RULES.add("StringSplit", constants={1: "delimiter"})
def split_at_bytes(text: Text, delimiters: bytes, *, skip_empty: bool) -> list[Tensor]:
    """Each of the delimiter's bytes splits. Without any, each byte is a token."""
    data, splits = rows = bytes_of(text)
    if not delimiters:
        places = tf.range(splits[-1])
        return _sparse(rows, Stretches(places, places + 1, splits), is_packed=True)
    if skip_empty:
        return _sparse(rows, finders.runs(~is_among(data, delimiters), splits))
    tokens = finders.between(finders.singles(is_among(data, delimiters), splits), splits)
    return _sparse(rows, tokens.where(spread(ix.lengths_of(splits), tokens.splits) > 0))


@RULES.add("StringSplitV2", constants={1: "separator"})
def split(text: Text, separator: bytes, *, maxsplit: int) -> list[Tensor]:
    data, splits = rows = bytes_of(text)
    if maxsplit == 0:
        return _sparse(rows, Stretches(splits[:-1], splits[1:], tf.range(size_of(splits))))
    if separator:
        matches = finders.of_literal(rows, separator)
        return _sparse(rows, finders.between(matches.first(maxsplit) if maxsplit > 0 else matches, splits))
    words = finders.runs(is_among(data, [byte for byte in range(256) if byte not in WHITESPACE]), splits)
    return _sparse(rows, _with_rest(words, splits, maxsplit) if maxsplit > 0 else words)


def _with_rest(words: Stretches, splits: Tensor, limit: int) -> Stretches:
    """Behind `limit` words comes the rest of the string from the next word on, even if there is none."""
    counts = ix.lengths_of(words.splits)
    own = ix.splits_of(tf.where(counts >= limit, limit + 1, counts))
    strings, columns = ix.rows_of(own)
    places, string_ends = tf.gather(words.splits, strings) + columns, tf.gather(splits, strings + 1)
    starts, ends = (tf.gather(ix.with_spare_row(each), places) for each in (words.starts, words.ends))
    is_word = places < tf.gather(words.splits, strings + 1)
    return Stretches(tf.where(is_word, starts, string_ends), tf.where(columns < limit, ends, string_ends), own)


def _sparse(rows: Rows, tokens: Stretches, is_packed: bool = False) -> list[Tensor]:
    counts = ix.lengths_of(tokens.splits)
    values = Text(spans_of(tokens.starts, tokens.ends - tokens.starts), pool_of(rows.data), is_packed)
    shape = tf.stack([size_of(counts), ix.largest(ix.with_spare_row(counts))])
    return [ix.int64(tf.stack(ix.rows_of(tokens.splits), 1)), values, ix.int64(shape)]
