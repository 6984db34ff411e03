"""Bessel functions of order 0 and 1: a power series near zero, and a polynomial in 1 / x beyond."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfrewrite.ir.graph import Node, Value
from tfrewrite.ops import Tensor
from tfrewrite.ops.floats import interpolated, polynomial, with_sign_of
from tfrewrite.passes.repairs.repair_builder import RepairBuilder
from tfrewrite.passes.rule import FLOAT32, RuleSet

RULES = RuleSet(guarded=True)

_NEAR = 2.0
_NEAR_FOR_I = 8.0


def _series(x: Any, order: int, sign: int, terms: int, with_digammas: bool = False) -> Any:
    """I for the sign 1, and J for -1. With digammas, the sum that the functions of the second kind add to those."""

    def coefficient(k: int) -> float:
        digammas = sum(1 / j for top in (k, k + order) for j in range(1, top + 1)) / 2 - np.euler_gamma
        return sign**k * (digammas if with_digammas else 1) / (math.factorial(k) * math.factorial(k + order))

    total = polynomial(x * x * 0.25, [coefficient(k) for k in range(terms)])
    return total * (x * 0.5) if order else total


def _amplitude(inverse: Any, order: int) -> Any:
    """K(z) e^z sqrt(2z / pi) for each 1 / z, by its integral. An imaginary z gives the amplitudes of J and Y."""
    s, step = np.linspace(-7, 7, 281, retstep=True)
    integrand = np.exp(-s * s) * s ** (2 * order) * (1 + np.outer(inverse, s * s) / 2) ** (order - 0.5)
    return integrand.sum(1) * step / math.gamma(order + 0.5)


def _modified_first(x: Tensor, order: int, is_scaled: bool) -> Tensor:
    size = tf.abs(x)
    asymptotic = np.cumprod([1, *(((2 * k - 1) ** 2 - 4 * order) / (8 * k) for k in range(1, 10))])
    near = _series(size, order, 1, 15)
    far = polynomial(1 / size, (asymptotic / math.sqrt(2 * math.pi)).tolist()) / tf.sqrt(size)
    if is_scaled:
        result = tf.where(size <= _NEAR_FOR_I, near * tf.exp(-size), far)
    else:
        result = tf.where(size <= _NEAR_FOR_I, near, far * tf.exp(size))
    return with_sign_of(x, result) if order else result


def _second_near(x: Tensor, order: int, sign: int) -> Tensor:
    return (tf.math.log(x) - math.log(2)) * _series(x, order, sign, 7) - _series(x, order, sign, 7, with_digammas=True)


def _modified_second(x: Tensor, order: int, is_scaled: bool) -> Tensor:
    near = 1 / x + _second_near(x, 1, 1) if order else -_second_near(x, 0, 1)
    far = interpolated(lambda u: _amplitude(u, order) * math.sqrt(math.pi / 2), 1 / x, 0, 1 / _NEAR, 7) / tf.sqrt(x)
    result = tf.where(x <= _NEAR, near * tf.exp(x), far) if is_scaled else tf.where(x <= _NEAR, near, far * tf.exp(-x))
    return tf.where(x <= 0, math.inf, result)


def _wave(x: Tensor, order: int, wave: Callable[[Tensor], Tensor]) -> Tensor:
    """J for the cosine, and Y for the sine. The phase is rounded to float32, as TensorFlow rounds it."""
    size, angle = (
        interpolated(lambda u, part=part: part(_amplitude(1j * u, order)), 1 / x, 0, 1 / _NEAR, 8)  # type: ignore[misc]
        for part in (np.abs, np.angle)
    )
    return size * math.sqrt(2 / math.pi) * wave(angle - math.pi * (order / 2 + 0.25) + x) / tf.sqrt(x)


def _first(x: Tensor, order: int, is_scaled: bool) -> Tensor:
    size = tf.abs(x)
    result = tf.where(size <= _NEAR, _series(size, order, -1, 7), _wave(size, order, tf.cos))
    return with_sign_of(x, result) if order else result


def _second(x: Tensor, order: int, is_scaled: bool) -> Tensor:
    near = _second_near(x, 1, -1) - 1 / x if order else _second_near(x, 0, -1)
    result = tf.where(x <= _NEAR, near * (2 / math.pi), _wave(x, order, tf.sin))
    return tf.where(x < 0 if order else x <= 0, -math.inf, result)


_KINDS = {"I": _modified_first, "K": _modified_second, "J": _first, "Y": _second}


@RULES.add(
    *(f"Bessel{name}" for name in ["I0", "I0e", "I1", "I1e", "J0", "J1", "K0", "K0e", "K1", "K1e", "Y0", "Y1"]),
    action="replaced by a series, and by a polynomial in 1 / x",
    error=1e-5,
    types=FLOAT32,
)
def bessel(b: RepairBuilder, node: Node, x: Value) -> Any:
    name = node.op.removeprefix("Bessel")
    return b.trace(_KINDS[name[0]], x, order=int(name[1]), is_scaled=name.endswith("e"))
