"""Ops with their channels first, for which the converter has no layout of its own."""

from __future__ import annotations

import numpy as np

from tfrewrite.ir.graph import Node, Value
from tfrewrite.passes.repairs.repair_builder import RepairBuilder
from tfrewrite.passes.rule import RuleSet
from tfrewrite.support import tf_private

RULES = RuleSet()

# The converter moves the channels of Conv2D, the 2-D pools, BiasAdd and FusedBatchNormV3 itself.
_OPS = (
    *("DepthwiseConv2dNative", "Conv3D", "DepthToSpace", "SpaceToDepth", "MaxPool3D", "AvgPool3D"),
    *("Conv2DBackpropInput", "Conv2DBackpropFilter", "Conv3DBackpropInputV2", "Conv3DBackpropFilterV2"),
    *("DepthwiseConv2dNativeBackpropInput", "DepthwiseConv2dNativeBackpropFilter"),
    *("MaxPoolGrad", "MaxPoolGradGrad", "MaxPool3DGrad", "MaxPool3DGradGrad", "AvgPoolGrad", "AvgPool3DGrad"),
)
_PER_AXIS_ATTRS = ("ksize", "strides", "dilations", "explicit_paddings")
_SHAPE_OPERANDS = ("input_sizes", "orig_input_shape")


@RULES.add(
    *_OPS,
    action="computed with its channels last",
    when="NCHW or NCDHW",
    only_if=lambda node: node.attr("data_format") in ("NCHW", "NCDHW"),
)
def channels_last(b: RepairBuilder, node: Node, *inputs: Value) -> Value:
    layout, op_def = node.attr("data_format"), tf_private.op_def(node.op)
    order = [0, *range(2, len(layout)), 1]
    attrs = {attr.name: node.attr(attr.name) for attr in op_def.attr} | {"data_format": f"N{layout[2:]}C"}
    for name in filter(attrs.get, _PER_AXIS_ATTRS):
        attrs[name] = np.reshape(attrs[name], (len(layout), -1))[order].ravel().tolist()

    def moved(name: str, x: Value) -> Value:
        if name in _SHAPE_OPERANDS:
            return x if x.shape == (len(layout) - 2,) else b.gather(x, order)
        return x if name.startswith("filter") else b.transpose(x, order)

    result = b.op(node.op, *(moved(arg.name, x) for arg, x in zip(op_def.input_arg, inputs)), **attrs)
    return result if "BackpropFilter" in node.op else b.transpose(result, np.argsort(order).tolist())
