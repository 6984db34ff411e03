"""The relatives of the gamma function."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfrewrite.ops import Tensor
from tfrewrite.ops.control import iterate
from tfrewrite.ops.floats import as_float, is_finite, polynomial
from tfrewrite.ops.shapes import broadcast
from tfrewrite.passes.rule import FLOAT32, RuleSet

RULES = RuleSet(guarded=True)

_SHIFT = 6
"""From here on the asymptotic series are good."""
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66)
_MAX_TERMS = 2000
_SETTLED = 2.5e-7
_VAST = 1e30
"""Beyond it the logarithm of the gamma function may overflow."""


def _is_whole(x: Tensor) -> Tensor:
    return tf.equal(x, tf.floor(x))


def _any(conditions: Tensor) -> Tensor:
    return tf.reduce_sum(as_float(conditions)) > 0


@RULES.add("Digamma", action="replaced by a recurrence and a series", error=5e-6, types=FLOAT32, traced=True)
def digamma(x: Tensor) -> Tensor:
    positive = tf.where(x > 0, x, 1 - x)
    z = positive + _SHIFT
    series = polynomial(1 / (z * z), [0, *(each / (2 * k) for k, each in enumerate(_BERNOULLI[:3], 1))])
    result = tf.math.log(z) - 0.5 / z - series - sum(1 / (positive + k) for k in reversed(range(_SHIFT)))
    angle = math.pi * (x - tf.round(x))
    reflected = tf.where(_is_whole(x), math.nan, result - math.pi * tf.cos(angle) / tf.sin(angle))
    return tf.where(tf.equal(x, 0), -math.inf, tf.where(x > 0, tf.where(is_finite(x), result, x), reflected))


@RULES.add(
    "Zeta",
    action="replaced by a sum and its Euler-Maclaurin tail",
    when="Below a `q` of -4 it stays right where TensorFlow's kernel does not.",
    error=1e-5,
    types=FLOAT32,
    traced=True,
)
def zeta(x: Tensor, q: Tensor) -> Tensor:
    x, q = broadcast(x, q)
    is_pole, is_undefined = (q <= 0) & _is_whole(q), (x < 1) | ((q <= 0) & ~_is_whole(x))
    start = tf.where(is_pole | is_undefined, 1.0, q)
    total, z = iterate(
        lambda k, total, z: (k < _SHIFT) | _any(z < _SHIFT),
        lambda k, total, z: [total + tf.pow(z, -x), start + as_float(k + 1)],
        tf.fill(tf.shape(x), 0.0),
        start,
    )
    term = tf.pow(z, -x)
    total += term * (z / (x - 1) + 0.5)
    term *= x / z
    for k, number in enumerate(_BERNOULLI, 1):
        total += term * (number / math.factorial(2 * k))
        term = term * ((x + (2 * k - 1)) / z) * ((x + 2 * k) / z)
    is_even = _is_whole(x * 0.5)
    result = tf.where(is_undefined | (is_pole & ~is_even), math.nan, tf.where(tf.equal(q, math.inf), 0.0, total))
    return tf.where(tf.equal(x, 1) | (is_pole & is_even & (x > 1)), math.inf, result)


@RULES.add("Polygamma", action="replaced by Digamma and Zeta", error=5e-5, types=FLOAT32, traced=True)
def polygamma(n: Tensor, x: Tensor) -> Tensor:
    factor = tf.exp(tf.math.lgamma(n + 1)) * tf.where(_is_whole(n * 0.5), -1.0, 1.0)
    result = tf.where(tf.equal(n, 0), tf.where(tf.equal(x, 0), math.nan, digamma(x)), factor * zeta(n + 1, x))
    return tf.where(_is_whole(n) & (n >= 0), result, math.nan)


def _continued_fraction(first: Tensor, terms: Callable[[Tensor], list[tuple[Tensor, Tensor]]]) -> Tensor:
    """`first + a1 / (b1 + a2 / (b2 + ...))` by Lentz's method. `terms(k)` gives the next few (a, b), from k = 1."""

    def nonzero(x: Tensor) -> Tensor:
        return tf.where(tf.abs(x) < 1e-20, 1e-20, x)

    def extend(k: Tensor, value: Tensor, upper: Tensor, lower: Tensor, change: Tensor) -> list[Tensor]:
        is_open, factor = change > _SETTLED, 1.0
        for a, b in terms(as_float(k + 1)):
            upper, lower = nonzero(b + a / upper), nonzero(b + a / lower)
            factor *= upper / lower
        return [tf.where(is_open, value * factor, value), upper, lower, tf.where(is_open, tf.abs(factor - 1), 0.0)]

    first, ones = nonzero(first), tf.fill(tf.shape(first), 1.0)
    state = first, first, tf.fill(tf.shape(first), 1e30), ones
    return iterate(lambda k, *now: (k < _MAX_TERMS) & _any(now[3] > _SETTLED), extend, *state)[0]


