"""Whether two answers are the same, on the scale of the output that they belong to."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tfrewrite.support.config.options import Options
from tfrewrite.support.shapes import format_shape

# The relative tolerance, and the absolute one as a share of the output's scale.
_SINGLE_PRECISION = (1e-3, 1e-4)
_HALF_PRECISION = (3e-2, 3e-2)
_SCALE_OF_ZEROS = 0.1
_SMALLEST_MASK, _MASK_GAP = 1e3, 100
_LARGEST_OVER_MEDIAN = 100


@dataclass(frozen=True)
class Difference:
    error: float = 0.0
    """The largest one, among the elements that are finite on both sides."""
    fault: str | None = None
    """How the answers differ beyond the tolerance, if they do."""
    excess: float = 0.0
    """The absolute tolerance at which they would agree. Infinite where it is no matter of degree."""


@dataclass(frozen=True)
class Tolerance:
    options: Options

    def compare(self, got: np.ndarray, wanted: np.ndarray, usual_scale: float, takes_any_for_nan: bool) -> Difference:
        """`usual_scale` is that of the output over all runs."""
        if got.shape != wanted.shape:
            return unlike(f"has shape {format_shape(got.shape)}, not {format_shape(wanted.shape)}")
        if got.dtype != wanted.dtype and (got.size or wanted.dtype != object):
            return unlike(f"is {got.dtype}, not {wanted.dtype}")
        if not is_inexact(wanted):
            return _compare_exactly(got, wanted)
        rtol, share = _HALF_PRECISION if wanted.dtype.itemsize <= 2 else _SINGLE_PRECISION
        rtol = rtol if self.options.rtol is None else self.options.rtol
        scale = max(scale_of(wanted), usual_scale) or _SCALE_OF_ZEROS
        atol = share * scale if self.options.atol is None else self.options.atol
        got, wanted = _widened(got), _widened(wanted)
        is_finite = np.isfinite(got) & np.isfinite(wanted)
        errors = np.abs(np.where(is_finite, got, 0) - np.where(is_finite, wanted, 0))
        largest = float(errors.max(initial=0))
        differs = ~is_finite & (got != wanted) & ~(np.isnan(wanted) & (np.isnan(got) | takes_any_for_nan))
        if differs.any():
            return Difference(largest, _show(got, wanted, differs), math.inf)
        needed = errors - rtol * np.abs(np.where(is_finite, wanted, 0))
        if (excess := float(needed.max(initial=0))) <= atol:
            return Difference(largest)
        return Difference(largest, _show(got, wanted, needed), excess)


def is_inexact(array: np.ndarray) -> bool:
    return array.dtype.kind in "fc" or "float" in array.dtype.name


def scale_of(array: np.ndarray) -> float:
    """The largest size, leaving out a mask such as -1e9 and a long tail, which would hide all other errors."""
    sizes = np.abs(_widened(array)).ravel() if is_inexact(array) else np.zeros(0)
    sizes = np.sort(sizes[np.isfinite(sizes) & (sizes > 0)])
    gaps = np.flatnonzero((sizes[1:] >= _SMALLEST_MASK) & (sizes[1:] >= _MASK_GAP * sizes[:-1]))
    sizes = sizes[: gaps[0] + 1] if gaps.size else sizes
    return float(min(sizes[-1], max(1, _LARGEST_OVER_MEDIAN * sizes[sizes.size // 2]))) if sizes.size else 0.0


def usual_scale(arrays: Sequence[np.ndarray]) -> float:
    """A sum that happens to cancel in one run keeps the rounding of the terms that it has in all."""
    scales = sorted(filter(None, map(scale_of, arrays)))
    return scales[(len(scales) - 1) // 2] if scales else 0.0


def unlike(fault: str) -> Difference:
    return Difference(fault=fault, excess=math.inf)


def _widened(array: np.ndarray) -> np.ndarray:
    return array.astype(complex if array.dtype.kind == "c" else float)


def _compare_exactly(got: np.ndarray, wanted: np.ndarray) -> Difference:
    differs = np.asarray(got != wanted)
    if not differs.any():
        return Difference()
    is_number = wanted.dtype.kind in "iub"
    error = float(np.abs(got.astype(float) - wanted.astype(float)).max()) if is_number else 0.0
    return Difference(error, _show(got, wanted, differs), math.inf)


def _show(got: np.ndarray, wanted: np.ndarray, badness: np.ndarray) -> str:
    index = np.unravel_index(np.argmax(badness), np.shape(badness))
    found, expected = (
        f"{each[index]:.7g}" if each.dtype.kind in "fc" else f"{each[index]!s:.40}" for each in (got, wanted)
    )
    place = f" at {format_shape(tuple(map(int, index)))}" if index else ""
    return f"is {found}, not {expected}{place}"
