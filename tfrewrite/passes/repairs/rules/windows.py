"""Patches, pools, and the gradients of pools."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tfrewrite.ir.builder import Operand
from tfrewrite.ir.graph import Node, Value
from tfrewrite.passes.repairs.building import LARGEST, RepairBuilder
from tfrewrite.passes.rule import FLOAT32, Declined, RuleSet

RULES = RuleSet()


def take_windows(
    b: RepairBuilder, x: Value, rank: int, axis: int, size: int, stride: int, rate: int, padding: str
) -> tuple[Value, Value]:
    """Lays the windows along an axis end to end. Returns that, and their count."""
    length, span = b.sizes(x, rank)[axis], (size - 1) * rate + 1
    if padding == "SAME":
        count = b.op("FloorDiv", b.add(length, stride - 1), stride)
        missing = b.maximum(b.sub(b.add(b.mul(count, stride), span - stride), length), 0)
        before = b.op("FloorDiv", missing, 2)
        x = b.pad_axis(x, rank, axis, before, b.sub(missing, before))
    else:
        count = b.maximum(b.op("FloorDiv", b.add(length, stride - span), stride), 0)
    indices = b.add(b.expand(b.mul(b.range(count), stride), 1), b.table(np.arange(size) * rate))
    return b.gather(x, b.reshape(indices, [-1]), axis), count


@RULES.add("ExtractImagePatches", action="replaced by Pad and Gather")
def image_patches(b: RepairBuilder, node: Node, images: Value) -> Value:
    batch, _, _, channels = b.sizes(images, 4)
    sizes, counts = node.attr("ksizes"), []
    for axis in (1, 2):
        window = sizes[axis], node.attr("strides")[axis], node.attr("rates")[axis]
        images, count = take_windows(b, images, 4, axis, *window, node.attr("padding"))
        counts.append(count)
    row = b.mul(channels, sizes[2])
    patches = b.transpose(b.reshape(images, [b.mul(batch, counts[0]), sizes[1], counts[1], row]), [0, 2, 1, 3])
    return b.reshape(patches, [batch, *counts, b.mul(row, sizes[1])])


@RULES.add(
    "MaxPool3D",
    "AvgPool3D",
    action="replaced by two 2-D pools",
    when="The window must not span the batch or the channels. With SAME, the last window must leave at most one "
    "entry unread: beyond that TensorFlow's CPU kernel shifts the windows.",
    error=1e-6,
    types=FLOAT32,
)
def pool_3d(b: RepairBuilder, node: Node, x: Value) -> Value:
    """An average leaves padding out of its count, so it too can be taken axis by axis."""
    is_channels_first = node.attr("data_format") == "NCDHW"
    order = [0, 2, 3, 4, 1] if is_channels_first else range(5)
    window, strides = ([node.attr(name)[axis] for axis in order] for name in ("ksize", "strides"))
    if {window[0], window[4], strides[0], strides[4]} != {1}:
        raise Declined("it pools over the batch or the channels")
    x = b.transpose(x, order) if is_channels_first else x
    for length, size, stride in zip(x.shape or (None,) * 5, window, strides):
        unread = (stride if length is None else (length - 1) % stride + 1) - size
        if node.attr("padding") == "SAME" and unread > 1:
            # Its CPU kernel then centres the windows, though SAME is defined to start at the first entry.
            raise Declined("TensorFlow departs from SAME padding where a stride exceeds its window by 2 or more")
    batch, depth, height, width, channels = b.sizes(x, 5)

    def pool(x: Value, window: list[int], strides: list[int]) -> Value:
        if {*window, *strides} == {1}:
            return x
        return b.op(node.op[:-2], x, ksize=[1, *window, 1], strides=[1, *strides, 1], padding=node.attr("padding"))

    x = pool(b.reshape(x, [b.mul(batch, depth), height, width, channels]), window[2:4], strides[2:4])
    _, height, width, _ = b.sizes(x, 4)
    x = pool(b.reshape(x, [batch, depth, b.mul(height, width), channels]), [window[1], 1], [strides[1], 1])
    x = b.reshape(x, [batch, b.sizes(x, 4)[1], height, width, channels])
    return b.transpose(x, [0, 4, 1, 2, 3]) if is_channels_first else x


@RULES.add("MaxPoolV2", action="replaced by MaxPool", when="The window and strides must be constant.", types=FLOAT32)
def max_pool_v2(b: RepairBuilder, node: Node, x: Value, window: Value, strides: Value) -> Value:
    attrs = {name: node.attr(name) for name in ("padding", "data_format")}
    return b.op("MaxPool", x, ksize=b.required(window, "window"), strides=b.required(strides, "stride"), **attrs)


@RULES.add(
    "MaxPool",
    action="replaced by PadV2 and MaxPool, or by Max",
    when="Explicit padding, or a window over channels",
    types=FLOAT32,
)
def unusual_max_pool(b: RepairBuilder, node: Node, x: Value) -> Value | None:
    window, strides, layout = node.attr("ksize"), node.attr("strides"), node.attr("data_format")
    if node.attr("padding") == "EXPLICIT":
        padded = b.op("PadV2", x, np.reshape(node.attr("explicit_paddings"), (4, 2)).tolist(), -LARGEST)
        return b.op("MaxPool", padded, ksize=window, strides=strides, padding="VALID", data_format=layout)
    if layout != "NHWC" or window[3] == 1:
        return None
    if window != strides or window[:3] != [1, 1, 1]:
        raise Declined("it pools over channels and pixels at once")
    *pixels, channels = b.sizes(x, 4)
    return b.reshape(b.op("Max", b.reshape(x, [-1, window[3]]), 1), [*pixels, b.op("FloorDiv", channels, window[3])])


def _window_places(
    b: RepairBuilder, node: Node, shape: list[Operand], window: list[int], rates: Sequence[int] = (1, 1, 1, 1)
) -> tuple[Value, list[Operand]]:
    """For each result, the flat places in the input that it reads: [results, window]. Also the result's shape.

    Places count from 1, and 0 is padding.
    """
    strides, padding = node.attr("strides"), node.attr("padding")
    is_plain = node.attr("data_format", "NHWC") == "NHWC" and {window[0], window[3], strides[0], strides[3]} == {1}
    if not is_plain or padding == "EXPLICIT":
        raise Declined("only a window over the pixels of NHWC, with SAME or VALID padding, is covered")
    places = b.reshape(b.add(b.range(b.product(shape)), 1), shape)
    places = b.op("ExtractImagePatches", places, ksizes=window, strides=strides, rates=rates, padding=padding)
    result, size = [*b.sizes(places, 4)[:3], shape[3]], window[1] * window[2]
    places = b.transpose(b.reshape(places, [b.product(result[:3]), size, shape[3]]), [0, 2, 1])
    return b.reshape(places, [b.product(result), size]), result


def _values_at(b: RepairBuilder, x: Value, places: Value) -> Value:
    return b.gather(b.concat([[-LARGEST], b.reshape(x, [-1])]), places)


def _best_places(b: RepairBuilder, node: Node, x: Value) -> tuple[Value, list[Operand]]:
    """Where the first maximum of each window is."""
    places, shape = _window_places(b, node, b.sizes(x, 4), node.attr("ksize"))
    count, size = b.sizes(places, 2)
    # Padding reads its window's first entry again, so that it cannot win even against -inf.
    is_inside = b.less(0, places)
    places = b.select(is_inside, places, b.op("Min", b.select(is_inside, places, tf.int32.max), 1, keep_dims=True))
    best = b.op("ArgMax", _values_at(b, x, places), 1, output_type=tf.int32)
    return b.gather(b.reshape(places, [-1]), b.add(b.mul(b.range(count), size), best)), shape


def _summed_at(b: RepairBuilder, values: Value, places: Value, shape: list[Operand]) -> Value:
    sums = b.op("UnsortedSegmentSum", b.reshape(values, [-1]), b.reshape(places, [-1]), b.add(b.product(shape), 1))
    return b.reshape(b.op("Slice", sums, [1], [-1]), shape)


@RULES.add("MaxPoolWithArgmax", action="replaced by Gather and ArgMax", types=FLOAT32)
def max_pool_with_argmax(b: RepairBuilder, node: Node, x: Value) -> list[Value]:
    best, shape = _best_places(b, node, x)
    flat = b.sub(best, 1)
    if not node.attr("include_batch_in_index"):
        flat = b.op("FloorMod", flat, b.product(b.sizes(x, 4)[1:]))
    return [b.reshape(each, shape) for each in (_values_at(b, x, best), b.cast(flat, node.outputs[1].dtype))]


@RULES.add(
    "Dilation2D", action="replaced by Gather and Max", when="The size of the filter must be known.", types=FLOAT32
)
def dilation(b: RepairBuilder, node: Node, x: Value, filters: Value) -> Value:
    height, width, channels = b.sizes(filters, 3)
    if not (isinstance(height, int) and isinstance(width, int)):
        raise Declined("the size of its filter is unknown")
    places, shape = _window_places(b, node, b.sizes(x, 4), [1, height, width, 1], node.attr("rates"))
    places = b.reshape(places, [b.product(shape[:3]), channels, height * width])
    offsets = b.transpose(b.reshape(filters, [height * width, channels]), [1, 0])
    values = b.select(b.less(0, places), b.add(_values_at(b, x, places), offsets), -LARGEST)
    return b.reshape(b.op("Max", values, 2), shape)


@RULES.add(
    "MaxPoolGrad",
    action="replaced by Gather, ArgMax and UnsortedSegmentSum",
    when="NHWC, SAME or VALID",
    error=1e-6,
    types=FLOAT32,
)
def max_pool_gradient(b: RepairBuilder, node: Node, x: Value, _: Value, gradient: Value) -> Value:
    return _summed_at(b, gradient, _best_places(b, node, x)[0], b.sizes(x, 4))


@RULES.add(
    "AvgPoolGrad", action="replaced by UnsortedSegmentSum", when="NHWC, SAME or VALID", error=1e-6, types=FLOAT32
)
def average_pool_gradient(b: RepairBuilder, node: Node, input_shape: Value, gradient: Value) -> Value:
    shape: list[Operand] = [b.gather(input_shape, axis) for axis in range(4)]
    places, _ = _window_places(b, node, shape, node.attr("ksize"))
    is_inside = b.float(b.less(0, places))
    share = b.div(b.reshape(gradient, [-1, 1]), b.op("Sum", is_inside, 1, keep_dims=True))
    return _summed_at(b, b.mul(is_inside, share), places, shape)
