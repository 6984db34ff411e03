"""Resampling images one axis at a time. Each output is a weighted sum of a few inputs, its taps."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from tfrewrite.ops import Tensor
from tfrewrite.ops.floats import as_float
from tfrewrite.ops.shapes import sizes


class Taps(NamedTuple):
    """Both are [outputs, taps]."""

    indices: Any
    weights: Any


TapsFor = Callable[[int, Any, Any], Taps]
"""Of an axis (0 for the height), the input's length and the output's."""


def image_sizes(images: Tensor) -> list[Tensor]:
    return sizes(tf.ensure_shape(images, [None] * 4))


def along(x: Tensor, axis: int, length: Tensor, change: Callable[[Tensor], Tensor]) -> Tensor:
    """`change` takes a matrix with a row for each entry of the axis, and returns one of `length` rows."""
    rest = sizes(x)
    old = rest.pop(axis)
    rows = tf.transpose(x, [axis, *range(axis), *range(axis + 1, x.shape.rank)])
    changed = tf.reshape(change(tf.reshape(rows, [old, math.prod(rest)])), [length, *rest])
    return tf.transpose(changed, [*range(1, axis + 1), 0, *range(axis + 1, x.shape.rank)])


def resampled(images: Tensor, size: Tensor, taps_for: TapsFor) -> Tensor:
    images = as_float(tf.ensure_shape(images, [None] * 4))
    known = tf.get_static_value(size)
    for axis in (0, 1):
        count = size[axis] if known is None else int(known[axis])
        taps = taps_for(axis, sizes(images)[axis + 1], count)

        def summed(rows: Tensor, taps: Taps = taps) -> Tensor:
            return tf.reduce_sum(tf.gather(rows, taps.indices) * taps.weights[:, :, None], 1)

        images = along(images, axis + 1, count, summed)
    return images


def spread_back(gradient: Tensor, lengths: Tensor, taps_for: TapsFor) -> Tensor:
    """The gradient of `resampled` for images of these two lengths."""
    gradient = as_float(tf.ensure_shape(gradient, [None] * 4))
    for axis in (0, 1):
        taps = taps_for(axis, lengths[axis], sizes(gradient)[axis + 1])

        def shared(rows: Tensor, taps: Taps = taps, length: Tensor = lengths[axis]) -> Tensor:
            places = tf.reshape(taps.indices, [-1])
            shares = tf.reshape(rows[:, None] * taps.weights[:, :, None], [tf.size(places), sizes(rows)[1]])
            return tf.math.unsorted_segment_sum(shares, places, length)

        gradient = along(gradient, axis + 1, lengths[axis], shared)
    return gradient
