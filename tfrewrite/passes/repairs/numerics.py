"""Float arithmetic and control flow for the numeric rules that are written as plain TensorFlow."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np
import tensorflow as tf

from tfrewrite.passes.repairs.plain import sizes

MAX_UNROLLED_STEPS = 6


def repeat(count: Any, step: Callable[..., Sequence[Any]], *state: Any) -> Sequence[Any]:
    """`state = step(k, *state)` for each k below `count`. A few steps become straight-line code, with a Python k."""
    if isinstance(count, int) and count <= MAX_UNROLLED_STEPS:
        return reduce(lambda now, k: tuple(step(k, *now)), range(count), state)
    return iterate(lambda k, *_: k < count, step, *state)


def iterate(goes_on: Callable[..., Any], step: Callable[..., Sequence[Any]], *state: Any) -> Sequence[Any]:
    """`state = step(k, *state)` while `goes_on(k, *state)`. A step keeps the sizes, provably or not."""

    def body(k: Any, *now: Any) -> list[Any]:
        return [k + 1, *(_shaped_like(new, old) for new, old in zip(step(k, *now), now, strict=True))]

    return list(tf.while_loop(goes_on, body, [0, *state])[1:])


def _shaped_like(new: Any, old: Any) -> Any:
    return new if new.shape.is_subtype_of(old.shape) else tf.reshape(new, sizes(old))


def choose(condition: Any, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> Any:
    """Only one side is traced for a Python bool."""
    if isinstance(condition, bool):
        return if_true() if condition else if_false()
    return tf.cond(condition, if_true, if_false)


def smaller(a: Any, b: Any) -> Any:
    """Of two sizes. A Python number if both are."""
    return tf.minimum(a, b) if tf.is_tensor(a) or tf.is_tensor(b) else min(a, b)


def larger(a: Any, b: Any) -> Any:
    return tf.maximum(a, b) if tf.is_tensor(a) or tf.is_tensor(b) else max(a, b)


def as_float(x: Any) -> Any:
    return tf.cast(x, tf.float32)


def divide(a: Any, b: Any) -> Any:
    """The converter multiplies by the reciprocal of a constant, which rounds otherwise. This hides the constant."""
    return a / tf.where(tf.equal(a, a), b, a)


def clip(x: Any, low: Any, high: Any) -> Any:
    return tf.maximum(tf.minimum(x, high), low)


def is_finite(x: Any) -> Any:
    """Without a large constant, which `--quantize=float16` would lower."""
    return tf.equal(x - x, 0)


def is_number(x: Any) -> Any:
    return tf.equal(x, x)


def with_sign_of(x: Any, size: Any) -> Any:
    return tf.where(x < 0, -size, size)


def polynomial(x: Any, coefficients: Sequence[float]) -> Any:
    """The constant term comes first."""
    return reduce(lambda total, term: total * x + term, map(float, reversed(coefficients)))


def interpolated(function: Callable[[Any], Any], x: Any, low: float, high: float, degree: int) -> Any:
    """The polynomial that equals a smooth NumPy function at Chebyshev's points between `low` and `high`."""
    middle, radius = (high + low) / 2, (high - low) / 2
    series = np.polynomial.chebyshev.chebinterpolate(lambda t: function(middle + radius * t), degree)
    return polynomial((x - middle) * (1 / radius), np.polynomial.chebyshev.cheb2poly(series).tolist())


def unstacked(x: Any, count: int, axis: int = 0) -> list[Any]:
    """Unlike LiteRT's UNPACK, it takes an empty tensor."""
    return [tf.gather(x, index, axis=axis) for index in range(count)]


def broadcast(*operands: Any) -> list[Any]:
    """The operands in their common shape."""
    if operands[0].shape.is_fully_defined() and all(each.shape == operands[0].shape for each in operands):
        return list(operands)
    shape = reduce(tf.broadcast_dynamic_shape, map(tf.shape, operands))
    return [tf.broadcast_to(each, shape) for each in operands]
