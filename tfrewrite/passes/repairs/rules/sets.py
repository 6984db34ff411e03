"""Set operations along the last axis of dense and sparse tensors."""

from __future__ import annotations

from typing import Any, NamedTuple

import tensorflow as tf

from tfrewrite.ops import Tensor
from tfrewrite.ops import indexing as ix
from tfrewrite.ops.control import failing_if
from tfrewrite.ops.shapes import size_of
from tfrewrite.passes.rule import RuleSet, has_plain_operands

RULES = RuleSet(traced=True, only_if=has_plain_operands)

_FIRST, _SECOND = 1, 2
_KEPT = {"a-b": _FIRST, "b-a": _SECOND, "intersection": _FIRST + _SECOND}


class _Sets(NamedTuple):
    owners: Any
    """The number of the set that each member is in."""
    members: Any
    shape: Any
    """That of the sets, without the last axis."""


def _dense(x: Tensor) -> _Sets:
    owners = tf.range(tf.size(x)) // tf.maximum(tf.shape(x)[-1], 1)
    return _Sets(ix.int64(owners), ix.int64(ix.flat(x)), ix.int64(tf.shape(x)[:-1]))


def _sparse(indices: Tensor, values: Tensor, shape: Tensor) -> _Sets:
    return _Sets(ix.raveled(ix.within(indices, shape)[:, :-1], shape[:-1]), ix.int64(values), shape[:-1])


def _distinct(owners: Tensor, members: Tensor) -> ix.Runs:
    """Numbers the distinct pairs, by set and then by value."""
    by_value = ix.ascending(members)
    order = tf.gather(by_value, ix.ascending(tf.gather(owners, by_value)))
    ids, starts = ix.runs(ix.starts_run(tf.gather(owners, order)) | ix.starts_run(tf.gather(members, order)))
    return ix.Runs(tf.gather(ids, ix.inverse(order)), tf.gather(order, starts))


@RULES.add(
    *("DenseToDenseSetOperation", "DenseToSparseSetOperation", "SparseToSparseSetOperation"),
    action="replaced by a sort and Gather",
)
def set_operation(*operands: Tensor, op: str, set_operation: str) -> Tensor:
    first = _dense(operands[0]) if op.startswith("Dense") else _sparse(*operands[:3])
    second = _dense(operands[-1]) if "ToDense" in op else _sparse(*operands[-3:])
    shape = failing_if(tf.not_equal(first.shape, second.shape), first.shape)
    owners, members = tf.concat([first.owners, second.owners], 0), tf.concat([first.members, second.members], 0)
    ids, chosen = _distinct(owners, members)
    if wanted := _KEPT.get(tf.compat.as_str(set_operation).lower()):  # a union keeps all
        border, count = size_of(first.members), size_of(chosen)
        in_first, in_second = (tf.minimum(ix.counts(each, count), 1) for each in (ids[:border], ids[border:]))
        chosen = tf.gather(chosen, ix.places(tf.equal(in_first * _FIRST + in_second * _SECOND, wanted)))
    owners = tf.gather(owners, chosen)
    sets, starts = ix.runs(ix.starts_run(owners))
    columns = ix.int64(tf.range(size_of(chosen)) - tf.gather(starts, sets))
    return (
        tf.concat([ix.unraveled(owners, shape), tf.expand_dims(columns, 1)], 1),
        tf.cast(tf.gather(members, chosen), operands[0 if op.startswith("Dense") else 1].dtype),
        tf.concat([shape, [ix.largest(columns, -1) + 1]], 0),
    )


@RULES.add("SetSize", action="replaced by a sort and a count")
def set_size(indices: Tensor, values: Tensor, shape: Tensor) -> Tensor:
    owners, members, shape = _sparse(indices, values, shape)
    distinct = ix.int32(tf.gather(owners, _distinct(owners, members).starts))
    return tf.reshape(ix.counts(distinct, ix.int32(tf.reduce_prod(shape, 0))), ix.int32(shape))
