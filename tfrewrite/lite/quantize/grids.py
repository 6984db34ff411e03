"""Gives each float tensor its grid. Tensors that hold the same numbers share one, above all round a loop."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce

import numpy as np

from tfrewrite.lite.program import Grid, Op, Program, Tensor
from tfrewrite.lite.quantize import op_kinds
from tfrewrite.lite.quantize.calibration import Spread
from tfrewrite.lite.quantize.op_kinds import floats

HEADROOM = 2
"""How far an int16 range goes beyond the values seen. It costs one bit of 16, and unseen inputs are not clipped."""
_MAX_WIDENING = 2
"""How much wider a tensor's range may become, to spare an operator that would change its scale."""
_SMALLEST_SCALE = 1e-12

Pair = tuple[Tensor, Tensor]


def grid_for(spread: Spread, dtype: str, headroom: float = HEADROOM) -> Grid:
    low, high = (min(spread.low, 0.0), max(spread.high, 0.0)) if spread.width else (-1.0, 1.0)
    if dtype == "int16":
        return Grid(dtype, _single(headroom * max(-low, high) / 32767))
    scale = _single((high - low) / 255)
    return Grid(dtype, scale, round(-low / scale) - 128)


def symmetric_bytes(spread: Spread) -> Grid:
    return Grid("int8", _single((max(-spread.low, spread.high) if spread.width else 1) / 127))


def _single(scale: float) -> float:
    return float(np.float32(max(scale, _SMALLEST_SCALE)))


class Plan:
    """`wide` are the tensors that get 16 bits. Those of each pair in `tied` must have one grid."""

    def __init__(
        self, program: Program, spreads: Mapping[Tensor, Spread], wide: set[Tensor], tied: Sequence[Pair]
    ) -> None:
        self._spreads, self._wide = spreads, wide
        self._families: dict[Tensor, list[Tensor]] = {}
        self._makers = {output: op for op in program.ops() for output in op.outputs}
        for first, second in [*tied, *(pair for op in program.ops() for pair in _slots(program, op))]:
            self._unite(first, second)
        for op in program.ops():
            for operand, result, is_cheap in _handovers(program, op):
                widths = sorted(self.spread(each).width for each in (operand, result))
                is_alike = not is_cheap or widths[1] <= _MAX_WIDENING * widths[0]
                if operand.data is None and is_alike and self._dtype(operand) == self._dtype(result):
                    self._unite(operand, result)
        self._grids: dict[Tensor, Grid] = {}

    def state(self, grids: Mapping[Tensor, Grid]) -> None:
        """The model's own grids take the place of measured ones, where a family has one and the same."""
        for tensor in grids:
            family = self._family(tensor)
            if len({grids.get(each) for each in family}) == 1 and self._dtype(tensor) == "int8":
                self._grids[tensor] = grids[tensor]

    def spread(self, tensor: Tensor) -> Spread:
        return self._spreads.get(tensor, Spread()) if tensor.data is None else Spread.of(tensor.array)

    def grid(self, tensor: Tensor, dtype: str | None = None) -> Grid:
        """With `dtype`, for a reader that takes that type only."""
        if tensor.data is not None:
            return grid_for(self.spread(tensor), dtype or self._dtype(tensor), headroom=1)
        if tensor not in self._grids:
            self._grids.update(dict.fromkeys(self._family(tensor), self._choose(tensor)))
        own = self._grids[tensor]
        return own if dtype in (None, own.dtype) else grid_for(self.spread(tensor), dtype or own.dtype)

    def _choose(self, tensor: Tensor) -> Grid:
        family, dtype = self._family(tensor), self._dtype(tensor)
        makers = [self._makers.get(each) for each in family]
        sources = {op_kinds.FIXED.get((op.name, dtype)) if op else None for op in makers if not _only_moves(op, family)}
        only = sources.pop() if len(sources) == 1 else None
        return only or grid_for(reduce(Spread.__or__, map(self.spread, family)), dtype)

    def _family(self, tensor: Tensor) -> list[Tensor]:
        return self._families.setdefault(tensor, [tensor])

    def _dtype(self, tensor: Tensor) -> str:
        return "int16" if tensor in self._wide else "int8"

    def _unite(self, first: Tensor, second: Tensor) -> None:
        small, large = sorted((self._family(first), self._family(second)), key=len)
        if small is not large:
            if (first in self._wide) != (second in self._wide):
                self._wide.update(small, large)
            large += small
            self._families.update(dict.fromkeys(small, large))


def _only_moves(op: Op | None, family: list[Tensor]) -> bool:
    return op is not None and op.name in op_kinds.MOVING and floats(op.inputs)[0] in family


def _slots(program: Program, op: Op) -> Iterator[Pair]:
    """The runtime copies these byte by byte, with no room for an operator between."""
    sides = [program.graphs[index].inputs for index in op.called] + [op.outputs] * (op.name == "WHILE")
    for first, *others in zip(*sides):
        yield from ((first, other) for other in floats(others))


def _handovers(program: Program, op: Op) -> Iterator[tuple[Tensor, Tensor, bool]]:
    """Where an operand must come on a result's grid, and whether a QUANTIZE may do that if their ranges differ."""
    graphs = [program.graphs[index] for index in op.called]
    found: dict[bool, list[Pair]] = defaultdict(list)
    if op.name in op_kinds.MOVING:
        found[False] += ((operand, result) for operand in floats(op.inputs) for result in op.outputs)
    elif op.name in op_kinds.JOINING:
        for place, operand in enumerate(op.inputs):
            found[op.name != "DYNAMIC_UPDATE_SLICE" or place > 0].append((operand, op.outputs[0]))
    elif op.name == "WHILE":
        found[False] += zip(graphs[1].outputs, op.outputs)
        found[True] += zip(op.inputs, op.outputs)
    elif op.name == "IF":
        found[False] += zip(op.inputs[1:], graphs[0].inputs)
        found[True] += (pair for graph in graphs for pair in zip(graph.outputs, op.outputs))
    for is_cheap, pairs in found.items():
        yield from ((operand, result, is_cheap) for operand, result in pairs if floats([operand]))
