"""Fourier transforms of rows whose length is known only at run time, by Bluestein's algorithm.

The transform is a convolution with a chirp. That may be padded to a power of two, which LiteRT's RFFT2D takes.
"""

from __future__ import annotations

import math
from typing import Any

import tensorflow as tf

from tfrewrite.ops import Tensor
from tfrewrite.ops.floats import as_float

POWERS_OF_TWO = [2**exponent for exponent in range(1, 31)]


def _power_from(length: Tensor) -> Tensor:
    """The least power of two that is not below it. The rule for RFFT2D recognises this Gather, and lets it be."""
    return tf.gather(POWERS_OF_TWO, tf.reduce_sum(tf.cast(tf.less(POWERS_OF_TWO, length), tf.int32)))


def _builtin(rows: Tensor, size: Tensor) -> list[Tensor]:
    spectrum = tf.raw_ops.RFFT2D(input=rows[:, None], fft_length=tf.stack([1, size]))
    return [tf.reshape(part(spectrum), [-1, size // 2 + 1]) for part in (tf.math.real, tf.math.imag)]


def _hartley(rows: Tensor, size: Tensor) -> Tensor:
    real, imag = _builtin(rows, size)
    return tf.concat([real - imag, tf.reverse(real + imag, [1])[:, 1:-1]], 1)


def fft(real: Tensor, imag: Tensor, n: Tensor) -> list[Tensor]:
    size, k, count = _power_from(2 * n), tf.cast(tf.range(n), tf.int64), tf.shape(real)[0]
    angles = as_float((k * k + tf.cast(n, tf.int64)) % tf.cast(2 * n, tf.int64) - tf.cast(n, tf.int64)) / as_float(n)
    cos, sin = tf.cos(angles * math.pi)[None], tf.sin(angles * math.pi)[None]
    chirp = tf.concat([cos, sin], 0)
    kernel = tf.concat([chirp, tf.zeros([2, size - 2 * n + 1]), tf.reverse(chirp, [1])[:, :-1]], 1)
    signal = tf.pad(tf.concat([real * cos + imag * sin, imag * cos - real * sin], 0), [[0, 0], [0, size - n]])
    # The kernel is even, so a convolution with it is a plain product of Hartley transforms.
    spectra = _hartley(tf.concat([kernel, signal], 0), size)
    a, b, x, y = spectra[:1], spectra[1:2], spectra[2 : count + 2], spectra[count + 2 :]
    products = tf.concat([x * a - y * b, x * b + y * a, a], 0)  # the last row keeps it from being empty
    sums = _hartley(products, size)[:, :n] / as_float(size)
    x, y = sums[:count], sums[count : 2 * count]
    return [x * cos + y * sin, y * cos - x * sin]


def inverse_fft(real: Any, imag: Any, n: Any) -> list[Any]:
    return [part / as_float(n) for part in reversed(fft(imag, real, n))]


def real_fft(rows: Tensor, n: Tensor) -> Tensor:
    return tf.cond(
        tf.equal(_power_from(n), n),
        lambda: _builtin(rows, _power_from(n)),
        lambda: [part[:, : n // 2 + 1] for part in fft(rows, tf.fill(tf.shape(rows), 0.0), n)],
    )


def inverse_real_fft(real: Tensor, imag: Tensor, n: Tensor) -> list[Tensor]:
    """Each bin but the first and the middle one also stands for its mirror image."""
    is_paired = as_float(2 * tf.range(n // 2 + 1) % n > 0)
    parts = (tf.pad(each, [[0, 0], [0, n - n // 2 - 1]]) for each in (real * (1 + is_paired), imag * (2 * is_paired)))
    return inverse_fft(next(parts), next(parts), n)[:1]
