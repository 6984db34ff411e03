"""Keras 3's TimeDistributed writes its layer out once for each frame. This makes a loop of that again."""

from __future__ import annotations

from tfrewrite.ir import calls, clones
from tfrewrite.ir.analysis import slices
from tfrewrite.ir.builder import Builder
from tfrewrite.ir.graph import Node, Value
from tfrewrite.ir.module import Module
from tfrewrite.support import tf_private


def roll_up_frames(module: Module) -> bool:
    changed = False
    for node in module.graph.ordered(module.roots()):
        is_stack = node.op == "Pack" and len(node.inputs) > 2 and node.attr("axis") == 0
        if is_stack and node.inputs[0].shape is not None and (match := _Match.of(node.inputs)):
            node.replace_with([_as_loop(module, node, match)])
            changed = True
    return changed


class _Match:
    """The first operand of a stack, if each of the others is the same work on its own row of one sequence."""

    def __init__(self, count: int) -> None:
        self._count = count
        self.rows: dict[Value, Value] = {}
        """For each first row, its sequence."""

    @classmethod
    def of(cls, operands: list[Value]) -> _Match | None:
        match = cls(len(operands))
        is_same = all(match._is_same(operands[0], other, place) for place, other in enumerate(operands) if place)
        return match if is_same and match.rows else None

    def _is_same(self, first: Value, other: Value, place: int) -> bool:
        pending, seen = [(first, other)], set()
        while pending:
            a, b = pair = pending.pop()
            if pair in seen or (a is b and self._row(a) is None):
                continue
            seen.add(pair)
            if row := self._row(a):
                if row[1] != 0 or self._row(b) != (row[0], place):
                    return False
                self.rows[a] = row[0]
            elif a.index == b.index and _does_the_same(a.node, b.node):
                pending += zip(a.node.inputs, b.node.inputs)
            else:
                return False
        return True

    def _row(self, value: Value) -> tuple[Value, int] | None:
        node = value.node
        shape = node.inputs[0].shape if node.op == "StridedSlice" else None
        if not shape or shape[0] != self._count or value.shape != shape[1:]:
            return None
        cuts = slices.cuts(node, len(shape))
        if not cuts or cuts[0].result_axis is not None or any(cut[:3] != (None, None, 1) for cut in cuts[1:]):
            return None
        return node.inputs[0], cuts[0].start


def _does_the_same(a: Node, b: Node) -> bool:
    if a.op != b.op or a.bodies or calls.has_effects(a) or len(a.inputs) != len(b.inputs):
        return False
    is_source = not a.inputs and a.op != "Const"
    return not is_source and all(a.raw_attr(e.name) == b.raw_attr(e.name) for e in tf_private.op_def(a.op).attr)


def _as_loop(module: Module, stack: Node, match: _Match) -> Value:
    b, first, count = Builder.replacing(module, stack), stack.inputs[0], len(stack.inputs)
    later = set(module.graph.ordered(operand.node for operand in stack.inputs[1:]))
    nodes = [
        node for node in module.graph.ordered([first.node]) if node not in later and node.outputs[0] not in match.rows
    ]
    shape = [-1 if size is None else size for size in first.shape or ()]

    def step(inner: Builder, variables: list[Value]) -> list[Value]:
        index, rows = variables
        values = {row: inner.gather(inner.capture(sequence), index) for row, sequence in match.rows.items()}
        own = {*nodes, *(row.node for row in match.rows)}
        values |= {each: inner.capture(each) for node in nodes for each in node.inputs if each.node not in own}
        for copy in clones.copy_nodes(nodes, inner.body, values).values():
            inner.infer(copy)
        return [inner.add(index, 1), inner.op("TensorListSetItem", rows, index, values[first])]

    empty = b.op("TensorListReserve", b.constant(shape), count, element_dtype=first.dtype)
    _, rows = b.loop([0, empty], lambda inner, variables: inner.op("Less", variables[0], count), step)
    return b.op("TensorListStack", rows, b.constant(shape), element_dtype=first.dtype, num_elements=count)
