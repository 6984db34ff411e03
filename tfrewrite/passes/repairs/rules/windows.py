"""Patches and pools."""

from __future__ import annotations

import numpy as np

from tfrewrite.ir.graph import Node, Value
from tfrewrite.passes.repairs.repair_builder import LARGEST, RepairBuilder
from tfrewrite.passes.rule import FLOAT32, RuleSet
from tfrewrite.support.diagnostics import Declined

RULES = RuleSet()


def take_windows(
    b: RepairBuilder, x: Value, rank: int, axis: int, size: int, stride: int, rate: int, padding: str
) -> tuple[Value, Value]:
    """Lays the windows along an axis end to end. Returns that, and their count."""
    length, span = b.sizes(x, rank)[axis], (size - 1) * rate + 1
    if padding == "SAME":
        count = b.add(length, stride - 1) // stride
        missing = b.maximum(count * stride + (span - stride) - length, 0)
        before = missing // 2
        x = b.pad_axis(x, rank, axis, before, missing - before)
    else:
        count = b.maximum(b.add(length, stride - span) // stride, 0)
    indices = b.expand(b.range(count) * stride, 1) + b.table(np.arange(size) * rate)
    return b.gather(x, b.reshape(indices, [-1]), axis), count


@RULES.add("ExtractImagePatches", action="replaced by Pad and Gather")
def extract_image_patches(b: RepairBuilder, node: Node, images: Value) -> Value:
    batch, _, _, channels = b.sizes(images, 4)
    sizes, counts = node.attr("ksizes"), []
    for axis in (1, 2):
        window = sizes[axis], node.attr("strides")[axis], node.attr("rates")[axis]
        images, count = take_windows(b, images, 4, axis, *window, node.attr("padding"))
        counts.append(count)
    row = b.mul(channels, sizes[2])
    patches = b.transpose(b.reshape(images, [b.mul(batch, counts[0]), sizes[1], counts[1], row]), [0, 2, 1, 3])
    return b.reshape(patches, [batch, *counts, row * sizes[1]])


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
    window, strides = node.attr("ksize"), node.attr("strides")
    if {window[0], window[4], strides[0], strides[4]} != {1}:
        raise Declined("it pools over the batch or the channels")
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
    if node.op == "MaxPool3D":  # TensorFlow starts from the lowest float, and not from -inf
        x = b.maximum(x, -LARGEST)
    return b.reshape(x, [batch, b.sizes(x, 4)[1], height, width, channels])


@RULES.add(
    *("MaxPoolV2", "MaxPoolGradV2", "MaxPoolGradGradV2"),
    action="replaced by its first version",
    when="The window and strides must be constant.",
    types=FLOAT32,
)
def max_pool_v2(b: RepairBuilder, node: Node, *inputs: Value) -> Value:
    *operands, window, strides = inputs
    attrs = {name: node.attr(name) for name in ("padding", "data_format")}
    attrs.update(ksize=b.required(window, "window"), strides=b.required(strides, "stride"))
    return b.op(node.op.removesuffix("V2"), *operands, **attrs)


@RULES.add(
    "MaxPool",
    action="replaced by PadV2 and MaxPool, or by Max",
    when="Explicit padding, or a window over channels",
    types=FLOAT32,
)
def max_pool(b: RepairBuilder, node: Node, x: Value) -> Value | None:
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
