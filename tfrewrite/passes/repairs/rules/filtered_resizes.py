"""Resizing by area and with a filter, and the gradients of resizes. Positions round as in TensorFlow's kernels."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import tensorflow as tf

from tfrewrite.ir.graph import Node, Value
from tfrewrite.ops import Tensor
from tfrewrite.ops.control import failing_if
from tfrewrite.ops.floats import as_float, clip, divide, polynomial
from tfrewrite.ops.taps import Taps, TapsFor, image_sizes, resampled, spread_back
from tfrewrite.passes.repairs.repair_builder import RepairBuilder
from tfrewrite.passes.rule import FLOAT32, RuleSet
from tfrewrite.support.diagnostics import Declined

RULES = RuleSet()

_ERROR = 1e-5
_GATHERS = "replaced by Gather and a weighted sum"
_SCATTERS = "replaced by UnsortedSegmentSum"
_BICUBIC_STEPS = 1024


def _steps(count: Tensor) -> Tensor:
    return as_float(tf.range(count))[:, None]


def _scale(length: Any, count: Any, align_corners: bool) -> Any:
    shrink = as_float(count > 1) if align_corners else 0.0
    return divide(as_float(length) - shrink, as_float(count) - shrink)


def _taps(places: Tensor, weights: Tensor, length: Tensor) -> Taps:
    return Taps(tf.cast(clip(places, 0.0, as_float(length - 1)), tf.int32), weights)


@RULES.add("ResizeBilinear", action="cast its images to float32", when="Integer images, which the builtin rounds")
def resize_bilinear(b: RepairBuilder, node: Node, images: Value, size: Value) -> list[Value] | None:
    return b.like(node, [b.float(images), size], images.dtype, tf.float32) if images.dtype.is_integer else None


@RULES.add("ResizeArea", action=_GATHERS, error=_ERROR, traced=True)
def resize_area(images: Tensor, size: Tensor, *, align_corners: bool) -> Tensor:
    def taps_for(_: int, length: Tensor, count: Tensor) -> Taps:
        scale = _scale(length, count, align_corners)
        start, end = _steps(count) * scale, (_steps(count) + 1) * scale
        places = tf.floor(start) + as_float(tf.range(tf.cast(scale, tf.int32) + 2))
        overlap = tf.where(
            (places < start) & (places + 1 > end), scale, tf.minimum(places + 1, end) - tf.maximum(places, start)
        )
        return _taps(places, tf.maximum(overlap, 0.0) / scale, length)

    return resampled(images, size, taps_for)


def _lanczos(radius: float, x: Tensor) -> Tensor:
    wave = tf.sin(x * math.pi) * tf.sin(x * (math.pi / radius)) * (radius / math.pi**2) / (x * x)
    return tf.where(x > radius, 0.0, tf.where(x <= 1e-3, 1.0, wave))


def _cubic(near: list[float], far: list[float], x: Tensor) -> Tensor:
    return tf.where(x >= 2, 0.0, tf.where(x >= 1, polynomial(x, far), polynomial(x, near)))


def _keys(a: float, x: Any) -> Any:
    return _cubic([1, 0, -a - 3, a + 2], [-4 * a, 8 * a, -5 * a, a], x)


_FILTERS: dict[str, tuple[float, Callable[[Any], Any]]] = {
    **{f"lanczos{radius}": (radius, partial(_lanczos, radius)) for radius in (1, 3, 5)},
    "gaussian": (1.5, lambda x: tf.where(x >= 1.5, 0.0, tf.exp(-2 * x * x))),
    "box": (1, lambda x: (as_float(x < 0.5) + as_float(x <= 0.5)) * 0.5),
    "triangle": (1, lambda x: tf.maximum(1 - x, 0.0)),
    "keyscubic": (2, partial(_keys, -0.5)),
    "mitchellcubic": (2, partial(_cubic, [8 / 9, 0, -2, 7 / 6], [16 / 9, -10 / 3, 2, -7 / 18])),
}
"""The radius of each, and its weight at a distance."""


def _filter_taps(scale: Tensor, translation: Tensor, kernel_type: str, antialias: bool) -> TapsFor:
    if kernel_type.lower() not in _FILTERS:
        raise Declined(f"TensorFlow has no filter called {kernel_type!r}")
    radius, weigh = _FILTERS[kernel_type.lower()]
    if (known := tf.get_static_value(scale)) is None or not (known > 0).all():
        scale = failing_if(~(scale > 0), scale)

    def taps_for(axis: int, length: Tensor, count: Tensor) -> Taps:
        step, last = 1 / scale[axis], as_float(length - 1)
        width = tf.maximum(step, 1.0) if antialias else 1.0
        centre = (_steps(count) + 0.5) * step - step * translation[axis]
        start = clip(tf.math.ceil(centre - radius * width - 0.5), 0.0, last)
        end = clip(tf.floor(centre + radius * width - 0.5), 0.0, last)
        span = tf.minimum(tf.floor(2.0 * radius * width) + 2, last + 1)
        places = start + as_float(tf.range(tf.cast(span, tf.int32)))
        counts = (places <= end) & (centre >= 0) & (centre <= last + 1)
        weights = tf.where(counts, weigh(tf.abs((places + 0.5 - centre) * (1 / width))), 0.0)
        total = tf.reduce_sum(weights, 1, keepdims=True)
        return _taps(tf.minimum(places, end), tf.where(tf.abs(total) >= 1.2e-35, weights / total, 0.0), length)

    return taps_for


@RULES.add(
    "ScaleAndTranslate",
    action=_GATHERS,
    when="Lanczos, Gaussian, Mitchell and antialiased resizing",
    error=_ERROR,
    traced=True,
)
def scale_and_translate(images: Any, size: Any, scale: Any, shift: Any, *, kernel_type: str, antialias: bool) -> Any:
    return resampled(images, size, _filter_taps(scale, shift, kernel_type, antialias))


@RULES.add("ScaleAndTranslateGrad", action=_SCATTERS, error=_ERROR, types=FLOAT32, traced=True)
def scale_and_translate_grad(
    gradient: Any, images: Any, scale: Any, shift: Any, *, kernel_type: str, antialias: bool
) -> Any:
    return spread_back(gradient, image_sizes(images)[1:3], _filter_taps(scale, shift, kernel_type, antialias))


def _positions(length: Any, count: Any, align_corners: bool, is_centred: bool) -> Any:
    scale = _scale(length, count, align_corners)
    return (_steps(count) + 0.5) * scale - 0.5 if is_centred else _steps(count) * scale


@RULES.add("ResizeBilinearGrad", action=_SCATTERS, error=_ERROR, traced=True)
def resize_bilinear_grad(gradient: Tensor, images: Tensor, *, align_corners: bool, half_pixel_centers: bool) -> Tensor:
    def taps_for(_: int, length: Tensor, count: Tensor) -> Taps:
        position = _positions(length, count, align_corners, half_pixel_centers)
        places = tf.floor(position) + tf.range(2.0)
        return _taps(places, 1 - tf.abs(places - position), length)

    return tf.cast(spread_back(gradient, image_sizes(images)[1:3], taps_for), images.dtype)


@RULES.add("ResizeBicubicGrad", action=_SCATTERS, error=_ERROR, types=FLOAT32, traced=True)
def resize_bicubic_grad(gradient: Tensor, images: Tensor, *, align_corners: bool, half_pixel_centers: bool) -> Tensor:
    def taps_for(_: int, length: Tensor, count: Tensor) -> Taps:
        position, offsets = _positions(length, count, align_corners, half_pixel_centers), [-1.0, 0.0, 1.0, 2.0]
        places = tf.floor(position) + offsets
        distances = tf.abs(tf.round((position - tf.floor(position)) * _BICUBIC_STEPS) / _BICUBIC_STEPS - offsets)
        if not half_pixel_centers:
            return _taps(places, _keys(-0.75, distances), length)
        weights = tf.where((places >= 0) & (places < as_float(length)), _keys(-0.5, distances), 0.0)
        return _taps(places, weights / tf.reduce_sum(weights, 1, keepdims=True), length)

    return tf.cast(spread_back(gradient, image_sizes(images)[1:3], taps_for), images.dtype)


@RULES.add("ResizeNearestNeighborGrad", action=_SCATTERS, error=_ERROR, types=FLOAT32, traced=True)
def resize_nearest_neighbor_grad(
    gradient: Tensor, size: Tensor, *, align_corners: bool, half_pixel_centers: bool
) -> Tensor:
    def taps_for(_: int, length: Tensor, count: Tensor) -> Taps:
        position = (_steps(count) + 0.5 * half_pixel_centers) * _scale(length, count, align_corners)
        return _taps(tf.floor(position + 0.5 * align_corners), tf.ones([1, 1]), length)

    return spread_back(gradient, tf.unstack(size, 2), taps_for)
