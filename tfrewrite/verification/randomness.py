"""Judges an output that is random, by its type, shape and range. No seed gives TensorFlow's numbers elsewhere."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import numpy as np

from tfrewrite.support.shapes import format_shape
from tfrewrite.verification.comparison import Difference, is_inexact, unlike

_ENOUGH_TO_VARY = 32


def varies(samples: Sequence[np.ndarray]) -> bool:
    return any(not np.array_equal(each, samples[0], equal_nan=each.dtype.kind in "fc") for each in samples[1:])


def is_lively(samples: Sequence[np.ndarray]) -> bool:
    """Whether no one answer makes up half of them."""
    return 2 * max(Counter(each.tobytes() for each in samples).values(), default=0) < len(samples)


def compare_to_samples(got: np.ndarray, samples: Sequence[np.ndarray], pool: Sequence[np.ndarray]) -> Difference:
    """`samples` are the original's answers to the same input, and `pool` its answers to all."""
    first, shapes = samples[0], {each.shape for each in samples}
    if got.ndim != first.ndim or (len(shapes) == 1 and len(samples) > 1 and got.shape != first.shape):
        return unlike(f"has shape {format_shape(got.shape)}, not {format_shape(first.shape)}")
    if got.dtype != first.dtype and got.size:
        return unlike(f"is {got.dtype}, not {first.dtype}")
    if not got.size or not (got.dtype.kind in "iu" or is_inexact(got)):
        return Difference()
    values, seen = np.real(got).astype(float), np.concatenate([np.real(each).astype(float).ravel() for each in pool])
    if not seen.size or not np.isfinite(seen).all():
        return Difference()
    low, high = seen.min(), seen.max()
    # The fewer values were seen, the further an honest one may lie outside them.
    margin = (high - low) * (1 if seen.size >= _ENOUGH_TO_VARY else 8) + (not is_inexact(got))
    if (outside := ~((low - margin <= values) & (values <= high + margin))).any():
        return unlike(
            f"is {values[outside].flat[0]:.7g}, and the original's random values lie in {low:.7g} to {high:.7g}"
        )
    is_spread = all(np.unique(each, return_counts=True)[1].max(initial=0) < each.size / 2 for each in samples)
    if got.size >= _ENOUGH_TO_VARY and is_spread and values.min() == values.max():
        return unlike(f"is {values.flat[0]:.7g} throughout, and the original's is random")
    return Difference()
