"""Equality of strings. A hash may find a candidate, but only the bytes decide."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from tfrewrite.ops import Tensor
from tfrewrite.ops import indexing as ix
from tfrewrite.ops.control import failing_if
from tfrewrite.ops.shapes import size_of
from tfrewrite.passes.text.rules.hashes import fingerprints
from tfrewrite.passes.text.rules.registry import RULES
from tfrewrite.passes.text.values import Text, bounds, broadcast, counting_from, row_sums, shaped


def agree(first: Tensor, second: Tensor, splits: Tensor) -> Tensor:
    """For each row of two vectors of bytes, whether it is the same in both."""
    return ~tf.cast(row_sums(tf.cast(tf.bitwise.bitwise_xor(first, second), tf.bool), splits), tf.bool)


def are_equal(first: Text, second: Text) -> Tensor:
    for one, other in ((first, second), (second, first)):
        if one.spans.shape.rank == 0 and tf.get_static_value(one.spans) == 0:  # the usual mask
            return shaped(~tf.cast(bounds(other.spans)[1], tf.bool), other.spans)
    spans = broadcast(first.spans, second.spans)
    (starts, lengths), (other_starts, other_lengths) = map(bounds, spans)
    is_as_long = tf.equal(lengths, other_lengths)
    splits = ix.splits_of(lengths * tf.cast(is_as_long, tf.int32))
    data = tf.gather(first.pool, counting_from(starts, splits))
    return shaped(
        is_as_long & agree(data, tf.gather(second.pool, counting_from(other_starts, splits)), splits), spans[0]
    )


@RULES.add("Equal", "NotEqual")
def equal(first: Text, second: Text, *, op: str) -> Any:
    return are_equal(first, second) if op == "Equal" else ~are_equal(first, second)


@RULES.add("Unique", "UniqueWithCounts")
def unique(text: Text, *, op: str, out_idx: tf.DType) -> list[Tensor]:
    """Two strings that share a 64-bit fingerprint are an error at run time."""
    ids, firsts = ix.groups(fingerprints(text))
    spans = ix.with_spare_row(ix.flat(text.spans))
    is_same = are_equal(text, Text(tf.gather(spans, tf.gather(ix.with_spare_row(firsts), ids)), text.pool))
    ids, firsts = (failing_if(~is_same, each) for each in (ids, firsts))
    results = [Text(tf.gather(spans, firsts), text.pool), tf.cast(ids, out_idx)]
    return [*results, tf.cast(ix.counts(ids, size_of(firsts)), out_idx)] if "Counts" in op else results
