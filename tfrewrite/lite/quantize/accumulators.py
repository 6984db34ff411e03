"""Finds the states that sum up over time, such as an LSTM's cell. In 8 bits their rounding errors would sum up too."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from tfrewrite.lite.program import Graph, Program, Tensor
from tfrewrite.lite.quantize.grids import Pair
from tfrewrite.lite.quantize.op_kinds import floats

_CARRYING = ("ADD", "SUB", "MUL", "SELECT_V2", "RESHAPE", "MAXIMUM", "MINIMUM")
_GATING = (*_CARRYING, "LOGISTIC", "TANH", "SPLIT", "SPLIT_V", "STRIDED_SLICE", "SLICE")


def wide_tensors(program: Program, states: Sequence[Pair]) -> set[Tensor]:
    """The accumulators, and the elementwise work that feeds them. Matrix products and buffers stay in 8 bits."""
    wide: set[Tensor] = set()
    _widen(program, program.graphs[program.interfaces[0].graph], states, wide)
    return wide


def _widen(program: Program, graph: Graph, carried: Iterable[Pair], wide: set[Tensor]) -> None:
    earlier: dict[Tensor, list[Tensor]] = defaultdict(list)
    gates: dict[Tensor, list[Tensor]] = {}
    sums = set()
    for op in graph.ops:
        for index in op.called:
            inner = program.graphs[index]
            is_body = op.name == "WHILE" and index == op.called[1]
            _widen(program, inner, zip(inner.inputs, inner.outputs) if is_body else (), wide)
            for operand, argument, result in zip(op.inputs, inner.inputs, op.outputs) if is_body else ():
                if argument in wide:
                    earlier[result].append(operand)
                    sums.add(result)
        if op.name in _CARRYING:
            earlier[op.outputs[0]] += op.inputs
        if op.name in _GATING:
            gates.update((output, op.tensors) for output in op.outputs)
        if op.name in ("ADD", "SUB"):
            sums.add(op.outputs[0])
    later = defaultdict(list)
    for result, operands in earlier.items():
        for operand in operands:
            later[operand].append(result)
    for before, after in carried:
        path = _reach([before], later) & _reach([after], earlier)
        if path & sums:
            wide.update(floats([*path, *(each for each in _reach(path, gates) if each in gates)]))


def _reach(starts: Iterable[Tensor], edges: Mapping[Tensor, list[Tensor]]) -> set[Tensor]:
    found, pending = set(starts), list(starts)
    while pending:
        fresh = set(edges.get(pending.pop(), ())) - found
        found |= fresh
        pending += fresh
    return found
