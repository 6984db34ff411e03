"""Fourier transforms of any length, from the one that TFLite has: an RFFT of a power of two.

All are built on the Hartley transform, H = Re F - Im F, which is real and is its own inverse. A length that is no
power of two takes one square matrix up to 512, and above that Bluestein's algorithm, which allows up to 131,072.
A real transform of such a length takes a faster way if the length has two good factors. Bluestein's algorithm,
with its tables computed in the model, also serves a length that is known only at run time.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from tfrewrite.ir.builder import Operand
from tfrewrite.ir.graph import Node, Value
from tfrewrite.ops import chirp as at_run_time
from tfrewrite.passes.repairs import factored
from tfrewrite.passes.repairs.repair_builder import RepairBuilder
from tfrewrite.passes.repairs.rules.complex_values import COMPLEX64, Parts, join, multiply, split
from tfrewrite.passes.rule import RuleSet
from tfrewrite.support.diagnostics import Declined

RULES = RuleSet()

# Up to here a matrix is the faster way for a length that is no power of two.
_MAX_MATRIX_LENGTH = 512
_ERROR = 1e-5


def _is_native(b: RepairBuilder, length: Operand) -> bool:
    """A target without the builtin takes matrices, as far as those go."""
    is_power = isinstance(length, int) and length > 1 and not length & (length - 1)
    return is_power and (b.context.can.has("RFFT2D") or length > _MAX_MATRIX_LENGTH)


def _outer_factor(b: RepairBuilder, n: int) -> int | None:
    if b.context.can.has("RFFT2D"):
        return factored.outer_factor(n) if b.context.optimizes_loops and not _is_native(b, n) else None
    return factored.outer_factor(n) if n > _MAX_MATRIX_LENGTH else None


def _waves(n: int) -> np.ndarray:
    """The first half of the rows of a real transform's matrix. A row that is its own mirror counts half."""
    k = np.arange(n // 2 + 1)
    waves = np.exp(-2j * np.pi * (np.outer(k, k) % n) / n)
    waves.imag[2 * np.outer(k, k) % n == 0] = 0  # or rounding decides whether a real bin's phase is pi or -pi
    return waves * np.where(2 * k % n == 0, 0.5, 1)[:, None]


def _pick(b: RepairBuilder, rows: Value, columns: np.ndarray) -> Value:
    """LiteRT gathers columns number by number, so two transposes cost less."""
    return b.transpose(b.gather(b.transpose(rows, [1, 0]), b.table(columns)), [1, 0])


def _hartley(b: RepairBuilder, rows: Value, n: int) -> Value:
    k = np.arange(n)
    if _is_native(b, n):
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
    padded = Parts(*(b.pad_axis(rows * b.table(part), 2, 1, 0, size - n) for part in (chirp.real, chirp.imag)))
    spectrum = multiply(b, _fft(b, padded, size), Parts(b.table(kernel.real), b.table(kernel.imag)))
    real, imag = (b.slice_axis(part, 1, 0, n) for part in _inverse_fft(b, spectrum, size))
    return real * b.table(chirp.real - chirp.imag) - imag * b.table(chirp.real + chirp.imag)


def _fft(b: RepairBuilder, x: Parts, n: int, scale: float = 1.0) -> Parts:
    of_sum, of_difference = _hartley(b, b.add(*x), n), _hartley(b, b.sub(*x), n)
    mirror = -np.arange(n) % n
    real, imag = of_sum + _pick(b, of_difference, mirror), _pick(b, of_sum, mirror) - of_difference
    return Parts(real * (scale / 2), imag * (scale / 2))


def _inverse_fft(b: RepairBuilder, x: Parts, n: int) -> Parts:
    imag, real = _fft(b, Parts(x.imag, x.real), n, 1 / n)
    return Parts(real, imag)


def _real_fft(b: RepairBuilder, x: Sequence[Value], n: int) -> Parts:
    if outer := _outer_factor(b, n):
        return Parts(*factored.real_fft(b, x[0], n, outer))
    if _is_native(b, n):
        return split(b, b.op("RFFT", x[0], [n]))
    if n <= _MAX_MATRIX_LENGTH:
        ahead, behind = b.slice_axis(x[0], 1, 0, n // 2 + 1), _pick(b, x[0], -np.arange(n // 2 + 1) % n)
        even, odd = ahead + behind, ahead - behind
        return Parts(b.op("MatMul", even, b.table(_waves(n).real)), b.op("MatMul", odd, b.table(_waves(n).imag)))
    hartley, k = _hartley(b, x[0], n) * 0.5, np.arange(n // 2 + 1)
    ahead, behind = b.slice_axis(hartley, 1, 0, len(k)), _pick(b, hartley, -k % n)
    return Parts(behind + ahead, behind - ahead)


def _inverse_real_fft(b: RepairBuilder, x: Parts, n: int) -> list[Value]:
    if outer := _outer_factor(b, n):
        return [factored.inverse_real_fft(b, x.real, x.imag, n, outer)]
    k, bins = np.arange(n), n // 2 + 1
    if n <= _MAX_MATRIX_LENGTH:
        waves = _waves(n) * (2 / n)
        even, odd = b.op("MatMul", x.real, b.table(waves.real)), b.op("MatMul", x.imag, b.table(waves.imag))
        mirrored = [_pick(b, even - odd, n - k[bins:])] if n > 2 else []
        return [b.concat([even + odd, *mirrored], 1)]
    choices = b.concat([b.sub(*x), b.add(*x), x.real], 1)
    is_real = 2 * k % n == 0  # the imaginary parts of the first and the middle bin do not count
    columns = np.where(is_real, 2 * bins + k, np.where(k < bins, k, bins + n - k))
    return [_hartley(b, _pick(b, choices, columns), n) * (1 / n)]


_AT_RUN_TIME: dict[Callable[..., Sequence[Value]], Callable[..., object]] = {
    _fft: at_run_time.fft,
    _inverse_fft: at_run_time.inverse_fft,
    _real_fft: at_run_time.real_fft,
    _inverse_real_fft: at_run_time.inverse_real_fft,
}


def _along(
    b: RepairBuilder, transform: Callable[..., Sequence[Value]], parts: Sequence[Value], axis: int, n: Operand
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
    bins = n // 2 + 1 if isinstance(n, int) else b.op("FloorDiv", n, 2) + 1
    needed = bins if transform is _inverse_real_fft else n
    are_rows = all(part.rank == 2 for part in parts)  # a reshape to computed sizes is a copy
    rows = [part if are_rows else b.reshape(part, [-1, length]) for part in parts]
    if length != needed:
        rows = [b.slice_axis(part, 1, 0, needed) for part in rows]
    produced = bins if transform is _real_fft else n
    shape = b.concat([leading, [produced]]) if parts[0].rank is None else b.tensor([*sizes, produced])
    if isinstance(n, int):
        results = list(transform(b, Parts(*rows) if len(rows) == 2 else rows, n))
    else:
        results = b.trace(_AT_RUN_TIME[transform], *rows, b.tensor(n))
    results = [part if are_rows and isinstance(n, int) else b.reshape(part, shape) for part in results]
    return [b.transpose(part, order) for part in results] if order else results


def _last(b: RepairBuilder, shape: Value) -> Value:
    return b.op("StridedSlice", shape, [-1], [0], [1], end_mask=1)


def _axis_count(node: Node) -> int:
    return int(node.op[-2]) if node.op.endswith("D") else 1


def _checked(lengths: Sequence[Operand]) -> Sequence[Operand]:
    if any(isinstance(length, int) and length < 1 for length in lengths):
        raise Declined("its length is 0")
    return lengths


def _lengths(b: RepairBuilder, node: Node, fft_length: Value) -> Sequence[Operand]:
    if (known := b.known(fft_length)) is not None:
        return _checked(known.tolist())
    lengths = (b.gather(fft_length, axis) for axis in range(_axis_count(node)))
    return _checked([each.fact.scalar if isinstance(each.fact.scalar, int) else each for each in lengths])


def _is_looked_up_power(b: RepairBuilder, fft_length: Value) -> bool:
    pack = fft_length.node
    if pack.op != "Pack" or len(pack.inputs) != 2 or pack.inputs[1].node.op != "GatherV2":
        return False
    first, powers = b.known(pack.inputs[0]), b.known(pack.inputs[1].node.inputs[0])
    return bool(first == 1) and np.array_equal(powers, at_run_time.POWERS_OF_TWO)


@RULES.add(
    "RFFT",
    "RFFT2D",
    "RFFT3D",
    action="replaced by real arithmetic",
    when="A length is no constant power of two, or there are three.",
    error=_ERROR,
    types=COMPLEX64,
)
def real_fft(b: RepairBuilder, node: Node, x: Value, fft_length: Value) -> Value | None:
    if _is_looked_up_power(b, fft_length):
        return None
    *outer, n = _lengths(b, node, fft_length)
    is_builtin = len(outer) < 2 and all(_is_native(b, each) for each in (n, *(each for each in outer if each != 1)))
    if is_builtin and not _outer_factor(b, n):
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
    error=_ERROR,
    types=COMPLEX64,
)
def inverse_real_fft(b: RepairBuilder, node: Node, x: Value, fft_length: Value) -> Value:
    *outer, n = _lengths(b, node, fft_length)
    parts = list(split(b, x))
    for axis, length in enumerate(outer, -len(outer) - 1):
        parts = _along(b, _inverse_fft, parts, axis, length)
    return _along(b, _inverse_real_fft, parts, -1, n)[0]


@RULES.add(
    *("FFT", "FFT2D", "FFT3D", "IFFT", "IFFT2D", "IFFT3D"),
    action="replaced by real arithmetic",
    error=_ERROR,
    types=COMPLEX64,
)
def complex_fft(b: RepairBuilder, node: Node, x: Value) -> Value:
    parts, count = list(split(b, x)), _axis_count(node)
    lengths = b.sizes(parts[0])[-count:] if x.rank or count > 1 else [b.op("Sum", _last(b, b.shape(parts[0])), 0)]
    for axis, length in enumerate(_checked(lengths), -count):
        parts = _along(b, _inverse_fft if node.op.startswith("I") else _fft, parts, axis, length)
    return join(b, Parts(*parts))
