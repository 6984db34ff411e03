"""Whether two answers are the same."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from tfrewrite.support.config.options import Options
from tfrewrite.support.shapes import format_shape

# Relative, absolute, and the share of an output's largest value that is added to the absolute one.
_TOLERANCES = {None: (1e-3, 1e-4, 0.0), "float16": (1e-2, 1e-3, 1e-2), "dynamic_range": (5e-2, 1e-2, 1e-1)}
_HALF_PRECISION = 3e-2


@dataclass(frozen=True)
class Difference:
    error: float = 0.0
    """The largest one, among the elements that are finite on both sides."""
    fault: str | None = None
    """How the answers differ beyond the tolerance, if they do."""
    excess: float = 0.0
    """The largest error among those beyond the tolerance. Infinite where it is no matter of degree."""
    wrong: int = 0


@dataclass(frozen=True)
class Tolerance:
    options: Options
    quantize: str | None = None

    def compare(self, got: np.ndarray, wanted: np.ndarray, peak: float = 0.0) -> Difference:
        """`peak` is the output's largest value in any run."""
        if got.shape != wanted.shape:
            return _unlike(f"has shape {format_shape(got.shape)}, not {format_shape(wanted.shape)}")
        if got.dtype != wanted.dtype and (got.size or wanted.dtype != object):
            return _unlike(f"is {got.dtype}, not {wanted.dtype}")
        if not is_inexact(wanted):
            return _compare_exactly(got, wanted)
        is_half = wanted.dtype.itemsize <= 2
        got, wanted = (array.astype(complex if array.dtype.kind == "c" else float) for array in (got, wanted))
        is_finite = np.isfinite(got) & np.isfinite(wanted)
        errors = np.abs(np.where(is_finite, got, 0) - np.where(is_finite, wanted, 0))
        largest = float(errors.max(initial=0))
        unlike = ~is_finite & (got != wanted) & ~(np.isnan(got) & np.isnan(wanted))
        if unlike.any():
            return Difference(largest, _show(got, wanted, unlike), math.inf, int(unlike.sum()))
        sizes = np.abs(np.where(is_finite, wanted, 0))
        rtol, atol = self._bounds(sizes, peak, is_half)
        beyond = np.where(errors > atol + rtol * sizes, errors, 0)
        if not beyond.any():
            return Difference(largest)
        return Difference(largest, _show(got, wanted, beyond), float(beyond.max()), int(np.count_nonzero(beyond)))

    def _bounds(self, sizes: np.ndarray, peak: float, is_half: bool) -> tuple[float, float]:
        rtol, atol, share = (
            (_HALF_PRECISION, _HALF_PRECISION, 0.0) if is_half and not self.quantize else _TOLERANCES[self.quantize]
        )
        # A sum that cancels keeps the rounding of its terms, which are as large as the output's usual values.
        atol = atol * max(1.0, float(np.median(sizes)) if sizes.size else 0.0) + share * peak
        given = self.options
        return rtol if given.rtol is None else given.rtol, atol if given.atol is None else given.atol


def is_inexact(array: np.ndarray) -> bool:
    return array.dtype.kind in "fc" or "float" in array.dtype.name


def peak_of(array: np.ndarray) -> float:
    sizes = np.abs(array.astype(complex)) if is_inexact(array) else np.zeros(0)
    return float(sizes[np.isfinite(sizes)].max(initial=0))


def _unlike(fault: str) -> Difference:
    return Difference(fault=fault, excess=math.inf)


def _compare_exactly(got: np.ndarray, wanted: np.ndarray) -> Difference:
    unlike = np.asarray(got != wanted)
    if not unlike.any():
        return Difference()
    is_number = wanted.dtype.kind in "iub"
    error = float(np.abs(got.astype(float) - wanted.astype(float)).max()) if is_number else 0.0
    return Difference(error, _show(got, wanted, unlike), math.inf, int(unlike.sum()))


def _show(got: np.ndarray, wanted: np.ndarray, badness: np.ndarray) -> str:
    index = np.unravel_index(np.argmax(badness), np.shape(badness))
    found, expected = (
        f"{each[index]:.7g}" if each.dtype.kind in "fc" else f"{each[index]!s:.40}" for each in (got, wanted)
    )
    place = f" at {format_shape(tuple(map(int, index)))}" if index else ""
    return f"is {found}, not {expected}{place}"
