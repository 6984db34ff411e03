"""Ops that pick the largest entry of each window and must know its place, and the gradients of pools."""

from __future__ import annotations

import math
from typing import Any

import tensorflow as tf

from tfrewrite.passes.repairs import sliding
from tfrewrite.passes.repairs.building import LARGEST
from tfrewrite.passes.repairs.plain import sizes
from tfrewrite.passes.repairs.sliding import Windows, as_rows, shape_of
from tfrewrite.passes.rule import FLOAT32, Declined, RuleSet

RULES = RuleSet()

# MaxPool3DGrad gives the gradient to every entry that is this near to its window's maximum.
_TIE = 1e-5


def _pool_windows(shape: list[Any], attrs: dict[str, Any]) -> Windows:
    window = attrs["ksize"]
    if window[0] != 1 or window[-1] != 1:
        raise Declined("it pools over the batch or the channels")
    explicit = attrs.get("explicit_paddings", ())
    return sliding.windows(shape[:-1], window[1:-1], attrs["strides"], attrs["padding"], explicit=explicit)


def _without_padding(places: Any) -> Any:
    """Padding reads its window's first entry again, so that it cannot win even against -inf."""
    return tf.where(places > 0, places, tf.reduce_min(tf.where(places > 0, places, tf.int32.max), 1, keepdims=True))


def _flat_places(places: Any, entries: Any) -> Any:
    """Where in the flattened input the chosen entry of each window is: [results, channels]."""
    (count, size), channels = sizes(places), sizes(entries)[1]
    pixels = tf.gather(tf.reshape(places, [-1]), tf.range(count)[:, None] * size + entries)
    return (pixels - 1) * channels + tf.range(channels)


def _best_places(x: Any, attrs: dict[str, Any]) -> tuple[Any, list[Any]]:
    """The flat place of each window's first maximum, and the shape of the pool's result."""
    shape = shape_of(x, len(attrs["ksize"]))
    places, results = _pool_windows(shape, attrs)
    places = _without_padding(places)
    best = tf.argmax(sliding.read(x, len(shape), places), 1, tf.int32)
    return _flat_places(places, best), [*results, shape[-1]]


def _scattered(values: Any, places: Any, shape: list[Any]) -> Any:
    sums = tf.math.unsorted_segment_sum(tf.reshape(values, [-1]), tf.reshape(places, [-1]), math.prod(shape))
    return tf.reshape(sums, shape)


def _picked(x: Any, places: Any, shape: list[Any]) -> Any:
    return tf.reshape(tf.gather(tf.reshape(x, [-1]), places), shape)


@RULES.add("MaxPoolWithArgmax", action="replaced by Gather and ArgMax", types=FLOAT32, traced=True)
def max_pool_with_argmax(x: Any, **attrs: Any) -> Any:
    best, shape = _best_places(x, attrs)
    reported = best if attrs["include_batch_in_index"] else best % math.prod(shape_of(x, 4)[1:])
    return _picked(x, best, shape), tf.reshape(tf.cast(reported, attrs["Targmax"]), shape)


@RULES.add("MaxPoolGrad", action="replaced by ArgMax and UnsortedSegmentSum", error=1e-6, types=FLOAT32, traced=True)
def max_pool_gradient(x: Any, _: Any, gradient: Any, **attrs: Any) -> Any:
    return _scattered(gradient, _best_places(x, attrs)[0], shape_of(x, 4))


@RULES.add("MaxPoolGradGrad", "MaxPool3DGradGrad", action="replaced by ArgMax and Gather", types=FLOAT32, traced=True)
def max_pool_second_gradient(x: Any, _: Any, gradient: Any, **attrs: Any) -> Any:
    return _picked(gradient, *_best_places(x, attrs))


def _with_batch(x: Any, places: Any, has_batch: bool) -> Any:
    batch, *image = shape_of(x, 4)
    places = tf.cast(places, tf.int32)
    return places if has_batch else places + tf.reshape(tf.range(batch) * math.prod(image), [batch, 1, 1, 1])


