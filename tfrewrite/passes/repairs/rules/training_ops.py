"""Batch normalisation while training, and the gradients of depthwise convolutions and of mirrored padding."""

from __future__ import annotations

import itertools
import math
from functools import partial
from typing import Any, NamedTuple

import tensorflow as tf

from tfrewrite.ir.graph import Node, Value
from tfrewrite.ops import Tensor
from tfrewrite.ops.floats import as_float
from tfrewrite.ops.shapes import larger, sizes
from tfrewrite.ops.taps import along, image_sizes
from tfrewrite.passes.repairs.repair_builder import RepairBuilder
from tfrewrite.passes.rule import FLOAT32, RuleSet
from tfrewrite.support.diagnostics import Declined

RULES = RuleSet()

_ERROR = 1e-5


def _as_rows(x: Tensor, layout: str) -> Tensor:
    """[pixels, channels]"""
    x = tf.ensure_shape(x, [None] * len(layout))
    x = x if layout.endswith("C") else tf.transpose(x, [0, *range(2, len(layout)), 1])
    *pixels, channels = sizes(x)
    return as_float(tf.reshape(x, [math.prod(pixels), channels]))


def _from_rows(rows: Tensor, like: Tensor, layout: str) -> Tensor:
    batch, *rest = sizes(tf.ensure_shape(like, [None] * len(layout)))
    if layout.endswith("C"):
        return tf.cast(tf.reshape(rows, [batch, *rest]), like.dtype)
    x = tf.reshape(rows, [batch, *rest[1:], rest[0]])
    return tf.cast(tf.transpose(x, [0, len(rest), *range(1, len(rest))]), like.dtype)


def _normalised(x: Tensor, scale: Tensor, offset: Tensor, mean: Tensor, variance: Tensor, **attrs: Any) -> list[Tensor]:
    rows, running = _as_rows(x, attrs["data_format"]), [mean, variance]
    if attrs["is_training"]:
        count, share = as_float(sizes(rows)[0]), attrs["exponential_avg_factor"]
        mean = tf.reduce_sum(rows, 0) / count
        variance = tf.reduce_sum(tf.square(rows - mean), 0) / count
        new = [mean, variance * (count / tf.maximum(count - 1, 1.0))]
        running = new if share == 1 else [(1 - share) * old + share * each for old, each in zip(running, new)]
    result = (rows - mean) * (tf.math.rsqrt(variance + attrs["epsilon"]) * scale) + offset
    return [_from_rows(result, x, attrs["data_format"]), *running, mean, variance, tf.zeros([])]


@RULES.add(
    *("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3"),
    action="replaced by sums and arithmetic",
    when="In training mode, or if its statistics are read",
    error=_ERROR,
    types=FLOAT32,
)
def fused_batch_norm(b: RepairBuilder, node: Node, *operands: Value) -> Any:
    if not node.attr("is_training") and not any(each.users for each in node.outputs[1:]):
        return None
    names = "data_format", "is_training", "exponential_avg_factor", "epsilon"
    return b.trace(_normalised, *operands, **{name: node.attr(name) for name in names})[: len(node.outputs)]


def _normalised_back(
    gradient: Tensor, x: Tensor, scale: Tensor, mean: Tensor, variance: Tensor, **attrs: Any
) -> list[Tensor]:
    rows, inverse = _as_rows(gradient, attrs["data_format"]), tf.math.rsqrt(variance + attrs["epsilon"])
    unit = (_as_rows(x, attrs["data_format"]) - mean) * inverse
    of_scale, of_offset = tf.reduce_sum(rows * unit, 0), tf.reduce_sum(rows, 0)
    if attrs["is_training"]:
        rows -= (of_offset + unit * of_scale) / as_float(sizes(rows)[0])
    return [_from_rows(rows * (scale * inverse), x, attrs["data_format"]), of_scale, of_offset, *[tf.zeros([0])] * 2]


@RULES.add(
    *("FusedBatchNormGrad", "FusedBatchNormGradV2", "FusedBatchNormGradV3"),
    action="replaced by sums and arithmetic",
    error=_ERROR,
    types=FLOAT32,
)
def fused_batch_norm_grad(b: RepairBuilder, node: Node, *operands: Value) -> Any:
    names = "data_format", "is_training", "epsilon"
    return b.trace(_normalised_back, *operands[:5], **{name: node.attr(name) for name in names})


class _Axis(NamedTuple):
    """One axis of a convolution."""

    length: Any
    count: Any
    window: int
    stride: int
    before: Any

    @property
    def reach(self) -> Any:
        """From the first window's start to the last one's, inclusive."""
        return (self.count - 1) * self.stride + 1


