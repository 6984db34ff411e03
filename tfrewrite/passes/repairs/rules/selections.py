"""Ops that pick the largest entry of each window and must know its place, and the gradients of pools."""

from __future__ import annotations

import math
from typing import Any

import tensorflow as tf

from tfrewrite.ops import Tensor, windows
from tfrewrite.ops.shapes import size_entries, sizes
from tfrewrite.ops.windows import Windows, as_rows
from tfrewrite.passes.repairs.repair_builder import LARGEST
from tfrewrite.passes.rule import FLOAT32, RuleSet
from tfrewrite.support.diagnostics import Declined

RULES = RuleSet()

# MaxPool3DGrad gives the gradient to every entry that is this near to its window's maximum.
_TIE = 1e-5


def _pool_windows(shape: list[Any], attrs: dict[str, Any]) -> Windows:
    window = attrs["ksize"]
    if window[0] != 1 or window[-1] != 1:
        raise Declined("it pools over the batch or the channels")
    explicit = attrs.get("explicit_paddings", ())
    return windows.windows(shape[:-1], window[1:-1], attrs["strides"], attrs["padding"], explicit=explicit)


def _without_padding(places: Tensor) -> Tensor:
    """Padding reads its window's first entry again, so that it cannot win even against -inf."""
    return tf.where(places > 0, places, tf.reduce_min(tf.where(places > 0, places, tf.int32.max), 1, keepdims=True))


def _flat_places(places: Tensor, entries: Tensor) -> Tensor:
    """Where in the flattened input the chosen entry of each window is: [results, channels]."""
    (count, size), channels = sizes(places), sizes(entries)[1]
    pixels = tf.gather(tf.reshape(places, [-1]), tf.range(count)[:, None] * size + entries)
    return (pixels - 1) * channels + tf.range(channels)


def _best_places(x: Tensor, attrs: dict[str, Any]) -> tuple[Tensor, list[Tensor]]:
    """The flat place of each window's first maximum, and the shape of the pool's result."""
    shape = sizes(x, len(attrs["ksize"]))
    places, results = _pool_windows(shape, attrs)
    places = _without_padding(places)
    best = tf.argmax(windows.read(x, len(shape), places), 1, tf.int32)
    return _flat_places(places, best), [*results, shape[-1]]


def _scattered(values: Tensor, places: Tensor, shape: list[Tensor]) -> Tensor:
    sums = tf.math.unsorted_segment_sum(tf.reshape(values, [-1]), tf.reshape(places, [-1]), math.prod(shape))
    return tf.reshape(sums, shape)


def _picked(x: Tensor, places: Tensor, shape: list[Tensor]) -> Tensor:
    return tf.reshape(tf.gather(tf.reshape(x, [-1]), places), shape)


@RULES.add("MaxPoolWithArgmax", action="replaced by Gather and ArgMax", types=FLOAT32, traced=True)
def max_pool_with_argmax(x: Tensor, **attrs: Any) -> Tensor:
    best, shape = _best_places(x, attrs)
    reported = best if attrs["include_batch_in_index"] else best % math.prod(sizes(x, 4)[1:])
    return _picked(x, best, shape), tf.reshape(tf.cast(reported, attrs["Targmax"]), shape)


@RULES.add("MaxPoolGrad", action="replaced by ArgMax and UnsortedSegmentSum", error=1e-6, types=FLOAT32, traced=True)
def max_pool_grad(x: Any, _: Any, gradient: Any, **attrs: Any) -> Any:
    return _scattered(gradient, _best_places(x, attrs)[0], sizes(x, 4))


@RULES.add("MaxPoolGradGrad", "MaxPool3DGradGrad", action="replaced by ArgMax and Gather", types=FLOAT32, traced=True)
def max_pool_second_gradient(x: Any, _: Any, gradient: Any, **attrs: Any) -> Any:
    return _picked(gradient, *_best_places(x, attrs))


def _with_batch(x: Tensor, places: Tensor, has_batch: bool) -> Tensor:
    batch, *image = sizes(x, 4)
    places = tf.cast(places, tf.int32)
    return places if has_batch else places + tf.reshape(tf.range(batch) * math.prod(image), [batch, 1, 1, 1])


