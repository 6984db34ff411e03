"""Lengths and parts of strings. A part is a shorter span of the same bytes."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from tfrewrite.ops import Tensor
from tfrewrite.ops import indexing as ix
from tfrewrite.ops.control import failing_if
from tfrewrite.passes.text.rules.registry import RULES
from tfrewrite.passes.text.rules.utf8 import TRAILING_BYTES
from tfrewrite.passes.text.values import (
    Text,
    bounds,
    broadcast,
    bytes_of,
    is_among,
    is_first,
    pool_of,
    row_sums,
    shaped,
    spans_of,
    totals_before,
)

WHITESPACE = b" \t\n\v\f\r"


@RULES.add("StringLength")
def length(text: Text, *, unit: bytes) -> Any:
    if unit == b"BYTE":
        return shaped(bounds(text.spans)[1], text.spans)
    data, splits = bytes_of(text)
    return shaped(row_sums(~is_among(data, TRAILING_BYTES), splits), text.spans)


@RULES.add("StringStrip")
def strip(text: Text) -> Text:
    data, splits = bytes_of(text)
    is_solid = ~is_among(data, WHITESPACE)
    solid, before = ix.with_spare_row(ix.places(is_solid)), totals_before(is_solid, splits)
    starts, lasts = tf.gather(solid, before[:-1]), tf.gather(solid, tf.maximum(before[1:] - 1, 0))
    lengths = tf.where(ix.lengths_of(before) > 0, lasts + 1 - starts, 0)
    return Text(shaped(spans_of(starts, lengths), text.spans), pool_of(data))


@RULES.add("Substr")
def substring(text: Text, position: Tensor, count: Tensor, *, unit: bytes) -> Text:
    spans, position, count = broadcast(text.spans, ix.int32(position), ix.int32(count))
    position, count = ix.flat(position), ix.flat(count)
    if unit == b"BYTE":
        starts, lengths = bounds(spans)
        skipped, taken = _within(position, tf.where(count < 0, lengths, count), lengths)
        return Text(shaped(spans_of(starts + skipped, taken), spans), text.pool)
    data, splits = bytes_of(Text(spans, text.pool))
    is_edge = tf.concat([~is_among(data, TRAILING_BYTES), [True]], 0) | is_first(splits)
    edges, before = ix.places(is_edge), totals_before(is_edge, splits)
    skipped, taken = _within(position, tf.maximum(count, 0), ix.lengths_of(before))
    starts, ends = (tf.gather(edges, before[:-1] + each) for each in (skipped, skipped + taken))
    return Text(shaped(spans_of(starts, ends - starts), spans), pool_of(data))


def _within(position: Tensor, count: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    """A negative position counts from the end. One outside the string is an error, and the count is cut to fit."""
    skipped = tf.where(position < 0, position + lengths, position)
    skipped = failing_if((skipped < 0) | (skipped > lengths), skipped)
    return skipped, tf.minimum(count, lengths - skipped)
