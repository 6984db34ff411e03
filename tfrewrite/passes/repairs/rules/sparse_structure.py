"""Ops that move the entries of a sparse tensor. None of them makes it dense."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from tfrewrite.passes.repairs import indexing as ix
from tfrewrite.passes.repairs.plain import failing_if

RULES = ix.IndexingRules()


def _taken(places: Any, *tensors: Any) -> list[Any]:
    return [tf.gather(each, places) for each in tensors]


@RULES.plain("SparseReorder", action="replaced by a sort")
def reorder(indices: Any, values: Any, shape: Any) -> Any:
    return _taken(ix.ascending(ix.raveled(indices, shape)), indices, values)


@RULES.plain("SparseReshape", action="replaced by arithmetic on its indices")
def reshape(indices: Any, shape: Any, wanted: Any) -> Any:
    total, is_open = tf.reduce_prod(shape, 0), tf.equal(wanted, -1)
    given = tf.reduce_prod(tf.where(is_open, tf.constant(1, tf.int64), wanted), 0)
    new = tf.where(is_open, ix.quotient(total, tf.maximum(given, 1)), wanted)
    is_unclear = tf.reduce_sum(tf.cast(is_open, tf.int32)) > tf.cast(given > 0, tf.int32)
    new = failing_if(is_unclear | (new < 0) | tf.not_equal(tf.reduce_prod(new, 0), total), new)
    return ix.unraveled(ix.raveled(indices, shape), new), new


@RULES.plain("SparseSlice", action="replaced by Where and Gather")
def sparse_slice(indices: Any, values: Any, shape: Any, start: Any, size: Any) -> Any:
    moved = indices - start
    is_outside = tf.reduce_any((moved < 0) | (moved >= size), 1)
    return *_taken(ix.places(~is_outside), moved, values), tf.maximum(tf.minimum(size, shape - start), 0)


@RULES.plain("SparseSplit", action="replaced by Where and Gather")
def split(axis: Any, indices: Any, values: Any, shape: Any, *, num_split: int) -> Any:
    """The first parts are one longer if the axis does not divide evenly."""
    is_axis = tf.equal(tf.range(ix.size(shape)), ix.scalar(axis) % ix.size(shape))
    least, longer, zero = ix.quotient(shape, tf.constant(num_split, tf.int64)), shape % num_split, ix.int64(0)
    parts = []
    for part in range(num_split):
        start = tf.where(is_axis, part * least + tf.minimum(longer, part), zero)
        size = tf.where(is_axis, least + ix.int64(part < longer), shape)
        parts.append(sparse_slice(indices, values, shape, start, size))
    return list(zip(*parts))


@RULES.plain("SparseConcat", action="replaced by ConcatV2 and a sort")
def concat(indices: list[Any], values: list[Any], shapes: list[Any], *, concat_dim: int) -> Any:
    rank = ix.size(shapes[0])
    along = ix.int64(tf.equal(tf.range(rank), concat_dim % rank))
    across = tf.stack(shapes) * (1 - along)
    shape, moved = failing_if(tf.not_equal(across, across[0]), shapes[0]), [indices[0]]
    for more, extent in zip(indices[1:], shapes[1:]):
        moved.append(more + shape * along)
        shape += extent * along
    return *reorder(tf.concat(moved, 0), tf.concat(values, 0), shape), shape


def _filled(rows: Any, values: Any, height: Any, default: Any) -> tuple[Any, Any, list[Any]]:
    """The empty rows, the order of the old entries and the new ones behind them, and the results that follow."""
    height = ix.scalar(height)
    rows = ix.within(ix.int32(rows), height)
    is_empty = tf.equal(ix.counts(rows, height), 0)
    added = ix.places(is_empty)
    order = ix.ascending(tf.concat([rows, added], 0))
    values = tf.gather(ix.with_spare_row(values, default), tf.minimum(order, ix.size(rows)))
    return ix.int64(added), order, [values, is_empty, ix.int64(ix.inverse(order)[: ix.size(rows)])]


@RULES.plain("SparseFillEmptyRows", action="replaced by a count and a sort")
def fill_empty_rows(indices: Any, values: Any, shape: Any, default: Any) -> Any:
    added, order, results = _filled(indices[:, 0], values, shape[0], default)
    added = tf.expand_dims(added, 1) * ix.int64(tf.equal(tf.range(ix.size(indices, 1)), 0))
    return tf.gather(tf.concat([indices, added], 0), order), *results


@RULES.plain("RaggedFillEmptyRows", action="replaced by a count and a sort")
def fill_empty_ragged_rows(rows: Any, values: Any, height: Any, default: Any) -> Any:
    added, order, results = _filled(rows, values, height, default)
    return tf.gather(tf.concat([rows, added], 0), order), *results


@RULES.plain("SparseFillEmptyRowsGrad", "RaggedFillEmptyRowsGrad", action="replaced by Gather and Sum", error=1e-6)
def filling_gradient(sources: Any, gradient: Any) -> Any:
    sources = ix.int32(ix.flat(sources))
    added = ix.places(tf.equal(ix.counts(sources, ix.size(gradient)), 0))
    return tf.gather(gradient, sources), tf.reduce_sum(tf.gather(gradient, added), 0)


def _gradient_at(gradient: Any, known: Any, wanted: Any) -> Any:
    """The gradient of each wanted entry, or 0 if it is not among the known ones."""
    bounds = tf.maximum(tf.reduce_max(tf.concat([known, wanted], 0), 0), 0) + 1
    return tf.gather(ix.with_spare_row(gradient), ix.positions(ix.raveled(wanted, bounds), ix.raveled(known, bounds)))


@RULES.plain("SparseSliceGrad", action="replaced by Unique and Gather")
def slice_gradient(gradient: Any, indices: Any, start: Any, sliced: Any) -> Any:
    return _gradient_at(gradient, sliced + start, indices)


@RULES.plain("SparseAddGrad", action="replaced by Unique and Gather")
def sum_gradient(gradient: Any, first: Any, second: Any, summed: Any) -> Any:
    return _gradient_at(gradient, summed, first), _gradient_at(gradient, summed, second)
