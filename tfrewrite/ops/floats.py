"""Float arithmetic that the converter and the quantizer leave as it is written."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np
import tensorflow as tf

from tfrewrite.ops import Tensor


def as_float(x: Tensor) -> Tensor:
    return tf.cast(x, tf.float32)


def divide(a: Tensor, b: Tensor) -> Tensor:
    """The converter multiplies by the reciprocal of a constant, which rounds otherwise. This hides the constant."""
    return a / tf.where(tf.equal(a, a), b, a)


def clip(x: Tensor, low: Tensor, high: Tensor) -> Tensor:
    return tf.maximum(tf.minimum(x, high), low)


def is_finite(x: Tensor) -> Tensor:
    """Without a large constant, which `--quantize=float16` would lower."""
    return tf.equal(x - x, 0)


def is_number(x: Tensor) -> Tensor:
    return tf.equal(x, x)


def with_sign_of(x: Tensor, size: Tensor) -> Tensor:
    return tf.where(x < 0, -size, size)


def polynomial(x: Any, coefficients: Sequence[float]) -> Any:
    """The constant term comes first."""
    return reduce(lambda total, term: total * x + term, map(float, reversed(coefficients)))


def interpolated(function: Callable[[Any], Any], x: Any, low: float, high: float, degree: int) -> Any:
    """The polynomial that equals a smooth NumPy function at Chebyshev's points between `low` and `high`."""
    middle, radius = (high + low) / 2, (high - low) / 2
    series = np.polynomial.chebyshev.chebinterpolate(lambda t: function(middle + radius * t), degree)
    return polynomial((x - middle) * (1 / radius), np.polynomial.chebyshev.cheb2poly(series).tolist())
