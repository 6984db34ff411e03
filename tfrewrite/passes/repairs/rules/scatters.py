"""Writes into a tensor or a variable at run-time indices."""

from __future__ import annotations

import math
from typing import Any

import tensorflow as tf

from tfrewrite.ir.graph import Node, Value
from tfrewrite.ops import Tensor
from tfrewrite.ops import indexing as ix
from tfrewrite.ops.control import failing_if
from tfrewrite.ops.shapes import size_of, sizes
from tfrewrite.passes.repairs.repair_builder import RepairBuilder
from tfrewrite.passes.rule import EDITED, RuleSet, has_plain_operands
from tfrewrite.support.diagnostics import Declined

RULES = RuleSet(traced=True, only_if=has_plain_operands)

_KINDS = ("Update", "Add", "Sub", "Min", "Max")
_MAX_DENSIFIED_RANK = 4
_DENSIFIED_TYPES = (tf.float32, tf.int32, tf.int64, tf.int8, tf.uint8)


def scattered(tensor: Tensor, indices: Tensor, updates: Tensor, kind: str, ignores_bad: bool = False) -> Tensor:
    """The last axis of `indices` holds coordinates. Of equal ones in an Update, the last wins."""
    if indices.shape.rank is None:
        depth = tf.where(tf.rank(indices) > 1, tf.shape(indices)[-1], 1)
        batch = [tf.size(indices) // depth]
    else:
        *batch, depth = sizes(indices) if indices.shape.rank > 1 else [*sizes(indices), 1]
    count, shape = math.prod(batch), tf.shape(tensor)
    if tensor.shape.rank is not None and isinstance(depth, int):
        shape = sizes(tensor)
        cells, width = math.prod(shape[:depth]), math.prod(shape[depth:])
    else:
        cells, width = tf.reduce_prod(shape[:depth]), tf.reduce_prod(shape[depth:])
    outer = tf.convert_to_tensor(shape[:depth], tf.int32)
    indices = tf.reshape(ix.int32(indices), [count, depth])
    is_bad = (indices < 0) | (indices >= outer)
    ids = ix.raveled(indices, outer)
    ids = tf.where(tf.reduce_any(is_bad, 1), -1, ids) if ignores_bad else failing_if(is_bad, ids)
    updates = tf.fill([count, width], updates) if updates.shape.rank == 0 else tf.reshape(updates, [count, width])
    return tf.reshape(_merged(kind, tf.reshape(tensor, [cells, width]), ids, updates), shape)


def _merged(kind: str, rows: Tensor, ids: Tensor, updates: Tensor) -> Tensor:
    cells = size_of(rows)
    if kind == "Update":
        last = ix.combined("Max", tf.range(cells, cells + size_of(ids)), ids, cells)
        return tf.gather(tf.concat([rows, updates], 0), tf.maximum(last, tf.range(cells)))
    if rows.dtype == tf.bool:
        return _merged(kind, tf.cast(rows, tf.int32), ids, tf.cast(updates, tf.int32)) > 0
    if kind in ("Max", "Min"):
        if updates.dtype.is_floating:  # TensorFlow keeps a NaN of the tensor, and passes over one of the updates
            updates = tf.where(tf.equal(updates, updates), updates, -math.inf if kind == "Max" else math.inf)
        return ix.extremes(kind, tf.concat([rows, updates], 0), tf.concat([tf.range(cells), ids], 0), cells)
    if kind == "Div" and rows.dtype.is_integer:
        raise Declined("it divides integers")
    total = ix.combined("Sum" if kind in ("Add", "Sub") else "Prod", updates, ids, cells)
    return {"Add": tf.add, "Sub": tf.subtract, "Mul": tf.multiply, "Div": tf.divide}[kind](rows, total)


def _ignores(policy: str | bytes | None) -> bool:
    return tf.compat.as_str(policy or "").upper() == "IGNORE"


@RULES.add(
    *(f"TensorScatter{kind}" for kind in _KINDS),
    action="replaced by an unsorted segment op",
    when="The converter's own Update adds up repeated indices, and its Update and Add turn an infinity into NaN.",
    error=1e-6,
)
def scatter_into_tensor(tensor: Any, indices: Any, updates: Any, *, op: str, bad_indices_policy: str) -> Any:
    return scattered(tensor, indices, updates, op.removeprefix("TensorScatter"), _ignores(bad_indices_policy))


@RULES.add("ScatterNd", action="replaced by UnsortedSegmentSum", when="It ignores bad indices.", error=1e-6)
def scatter_nd(indices: Tensor, updates: Tensor, shape: Tensor, *, bad_indices_policy: str) -> Tensor:
    if not _ignores(bad_indices_policy):
        return None
    return scattered(tf.fill(ix.int32(shape), tf.cast(0, updates.dtype)), indices, updates, "Add", True)


@RULES.add("SparseToDense", action="replaced by Gather", when="The rank is above 4, or the builtin lacks the type.")
def sparse_to_dense(indices: Tensor, shape: Tensor, values: Tensor, default: Tensor) -> Tensor:
    rank = size_of(shape)
    if values.dtype in _DENSIFIED_TYPES and not (isinstance(rank, int) and rank > _MAX_DENSIFIED_RANK):
        return None
    return scattered(tf.fill(ix.int32(shape), default), tf.reshape(indices, [-1, rank]), values, "Update")


@RULES.add(
    *(f"ResourceScatter{kind}" for kind in (*_KINDS, "Mul", "Div")),
    *(f"ResourceScatterNd{kind}" for kind in _KINDS),
    action="replaced by a read, an unsorted segment op and an assignment",
    traced=False,
    only_if=None,
    error=1e-6,
)
def scatter_into_variable(b: RepairBuilder, node: Node, variable: Value, indices: Value, updates: Value) -> Any:
    if updates.dtype not in (tf.float32, tf.int32, tf.int64, tf.bool):
        return None
    kind = node.op.removeprefix("ResourceScatter")
    if not kind.startswith("Nd"):
        indices = b.reshape(indices, [-1, 1])
    old = b.op("ReadVariableOp", variable, dtype=updates.dtype)
    ignores_bad = _ignores(node.attr("bad_indices_policy"))
    (new,) = b.trace(scattered, old, indices, updates, kind=kind.removeprefix("Nd"), ignores_bad=ignores_bad)
    node.replace_with([], [b.node("AssignVariableOp", variable, new)])
    return EDITED
