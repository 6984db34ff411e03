"""Fourier transforms of any constant length, from the one that TFLite has: an RFFT of a power of two.

All are built on the Hartley transform, H = Re F - Im F, which is real and is its own inverse. A length that is no
power of two takes one square matrix up to 512, and above that Bluestein's algorithm, which allows up to 131,072.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from tfrewrite.ir.graph import Node, Value
from tfrewrite.passes.repairs.building import RepairBuilder
from tfrewrite.passes.repairs.rules.complex_values import COMPLEX64, Parts, join, multiply, split
from tfrewrite.passes.rule import Declined, RuleSet

RULES = RuleSet()

# Up to here a matrix is the faster way for a length that is no power of two.
_MAX_MATRIX_LENGTH = 512
_ERROR = 1e-5


def _is_native(length: int) -> bool:
    return length > 1 and not length & (length - 1)


def _pick(b: RepairBuilder, rows: Value, columns: np.ndarray) -> Value:
    return b.gather(rows, b.table(columns), 1)


def _hartley(b: RepairBuilder, rows: Value, n: int) -> Value:
    k = np.arange(n)
    if _is_native(n):
        real, imag = split(b, b.op("RFFT", rows, [n]))
        halves = b.concat([b.sub(real, imag), b.add(real, imag)], 1)
        return _pick(b, halves, np.where(k <= n // 2, k, n // 2 + 1 + n - k))
    if n <= _MAX_MATRIX_LENGTH:
        angles = 2 * np.pi * (np.outer(k, k) % n) / n
        return b.op("MatMul", rows, b.table(np.cos(angles) + np.sin(angles)))
    # Bluestein's algorithm: the transform is a convolution with a chirp, which may be padded to a power of two.
    size = 1 << (2 * n - 2).bit_length()
    chirp = np.exp(-1j * np.pi * (k * k % (2 * n)) / n)
    kernel = np.fft.fft(np.concatenate([chirp, np.zeros(size - 2 * n + 1), chirp[:0:-1]]).conj())
    padded = Parts(*(b.pad_axis(b.mul(rows, b.table(part)), 2, 1, 0, size - n) for part in (chirp.real, chirp.imag)))
    spectrum = multiply(b, _fft(b, padded, size), Parts(b.table(kernel.real), b.table(kernel.imag)))
    real, imag = (b.slice_axis(part, 1, 0, n) for part in _inverse_fft(b, spectrum, size))
    return b.sub(b.mul(real, b.table(chirp.real - chirp.imag)), b.mul(imag, b.table(chirp.real + chirp.imag)))


def _fft(b: RepairBuilder, x: Parts, n: int, scale: float = 1.0) -> Parts:
    of_sum, of_difference = _hartley(b, b.add(*x), n), _hartley(b, b.sub(*x), n)
    mirror = -np.arange(n) % n
    real, imag = b.add(of_sum, _pick(b, of_difference, mirror)), b.sub(_pick(b, of_sum, mirror), of_difference)
    return Parts(b.mul(real, scale / 2), b.mul(imag, scale / 2))


def _inverse_fft(b: RepairBuilder, x: Parts, n: int) -> Parts:
    imag, real = _fft(b, Parts(x.imag, x.real), n, 1 / n)
    return Parts(real, imag)


def _real_fft(b: RepairBuilder, x: Sequence[Value], n: int) -> Parts:
    if _is_native(n):
        return split(b, b.op("RFFT", x[0], [n]))
    hartley, k = b.mul(_hartley(b, x[0], n), 0.5), np.arange(n // 2 + 1)
    ahead, behind = b.slice_axis(hartley, 1, 0, len(k)), _pick(b, hartley, -k % n)
    return Parts(b.add(behind, ahead), b.sub(behind, ahead))


def _inverse_real_fft(b: RepairBuilder, x: Parts, n: int) -> list[Value]:
    k, bins = np.arange(n), n // 2 + 1
    choices = b.concat([b.sub(*x), b.add(*x), x.real], 1)
    is_real = 2 * k % n == 0  # the imaginary parts of the first and the middle bin do not count
    columns = np.where(is_real, 2 * bins + k, np.where(k < bins, k, bins + n - k))
    return [b.mul(_hartley(b, _pick(b, choices, columns), n), 1 / n)]


def _along(
    b: RepairBuilder, transform: Callable[..., Sequence[Value]], parts: Sequence[Value], axis: int, n: int
) -> list[Value]:
    """Applies a transform of rows along a negative axis, whose surplus entries are dropped."""
    order = list(range(len(b.sizes(parts[0])))) if axis != -1 else []
    if order:
        order[axis], order[-1] = order[-1], order[axis]
        parts = [b.transpose(part, order) for part in parts]
    if parts[0].rank is None:
        shape = b.shape(parts[0])
        leading, length = b.op("StridedSlice", shape, [0], [-1], [1]), b.op("Sum", _last(b, shape), 0)
    else:
        *sizes, length = b.dims(parts[0])
        leading = b.tensor(sizes)
    needed = n // 2 + 1 if transform is _inverse_real_fft else n
    rows = [b.reshape(part, [-1, length]) for part in parts]
    if length != needed:
        rows = [b.slice_axis(part, 1, 0, needed) for part in rows]
    produced = n // 2 + 1 if transform is _real_fft else n
    shape = b.concat([leading, [produced]]) if parts[0].rank is None else b.tensor([*sizes, produced])
    results = [b.reshape(part, shape) for part in transform(b, Parts(*rows) if len(rows) == 2 else rows, n)]
    return [b.transpose(part, order) for part in results] if order else results


def _last(b: RepairBuilder, shape: Value) -> Value:
    return b.op("StridedSlice", shape, [-1], [0], [1], end_mask=1)


def _lengths(b: RepairBuilder, fft_length: Value) -> list[int]:
    lengths: list[int] = b.required(fft_length, "length")
    if min(lengths) < 1:
        raise Declined("its length is 0")
    return lengths


@RULES.add(
    "RFFT",
    "RFFT2D",
    "RFFT3D",
    action="replaced by real arithmetic",
    when="A length is no power of two, or there are three. Lengths must be constant.",
    error=_ERROR,
    types=COMPLEX64,
)
def real_fft(b: RepairBuilder, node: Node, x: Value, fft_length: Value) -> Value | None:
    if node.op != "RFFT3D" and b.known(fft_length) is None:
        raise Declined("its length is not constant, so LiteRT will take only powers of two")
    *outer, n = _lengths(b, fft_length)
    if len(outer) < 2 and _is_native(n) and all(length == 1 or _is_native(length) for length in outer):
        return None
    parts = _along(b, _real_fft, [x], -1, n)
    for axis, length in enumerate(outer, -len(outer) - 1):
        parts = _along(b, _fft, parts, axis, length)
    return join(b, Parts(*parts))


@RULES.add(
    "IRFFT",
    "IRFFT2D",
    "IRFFT3D",
    action="replaced by real arithmetic",
    when="Lengths must be constant.",
    error=_ERROR,
    types=COMPLEX64,
)
def inverse_real_fft(b: RepairBuilder, node: Node, x: Value, fft_length: Value) -> Value:
    *outer, n = _lengths(b, fft_length)
    parts = list(split(b, x))
    for axis, length in enumerate(outer, -len(outer) - 1):
        parts = _along(b, _inverse_fft, parts, axis, length)
    return _along(b, _inverse_real_fft, parts, -1, n)[0]


@RULES.add(
    *("FFT", "FFT2D", "FFT3D", "IFFT", "IFFT2D", "IFFT3D"),
    action="replaced by real arithmetic",
    when="The transformed dimensions must be known.",
    error=_ERROR,
    types=COMPLEX64,
)
def complex_fft(b: RepairBuilder, node: Node, x: Value) -> Value:
    count = int(node.op[-2]) if node.op.endswith("D") else 1
    parts = list(split(b, x))
    for axis in range(-count, 0):
        if not (length := x.shape and x.shape[axis]):
            raise Declined("its length is unknown or 0")
        parts = _along(b, _inverse_fft if node.op.startswith("I") else _fft, parts, axis, length)
    return join(b, Parts(*parts))
