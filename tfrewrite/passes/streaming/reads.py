"""How a loop reads a sequence: one frame in each step, at a counter."""

from __future__ import annotations

from typing import NamedTuple

from tfrewrite.ir.analysis import slices
from tfrewrite.ir.facts import Symbol
from tfrewrite.ir.graph import Node, Value
from tfrewrite.ir.loop import Loop
from tfrewrite.passes.streaming import axes


class Read(NamedTuple):
    axis: int
    first: object
    """The frame that the first step reads."""
    step: int


def readers(value: Value) -> list[Node]:
    return [node for node in dict.fromkeys(value.uses()) if node is not value.body.exit]


def read_by(node: Node, argument: Value) -> Read | None:
    """None unless the node takes one whole frame of a body's argument, at a counter."""
    if node.inputs[0].source() is not argument or argument.rank is None:
        return None
    if node.op == "TensorListGetItem":
        return at_counter(node.inputs[1], 0)
    if node.op == "GatherV2" and node.inputs[1].shape == () and (along := axes.numbers(node.inputs[2])):
        return at_counter(node.inputs[1], along[0] % argument.rank)
    if node.op == "StridedSlice" and not node.attr("new_axis_mask"):
        cuts = slices.cuts(node, argument.rank) or []
        taken = [(axis, cut) for axis, cut in enumerate(cuts) if cut[:3] != (None, None, 1) or cut.result_axis is None]
        if len(taken) == 1 and taken[0][1].result_axis is None and isinstance(index := taken[0][1].start, Symbol):
            return at_counter(index.value, taken[0][0]) if index.axis is None else None
    return None


def at_counter(index: Value, axis: int = 0) -> Read | None:
    if not (loop := Loop.of(index.body.owner)) or not (counter := loop.counter(index)):
        return None
    return Read(axis, counter.first if isinstance(counter.first, int) else None, counter.step)
