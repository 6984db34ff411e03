"""Runs two cells of the same build, such as the directions of a bidirectional layer, as one.

A small cell's time goes into starting its ops. So each value and its twin are stacked on a new first axis, and one op
does the work of two.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any

import tensorflow as tf

from tfrewrite.ir import calls
from tfrewrite.ir.analysis import counters, slices
from tfrewrite.ir.builder import Builder
from tfrewrite.ir.facts import Dim
from tfrewrite.ir.graph import Node, Value
from tfrewrite.passes.loops.hoisting import Hoisting
from tfrewrite.passes.loops.sizes import are_settled
from tfrewrite.passes.loops.writes import Write

_Pair = tuple[Value, Value]

_ACTIVATIONS = ("Sigmoid", "Tanh", "Relu", "Relu6")
_ELEMENTWISE = ("Add", "AddV2", "BiasAdd", "Sub", "Mul", "Neg", "Maximum", "Minimum", "SelectV2", *_ACTIVATIONS)
_DATA_INPUT = {"MatMul": 0, "Split": 1, "SplitV": 0, "StridedSlice": 0, "Tile": 0}
"""The other inputs of these ops are weights or settings."""
_SETTINGS = ("data_format", "transpose_a", "transpose_b", "num_split", *slices.MASKS)


class Twins:
    """For a counted loop that is yet to be nested."""

    def __init__(self, loop: Node, counter_slots: Collection[int], writes: Sequence[Write], hoisting: Hoisting) -> None:
        self._loop, self._body, self._hoisting = loop, loop.bodies[1], hoisting
        self._writers = [write.node for write in writes if write.node and write.step > 0 and not write.reads]
        self._twin: dict[Node, Node] = {}
        self._states: list[_Pair] = []
        self._rows: dict[_Pair, None] = {}
        self._batches: set[Dim] = set()
        others = {*counter_slots, *(write.slot for write in writes)}
        states = {arg for arg in self._body.args if arg.index not in others and arg not in hoisting.fixed}
        is_plain = not any(node.bodies or calls.has_effects(node) for node in self._body.nodes.values())
        self.are_found = (
            len(writes) == len(self._writers) == 2
            and is_plain
            and self._match()
            and 0 < 2 * len(self._states) == len(states)
            and states == {arg for pair in self._states for arg in pair}
            and (all(isinstance(batch, int) for batch in self._batches) or self._may_skip(counter_slots, writes))
        )

    def _may_skip(self, counter_slots: Collection[int], writes: Sequence[Write]) -> bool:
        """Whether the loop does nothing on an empty batch, which LiteRT's batched product and UNPACK refuse.

        All its states and rows are then empty, and stacking cannot tell an empty row from one that was never written.
        """
        starts, ends = self._loop.inputs, self._loop.outputs
        return (
            len(self._batches) == 1
            and not any(ends[slot].users for slot in counter_slots)
            and all(starts[write.slot].source().node.op == "TensorListReserve" and not write.grows for write in writes)
            and all(user.op == "TensorListStack" for write in writes for user in ends[write.slot].users)
        )

    def skip_empty_batch(self, b: Builder) -> None:
        """`b` builds in the condition of the loop over chunks."""
        for batch in [batch for batch in self._batches if not isinstance(batch, int)]:
            b.body.exit.set_inputs([b.op("LogicalAnd", b.op("Less", 0, b.evaluate(batch)), *b.body.results)])

    def _match(self) -> bool:
        """Walks back from the two written rows."""
        written = _sources(*(node.inputs[-1] for node in self._writers))
        pending, seen = [written], set()
        while pending:
            if (pair := pending.pop()) in seen:
                continue
            seen.add(pair)
            needed = self._needed_for(*pair)
            if needed is None:
                return False
            pending += needed
        return written[0].dtype == tf.float32 and written[0] not in self._hoisting.fixed

    def _needed_for(self, first: Value, second: Value) -> list[_Pair] | None:
        """The pairs that this one is computed from. None if the two are no twins."""
        pair, dims, fixed = (first, second), first.fact.dims, self._hoisting.fixed
        if dims != second.fact.dims or not are_settled(dims, self._loop) or first.dtype != second.dtype:
            return None
        if first.dtype not in (tf.float32, tf.bool):
            return None
        if first in fixed or second in fixed:
            return [] if fixed.issuperset(pair) else None
        if dims is None or len(dims) != 2 or not isinstance(dims[1], int) or 0 in dims or first is second:
            return None
        self._batches.add(dims[0])
        if all(map(self._hoisting.is_row, pair)):
            self._rows[pair] = None
            return []
        if first.node is second.node is self._body.entry:
            self._states.append(pair)
            results = _sources(*(self._body.results[arg.index] for arg in pair))
            return None if self._are_fixed(results) else [results]
        if first.index != second.index or self._twin.setdefault(first.node, second.node) is not second.node:
            return None
        return self._operands(first.node, second.node)

    def _operands(self, first: Node, second: Node) -> list[_Pair] | None:
        if first.op != second.op or any(first.attr(name) != second.attr(name) for name in _SETTINGS):
            return None
        if first.controls or second.controls or first.attr("transpose_a") or first.attr("data_format") == "NCHW":
            return None
        operands = list(map(_sources, first.inputs, second.inputs))
        if first.op not in _DATA_INPUT:
            return operands if first.op in _ELEMENTWISE and not self._are_fixed(first.inputs) else None
        data = operands.pop(_DATA_INPUT[first.op])
        if first.op == "MatMul":
            is_alike = all(map(self._hoisting.is_weight, operands[0])) and self._needed_for(*operands[0]) == []
        else:
            is_alike = all(a.dtype == tf.int32 and a.fact.is_constant and a.fact == b.fact for a, b in operands)
        return [data] if is_alike and not self._are_fixed(data) else None

    def _are_fixed(self, values: Sequence[Value]) -> bool:
        return all(value.source() in self._hoisting.fixed for value in values)

    def join(
        self, b: Builder, inner: Node, step: Value, count: Value, room: Value
    ) -> tuple[list[Value], dict[int, list[int]]]:
        """Changes the inner loop. Its `step` may count up to `room`; past `count`, it repeats the last step's reads.

        Returns the rows for each write, as a list, and for the slot of each stacked state the two that it replaces.
        """
        body, inside, rows = self._body, b.inside(self._body), [row for pair in self._rows for row in pair]
        steps = b.range(count) if room is count else b.minimum(b.range(room), b.sub(count, 1))
        blocks = dict(zip(rows, self._hoisting.blocks(b, inside, steps, rows)))
        stacked: dict[_Pair, Value] = {}
        for pair in self._rows:
            stacked[pair] = inside.gather(inside.capture(_stack(b, [blocks[row] for row in pair], 1)), step)
        replaced = {}
        for pair in self._states:
            start = _stack(b, [inner.inputs[arg.index] for arg in pair])
            slot = calls.add_variable(inner, start, start.shape)
            stacked[pair], replaced[slot] = body.args[slot], [arg.index for arg in pair]

        def both(*values: Value) -> Value:
            pair = _sources(*values)
            return stacked[pair] if pair in stacked else _stack_fixed(b, inner, pair)

        for first in [node for node in body.ordered() if node in self._twin]:
            second = self._twin[first]
            stacked.update(zip(zip(first.outputs, second.outputs), _stacked_op(inside, first, second, both)))
        for slot, slots in replaced.items():
            body.exit.set_input(slot, both(*(body.results[each] for each in slots)))
        for each in (each for slots in replaced.values() for each in slots):
            body.exit.set_input(each, body.args[each])
        row = both(*(node.inputs[-1] for node in self._writers))
        sizes = b.tensor([2, *map(b.evaluate, self._writers[0].inputs[-1].fact.dims or ())])
        short = _in_range(b.op("TensorListReserve", sizes, room, element_dtype=tf.float32))
        slot = calls.add_variable(inner, short, ())
        body.exit.set_input(slot, _in_range(inside.op("TensorListSetItem", body.args[slot], step, row)))
        block = b.op("TensorListGather", inner.outputs[slot], b.range(count), sizes, element_dtype=tf.float32)
        lists = []
        for node, half in zip(self._writers, b.node("Unpack", _in_range(block), num=2, axis=1).outputs):
            shape = b.op("TensorListElementShape", inner.inputs[node.inputs[0].source().index], shape_type=tf.int32)
            lists.append(_in_range(b.op("TensorListFromTensor", half, shape)))
            node.replace_with([node.inputs[0]])
        return lists, replaced


def _in_range(value: Value) -> Value:
    counters.mark_in_range(value.node)
    return value


def _sources(first: Value, second: Value) -> _Pair:
    return first.source(), second.source()


def _stack(b: Builder, values: Sequence[Value], axis: int = 0) -> Value:
    if values[0].dtype == tf.bool:  # LiteRT's PACK takes no bool
        return b.concat([b.expand(value, axis) for value in values], axis)
    return b.op("Pack", values, axis=axis)


def _stack_fixed(b: Builder, inner: Node, pair: _Pair) -> Value:
    """Two values that no step changes, ready to broadcast. Arguments are stacked once for a chunk."""
    (first, second), body = pair, inner.bodies[1]
    if first.node.op == second.node.op == "Const" and first.node.attr("value") == second.node.attr("value"):
        return first
    values = list(pair)
    if first.node is second.node is body.entry:
        values = [inner.inputs[arg.index] for arg in pair]
    else:
        b = b.inside(body)
    stacked = _stack(b, values)
    for _ in range(2 - (first.rank or 0)):
        stacked = b.expand(stacked, 1)
    return calls.capture(body, stacked)


def _stacked_op(b: Builder, first: Node, second: Node, both: Callable[..., Value]) -> list[Value]:
    if first.op in _ELEMENTWISE:
        return [b.op("AddV2" if first.op == "BiasAdd" else first.op, *map(both, first.inputs, second.inputs))]
    if first.op == "MatMul":
        return [b.op("BatchMatMulV2", *map(both, first.inputs, second.inputs), adj_y=first.attr("transpose_b"))]
    place = _DATA_INPUT[first.op]
    data = both(first.inputs[place], second.inputs[place])
    settings: Any = [value.fact.items for value in first.inputs if value is not first.inputs[place]]
    if first.op == "Tile":
        return [b.op("Tile", data, [1, *settings[0]])]
    if first.op == "StridedSlice":
        masks = {name: first.attr(name) << 1 | (name in ("begin_mask", "end_mask")) for name in slices.MASKS}
        return [b.op("StridedSlice", data, *([start, *rest] for start, rest in zip((0, 0, 1), settings)), **masks)]
    axis, count = settings[-1][0] % 2 + 1, len(first.outputs)
    operands = (axis, data) if first.op == "Split" else (data, list(settings[0]), axis)
    return b.node(first.op, *operands, num_split=count).outputs
