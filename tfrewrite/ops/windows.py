"""Which pixels a sliding window reads, for any number of axes. Plain TensorFlow, for traced rules."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from tfrewrite.ops import Tensor
from tfrewrite.ops.shapes import larger, sizes
from tfrewrite.support.diagnostics import Declined


class Windows(NamedTuple):
    places: Any
    """For each result and each entry of its window, the pixel that it reads. Pixels count from 1, and 0 is padding."""
    results: list[Any]
    """The batch, and how many windows lie along each axis."""


def windows(
    pixels: Sequence[Tensor],
    window: Sequence[Tensor],
    strides: Sequence[int],
    padding: str,
    rates: Sequence[int] | None = None,
    explicit: Sequence[int] = (),
) -> Windows:
    """`pixels` is a shape without its channels, and `window` has no batch either. The rest are an op's attributes."""
    if strides[0] != 1 or strides[-1] != 1:
        raise Declined("it strides over the batch or the channels")
    places, results = tf.range(pixels[0])[:, None], [pixels[0]]
    is_inside = tf.ones([pixels[0], 1], tf.int32)
    for axis, size in enumerate(window, 1):
        length, stride, rate = pixels[axis], strides[axis], rates[axis] if rates else 1
        span = (size - 1) * rate + 1
        if padding == "SAME":
            count = (length + stride - 1) // stride
            before = larger((count - 1) * stride + span - length, 0) // 2
        else:
            before, after = explicit[2 * axis : 2 * axis + 2] if padding == "EXPLICIT" else (0, 0)
            count = larger((length + before + after - span + stride) // stride, 0)
        along = tf.reshape(tf.range(count) * stride - before, [1, count, 1, 1]) + tf.range(size) * rate
        results.append(count)
        old, new = (
            [math.prod(results[:-1]), 1, math.prod(window[: axis - 1]), 1],
            [math.prod(results), math.prod(window[:axis])],
        )
        places = tf.reshape(tf.reshape(places, old) * length + along, new)
        is_inside = tf.reshape(tf.reshape(is_inside, old) * tf.cast((along >= 0) & (along < length), tf.int32), new)
    return Windows((places + 1) * is_inside, results)


def as_rows(x: Tensor, rank: int) -> Tensor:
    *pixels, channels = sizes(x, rank)
    return tf.reshape(x, [math.prod(pixels), channels])


def read(x: Tensor, rank: int, places: Tensor) -> Tensor:
    """[results, window, channels], with zeros for padding."""
    return tf.gather(tf.pad(as_rows(x, rank), [[1, 0], [0, 0]]), places)


def summed_at(values: Tensor, places: Tensor, shape: Sequence[Tensor]) -> Tensor:
    """The reverse of `read`."""
    rows = tf.reshape(values, [tf.size(places), shape[-1]])
    return tf.reshape(tf.math.unsorted_segment_sum(rows, tf.reshape(places, [-1]) - 1, math.prod(shape[:-1])), shape)
