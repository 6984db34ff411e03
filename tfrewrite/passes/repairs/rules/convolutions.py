"""Convolutions that the converter does not take."""

from __future__ import annotations

from typing import Any

from tfrewrite.ir.graph import Node, Value
from tfrewrite.passes.repairs.building import RepairBuilder
from tfrewrite.passes.rule import EDITED, FLOAT32, Declined, RuleSet

RULES = RuleSet()


@RULES.add(
    "Conv2D",
    "DepthwiseConv2dNative",
    action="gave its input the filter's channel count",
    when="The input's channel count is unknown. A grouped convolution then fails at run time: give its channels "
    "with `--input_shapes`.",
    types=FLOAT32,
)
def unknown_channels(b: RepairBuilder, node: Node, x: Value, filters: Value) -> Any:
    """An input with a multiple of that count, which TensorFlow would convolve in groups, fails in the Reshape."""
    axis = node.attr("data_format").index("C")
    if x.shape is not None and x.shape[axis] is not None:
        return None
    if filters.shape is None or filters.shape[2] is None:
        raise Declined("the channel count of its filter is unknown too")
    sizes = b.sizes(x, 4)
    sizes[axis] = filters.shape[2]
    node.set_input(0, b.reshape(x, sizes))
    return EDITED


@RULES.add(
    "Conv2DBackpropFilter",
    action="replaced by MatMul of patches",
    when="NHWC, not grouped, SAME or VALID",
    error=1e-5,
    types=FLOAT32,
)
def filter_gradient(b: RepairBuilder, node: Node, x: Value, filter_shape: Value, gradient: Value) -> Value:
    height, width, inputs, outputs = shape = b.required(filter_shape, "filter's shape")
    if node.attr("data_format") != "NHWC" or node.attr("padding") == "EXPLICIT":
        raise Declined("only NHWC with SAME or VALID padding is covered")
    *pixels, channels = b.sizes(x, 4)
    if isinstance(channels, int) and channels != inputs:
        raise Declined("it convolves in groups")
    window = {"ksizes": [1, height, width, 1], "strides": node.attr("strides"), "rates": node.attr("dilations")}
    patches = b.op("ExtractImagePatches", b.reshape(x, [*pixels, inputs]), padding=node.attr("padding"), **window)
    rows = b.reshape(patches, [-1, height * width * inputs]), b.reshape(gradient, [-1, outputs])
    return b.reshape(b.op("MatMul", *rows, transpose_a=True), shape)
