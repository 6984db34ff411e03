"""Hue, saturation and contrast."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from tfrewrite.ops import Tensor
from tfrewrite.ops.floats import clip
from tfrewrite.ops.shapes import sizes, unstacked
from tfrewrite.passes.rule import FLOAT32, RuleSet

RULES = RuleSet()

_ACTION = "replaced by arithmetic on the three channels"
_ERROR = 5e-6


def _channels(images: Tensor) -> list[Tensor]:
    """LiteRT is far quicker on three long vectors than on many short ones."""
    return unstacked(tf.transpose(tf.reshape(images, [-1, 3])), 3)


def _pixels(channels: list[Tensor], images: Tensor) -> Tensor:
    shape = tf.shape(images) if images.shape.rank is None else [*sizes(images)[:-1], 3]
    return tf.reshape(tf.transpose(tf.stack(channels)), shape)


def _brightest_and_spread(red: Tensor, green: Tensor, blue: Tensor) -> tuple[Tensor, Tensor]:
    top = tf.maximum(tf.maximum(red, green), blue)
    return top, top - tf.minimum(tf.minimum(red, green), blue)


def _sixths(red: Tensor, green: Tensor, blue: Tensor, top: Tensor, spread: Tensor) -> Tensor:
    """The hue, from 0 to 6."""
    other = tf.where(tf.equal(green, top), (blue - red) / spread + 2, (red - green) / spread + 4)
    hue = tf.where(spread > 0, tf.where(tf.equal(red, top), (green - blue) / spread, other), 0.0)
    return tf.where(hue < 0, hue + 6, hue)


def _pure_colour(sixths: Tensor) -> list[Tensor]:
    return [clip(each, 0.0, 1.0) for each in (tf.abs(sixths - 3) - 1, 2 - tf.abs(sixths - 2), 2 - tf.abs(sixths - 4))]


@RULES.add("RGBToHSV", action=_ACTION, error=_ERROR, types=FLOAT32, traced=True)
def rgb_to_hsv(images: Tensor) -> Tensor:
    red, green, blue = _channels(images)
    top, spread = _brightest_and_spread(red, green, blue)
    return _pixels([_sixths(red, green, blue, top, spread) / 6, tf.where(top > 0, spread / top, 0.0), top], images)


@RULES.add("HSVToRGB", action=_ACTION, error=_ERROR, types=FLOAT32, traced=True)
def hsv_to_rgb(images: Any) -> Any:
    hue, saturation, value = _channels(images)
    return _pixels([(1 - saturation + saturation * each) * value for each in _pure_colour(hue * 6)], images)


@RULES.add("AdjustHue", action=_ACTION, error=_ERROR, types=FLOAT32, traced=True)
def adjust_hue(images: Tensor, delta: Tensor) -> Tensor:
    red, green, blue = _channels(images)
    top, spread = _brightest_and_spread(red, green, blue)
    turns = _sixths(red, green, blue, top, spread) / 6 + delta
    return _pixels([top - spread * (1 - each) for each in _pure_colour((turns - tf.floor(turns)) * 6)], images)


@RULES.add("AdjustSaturation", action=_ACTION, error=_ERROR, types=FLOAT32, traced=True)
def adjust_saturation(images: Tensor, scale: Tensor) -> Tensor:
    """Each channel's distance from the brightest is scaled, at most until the darkest is 0."""
    channels = _channels(images)
    top, spread = _brightest_and_spread(*channels)
    factor = tf.where((top > 0) & (spread > 0), tf.minimum(top / spread, tf.maximum(scale, 0.0)), 0.0)
    return _pixels([top - (top - each) * factor for each in channels], images)


@RULES.add("AdjustContrastv2", action="replaced by Mean, Mul and Add", error=_ERROR, types=FLOAT32, traced=True)
def adjust_contrast(images: Tensor, factor: Tensor) -> Tensor:
    mean = tf.reduce_mean(tf.reduce_mean(images, -2, keepdims=True), -3, keepdims=True)
    return (images - mean) * factor + mean
