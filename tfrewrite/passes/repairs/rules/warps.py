"""Projective transforms and glimpses: each output pixel is read from a place that is computed at run time."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from tfrewrite.ir.graph import Node, Value
from tfrewrite.ops import Tensor
from tfrewrite.ops.control import failing_if
from tfrewrite.ops.floats import as_float, clip, divide
from tfrewrite.ops.shapes import unstacked
from tfrewrite.ops.taps import image_sizes
from tfrewrite.passes.repairs.repair_builder import RepairBuilder
from tfrewrite.passes.rule import RuleSet
from tfrewrite.support.diagnostics import Declined

RULES = RuleSet()


def _truncated(x: Tensor) -> Tensor:
    return tf.where(x < 0, tf.math.ceil(x), tf.floor(x))


def _pair(size: Tensor) -> list[Tensor]:
    known = tf.get_static_value(size)
    return tf.unstack(size, 2) if known is None else known.tolist()


class _Pixels:
    """Images as one table of pixels. Its last row stands for everything outside."""

    def __init__(self, images: Tensor, outside: Tensor) -> None:
        batch, self.height, self.width, channels = image_sizes(images)
        self.last = batch * self.height * self.width
        self._first_rows = tf.reshape(tf.range(batch) * self.height, [-1, 1, 1])
        self._table = tf.concat([tf.reshape(images, [self.last, channels]), tf.fill([1, channels], outside)], 0)

    def places(self, y: Tensor, x: Tensor) -> Tensor:
        """For whole floats that broadcast to [batch, rows, columns]."""
        has_row, has_column = (y >= 0) & (y < as_float(self.height)), (x >= 0) & (x < as_float(self.width))
        row, column = (tf.cast(tf.where(has, at, 0.0), tf.int32) for has, at in ((has_row, y), (has_column, x)))
        return tf.where(has_row & has_column, (self._first_rows + row) * self.width + column, self.last)

    def at(self, y: Tensor, x: Tensor) -> Tensor:
        return tf.gather(self._table, self.places(y, x))


def _brought_inside(x: Tensor, length: Tensor, mode: str) -> Tensor:
    length = as_float(length)
    if mode == "REFLECT":
        rest = x - 2 * length * _truncated(divide(x, 2 * length))
        before = tf.where(rest < -length, rest + 2 * length, -rest - 1)
        x = tf.where(x < 0, before, tf.where(rest >= length, 2 * length - rest - 1, rest))
    elif mode == "WRAP":
        turns = _truncated(divide(x, tf.maximum(length - 1, 1.0)))
        x = tf.where(x < 0, x + length * (1 - turns), tf.where(x > length - 1, x - length * turns, x))
    return x if mode == "CONSTANT" else clip(x, 0.0, length - 1)


def _nearest(x: Any) -> Any:
    """Halves go away from zero."""
    whole = _truncated(x)
    return whole + _truncated(2 * (x - whole))


@RULES.add(
    "ImageProjectiveTransformV2",
    "ImageProjectiveTransformV3",
    action="replaced by Gather and interpolation",
    error=2e-5,
    traced=True,
)
def image_projective_transform(
    images: Tensor, transforms: Tensor, size: Tensor, *fill: Tensor, interpolation: str, fill_mode: str
) -> Tensor:
    if interpolation not in ("NEAREST", "BILINEAR") or fill_mode not in ("REFLECT", "WRAP", "CONSTANT", "NEAREST"):
        raise Declined("TensorFlow does not know its interpolation or its fill mode")
    (batch, _, _, channels), (rows, columns) = image_sizes(images), _pair(size)
    pixels = _Pixels(images, tf.cast(tf.reshape(fill[0], []) if fill else 0, images.dtype))
    t = unstacked(tf.reshape(tf.transpose(transforms), [8, -1, 1, 1]), 8)
    v, u = as_float(tf.range(rows))[None, :, None], as_float(tf.range(columns))[None, None]
    depth = t[6] * u + t[7] * v + 1
    x = _brought_inside(divide(t[0] * u + t[1] * v + t[2], depth), pixels.width, fill_mode)
    y = _brought_inside(divide(t[3] * u + t[4] * v + t[5], depth), pixels.height, fill_mode)
    x, y = (tf.where(tf.equal(depth, 0), -2.0, each) for each in (x, y))
    if interpolation == "NEAREST":
        result = pixels.at(_nearest(y), _nearest(x))
    else:
        left, top = tf.floor(x), tf.floor(y)

        def blend(first: Tensor, second: Tensor, at: Tensor, low: Tensor) -> Tensor:
            return (low + 1 - at)[..., None] * as_float(first) + (at - low)[..., None] * as_float(second)

        upper, lower = (blend(pixels.at(row, left), pixels.at(row, left + 1), x, left) for row in (top, top + 1))
        result = tf.cast(blend(upper, lower, y, top), images.dtype)
    return tf.reshape(result, [batch, rows, columns, channels])


def _noise(images: Tensor, shape: list[Tensor], kind: str) -> Tensor:
    axes = [1, 2, 3] if kind == "uniform" else [1, 2]
    low, high = tf.reduce_min(images, axes, keepdims=True), tf.reduce_max(images, axes, keepdims=True)
    if kind == "uniform":
        return low + tf.raw_ops.RandomUniform(shape=shape, dtype=tf.float32) * (high - low)
    mean, variance = tf.nn.moments(images, axes, keepdims=True)
    return clip(mean + tf.raw_ops.RandomStandardNormal(shape=shape, dtype=tf.float32) * tf.sqrt(variance), low, high)


def _glimpse(
    images: Tensor, size: Tensor, offsets: Tensor, *, is_old: bool, centered: bool, normalized: bool, noise: str
) -> Tensor:
    (batch, *lengths, channels), counts = image_sizes(images), _pair(size)
    offsets = failing_if(tf.not_equal(tf.shape(offsets)[0], batch), offsets)
    places = []
    for at, length, count in zip(unstacked(offsets, 2, axis=1), map(as_float, lengths), counts):
        at = at * length if normalized else at
        if centered:
            at = (at * 0.5 if is_old or normalized else at) + length * 0.5
        if is_old or (centered and normalized):
            at -= as_float(count) * 0.5
        places.append(_truncated(at)[:, None] + as_float(tf.range(count)))
    pixels, y, x, shape = _Pixels(images, 0.0), places[0][:, :, None], places[1][:, None], [batch, *counts, channels]
    result = pixels.at(y, x)
    if noise != "zero":
        result = tf.where(tf.equal(pixels.places(y, x), pixels.last)[..., None], _noise(images, shape, noise), result)
    return tf.reshape(result, shape)


@RULES.add(
    "ExtractGlimpse",
    "ExtractGlimpseV2",
    action="replaced by Gather",
    when="Noise outside the image keeps its distribution, and not its numbers.",
)
def extract_glimpse(b: RepairBuilder, node: Node, *operands: Value) -> Any:
    noise = node.attr("noise") or ("uniform" if node.attr("uniform_noise") else "gaussian")
    if noise not in ("zero", "uniform", "gaussian"):
        raise Declined("TensorFlow does not know its kind of noise")
    flags = {name: node.attr(name) for name in ("centered", "normalized")}
    return b.trace(_glimpse, *operands, is_old=node.op == "ExtractGlimpse", noise=noise, **flags)
