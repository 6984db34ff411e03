"""Older or rarer names for what another op does."""

from __future__ import annotations

import numpy as np
import tensorflow as tf

from tfrewrite.ir.graph import Node, Value
from tfrewrite.passes.repairs.repair_builder import RepairBuilder
from tfrewrite.passes.rule import RuleSet, Stage

RULES = RuleSet()


@RULES.add("DeepCopy", "DebugGradientIdentity", "CheckNumericsV2", action="replaced by Identity")
def copy(b: RepairBuilder, node: Node, x: Value) -> Value:
    """The converter drops CheckNumerics too."""
    return x


@RULES.add(
    "PlaceholderWithDefault",
    action="replaced by its default",
    when="In a function, where nothing can feed it",
    only_if=lambda node: node.body.owner is not None,
)
def placeholder_with_default(b: RepairBuilder, node: Node, x: Value) -> Value:
    return x


@RULES.add(
    "FusedBatchNormV2",
    action="replaced by FusedBatchNormV3",
    when="Not in training",
    only_if=lambda node: not node.attr("is_training"),
)
def fused_batch_norm(b: RepairBuilder, node: Node, *inputs: Value) -> list[Value]:
    attrs = {name: node.attr(name) for name in ("epsilon", "data_format", "is_training", "exponential_avg_factor")}
    return b.node("FusedBatchNormV3", *inputs, **attrs).outputs[:-1]


@RULES.add(
    "BatchMatMulV3",
    action="replaced by BatchMatMulV2",
    when="Other types than float32",
    stage=Stage.BEFORE_LISTS,
    only_if=lambda node: any(value.dtype != tf.float32 for value in (*node.inputs, *node.outputs)),
)
def batch_matmul(b: RepairBuilder, node: Node, *factors: Value) -> Value:
    x, y = (b.cast(each, node.attr("Tout")) for each in factors)
    return b.op("BatchMatMulV2", x, y, adj_x=node.attr("adj_x"), adj_y=node.attr("adj_y"))


@RULES.add(
    "ConjugateTranspose",
    action="replaced by Transpose",
    when="Real numbers",
    only_if=lambda node: not node.attr("T").is_complex,
)
def conjugate_transpose(b: RepairBuilder, node: Node, x: Value, order: Value) -> Value:
    return b.op("Transpose", x, order)


@RULES.add("TopK", action="replaced by TopKV2")
def top_k(b: RepairBuilder, node: Node, x: Value) -> list[Value]:
    return b.node("TopKV2", x, node.attr("k")).outputs


@RULES.add("Reverse", action="replaced by ReverseV2, or by Gather if the axes are not constant")
def reverse(b: RepairBuilder, node: Node, x: Value, is_reversed: Value) -> Value:
    if (known := b.known(is_reversed)) is not None:
        return b.op("ReverseV2", x, np.flatnonzero(known).tolist()) if known.any() else x
    for axis, size in enumerate(b.sizes(x)):
        places = b.range(size)
        x = b.gather(x, b.select(b.gather(is_reversed, axis), b.sub(size, 1) - places, places), axis)
    return x


@RULES.add("ScatterNdNonAliasingAdd", action="replaced by TensorScatterAdd")
def scatter_nd_non_aliasing_add(b: RepairBuilder, node: Node, *inputs: Value) -> Value:
    return b.op("TensorScatterAdd", *inputs)


@RULES.add("InplaceAdd", "InplaceSub", "InplaceUpdate", action="replaced by a scatter of rows", error=1e-6)
def in_place(b: RepairBuilder, node: Node, x: Value, rows: Value, updates: Value) -> Value:
    op = "TensorScatterUpdate" if node.op == "InplaceUpdate" else "TensorScatterAdd"
    places = b.expand(rows % b.dim(x, 0), 1)  # the kernel wraps them
    return b.op(op, x, places, -updates if node.op == "InplaceSub" else updates)


@RULES.add("DataFormatDimMap", action="replaced by Gather")
def data_format_dim_map(b: RepairBuilder, node: Node, x: Value) -> Value:
    source, target = node.attr("src_format"), node.attr("dst_format")
    return b.gather(b.constant(list(map(target.index, source)), x.dtype), x % len(source))


@RULES.add("DataFormatVecPermute", action="replaced by Gather", when="The length must be known.")
def data_format_vec_permute(b: RepairBuilder, node: Node, x: Value) -> Value:
    source, target = node.attr("src_format"), node.attr("dst_format")
    if b.required(b.dim(x, 0), "length") < len(source):
        source, target = ([axis for axis in each if axis not in "NC"] for each in (source, target))
    return b.gather(x, list(map(source.index, target)))
