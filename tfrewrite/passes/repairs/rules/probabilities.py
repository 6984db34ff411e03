"""Normal quantiles, and the logarithmic sums and products of likelihoods."""

from __future__ import annotations

import math
from statistics import NormalDist
from typing import Any

import numpy as np
import tensorflow as tf

from tfrewrite.ops import Tensor
from tfrewrite.ops.control import iterate
from tfrewrite.ops.floats import interpolated, is_finite, is_number
from tfrewrite.ops.shapes import sizes
from tfrewrite.passes.rule import FLOAT32, RuleSet
from tfrewrite.support.diagnostics import Declined

RULES = RuleSet(guarded=True)

_TAIL = 5.0
_DEEPEST = 104.0
"""Minus the logarithm of the smallest float."""


def _exact_ratio(depth: Any) -> Any:
    """The quantile of (1 + x) / 2, over x, where depth = -log(1 - x * x)."""
    x = np.sqrt(-np.expm1(-depth))
    return -np.vectorize(NormalDist().inv_cdf)(np.exp(-depth) / (2 + 2 * x)) / x


def _quantile(x: Tensor, rest: Tensor, scale: float) -> Tensor:
    """`rest` is 1 - x * x, with all its digits. As a function of its logarithm the quantile is smooth."""
    depth = -tf.math.log(rest)
    middle = interpolated(lambda each: scale * _exact_ratio(each), depth, 0, _TAIL, 9)

    def over_root(inverse: Tensor) -> Tensor:
        return scale * _exact_ratio(inverse**-2) * inverse

    root = tf.sqrt(depth)
    tail = root * interpolated(over_root, 1 / root, _DEEPEST**-0.5, _TAIL**-0.5, 9)
    result = tf.where(rest > 0, x * tf.where(depth < _TAIL, middle, tail), math.nan)
    return tf.where(tf.equal(rest, 0), tf.where(x < 0, -math.inf, math.inf), result)


@RULES.add("Erfinv", action="replaced by polynomials of a logarithm", error=5e-6, types=FLOAT32, traced=True)
def erfinv(x: Any) -> Any:
    return _quantile(x, (1 - x) * (1 + x), math.sqrt(0.5))


@RULES.add("Ndtri", action="replaced by polynomials of a logarithm", error=5e-6, types=FLOAT32, traced=True)
def ndtri(p: Any) -> Any:
    return _quantile(2 * p - 1, 4 * p * (1 - p), 1.0)


@RULES.add("Xlogy", action="replaced by Log and Select", error=1e-6, types=FLOAT32, traced=True)
def xlogy(x: Tensor, y: Tensor) -> Tensor:
    return tf.where(tf.equal(x, 0), 0.0, x * tf.math.log(y))


@RULES.add("Xlog1py", action="replaced by Log and Select", error=1e-6, types=FLOAT32, traced=True)
def xlog1py(x: Tensor, y: Tensor) -> Tensor:
    return tf.where(tf.equal(x, 0), 0.0, x * tf.math.log1p(y))


@RULES.add("Xdivy", action="replaced by Div and Select", error=3e-7, types=FLOAT32, traced=True)
def xdivy(x: Tensor, y: Tensor) -> Tensor:
    return tf.where(tf.equal(x, 0), 0.0, x / y)


@RULES.add(
    "CumulativeLogsumexp",
    action="replaced by a loop of log2(n) sums",
    when="The axis must be constant.",
    error=2e-6,
    types=FLOAT32,
    traced=True,
)
def cumulative_logsumexp(x: Tensor, axis: Tensor, *, exclusive: bool, reverse: bool) -> Tensor:
    axis = tf.get_static_value(axis)
    if axis is None or x.shape.rank is None:
        raise Declined("its axis is not constant, or its rank is unknown")
    shape, axis = sizes(x), int(axis) % x.shape.rank
    length = shape[axis]
    x, places = tf.reshape(x, [math.prod(shape[:axis]), length, math.prod(shape[axis + 1 :])]), tf.range(length)

    def shifted(x: Tensor, distance: Tensor) -> tuple[Tensor, Tensor]:
        """Each entry's predecessor at this distance, and where there is none."""
        wanted = places + distance if reverse else places - distance
        is_missing = (wanted < 0) | (wanted >= length)
        return tf.gather(x, tf.where(is_missing, 0, wanted), axis=1), is_missing[:, None]

    def double(_: Tensor, x: Tensor, distance: Tensor) -> list[Tensor]:
        other, is_missing = shifted(x, distance)
        top = tf.where(other > x, other, x)
        total = tf.where(is_finite(top), top + tf.math.log1p(tf.exp(-tf.abs(x - other))), top)
        return [tf.where(is_missing, x, tf.where(is_number(other), total, other)), distance * 2]

    x, _ = iterate(lambda _, x, distance: distance < length, double, x, tf.constant(1))
    if exclusive:
        before, is_missing = shifted(x, 1)
        x = tf.where(is_missing, -math.inf, before)
    return tf.reshape(x, shape)