@RULES.add("MaxPoolGradWithArgmax", action="replaced by UnsortedSegmentSum", error=1e-6, types=FLOAT32, traced=True)
def gradient_at_argmax(x: Any, gradient: Any, places: Any, *, include_batch_in_index: bool) -> Any:
    return _scattered(gradient, _with_batch(x, places, include_batch_in_index), shape_of(x, 4))


@RULES.add("MaxPool3DGrad", action="replaced by Gather and UnsortedSegmentSum", error=1e-6, types=FLOAT32, traced=True)
def max_pool_3d_gradient(x: Any, pooled: Any, gradient: Any, **attrs: Any) -> Any:
    places, _ = _pool_windows(shape_of(x, 5), attrs)
    is_best = tf.abs(sliding.read(x, 5, places) - as_rows(pooled, 5)[:, None]) < _TIE
    return sliding.summed_at(tf.where(is_best, as_rows(gradient, 5)[:, None], 0.0), places, shape_of(x, 5))


@RULES.add(
    "AvgPoolGrad", "AvgPool3DGrad", action="replaced by UnsortedSegmentSum", error=1e-6, types=FLOAT32, traced=True
)
def average_pool_gradient(input_shape: Any, gradient: Any, **attrs: Any) -> Any:
    shape = sliding.entries(input_shape, len(attrs["ksize"]))
    places, _ = _pool_windows(shape, attrs)
    share = as_rows(gradient, len(shape)) / tf.reduce_sum(tf.cast(places > 0, tf.float32), 1, keepdims=True)
    return sliding.summed_at(tf.tile(share[:, None], [1, math.prod(attrs["ksize"]), 1]), places, shape)


def _dilated(x: Any, filters: Any, attrs: dict[str, Any]) -> tuple[Any, Windows]:
    """Each window's entries plus the filter's."""
    window = shape_of(filters, 3)[:2]
    found = sliding.windows(shape_of(x, 4)[:-1], window, attrs["strides"], attrs["padding"], attrs["rates"])
    sums = sliding.read(x, 4, found.places) + as_rows(filters, 3)
    return tf.where(found.places[:, :, None] > 0, sums, -LARGEST), found


@RULES.add("Dilation2D", action="replaced by Gather and Max", types=FLOAT32, traced=True)
def dilation(x: Any, filters: Any, **attrs: Any) -> Any:
    sums, found = _dilated(x, filters, attrs)
    return tf.reshape(tf.reduce_max(sums, 1), [*found.results, shape_of(x, 4)[-1]])


_SCATTERED = {"action": "replaced by ArgMax and UnsortedSegmentSum", "error": 1e-6, "types": FLOAT32, "traced": True}


@RULES.add("Dilation2DBackpropInput", **_SCATTERED)  # type: ignore[arg-type]
def dilation_input_gradient(x: Any, filters: Any, gradient: Any, **attrs: Any) -> Any:
    sums, found = _dilated(x, filters, attrs)
    best = _flat_places(_without_padding(found.places), tf.argmax(sums, 1, tf.int32))
    return _scattered(gradient, best, shape_of(x, 4))


@RULES.add("Dilation2DBackpropFilter", **_SCATTERED)  # type: ignore[arg-type]
def dilation_filter_gradient(x: Any, filters: Any, gradient: Any, **attrs: Any) -> Any:
    shape = shape_of(filters, 3)
    best = tf.argmax(_dilated(x, filters, attrs)[0], 1, tf.int32)
    return _scattered(gradient, best * shape[-1] + tf.range(shape[-1]), shape)


@RULES.add("LRNGrad", action="replaced by the derivative", error=1e-5, types=FLOAT32, traced=True)
def response_gradient(
    gradient: Any, x: Any, y: Any, *, depth_radius: int, bias: float, alpha: float, beta: float
) -> Any:
    def with_neighbours(values: Any) -> Any:
        padded = tf.pad(values, [[0, 0]] * 3 + [[depth_radius] * 2])
        places = tf.range(shape_of(x, 4)[-1])[:, None] + tf.range(2 * depth_radius + 1)
        return tf.reduce_sum(tf.gather(padded, places, axis=3), 4)

    norm = bias + alpha * with_neighbours(x * x)
    return gradient * norm**-beta - 2 * alpha * beta * x * with_neighbours(gradient * y / norm)
