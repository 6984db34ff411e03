"""Reductions over segments of rows."""

from __future__ import annotations

import re
from typing import Any

import tensorflow as tf

from tfrewrite.ops import Tensor
from tfrewrite.ops import indexing as ix
from tfrewrite.ops.control import failing_if, repeat_while
from tfrewrite.ops.shapes import size_of
from tfrewrite.passes.rule import RuleSet, has_plain_operands

RULES = RuleSet(traced=True, only_if=has_plain_operands)

_KINDS = ("Sum", "Prod", "Max", "Min")
_SPARSE_OPS = ("SparseSegmentSum", "SparseSegmentMean", "SparseSegmentSqrtN")


def _kind(op: str) -> str:
    return str(re.findall("Sum|Prod|Max|Min|Mean|SqrtN", op)[0])


def _sorted_ids(ids: Tensor) -> Tensor:
    ids = ix.int32(ix.flat(ids))
    return failing_if(ix.lengths_of(tf.concat([[0], ids], 0)) < 0, ids)


def _scaled(kind: str, rows: Tensor, counts: Tensor) -> Tensor:
    if kind == "Sum":
        return rows
    counts = ix.per_row(tf.maximum(counts, 1), rows)
    if rows.dtype.is_integer:  # rounds towards zero
        wide, counts = ix.int64(rows), ix.int64(counts)
        return tf.cast(ix.quotient(tf.where(wide < 0, wide + counts - 1, wide), counts), rows.dtype)
    counts = tf.cast(counts, rows.dtype)
    return rows / (tf.sqrt(counts) if kind == "SqrtN" else counts)


def _reduced(kind: str, data: Tensor, ids: Tensor, count: Tensor) -> Tensor:
    if kind in ("Max", "Min"):
        return ix.extremes(kind, data, ids, count)
    if kind in ("Sum", "Prod"):
        return ix.combined(kind, data, ids, count)
    return _scaled(kind, ix.combined("Sum", data, ids, count), ix.counts(ids, count))


@RULES.add(
    *("SegmentSum", "SegmentProd", "SegmentMax", "SegmentMin", "SegmentMean"),
    action="replaced by an unsorted segment op",
    when="LiteRT's own SegmentSum fails on an empty segment.",
    error=1e-6,
)
def sorted_segments(data: Tensor, ids: Tensor, *, op: str) -> Tensor:
    ids = _sorted_ids(ids)
    return _reduced(_kind(op), data, ids, ix.largest(ids, -1) + 1)


@RULES.add(*(f"Segment{kind}V2" for kind in _KINDS), action="replaced by an unsorted segment op", error=1e-6)
def counted_segments(data: Tensor, ids: Tensor, count: Tensor, *, op: str) -> Tensor:
    return ix.combined(_kind(op), data, ix.int32(ids), ix.scalar(count))


@RULES.add(
    *(f"UnsortedSegment{kind}" for kind in _KINDS), action="replaced by ScatterNd, or a sort and a scan", when="int64"
)
def int64_segments(data: Tensor, ids: Tensor, count: Tensor, *, op: str) -> Tensor:
    if data.dtype != tf.int64:
        return None
    kind, count = _kind(op), ix.scalar(count)
    data = ix.rows_for(ids, data)
    ids = ix.int32(ix.flat(ids))
    kept = ix.places(ids >= 0)
    if kind == "Sum":
        shape = tf.concat([[count], tf.shape(data)[1:]], 0)
        sums = tf.scatter_nd(tf.expand_dims(tf.gather(ids, kept), 1), tf.gather(data, kept), shape)
        return ix.reshape_leading(sums, 1, [count])
    join = {"Prod": tf.multiply, "Max": tf.maximum, "Min": tf.minimum}[kind]
    order = tf.gather(kept, ix.ascending(tf.gather(ids, kept)))
    ids, rows = tf.gather(ids, order), tf.gather(data, order)
    here = tf.range(size_of(ids))

    def double(reach: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Each row comes to stand for twice as many of those that follow it in its segment."""
        there = tf.minimum(here + reach, size_of(ids) - 1)
        joins = tf.equal(there, here + reach) & tf.equal(tf.gather(ids, there), ids)
        return reach * 2, tf.where(ix.per_row(joins, rows), join(rows, tf.gather(rows, there)), rows)

    (rows,) = repeat_while(lambda reach: reach < size_of(ids), double, tf.constant(1), rows)
    neutral = tf.constant({"Prod": 1, "Max": tf.int64.min, "Min": tf.int64.max}[kind], tf.int64)
    return tf.gather(ix.with_spare_row(rows, neutral), ix.first_places(ids, count))


@RULES.add(
    *_SPARSE_OPS,
    *(f"{op}WithNumSegments" for op in _SPARSE_OPS),
    action="replaced by Gather and UnsortedSegmentSum",
    error=1e-6,
)
def sparse_segments(data: Tensor, indices: Tensor, ids: Tensor, count: Tensor = None, *, op: str) -> Tensor:
    ids = _sorted_ids(ids)
    count = ix.largest(ids, -1) + 1 if count is None else ix.scalar(count)
    return _reduced(_kind(op), tf.gather(data, ix.int32(ix.flat(indices))), ids, count)


@RULES.add(
    *(f"{op}Grad{version}" for op in _SPARSE_OPS for version in ("", "V2")),
    action="replaced by Gather and UnsortedSegmentSum",
    error=1e-6,
)
def sparse_segment_gradients(gradient: Tensor, indices: Tensor, ids: Tensor, count: Tensor, *, op: str) -> Tensor:
    ids, count = ix.int32(ix.flat(ids)), ix.scalar(count)
    rows = tf.gather(_scaled(_kind(op), gradient, ix.counts(ids, size_of(gradient))), ids)
    targets = ix.within(ix.int32(ix.flat(indices)), count)
    if not op.endswith("V2"):
        return ix.combined("Sum", rows, targets, count)
    numbers, firsts = ix.sorted_groups(targets)
    return ix.combined("Sum", rows, numbers, size_of(firsts)), tf.gather(indices, firsts)


@RULES.add("DynamicPartition", action="replaced by a sort and Gather")
def dynamic_partition(data: Tensor, partitions: Tensor, *, num_partitions: int) -> Tensor:
    rows = ix.rows_for(partitions, data)
    ids = ix.within(ix.flat(partitions), num_partitions)
    if num_partitions <= 8:  # a pass for each is then quicker than a sort
        return [tf.gather(rows, ix.places(tf.equal(ids, each))) for each in range(num_partitions)]
    order, splits = ix.ascending(ids), ix.splits_of(ix.counts(ids, num_partitions))
    return [tf.gather(rows, order[splits[each] : splits[each + 1]]) for each in range(num_partitions)]


@RULES.add("AccumulateNV2", action="replaced by AddV2", error=1e-6)
def accumulate_n(terms: list[Any]) -> Any:
    return sum(terms[1:], terms[0])


@RULES.add("ParallelConcat", action="replaced by ConcatV2")
def parallel_concat(rows: list[Tensor]) -> Tensor:
    return tf.concat(rows, 0)
