"""How far a quantized model's ids agree with the original's. Quantization flips a close call now and then."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

Pair = tuple[np.ndarray, np.ndarray]
"""The quantized model's output, and the original's."""


class Agreement(NamedTuple):
    agreeing: int
    total: int
    unit: str


def agreement(pairs: Sequence[Pair], is_decoded: bool) -> Agreement:
    """Padding does not count: it would agree even if all else were wrong."""
    rows = [pair for got, wanted in pairs for pair in _aligned(_rows(got), _rows(wanted), [])]
    ends = Counter(wanted[-1] for _, wanted in rows if len(wanted) > 1 and wanted[-1] == wanted[-2])
    padding = ends.most_common(1)[0][0] if ends and (is_decoded or pairs[0][1].ndim > 1) else None
    rows = [(_unpadded(got, padding), _unpadded(wanted, padding)) for got, wanted in rows]
    if is_decoded:
        return Agreement(sum(got == wanted for got, wanted in rows), len(rows), "sequences")
    same = [first == second for got, wanted in rows for first, second in _aligned(got, wanted, padding)]
    return Agreement(sum(same), len(same), "values")


def _rows(array: np.ndarray) -> list[list[Any]]:
    return array.reshape(-1, array.shape[-1] if array.ndim else 1).tolist() if array.size else []


def _unpadded(row: list[Any], padding: Any) -> list[Any]:
    return list(itertools.dropwhile(lambda item: item == padding, reversed(row)))[::-1]


def _aligned(got: list[Any], wanted: list[Any], padding: Any) -> list[tuple[Any, Any]]:
    return list(itertools.zip_longest(got, wanted, fillvalue=padding))