def _axes(lengths: Any, gradient: Any, window: Any, attrs: dict[str, Any]) -> list[_Axis]:
    if attrs["data_format"] != "NHWC" or set(attrs["dilations"]) != {1}:
        raise Declined("only NHWC without dilation is covered, as on TensorFlow's CPU")
    if window is None or None in window[:2]:
        raise Declined("the size of its filter is unknown")
    axes = []
    for axis in (0, 1):
        found = _Axis(lengths[axis], image_sizes(gradient)[axis + 1], int(window[axis]), attrs["strides"][axis + 1], 0)
        if attrs["padding"] == "SAME":
            found = found._replace(before=larger(found.reach + found.window - 1 - found.length, 0) // 2)
        elif attrs["padding"] == "EXPLICIT":
            found = found._replace(before=attrs["explicit_paddings"][2 * axis + 2])
        axes.append(found)
    return axes


@RULES.add(
    "DepthwiseConv2dNativeBackpropFilter",
    action="replaced by a product and a sum for each place of the filter",
    when="NHWC",
    error=_ERROR,
    types=FLOAT32,
    traced=True,
)
def depthwise_conv2d_native_backprop_filter(x: Tensor, filter_shape: Tensor, gradient: Tensor, **attrs: Any) -> Tensor:
    shape = tf.get_static_value(filter_shape)
    rows, columns = axes = _axes(image_sizes(x)[1:3], gradient, shape, attrs)
    channels, multiplier = shape[2:].tolist()
    paddings = [[each.before, larger(each.reach + each.window - 1 - each.length - each.before, 0)] for each in axes]
    x, gradient = tf.pad(x, [[0, 0], *paddings, [0, 0]]), tf.reshape(gradient, [-1, channels * multiplier])
    x = x if multiplier == 1 else tf.gather(x, tf.range(channels * multiplier) // multiplier, axis=3)
    sums = []
    for i, j in itertools.product(range(rows.window), range(columns.window)):
        seen = x[:, i : i + rows.reach : rows.stride, j : j + columns.reach : columns.stride]
        sums.append(tf.reduce_sum(tf.reshape(seen, [-1, channels * multiplier]) * gradient, 0))
    return tf.reshape(tf.stack(sums), shape)


@RULES.add(
    "DepthwiseConv2dNativeBackpropInput",
    action="replaced by a depthwise convolution with the filter reversed",
    when="NHWC",
    error=_ERROR,
    types=FLOAT32,
    traced=True,
)
def depthwise_conv2d_native_backprop_input(
    input_shape: Tensor, filters: Tensor, gradient: Tensor, **attrs: Any
) -> Tensor:
    if not filters.shape.is_fully_defined():
        raise Declined("the size of its filter is unknown")
    height, width, channels, multiplier = filters.shape
    known = tf.get_static_value(input_shape)
    batch, *lengths, _ = tf.unstack(input_shape, 4) if known is None else known.tolist()
    axes = _axes(lengths, gradient, [height, width], attrs)
    spaced = tf.pad(gradient, [[0, 0], [0, 1], [0, 1], [0, 0]])
    for axis, each in enumerate(axes, 1):  # the gradient at each window's start, and the added zero between
        starts = tf.range(each.length + each.window - 1) - (each.window - 1 - each.before)
        is_start = (starts >= 0) & (starts < each.reach) & tf.equal(starts % each.stride, 0)
        spaced = tf.gather(spaced, tf.where(is_start, starts // each.stride, each.count), axis=axis)
    spaced = tf.reshape(spaced, [batch, *(each.length + each.window - 1 for each in axes), channels * multiplier])
    flipped = tf.reverse(tf.reshape(filters, [height * width, channels * multiplier]), [0])
    flipped = tf.reshape(flipped, [height, width, channels * multiplier, 1])
    result = tf.raw_ops.DepthwiseConv2dNative(input=spaced, filter=flipped, strides=[1] * 4, padding="VALID")
    result = result if multiplier == 1 else tf.reduce_sum(tf.reshape(result, [-1, multiplier]), 1)
    return tf.reshape(result, [batch, *lengths, channels])


@RULES.add("MirrorPadGrad", action="replaced by UnsortedSegmentSum", error=1e-6, traced=True)
def mirror_pad_grad(gradient: Tensor, paddings: Tensor, *, mode: str) -> Tensor:
    if gradient.shape.rank is None:
        raise Declined("the rank of its input is unknown")
    known, repeats_edge = tf.get_static_value(paddings), int(mode == "SYMMETRIC")
    for axis, padded in enumerate(sizes(gradient)):
        if known is not None and not known[axis].any():
            continue
        before, after = tf.unstack(tf.cast(paddings, tf.int32)[axis], 2) if known is None else known[axis].tolist()
        length, places = padded - before - after, tf.range(padded) - before
        places = tf.where(places >= length, 2 * length - 2 + repeats_edge - places, places)
        places = tf.where(places < 0, -repeats_edge - places, places)
        summed = partial(tf.math.unsorted_segment_sum, segment_ids=places, num_segments=length)
        gradient = along(gradient, axis, length, summed)
    return gradient
