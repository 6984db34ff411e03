"""Exact remainders of angles of any size, in plain TensorFlow."""

from __future__ import annotations

from functools import cache

import numpy as np
import tensorflow as tf

from tfrewrite.ops import Tensor

_FRACTION_BITS, _BIAS = 23, 127
_TURN_BITS = 64
_PI_BITS = 256


@cache
def _turns_of_last_bits() -> np.ndarray:
    """For each sign and exponent of a float32: what one unit of its significand is worth, in 2^-64 turns."""

    def arctan_of_inverse(n: int) -> int:
        return sum((-1) ** k * (2**_PI_BITS // ((2 * k + 1) * n ** (2 * k + 1))) for k in range(_PI_BITS // 4))

    two_pi = 32 * arctan_of_inverse(5) - 8 * arctan_of_inverse(239)  # Machin's formula
    worth = [2 ** (_PI_BITS + _TURN_BITS + exponent - _BIAS - _FRACTION_BITS) // two_pi for exponent in range(256)]
    return np.array([sign * each % 2**_TURN_BITS for sign in (-1, 1) for each in worth], np.uint64).view(np.int64)


def turns(angle: Tensor) -> Tensor:
    """The angle as an int64, to 2^-40 turns. A full turn is 2^64, so whole turns overflow away."""
    bits = tf.bitcast(angle, tf.int32)
    head = tf.bitwise.right_shift(bits, _FRACTION_BITS)  # the sign and the exponent, from -256
    significand = bits - (head - 1) * 2**_FRACTION_BITS
    return tf.cast(significand, tf.int64) * tf.gather(_turns_of_last_bits(), head + 256)


def radians(turned: Tensor) -> Tensor:
    """From -pi to pi. The exponent is lowered as bits, since `--quantize=float16` would make a factor of 2^-64 zero."""
    bits = tf.bitcast(tf.cast(turned, tf.float32) + 0.5, tf.int32) - _TURN_BITS * 2**_FRACTION_BITS
    return tf.bitcast(bits, tf.float32) * (2 * np.pi)