def _incomplete_gamma(a: Tensor, x: Tensor, is_upper: bool) -> Tensor:
    """A series gives the lower part for a small x, and a continued fraction the upper part for a large one."""
    a, x = broadcast(a, x)
    is_large = (x > 1) & (x > a)
    near, far = tf.where(is_large, 0.0, x), tf.where(is_large & is_finite(x), x, 2 * a + 100)

    def add_term(k: Tensor, total: Tensor, term: Tensor) -> list[Tensor]:
        term *= near / (a + as_float(k + 1))
        return [total + term, term]

    ones = tf.fill(tf.shape(x), 1.0)
    series, _ = iterate(lambda k, total, term: (k < _MAX_TERMS) & _any(term > total * 3e-8), add_term, ones, ones)
    fraction = _continued_fraction(far + 1 - a, lambda k: [(k * (a - k), far + 1 - a + 2 * k)])
    front = tf.exp(a * tf.math.log(x) - x - tf.math.lgamma(a + 1))
    part = tf.where(is_finite(x) & (x > 0) & (a < _VAST), front * tf.where(is_large, a / fraction, series), 0.0)
    result = tf.where(is_large, part, 1 - part) if is_upper else tf.where(is_large, 1 - part, part)
    is_defined = (a > 0) & (x >= 0)
    return tf.where(is_defined if is_upper else is_defined | tf.equal(x, 0), result, math.nan)


_LOOPED = {
    "action": "replaced by a loop that adds terms until they vanish",
    "when": "The bound is for parameters up to 20. It grows with them, as TensorFlow's own error does.",
    "error": 5e-5,
    "types": FLOAT32,
    "traced": True,
}


@RULES.add("Igamma", **_LOOPED)
def igamma(a: Any, x: Any) -> Any:
    return _incomplete_gamma(a, x, is_upper=False)


@RULES.add("Igammac", **_LOOPED)
def igammac(a: Any, x: Any) -> Any:
    return _incomplete_gamma(a, x, is_upper=True)


@RULES.add("Betainc", **_LOOPED)
def betainc(a: Tensor, b: Tensor, x: Tensor) -> Tensor:
    a, b, x = broadcast(a, b, x)
    is_defined = (a > 0) & (b > 0) & (x >= 0) & (x <= 1)
    is_mirrored = x > (a + 1) / (a + b + 2)  # the fraction converges quickly only below the mean
    a, b, x = tf.where(is_mirrored, b, a), tf.where(is_mirrored, a, b), tf.where(is_mirrored, 1 - x, x)

    def terms(k: Tensor) -> list[tuple[Tensor, Tensor]]:
        middle = a + (2 * k - 1)
        odd = -x * (a + (k - 1)) * (a + b + (k - 1)) / ((a + (2 * k - 2)) * middle)
        return [(odd, 1.0), (x * k * (b - k) / (middle * (middle + 1)), 1.0)]

    log_beta = tf.math.lgamma(a + 1) + tf.math.lgamma(b) - tf.math.lgamma(a + b)
    front = tf.exp(a * tf.math.log(x) + b * tf.math.log(1 - x) - log_beta)
    part = tf.where(x > 0, front / _continued_fraction(tf.fill(tf.shape(x), 1.0), terms), 0.0)
    return tf.where(is_defined, tf.where(is_mirrored, 1 - part, part), math.nan)
