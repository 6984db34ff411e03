"""Ops on variables, for training on the device. TFLite can only read a variable, and assign all of it."""

from __future__ import annotations

from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any

import tensorflow as tf

from tfrewrite.ir.graph import Node, Value
from tfrewrite.ops.optimizer_steps import STEPS
from tfrewrite.passes.repairs import builtin_table
from tfrewrite.passes.repairs.repair_builder import RepairBuilder
from tfrewrite.passes.rule import EDITED, FLOAT32, RuleSet
from tfrewrite.support import tf_private

RULES = RuleSet()

_OPTIMIZERS = tuple(
    op
    for op in (f"Resource{kind}Apply{name}" for kind in ("", "Sparse") for name in STEPS)
    if tf_private.op_def(op) and not builtin_table.converts(op)
)


def _assign(b: RepairBuilder, node: Node, pairs: Iterable[tuple[Value, Value]]) -> Any:
    node.replace_with([], [b.node("AssignVariableOp", handle, value) for handle, value in pairs])
    return EDITED


def _step(*operands: Any, op: str, names: tuple[str, ...], **attrs: Any) -> Any:
    return STEPS[op.partition("Apply")[2]](SimpleNamespace(**dict(zip(names, operands)), **attrs))


@RULES.add(
    *_OPTIMIZERS,
    action="replaced by its arithmetic, between reads and writes",
    when="The sparse forms fail at run time if an index repeats. TensorFlow's optimizers sum those beforehand.",
    error=1e-5,
    types=FLOAT32,
)
def optimizer_step(b: RepairBuilder, node: Node, *inputs: Value) -> Any:
    op_def = tf_private.op_def(node.op)
    names, count = tuple(arg.name for arg in op_def.input_arg), sum(x.dtype == tf.resource for x in inputs)
    attrs = {attr.name: node.attr(attr.name) for attr in op_def.attr if attr.type == "bool"}
    whole = [b.op("ReadVariableOp", handle, dtype=tf.float32) for handle in inputs[:count]]
    if "indices" not in names:
        return _assign(b, node, zip(inputs, b.trace(_step, *whole, *inputs[count:], op=node.op, names=names, **attrs)))
    rows = b.cast(b.gather(b.range(b.dim(whole[0], 0)), inputs[names.index("indices")]), tf.int32)  # checks them
    uses = b.op("UnsortedSegmentSum", b.op("Fill", b.shape(rows), 1), rows, b.dim(whole[0], 0))
    rows = b.guarded(rows, uses > 1)
    parts = b.trace(_step, *(b.gather(each, rows) for each in whole), *inputs[count:], op=node.op, names=names, **attrs)
    updated = (b.op("TensorScatterUpdate", each, b.expand(rows, 1), part) for each, part in zip(whole, parts))
    return _assign(b, node, zip(inputs, updated))


@RULES.add(
    *(f"ResourceScatterNd{kind}" for kind in ("Update", "Add", "Sub", "Max", "Min")),
    "ResourceStridedSliceAssign",
    action="replaced by its form for tensors, between a read and a write",
    error=1e-6,
)
def update_in_part(b: RepairBuilder, node: Node, handle: Value, *operands: Value) -> Any:
    is_slice = node.op == "ResourceStridedSliceAssign"
    op = "TensorStridedSliceUpdate" if is_slice else node.op.replace("ResourceScatterNd", "TensorScatter")
    masks = {attr.name: node.attr(attr.name) for attr in tf_private.op_def(op).attr if attr.name.endswith("_mask")}
    whole = b.op("ReadVariableOp", handle, dtype=node.attr("T"))
    return _assign(b, node, [(handle, b.op(op, whole, *operands, **masks))])


@RULES.add(
    "ResourceGatherNd",
    "ResourceGather",
    action="replaced by a read and a gather",
    when="`ResourceGather` only for a type that the builtin lacks",
    only_if=lambda node: (
        node.op == "ResourceGatherNd" or node.attr("dtype") in (tf.float16, tf.bfloat16, tf.uint16, tf.uint32)
    ),
)
def gather_from_variable(b: RepairBuilder, node: Node, handle: Value, indices: Value) -> Value:
    whole = b.op("ReadVariableOp", handle, dtype=node.attr("dtype"))
    if node.op == "ResourceGatherNd":
        return b.op("GatherNd", whole, indices)
    return b.op("GatherV2", whole, indices, node.attr("batch_dims"), batch_dims=node.attr("batch_dims"))
