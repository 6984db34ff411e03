"""Arithmetic on the entries of sparse tensors. None of it makes one dense."""

from __future__ import annotations

import numpy as np
import tensorflow as tf

from tfrewrite.ops import Tensor
from tfrewrite.ops import indexing as ix
from tfrewrite.ops.control import failing_if
from tfrewrite.ops.shapes import size_of
from tfrewrite.passes.repairs.rules.scatters import scattered
from tfrewrite.passes.rule import RuleSet, has_plain_operands

RULES = RuleSet(traced=True, only_if=has_plain_operands)


def _aligned(operands: tuple[Tensor, ...]) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The indices that either of two sparse tensors has, the value of each there, and whether both have one."""
    indices, values, shape, other_indices, other_values, other_shape = operands
    joined, border = tf.concat([indices, other_indices], 0), size_of(indices)
    keys = ix.raveled(joined, failing_if(tf.not_equal(shape, other_shape), shape))
    here = tf.range(size_of(keys))
    falls = (keys <= tf.gather(keys, tf.maximum(here - 1, 0))) & (here > 0) & tf.not_equal(here, border)
    is_ordered = tf.reduce_sum(tf.cast(tf.concat([[False], falls], 0), tf.int32)) < 1
    ids = ix.flat(tf.cond(is_ordered, lambda: ix.sorted_groups(keys).ids, lambda: _merged_places(keys, border)))
    count = ix.largest(ids, -1) + 1
    first, second = (
        tf.gather(ix.with_spare_row(each), ix.first_places(own, count))
        for each, own in ((values, ids[:border]), (other_values, ids[border:]))
    )
    return tf.gather(joined, ix.first_places(ids, count)), first, second, ix.counts(ids, count) > 1


def _merged_places(keys: Tensor, border: Tensor) -> Tensor:
    """Where TensorFlow puts the entries of two operands that are out of order. It still takes the lower head."""
    total, padded = size_of(keys), ix.with_spare_row(keys)

    def take(place: Tensor, left: Tensor, right: Tensor, lefts: Tensor, rights: Tensor) -> list[Tensor]:
        one, other = tf.gather(padded, left), tf.gather(padded, right)
        takes_left = (left < border) & ((right >= total) | (one <= other))
        takes_right = (right < total) & ((left >= border) | (other <= one))
        lefts = lefts.write(place, tf.where(takes_left, left, -1))
        rights = rights.write(place, tf.where(takes_right, right, -1))
        return [place + 1, left + tf.cast(takes_left, tf.int32), right + tf.cast(takes_right, tf.int32), lefts, rights]

    taken = [tf.TensorArray(tf.int32, total + 1, element_shape=[]) for _ in range(2)]
    *_, lefts, rights = tf.while_loop(lambda place, *_: place <= total, take, [0, 0, border, *taken])
    steps = tf.range(total + 1)
    return ix.combined("Sum", tf.concat([steps, steps], 0), tf.concat([lefts.stack(), rights.stack()], 0), total)


@RULES.add("SparseAdd", action="replaced by a sort and AddV2")
def sparse_add(*operands: Tensor) -> Tensor:
    indices, first, second, is_shared = _aligned(operands[:6])
    total = first + second
    kept = ix.places(~is_shared | (tf.cast(operands[6], total.dtype) <= tf.maximum(total, -total)))
    return tf.gather(indices, kept), tf.gather(total, kept), operands[2]


@RULES.add("SparseSparseMaximum", "SparseSparseMinimum", action="replaced by a sort and Maximum or Minimum")
def extreme(*operands: Tensor, op: str) -> Tensor:
    indices, first, second, _ = _aligned(operands)
    return indices, (tf.maximum if op.endswith("Maximum") else tf.minimum)(first, second)


@RULES.add(
    *("SparseDenseCwiseAdd", "SparseDenseCwiseMul", "SparseDenseCwiseDiv"),
    action="replaced by Gather and the dense op",
    error=2e-7,
)
def with_dense(indices: Tensor, values: Tensor, shape: Tensor, dense: Tensor, *, op: str) -> Tensor:
    extents = ix.int64(tf.concat([tf.fill([size_of(shape) - tf.rank(dense)], 1), tf.shape(dense)], 0))
    is_spread = tf.equal(extents, 1)
    extents = failing_if(~is_spread & tf.not_equal(extents, shape), extents)
    others = tf.gather(ix.flat(dense), ix.int32(ix.raveled(ix.within(indices, shape) * ix.int64(~is_spread), extents)))
    divide = tf.truncatediv if values.dtype.is_integer else tf.divide
    return {"Add": tf.add, "Mul": tf.multiply, "Div": divide}[op[-3:]](values, others)


@RULES.add("SparseTensorDenseAdd", action="replaced by UnsortedSegmentSum", error=1e-6)
def sparse_tensor_dense_add(indices: Tensor, values: Tensor, shape: Tensor, dense: Tensor) -> Tensor:
    indices = failing_if(tf.not_equal(ix.int32(shape), tf.shape(dense)), indices)
    return scattered(dense, tf.reshape(indices, [size_of(values), size_of(shape)]), values, "Add")


@RULES.add("SparseTensorDenseMatMul", action="replaced by Gather, Mul and UnsortedSegmentSum", error=1e-6)
def sparse_tensor_dense_matmul(
    indices: Tensor, values: Tensor, shape: Tensor, dense: Tensor, *, adjoint_a: bool, adjoint_b: bool
) -> Tensor:
    outer, inner = (1, 0) if adjoint_a else (0, 1)
    dense, indices, height = (
        tf.transpose(dense, [1, 0]) if adjoint_b else dense,
        ix.int32(indices),
        ix.scalar(shape[outer]),
    )
    rows = failing_if(
        (indices[:, outer] < 0) | tf.not_equal(ix.scalar(shape[inner]), size_of(dense)), indices[:, outer]
    )
    return ix.combined("Sum", tf.gather(dense, indices[:, inner]) * tf.expand_dims(values, 1), rows, height)


@RULES.add(
    *("SparseReduceSum", "SparseReduceMax", "SparseReduceSumSparse", "SparseReduceMaxSparse"),
    action="replaced by an unsorted segment op",
    error=1e-6,
)
def reduce(indices: Tensor, values: Tensor, shape: Tensor, axes: Tensor, *, op: str, keep_dims: bool) -> Tensor:
    def reduced(ids: Tensor, count: Tensor) -> Tensor:
        return ix.combined("Sum", values, ids, count) if "Sum" in op else ix.extremes("Max", values, ids, count)

    rank, known = size_of(shape), tf.get_static_value(axes)
    if isinstance(rank, int) and known is not None:  # so that the result has a static rank
        stays = ~np.isin(np.arange(rank), np.ravel(known) % rank)
        is_kept, kept = tf.constant(stays), tf.constant(np.flatnonzero(stays), tf.int32)
    else:
        is_kept = tf.equal(ix.counts(ix.flat(axes) % rank, rank), 0)
        kept = ix.places(is_kept)
    indices, extents = indices * ix.int64(is_kept), tf.where(is_kept, shape, 1)
    keys, shape = ix.raveled(indices, extents), extents if keep_dims else tf.gather(extents, kept)
    if not op.endswith("Sparse"):
        return tf.reshape(reduced(ix.int32(keys), ix.int32(tf.reduce_prod(extents, 0))), ix.int32(shape))
    ids, firsts = ix.sorted_groups(keys)
    indices = tf.gather(indices, firsts)
    return indices if keep_dims else tf.gather(indices, kept, axis=1), reduced(ids, size_of(firsts)), shape


@RULES.add("SparseSoftmax", action="replaced by a sort and unsorted segment ops", error=1e-6)
def sparse_softmax(indices: Tensor, values: Tensor, shape: Tensor) -> Tensor:
    """TensorFlow gives the results in row-major order, whatever the order of the entries."""
    keys = ix.raveled(indices, shape)
    order = ix.ascending(keys)
    ids, starts = ix.runs(ix.starts_run(tf.gather(keys - indices[:, -1], order)))
    values = tf.gather(values, order)
    powers = tf.exp(values - tf.gather(ix.combined("Max", values, ids, size_of(starts)), ids))
    return powers / tf.gather(ix.combined("Sum", powers, ids, size_of(starts)), ids)
