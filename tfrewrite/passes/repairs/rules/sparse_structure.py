"""Ops that move the entries of a sparse tensor. None of them makes it dense."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from tfrewrite.ops import Tensor
from tfrewrite.ops import indexing as ix
from tfrewrite.ops.control import failing_if
from tfrewrite.ops.shapes import size_of
from tfrewrite.passes.rule import RuleSet, has_plain_operands

RULES = RuleSet(traced=True, only_if=has_plain_operands)


def _taken(places: Tensor, *tensors: Tensor) -> list[Tensor]:
    return [tf.gather(each, places) for each in tensors]


@RULES.add("SparseReorder", action="replaced by a sort")
def sparse_reorder(indices: Tensor, values: Tensor, shape: Tensor) -> Tensor:
    return _taken(ix.ascending(ix.raveled(indices, shape)), indices, values)


@RULES.add("SparseReshape", action="replaced by arithmetic on its indices")
def sparse_reshape(indices: Tensor, shape: Tensor, wanted: Tensor) -> Tensor:
    total, is_open = tf.reduce_prod(shape, 0), tf.equal(wanted, -1)
    given = tf.reduce_prod(tf.where(is_open, tf.constant(1, tf.int64), wanted), 0)
    new = tf.where(is_open, ix.quotient(total, tf.maximum(given, 1)), wanted)
    is_unclear = tf.reduce_sum(tf.cast(is_open, tf.int32)) > tf.cast(given > 0, tf.int32)
    new = failing_if(is_unclear | (new < 0) | tf.not_equal(tf.reduce_prod(new, 0), total), new)
    return ix.unraveled(ix.raveled(indices, shape), new), new


@RULES.add("SparseSlice", action="replaced by Where and Gather")
def sparse_slice(indices: Tensor, values: Tensor, shape: Tensor, start: Tensor, size: Tensor) -> Tensor:
    moved = indices - start
    is_outside = tf.reduce_any((moved < 0) | (moved >= size), 1)
    return *_taken(ix.places(~is_outside), moved, values), tf.maximum(tf.minimum(size, shape - start), 0)


@RULES.add("SparseSplit", action="replaced by Where and Gather")
def sparse_split(axis: Tensor, indices: Tensor, values: Tensor, shape: Tensor, *, num_split: int) -> Tensor:
    """The first parts are one longer if the axis does not divide evenly."""
    is_axis = tf.equal(tf.range(size_of(shape)), ix.scalar(axis) % size_of(shape))
    least, longer, zero = ix.quotient(shape, tf.constant(num_split, tf.int64)), shape % num_split, ix.int64(0)
    parts = []
    for part in range(num_split):
        start = tf.where(is_axis, part * least + tf.minimum(longer, part), zero)
        size = tf.where(is_axis, least + ix.int64(part < longer), shape)
        parts.append(sparse_slice(indices, values, shape, start, size))
    return list(zip(*parts))


@RULES.add("SparseConcat", action="replaced by ConcatV2 and a sort")
def sparse_concat(indices: list[Tensor], values: list[Tensor], shapes: list[Tensor], *, concat_dim: int) -> Tensor:
    rank = size_of(shapes[0])
    along = ix.int64(tf.equal(tf.range(rank), concat_dim % rank))
    across = tf.stack(shapes) * (1 - along)
    shape, moved = failing_if(tf.not_equal(across, across[0]), shapes[0]), [indices[0]]
    for more, extent in zip(indices[1:], shapes[1:]):
        moved.append(more + shape * along)
        shape += extent * along
    return *sparse_reorder(tf.concat(moved, 0), tf.concat(values, 0), shape), shape


def _filled(rows: Tensor, values: Tensor, height: Tensor, default: Tensor) -> tuple[Tensor, Tensor, list[Tensor]]:
    """The empty rows, the order of the old entries and the new ones behind them, and the results that follow."""
    height = ix.scalar(height)
    rows = ix.within(ix.int32(rows), height)
    is_empty = tf.equal(ix.counts(rows, height), 0)
    added = ix.places(is_empty)
    order = ix.ascending(tf.concat([rows, added], 0))
    values = tf.gather(ix.with_spare_row(values, default), tf.minimum(order, size_of(rows)))
    return ix.int64(added), order, [values, is_empty, ix.int64(ix.inverse(order)[: size_of(rows)])]


@RULES.add("SparseFillEmptyRows", action="replaced by a count and a sort")
def sparse_fill_empty_rows(indices: Tensor, values: Tensor, shape: Tensor, default: Tensor) -> Tensor:
    added, order, results = _filled(indices[:, 0], values, shape[0], default)
    added = tf.expand_dims(added, 1) * ix.int64(tf.equal(tf.range(size_of(indices, 1)), 0))
    return tf.gather(tf.concat([indices, added], 0), order), *results


@RULES.add("RaggedFillEmptyRows", action="replaced by a count and a sort")
def ragged_fill_empty_rows(rows: Tensor, values: Tensor, height: Tensor, default: Tensor) -> Tensor:
    added, order, results = _filled(rows, values, height, default)
    return tf.gather(tf.concat([rows, added], 0), order), *results


@RULES.add("SparseFillEmptyRowsGrad", "RaggedFillEmptyRowsGrad", action="replaced by Gather and Sum", error=1e-6)
def filling_gradient(sources: Tensor, gradient: Tensor) -> Tensor:
    sources = ix.int32(ix.flat(sources))
    added = ix.places(tf.equal(ix.counts(sources, size_of(gradient)), 0))
    return tf.gather(gradient, sources), tf.reduce_sum(tf.gather(gradient, added), 0)


def _gradient_at(gradient: Tensor, known: Tensor, wanted: Tensor) -> Tensor:
    """The gradient of each wanted entry, or 0 if it is not among the known ones."""
    bounds = tf.maximum(tf.reduce_max(tf.concat([known, wanted], 0), 0), 0) + 1
    return tf.gather(ix.with_spare_row(gradient), ix.positions(ix.raveled(wanted, bounds), ix.raveled(known, bounds)))


@RULES.add("SparseSliceGrad", action="replaced by Unique and Gather")
def sparse_slice_grad(gradient: Any, indices: Any, start: Any, sliced: Any) -> Any:
    return _gradient_at(gradient, sliced + start, indices)


@RULES.add("SparseAddGrad", action="replaced by Unique and Gather")
def sparse_add_grad(gradient: Any, first: Any, second: Any, summed: Any) -> Any:
    return _gradient_at(gradient, summed, first), _gradient_at(gradient, summed, second)
