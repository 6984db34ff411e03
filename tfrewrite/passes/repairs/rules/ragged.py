"""Ops on the row splits and values of ragged tensors."""

from __future__ import annotations

import math

import tensorflow as tf

from tfrewrite.ops import Tensor
from tfrewrite.ops import indexing as ix
from tfrewrite.ops.control import failing_if
from tfrewrite.ops.shapes import rank_of, size_of, sizes
from tfrewrite.passes.rule import RuleSet, has_plain_operands
from tfrewrite.support.diagnostics import Declined

RULES = RuleSet(traced=True, only_if=has_plain_operands)


def _checked(splits: Tensor) -> Tensor:
    splits = ix.int32(ix.flat(splits))
    return failing_if(ix.lengths_of(tf.concat([[0], splits], 0)) < 0, splits)


@RULES.add(
    "RaggedRange",
    action="replaced by Cumsum and Gather",
    when="Floats are start + i * delta. TensorFlow adds delta up, and so drifts from that over a long row.",
    error=1e-5,
)
def ragged_range(starts: Tensor, limits: Tensor, deltas: Tensor, *, Tsplits: tf.DType) -> Tensor:
    starts, limits, deltas = map(ix.flat, (starts, limits, failing_if(tf.equal(deltas, 0), deltas)))
    spans = limits - starts
    if spans.dtype.is_floating:
        # The converter would multiply by the reciprocal of a constant, which may round to another length.
        lengths = tf.cast(
            tf.math.ceil(tf.maximum(spans / tf.where(tf.equal(spans, spans), deltas, spans), 0)), tf.int32
        )
    else:
        lengths = ix.int32(tf.maximum(-ix.quotient(ix.int64(starts) - ix.int64(limits), ix.int64(deltas)), 0))
    splits = ix.splits_of(lengths)
    rows, steps = ix.rows_of(splits)
    start, delta = (tf.gather(each, tf.minimum(rows, size_of(each) - 1)) for each in (starts, deltas))
    return tf.cast(splits, Tsplits), start + tf.cast(steps, start.dtype) * delta


@RULES.add("RaggedGather", action="replaced by Cumsum and Gather")
def ragged_gather(nested: list[Tensor], values: Tensor, indices: Tensor) -> Tensor:
    rank_of(indices, "indices")
    shape, chosen = sizes(indices), ix.within(ix.int32(ix.flat(indices)), size_of(nested[0]) - 1)
    results = [tf.range(math.prod(shape[:axis]) + 1) * shape[axis] for axis in range(1, len(shape))]
    for splits in map(_checked, nested):
        starts = tf.gather(splits, chosen)
        results.append(ix.splits_of(tf.gather(splits, chosen + 1) - starts))
        rows, steps = ix.rows_of(results[-1])
        chosen = tf.gather(starts, rows) + steps
    return [tf.cast(each, nested[0].dtype) for each in results], tf.gather(values, chosen)


@RULES.add("RaggedTensorToSparse", action="replaced by Cumsum and Gather")
def ragged_tensor_to_sparse(nested: list[Tensor], values: Tensor) -> Tensor:
    rank_of(values, "values")
    nested, (count, *inner) = list(map(_checked, nested)), sizes(values)
    shape = [size_of(nested[0]) - 1, *(ix.largest(ix.lengths_of(splits)) for splits in nested), *inner]
    places, columns = failing_if(tf.not_equal(nested[-1][-1], count), tf.range(tf.size(values))), []
    for extent in reversed(inner):
        columns.append(places % tf.maximum(extent, 1))
        places //= tf.maximum(extent, 1)
    for splits in reversed(nested):
        rows, steps = ix.rows_of(splits)
        columns.append(tf.gather(steps, places))
        places = tf.gather(rows, places)
    return ix.int64(tf.stack([places, *reversed(columns)], 1)), ix.flat(values), ix.int64(tf.stack(shape))


@RULES.add("RaggedTensorToTensor", action="replaced by Gather")
def ragged_tensor_to_tensor(
    shape: Tensor, values: Tensor, default: Tensor, partitions: list[Tensor], *, row_partition_types: list[str]
) -> Tensor:
    """Finds the source of each cell, axis by axis. A cell that has none points past the last row."""
    nested = _as_splits(partitions, list(map(tf.compat.as_str, row_partition_types)))
    counts = [*(size_of(splits) - 1 for splits in nested), size_of(values)]
    extents = [_extent(shape, 0, counts[0])]
    sources = tf.minimum(tf.range(extents[0]), counts[0])
    for axis, splits in enumerate(nested, 1):
        lengths = ix.lengths_of(splits)
        extents.append(_extent(shape, axis, ix.largest(lengths)))
        starts, lengths = (tf.expand_dims(tf.gather(each, sources), 1) for each in (splits, ix.with_spare_row(lengths)))
        steps = tf.range(extents[-1])
        sources = ix.flat(tf.where(steps < lengths, starts + steps, counts[axis]))
    sources = failing_if(nested[-1][-1] > counts[-1], sources)
    return ix.reshape_leading(tf.gather(ix.with_spare_row(values, default), sources), 1, extents)


def _extent(shape: Tensor, axis: int, needed: Tensor) -> Tensor:
    """A shape that is a scalar asks for nothing, and nor does an entry of -1."""
    if rank_of(shape, "shape") == 0:
        return needed
    known = tf.get_static_value(shape)
    if known is not None:
        return needed if known[axis] < 0 else int(known[axis])
    asked = ix.int32(shape[axis])
    return tf.where(asked < 0, needed, asked)


def _as_splits(partitions: list[Tensor], kinds: list[str]) -> list[Tensor]:
    nested, height = [], None
    for partition, kind in zip(partitions, kinds):
        if kind == "FIRST_DIM_SIZE":
            height = ix.scalar(partition)
        elif kind == "ROW_SPLITS":
            nested.append(_checked(partition))
            height = nested[-1][-1]
        elif kind == "VALUE_ROWIDS" and height is not None:
            nested.append(ix.splits_of(ix.counts(_checked(partition), height)))
            height = size_of(partition)
        else:
            raise Declined(f"its rows are given as {kind}")
    return nested
