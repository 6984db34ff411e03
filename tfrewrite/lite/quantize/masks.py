"""Attention masks a score with a constant such as -1e9, beside which no grid could tell the real scores apart."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping

import numpy as np

from tfrewrite.lite.program import Op, Program, Tensor, constant
from tfrewrite.lite.quantize.calibration import Spread

_HUGE = 1e4
_MARGIN = 12
"""A score that is so far below the others gets a share of less than 1 in 100,000."""
_MASKING = ("ADD", "SUB", "MUL", "SELECT_V2", "RESHAPE", "EXPAND_DIMS", "BROADCAST_TO", "TILE")


def shrink_masks(program: Program, calibrate: Callable[[], Mapping[Tensor, Spread]]) -> None:
    """Makes each such constant just large enough. A calibration without the masks tells how large that is."""
    makers = {output: op for op in program.ops() for output in op.outputs}
    scores = [op.inputs[0] for op in program.ops() if op.name == "SOFTMAX"]
    found = [(each, op, place, op.inputs[place].array) for each in scores for op, place in huge_constants(each, makers)]
    sizes: dict[tuple[Op, int], float] = {}
    for _, op, place, array in found:
        op.inputs[place] = _with_size(array, 0)
    spreads = calibrate() if found else {}
    for each, op, place, array in found:
        sizes[op, place] = max(sizes.get((op, place), 0), spreads.get(each, Spread()).width + _MARGIN)
        op.inputs[place] = _with_size(array, sizes[op, place])


def huge_constants(scores: Tensor, makers: Mapping[Tensor, Op]) -> Iterator[tuple[Op, int]]:
    pending, seen = [scores], set()
    while pending:
        if (op := makers.get(pending.pop())) and op.name in _MASKING and op not in seen:
            seen.add(op)
            pending += op.inputs
            for place, each in enumerate(op.inputs):
                is_huge = each.dtype == "float32" and each.data is not None and (np.abs(each.array) >= _HUGE).any()
                if is_huge and (op.name != "MUL" or _is_made_of_bools(op.inputs[1 - place], makers)):
                    yield op, place


def _is_made_of_bools(tensor: Tensor, makers: Mapping[Tensor, Op]) -> bool:
    """Such as `1 - cast(mask)`, or the same of a mask that comes in as floats. Scores themselves may be scaled up."""
    op = makers.get(tensor)
    if op and op.name == "SUB" and op.inputs[0].data is not None:
        return bool((op.inputs[0].array == 1).all())
    return bool(op and op.name == "CAST")


def _with_size(array: np.ndarray, size: float) -> Tensor:
    return constant(np.where(np.abs(array) >= _HUGE, np.sign(array) * size, array), "float32")
