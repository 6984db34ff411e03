"""Dawson's, Fresnel's and the exponential integral: a power series near zero, and another form beyond."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import tensorflow as tf

from tfrewrite.ops import Tensor
from tfrewrite.ops.floats import interpolated, polynomial
from tfrewrite.passes.rule import FLOAT32, RuleSet

RULES = RuleSet(guarded=True)

_ACTION = "replaced by a series, and by a polynomial in 1 / x"
_SPACING = 0.375


@RULES.add("Dawsn", action="replaced by a series, and by a sum of Gaussians", error=2e-6, types=FLOAT32, traced=True)
def dawsn(x: Tensor) -> Tensor:
    """Rybicki's formula: the sum of exp(-(x - nh)^2) / n over odd n, of which only those near x / h count."""
    near = x * polynomial(x * x, np.cumprod([1, *(-2 / (2 * k + 1) for k in range(1, 7))]).tolist())
    middle = 2 * tf.round(x * (0.5 / _SPACING))
    rest = x - middle * _SPACING
    total = sum(tf.exp(-tf.square(rest - n * _SPACING)) / (middle + n) for n in range(-11, 12, 2))
    far = tf.where(tf.abs(x) < 4096, total * math.pi**-0.5, 0.5 / x)
    return tf.where(tf.abs(x) < 0.5, near, far)


def _fresnel(x: Tensor, is_sine: bool) -> Tensor:
    """Far out, C + iS is (1 + i) / 2 less a wave whose amplitude is smooth in 1 / x."""
    size, phase = tf.abs(x), x * x * (math.pi / 2)
    powers = range(is_sine, 20, 2)
    near = x * polynomial(phase * phase, [(-1) ** (n // 2) / (math.factorial(n) * (2 * n + 1)) for n in powers])
    places, weights = np.polynomial.laguerre.laggauss(60)

    def amplitude(inverse: Tensor) -> Tensor:
        return np.exp(np.outer(inverse, places) ** 2 / (2j * math.pi)) @ weights * (1 if is_sine else 1j) / math.pi

    real = interpolated(lambda each: amplitude(each).real, 1 / size, 0, 1 / 1.5, 8)
    imag = interpolated(lambda each: amplitude(each).imag, 1 / size, 0, 1 / 1.5, 8)
    far = tf.where(size > 36974, 0.5, 0.5 - (real * tf.cos(phase) - imag * tf.sin(phase)) / size)  # TensorFlow's limit
    return tf.where(size <= 1.5, near * phase if is_sine else near, tf.where(x < 0, -far, far))


@RULES.add("FresnelSin", action=_ACTION, error=1e-5, types=FLOAT32, traced=True)
def fresnel_sin(x: Any) -> Any:
    return _fresnel(x, is_sine=True)


@RULES.add("FresnelCos", action=_ACTION, error=1e-5, types=FLOAT32, traced=True)
def fresnel_cos(x: Any) -> Any:
    return _fresnel(x, is_sine=False)


@RULES.add("Expint", action=_ACTION, error=1e-5, types=FLOAT32, traced=True)
def expint(x: Tensor) -> Tensor:
    def scaled(inverse: Tensor) -> Tensor:
        k = np.arange(1, 400)
        series = (np.cumprod(1 / np.outer(inverse, k), 1) / k).sum(1)
        return (np.euler_gamma - np.log(inverse) + series) * np.exp(-1 / inverse) / inverse

    near = tf.math.log(x) + polynomial(x, [np.euler_gamma, *(1 / (k * math.factorial(k)) for k in range(1, 27))])
    result = tf.where(x <= 8, near, interpolated(scaled, 1 / x, 1 / 95, 1 / 8, 10) / x * tf.exp(x))
    return tf.where(tf.equal(x, 0), -math.inf, tf.where(x > 0, result, math.nan))
