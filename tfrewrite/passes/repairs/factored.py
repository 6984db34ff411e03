"""Real Fourier transforms of a length with two factors, as two small matrix products (Cooley and Tukey).

The signal is folded into `outer` rows. The first product transforms its columns. The second, which has a matrix for
each resulting row, finishes the bins that this row stands for. The inverse uses the same matrices transposed.
"""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from tfrewrite.ir.graph import Value
from tfrewrite.passes.repairs.repair_builder import MAX_TABLE_SIZE, RepairBuilder

_MIN_LENGTH = 128  # below it the transposes cost more than the products save


class _Plan(NamedTuple):
    first: np.ndarray
    second: np.ndarray
    bins: np.ndarray
    """For each row that the second product gives, its place among the real parts and then the imaginary ones."""
    rows: np.ndarray
    """For each such place, the row to take."""


def outer_factor(n: int) -> int | None:
    """The factor that needs the fewest multiplications, if those are well below one square matrix's."""

    def table_sizes(outer: int) -> tuple[int, int]:
        return (outer // 2 + 1) * 2 * outer, (outer // 2 + 1) * (2 * n // outer) ** 2

    def cost(outer: int) -> int:
        first, second = table_sizes(outer)
        return first * (n // outer) + second

    factors = (each for each in range(2, min(n, 512)) if n % each == 0 and max(table_sizes(each)) <= MAX_TABLE_SIZE)
    best = min(factors, key=cost, default=None)
    return best if best and n >= _MIN_LENGTH and cost(best) <= n * n / 3 else None


@lru_cache(maxsize=8)
def _plan(n: int, outer: int) -> _Plan:
    inner, low = n // outer, np.arange(outer // 2 + 1)
    waves = np.exp(-2j * np.pi * (np.outer(low, np.arange(outer)) % outer) / outer)
    first = np.stack([waves.real, waves.imag], 1).reshape(-1, outer)

    k = low[:, None] + outer * np.arange(inner)
    turns = np.exp(-2j * np.pi * (k[..., None] * np.arange(inner) % n) / n)
    # A bin past the middle is its mirror's conjugate. The first and the middle one are exactly real.
    sign = (np.sign(n - 2 * k) * (k > 0))[..., None]
    second = np.block([[turns.real, -turns.imag], [sign * turns.imag, sign * turns.real]])

    mirrored = np.minimum(k, n - k)
    bins = np.concatenate([mirrored, mirrored + n // 2 + 1], 1)
    rows = np.unique(bins, return_index=True)[1]
    is_taken = np.isin(np.arange(bins.size), rows).reshape(bins.shape)
    return _Plan(first, second * is_taken[..., None], bins, rows)


def real_fft(b: RepairBuilder, signals: Value, n: int, outer: int) -> list[Value]:
    """The real and the imaginary parts for each row of `signals`."""
    plan, columns = _plan(n, outer), _never_empty(b, b.transpose(signals, [1, 0]))
    folded = b.reshape(columns, [1, outer, -1])
    halfway = b.reshape(b.op("BatchMatMulV2", b.table(plan.first[None]), folded), [*plan.bins.shape, -1])
    parts = b.reshape(b.op("BatchMatMulV2", b.table(plan.second), halfway), [plan.bins.size, -1])
    return [_as_rows(b, b.gather(parts, b.table(rows)), signals) for rows in np.split(plan.rows, 2)]


def inverse_real_fft(b: RepairBuilder, real: Value, imag: Value, n: int, outer: int) -> Value:
    plan, columns = _plan(n, outer), _never_empty(b, b.transpose(b.concat([real, imag], 1), [1, 0]))
    # Each bin but the first and the middle one also stands for its mirror.
    weights = np.where(2 * (plan.bins % (n // 2 + 1)) % n == 0, 1, 2) / n
    second = (plan.second * weights[..., None]).swapaxes(1, 2)
    halfway = b.op("BatchMatMulV2", b.table(second), b.gather(columns, b.table(plan.bins)))
    halfway = b.reshape(halfway, [1, len(plan.first), -1])
    return _as_rows(b, b.reshape(b.op("BatchMatMulV2", b.table(plan.first.T[None]), halfway), [n, -1]), real)


def _never_empty(b: RepairBuilder, columns: Value) -> Value:
    """XNNPACK rejects a product without columns."""
    return columns if columns.shape and columns.shape[1] else b.pad_axis(columns, 2, 1, 0, 1)


def _as_rows(b: RepairBuilder, columns: Value, given: Value) -> Value:
    return b.slice_axis(b.transpose(columns, [1, 0]), 0, 0, b.dims(given)[0])
