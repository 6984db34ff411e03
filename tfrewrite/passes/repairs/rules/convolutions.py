"""Convolutions that the converter does not take."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import tensorflow as tf

from tfrewrite.ir.graph import Node, Value
from tfrewrite.ops import Tensor, windows
from tfrewrite.ops.shapes import size_entries, sizes
from tfrewrite.passes.repairs.repair_builder import RepairBuilder
from tfrewrite.passes.rule import EDITED, FLOAT32, RuleSet
from tfrewrite.support.diagnostics import Declined

RULES = RuleSet()


def _windows(pixels: list[Any], filter_shape: list[Any], attrs: dict[str, Any]) -> windows.Windows:
    explicit = attrs.get("explicit_paddings", ())
    return windows.windows(pixels, filter_shape[:-2], attrs["strides"], attrs["padding"], attrs["dilations"], explicit)


def _has_groups(x: Value, filters: Value) -> bool:
    channels = [each.shape[axis] if each.shape else None for each, axis in ((x, -1), (filters, -2))]
    return None not in channels and channels[0] != channels[1]


def _has_no_builtin(node: Node) -> bool:
    x, filters = node.inputs
    if node.attr("data_format").startswith("NC"):
        return False
    return _has_groups(x, filters) if node.op == "Conv3D" else filters.shape is not None and None in filters.shape


@RULES.add(
    *("Conv2D", "DepthwiseConv2dNative", "Conv3D"),
    action="replaced by a product of patches",
    when="In 2-D, a filter whose size is unknown. In 3-D, groups.",
    error=1e-5,
    types=FLOAT32,
    traced=True,
    only_if=_has_no_builtin,
)
def product_of_patches(x: Tensor, filters: Tensor, *, op: str, **attrs: Any) -> Tensor:
    *window, inputs, outputs = kernel = sizes(filters, rank := len(attrs["strides"]))
    *pixels, channels = sizes(x, rank)
    if op == "DepthwiseConv2dNative":
        inputs, outputs = 1, inputs * outputs
    groups, size = channels // inputs, math.prod(window)
    places, results = _windows(pixels, kernel, attrs)
    patches = tf.reshape(windows.read(x, rank, places), [math.prod(results), size, groups, inputs])
    filters = tf.reshape(filters, [size, inputs, groups, outputs // groups])
    return tf.reshape(tf.einsum("nkgc,kcgf->ngf", patches, filters), [*results, outputs])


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
    "Conv3DBackpropFilterV2",
    action="replaced by a product of patches",
    error=1e-5,
    types=FLOAT32,
    traced=True,
)
def filter_gradient(x: Tensor, filter_shape: Tensor, gradient: Tensor, **attrs: Any) -> Tensor:
    shape = size_entries(filter_shape, rank := len(attrs["strides"]))
    (inputs, outputs), (*pixels, channels) = shape[-2:], sizes(x, rank)
    groups, size = channels // inputs, math.prod(shape[:-2])
    places, results = _windows(pixels, shape, attrs)
    patches = tf.reshape(windows.read(x, rank, places), [math.prod(results), size, groups, inputs])
    gradient = tf.reshape(gradient, [math.prod(results), groups, outputs // groups])
    return tf.reshape(tf.einsum("nkgc,ngf->kcgf", patches, gradient), shape)


@RULES.add(
    "Conv2DBackpropInput",
    action="replaced by a product and UnsortedSegmentSum",
    when="Explicit padding, dilation, or groups",
    error=1e-5,
    types=FLOAT32,
    traced=True,
    only_if=lambda node: (
        node.attr("padding") == "EXPLICIT"
        or max(node.attr("dilations")) > 1
        or _has_groups(node.outputs[0], node.inputs[1])
    ),
)
def conv2d_backprop_input(input_shape: Tensor, filters: Tensor, gradient: Tensor, **attrs: Any) -> Tensor:
    *window, inputs, outputs = kernel = sizes(filters, 4)
    if input_shape.shape == [2]:  # only the height and the width
        shape = [sizes(gradient, 4)[0], *size_entries(input_shape, 2), inputs]
    else:
        shape = size_entries(input_shape, 4)
    groups = shape[-1] // inputs
    places, results = _windows(shape[:-1], kernel, attrs)
    gradient = tf.reshape(gradient, [math.prod(results), groups, outputs // groups])
    filters = tf.reshape(filters, [math.prod(window), inputs, groups, outputs // groups])
    return windows.summed_at(tf.einsum("ngf,kcgf->nkgc", gradient, filters), places, shape)


@RULES.add("Conv", action="replaced by Conv2D or Conv3D", when="One batch dimension, channels last", types=FLOAT32)
def conv(b: RepairBuilder, node: Node, x: Value, filters: Value) -> Value:
    strides = node.attr("strides")
    if node.attr("batch_dims") != 1 or node.attr("data_format") != "CHANNELS_LAST":
        raise Declined("only one batch dimension, with the channels last, is covered")
    attrs = {
        "strides": strides,
        "padding": node.attr("padding"),
        "dilations": node.attr("dilations") or [1] * len(strides),
    }
    if len(strides) == 4:
        return b.op("Conv2D", x, filters, explicit_paddings=node.attr("explicit_paddings"), **attrs)
    if attrs["padding"] == "EXPLICIT":
        x, attrs["padding"] = b.op("Pad", x, np.reshape(node.attr("explicit_paddings"), (5, 2)).tolist()), "VALID"
    return b.op("Conv3D", x, filters, **attrs)


@RULES.add("FusedPadConv2D", "FusedResizeAndPadConv2D", action="replaced by its parts", error=1e-5, types=FLOAT32)
def fused(b: RepairBuilder, node: Node, x: Value, *inputs: Value) -> Value:
    *size, paddings, filters = inputs
    if size:
        x = b.op("ResizeBilinear", x, *size, align_corners=node.attr("resize_align_corners"))
    padded = b.op("MirrorPad", x, paddings, mode=node.attr("mode"))
    return b.op("Conv2D", padded, filters, strides=node.attr("strides"), padding=node.attr("padding"))
