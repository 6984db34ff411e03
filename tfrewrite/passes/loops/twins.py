"""Runs two cells of the same build, such as the directions of a bidirectional layer, as one.

A small cell's time goes into starting its ops. So each value and its twin are stacked on a new first axis, and one op
does the work of two.
"""

from __future__ import annotations

from collections.abc import Sequence

import tensorflow as tf

from tfrewrite.ir import calls, traits
from tfrewrite.ir.analysis.indices import mark_in_range
from tfrewrite.ir.builder import Builder
from tfrewrite.ir.facts import Dim
from tfrewrite.ir.graph import Node, Value
from tfrewrite.ir.loop import Loop
from tfrewrite.passes.loops.chunk_work import Hoisting
from tfrewrite.passes.loops.vectorizer import vectorize
from tfrewrite.passes.loops.writes import Write
from tfrewrite.support.tf_private import op_def

_Pair = tuple[Value, Value]

_DATA_INPUT = {"MatMul": 0, "Split": 1, "SplitV": 0, "StridedSlice": 0, "Tile": 0}
"""The other inputs of these ops are weights or settings."""


class Twins:
    """For a counted loop that is yet to be nested."""

    def __init__(self, loop: Loop, writes: Sequence[Write], hoisting: Hoisting) -> None:
        self._loop, self._body, self._hoisting = loop, loop.body, hoisting
        self._writers = [write.node for write in writes if write.node and write.step > 0 and not write.reads]
        self._twin: dict[Node, Node] = {}
        self._states: list[_Pair] = []
        self._rows: dict[_Pair, None] = {}
        self._batches: set[Dim] = set()
        others = {each.slot for each in loop.counters} | {write.slot for write in writes}
        states = {arg for arg in self._body.args if arg.index not in others and arg not in hoisting.fixed}
        is_plain = not any(node.bodies or calls.has_effects(node) for node in self._body.nodes.values())
        self.are_found = (
            len(writes) == len(self._writers) == 2
            and is_plain
            and self._match()
            and 0 < 2 * len(self._states) == len(states)
            and states == {arg for pair in self._states for arg in pair}
            and (all(isinstance(batch, int) for batch in self._batches) or self._may_skip(writes))
        )

    def _may_skip(self, writes: Sequence[Write]) -> bool:
        """Whether the loop does nothing on an empty batch, which LiteRT's batched product and UNPACK refuse.

        All its states and rows are then empty, and stacking cannot tell an empty row from one that was never written.
        """
        loop, ends = self._loop, self._loop.outputs
        return (
            len(self._batches) == 1
            and not any(ends[each.slot].users for each in loop.counters)
            and all(loop.maker(write.slot).op == "TensorListReserve" and not write.grows for write in writes)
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
        if dims != second.fact.dims or not self._loop.settles(dims) or first.dtype != second.dtype:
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
        if self._body.entry in (first.node, second.node):
            return None
        if first.index != second.index or self._twin.setdefault(first.node, second.node) is not second.node:
            return None
        return self._operands(first.node, second.node)

    def _operands(self, first: Node, second: Node) -> list[_Pair] | None:
        if first.op != second.op or any(first.attr(a.name) != second.attr(a.name) for a in op_def(first.op).attr):
            return None
        if first.controls or second.controls or first.attr("transpose_a") or first.attr("data_format") == "NCHW":
            return None
        operands = list(map(_sources, first.inputs, second.inputs))
        if first.op not in _DATA_INPUT:
            is_elementwise = first.op in traits.UNARY | traits.BROADCASTING or first.op == "BiasAdd"
            return operands if is_elementwise and not self._are_fixed(first.inputs) else None
        data = operands.pop(_DATA_INPUT[first.op])
        if first.op == "MatMul":
            is_alike = all(map(self._hoisting.is_weight, operands[0])) and self._needed_for(*operands[0]) == []
        else:
            is_alike = all(a.dtype == tf.int32 and a.fact.is_constant and a.fact == b.fact for a, b in operands)
        return [data] if is_alike and not self._are_fixed(data) else None

    def _are_fixed(self, values: Sequence[Value]) -> bool:
        return all(value.source() in self._hoisting.fixed for value in values)

    def join(self, b: Builder, inner: Loop, step: Value, count: Value) -> tuple[list[Value], dict[int, Value]]:
        """Changes the inner loop. Returns the rows of each write as a list, and by slot the states after the chunk."""
        body, inside, rows = self._body, b.inside(self._body), [row for pair in self._rows for row in pair]
        blocks = dict(zip(rows, self._hoisting.blocks(b, inside, count, rows)))
        stacked: dict[_Pair, Value] = {}
        for pair in self._rows:
            stacked[pair] = inside.gather(inside.capture(_stack(b, [blocks[row] for row in pair], 1)), step)
        for pair in self._states:
            start = _stack(b, [inner.inputs[arg.index] for arg in pair])
            stacked[pair] = inner.add_variable(start, start.shape)

        def both(*values: Value) -> Value:
            pair = _sources(*values)
            if pair[0].dtype == tf.int32:  # a setting, which is the same for both
                return pair[0]
            return stacked[pair] if pair in stacked else _stack_fixed(b, inner, pair)

        for first in [node for node in body.ordered() if node in self._twin]:
            operands = list(map(both, first.inputs, self._twin[first].inputs))
            results = vectorize(inside, first, operands, 2, self._hoisting.is_weight)
            stacked.update(zip(zip(first.outputs, self._twin[first].outputs), results))
        states: dict[int, Value] = {}
        for pair in self._states:
            inner.set_next(stacked[pair].index, both(*(body.results[arg.index] for arg in pair)))
            halves = b.node("Unpack", inner.outputs[stacked[pair].index], num=2).outputs
            states.update(zip((arg.index for arg in pair), halves))
        for slot in states:
            inner.set_next(slot, body.args[slot])
        row = both(*(node.inputs[-1] for node in self._writers))
        sizes = b.tensor([2, *map(b.evaluate, self._writers[0].inputs[-1].fact.dims or ())])
        held = inner.add_variable(mark_in_range(b.op("TensorListReserve", sizes, count, element_dtype=tf.float32)), ())
        inner.set_next(held.index, mark_in_range(inside.op("TensorListSetItem", held, step, row)))
        block = b.op("TensorListGather", inner.outputs[held.index], b.range(count), sizes, element_dtype=tf.float32)
        lists = []
        for node, half in zip(self._writers, b.node("Unpack", mark_in_range(block), num=2, axis=1).outputs):
            shape = b.op("TensorListElementShape", inner.inputs[node.inputs[0].source().index], shape_type=tf.int32)
            lists.append(mark_in_range(b.op("TensorListFromTensor", half, shape)))
            node.replace_with([node.inputs[0]])
        return lists, states


def _sources(first: Value, second: Value) -> _Pair:
    return first.source(), second.source()


def _stack(b: Builder, values: Sequence[Value], axis: int = 0) -> Value:
    if values[0].dtype == tf.bool:  # LiteRT's PACK takes no bool
        return b.concat([b.expand(value, axis) for value in values], axis)
    return b.op("Pack", values, axis=axis)


def _stack_fixed(b: Builder, inner: Loop, pair: _Pair) -> Value:
    """Stacks two values that no trip changes, ready to broadcast. Arguments are stacked once for a chunk."""
    (first, second), body = pair, inner.body
    if (
        first.node.op == second.node.op == "Const"
        and first.node.attr("value") == second.node.attr("value")
        and first.rank != 2
    ):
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
