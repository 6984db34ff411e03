"""Splits strings into a sparse matrix of tokens."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from tfrewrite.passes.repairs import indexing as ix
from tfrewrite.passes.text.forms import matching
from tfrewrite.passes.text.forms.matching import Stretches
from tfrewrite.passes.text.forms.registry import form
from tfrewrite.passes.text.forms.slicing import WHITESPACE
from tfrewrite.passes.text.values import Rows, Text, bytes_of, is_among, pool_of, spans_of, spread


@form("StringSplit", constants={1: "delimiter"})
def split_at_bytes(text: Text, delimiters: bytes, *, skip_empty: bool) -> list[Any]:
    """Each of the delimiter's bytes splits. Without any, each byte is a token."""
    data, splits = rows = bytes_of(text)
    if not delimiters:
        places = tf.range(splits[-1])
        return _sparse(rows, Stretches(places, places + 1, splits), is_packed=True)
    if skip_empty:
        return _sparse(rows, matching.runs(~is_among(data, delimiters), splits))
    tokens = matching.between(matching.singles(is_among(data, delimiters), splits), splits)
    return _sparse(rows, tokens.where(spread(ix.lengths_of(splits), tokens.splits) > 0))


@form("StringSplitV2", constants={1: "separator"})
def split(text: Text, separator: bytes, *, maxsplit: int) -> list[Any]:
    data, splits = rows = bytes_of(text)
    if maxsplit == 0:
        return _sparse(rows, Stretches(splits[:-1], splits[1:], tf.range(ix.size(splits))))
    if separator:
        matches = matching.of_literal(rows, separator)
        return _sparse(rows, matching.between(matches.first(maxsplit) if maxsplit > 0 else matches, splits))
    words = matching.runs(is_among(data, [byte for byte in range(256) if byte not in WHITESPACE]), splits)
    return _sparse(rows, _with_rest(words, splits, maxsplit) if maxsplit > 0 else words)


def _with_rest(words: Stretches, splits: Any, limit: int) -> Stretches:
    """Behind `limit` words comes the rest of the string from the next word on, even if there is none."""
    counts = ix.lengths_of(words.splits)
    own = ix.splits_of(tf.where(counts >= limit, limit + 1, counts))
    strings, columns = ix.rows_of(own)
    places, string_ends = tf.gather(words.splits, strings) + columns, tf.gather(splits, strings + 1)
    starts, ends = (tf.gather(ix.with_spare_row(each), places) for each in (words.starts, words.ends))
    is_word = places < tf.gather(words.splits, strings + 1)
    return Stretches(tf.where(is_word, starts, string_ends), tf.where(columns < limit, ends, string_ends), own)


def _sparse(rows: Rows, tokens: Stretches, is_packed: bool = False) -> list[Any]:
    counts = ix.lengths_of(tokens.splits)
    values = Text(spans_of(tokens.starts, tokens.ends - tokens.starts), pool_of(rows.data), is_packed)
    shape = tf.stack([ix.size(counts), ix.largest(ix.with_spare_row(counts))])
    return [ix.int64(tf.stack(ix.rows_of(tokens.splits), 1)), values, ix.int64(shape)]