@RULES.add("MaxPoolGradWithArgmax", action="replaced by UnsortedSegmentSum", error=1e-6, types=FLOAT32, traced=True)
def max_pool_grad_with_argmax(x: Any, gradient: Any, places: Any, *, include_batch_in_index: bool) -> Any:
    return _scattered(gradient, _with_batch(x, places, include_batch_in_index), sizes(x, 4))


@RULES.add("MaxPool3DGrad", action="replaced by Gather and UnsortedSegmentSum", error=1e-6, types=FLOAT32, traced=True)
def max_pool_3d_grad(x: Tensor, pooled: Tensor, gradient: Tensor, **attrs: Any) -> Tensor:
    places, _ = _pool_windows(sizes(x, 5), attrs)
    is_best = tf.abs(windows.read(x, 5, places) - as_rows(pooled, 5)[:, None]) < _TIE
    return windows.summed_at(tf.where(is_best, as_rows(gradient, 5)[:, None], 0.0), places, sizes(x, 5))


@RULES.add(
    "AvgPoolGrad", "AvgPool3DGrad", action="replaced by UnsortedSegmentSum", error=1e-6, types=FLOAT32, traced=True
)
def average_pool_gradient(input_shape: Tensor, gradient: Tensor, **attrs: Any) -> Tensor:
    shape = size_entries(input_shape, len(attrs["ksize"]))
    places, _ = _pool_windows(shape, attrs)
    share = as_rows(gradient, len(shape)) / tf.reduce_sum(tf.cast(places > 0, tf.float32), 1, keepdims=True)
    return windows.summed_at(tf.tile(share[:, None], [1, math.prod(attrs["ksize"]), 1]), places, shape)


def _dilated(x: Tensor, filters: Tensor, attrs: dict[str, Any]) -> tuple[Tensor, Windows]:
    """Each window's entries plus the filter's."""
    window = sizes(filters, 3)[:2]
    found = windows.windows(sizes(x, 4)[:-1], window, attrs["strides"], attrs["padding"], attrs["rates"])
    sums = windows.read(x, 4, found.places) + as_rows(filters, 3)
    return tf.where(found.places[:, :, None] > 0, sums, -LARGEST), found


@RULES.add("Dilation2D", action="replaced by Gather and Max", types=FLOAT32, traced=True)
def dilation_2d(x: Tensor, filters: Tensor, **attrs: Any) -> Tensor:
    sums, found = _dilated(x, filters, attrs)
    largest = tf.maximum(tf.reduce_max(sums, 1), -LARGEST)  # TensorFlow starts from there, and not from -inf
    return tf.reshape(largest, [*found.results, sizes(x, 4)[-1]])


_SCATTERED = {"action": "replaced by ArgMax and UnsortedSegmentSum", "error": 1e-6, "types": FLOAT32, "traced": True}


@RULES.add("Dilation2DBackpropInput", **_SCATTERED)
def dilation_2d_backprop_input(x: Tensor, filters: Tensor, gradient: Tensor, **attrs: Any) -> Tensor:
    sums, found = _dilated(x, filters, attrs)
    best = _flat_places(_without_padding(found.places), tf.argmax(sums, 1, tf.int32))
    return _scattered(gradient, best, sizes(x, 4))


@RULES.add("Dilation2DBackpropFilter", **_SCATTERED)
def dilation_2d_backprop_filter(x: Tensor, filters: Tensor, gradient: Tensor, **attrs: Any) -> Tensor:
    shape = sizes(filters, 3)
    best = tf.argmax(_dilated(x, filters, attrs)[0], 1, tf.int32)
    return _scattered(gradient, best * shape[-1] + tf.range(shape[-1]), shape)


@RULES.add("LRNGrad", action="replaced by the derivative", error=1e-5, types=FLOAT32, traced=True)
def lrn_grad(
    gradient: Tensor, x: Tensor, y: Tensor, *, depth_radius: int, bias: float, alpha: float, beta: float
) -> Tensor:
    def with_neighbours(values: Tensor) -> Tensor:
        padded = tf.pad(values, [[0, 0]] * 3 + [[depth_radius] * 2])
        places = tf.range(sizes(x, 4)[-1])[:, None] + tf.range(2 * depth_radius + 1)
        return tf.reduce_sum(tf.gather(padded, places, axis=3), 4)

    norm = bias + alpha * with_neighbours(x * x)
    return gradient * norm**-beta - 2 * alpha * beta * x * with_neighbours(gradient * y / norm)
