"""A loop over all frames becomes one over a block. Its variables become states, and a new counter picks the frame."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import tensorflow as tf

from tfrewrite.ir import calls
from tfrewrite.ir.builder import Builder
from tfrewrite.ir.facts import Fact, is_static
from tfrewrite.ir.graph import Node, Value
from tfrewrite.ir.loop import Loop
from tfrewrite.passes.loops.writes import find_write
from tfrewrite.passes.streaming import reads
from tfrewrite.passes.streaming.axes import Place
from tfrewrite.passes.streaming.state import LATER, UNBOUNDED, Streaming, refusal


class FrameLoop:
    def __init__(self, s: Streaming, b: Builder, loop: Loop) -> None:
        self._s, self._b, self._loop, self._condition, self._body = s, b, loop, loop.condition, loop.body
        self._inner = b.inside(self._body)
        self._marks = {slot: s.frames[value] for slot, value in enumerate(loop.inputs) if value in s.frames}
        self._mark = next(iter(self._marks.values()))
        self._reads = {node: read for slot in self._marks for node, read in self._reads_of(slot)}
        firsts = {read.first for read in self._reads.values()}
        if firsts not in ({0}, {1}) or len({each.count for each in self._marks.values()}) > 1:
            raise refusal(loop.node, f"it does not read each frame in its own step, so {LATER}")
        self._first = firsts.pop()
        """1 for a scan without an initializer, which starts from the first frame."""

    def stream(self) -> None:
        loop, body = self._loop, self._body
        changing = [arg.index for arg in loop.variables]
        lists = [slot for slot in changing if loop.inputs[slot].dtype == tf.variant]
        tests = [each for term in loop.terms for each in self._tests_of(term)]
        if tests and self._first:
            raise refusal(loop.node, "it starts at the second frame and may stop early")
        writes = {slot: self._write_of(slot, bool(tests)) for slot in lists}
        counter = loop.add_variable(self._b.constant(0), ()).index
        body.exit.set_input(counter, self._inner.add(body.args[counter], 1))
        self._bound(counter, tests)
        for node, read in self._reads.items():
            self._read_at(node, read.axis, body.args[counter])
        skips = self._skips(body.args[counter])
        for slot in changing:
            if slot not in lists:
                self._carry(slot, skips)
            if write := writes.get(slot):
                self._write_at(slot, write, body.args[counter], skips)
            else:
                self._s.final[loop.outputs[slot]] = loop.node
        for slot, mark in self._marks.items():
            self._s.frames[loop.outputs[slot]] = mark
            for value in (self._condition.args[slot], loop.outputs[slot], *_aliases(body.args[slot])):
                value.declared = None
        self._b.infer(loop.node)

    def _reads_of(self, slot: int) -> Iterator[tuple[Node, reads.Read]]:
        mark, argument = self._marks[slot], self._body.args[slot]
        if not self._loop.is_invariant(slot) or mark.history or not mark.is_plain:
            raise refusal(self._loop.node, f"it takes the sequence as a whole, so {LATER}")
        for node in [*reads.readers(self._condition.args[slot]), *reads.readers(argument)]:
            read = reads.read_by(node, argument)
            if node.op in ("Shape", "Size", "TensorListLength"):  # refused later, if anything still reads it
                continue
            if not read or read.axis != mark.axis:
                raise refusal(node, f"it reads more than its step's own frame, so {LATER}")
            if read.step < 0:
                raise refusal(self._loop.node, f"it runs backwards, so {LATER}")
            yield node, read

    def _tests_of(self, term: Value) -> Iterator[Value]:
        """What remains of one term of the condition, without the sequence's end."""
        read = reads.at_counter(term.node.inputs[0]) if term.node.op == "Less" and term.shape == () else None
        if not read or read.step < 0 or not isinstance(read.first, int):
            yield from [term]
            return
        b = self._b.inside(self._condition)
        for limit in _least_of(term.node.inputs[1]):
            if not isinstance(number := limit.fact.scalar, int):
                yield b.op("Less", term.node.inputs[0], b.capture(limit))
                continue
            is_fixed = self._s.has_any_length and limit not in self._s.varying and number < UNBOUNDED
            if is_fixed or number - read.first + self._first < self._mark.whole[self._mark.axis]:  # type: ignore[operator]
                raise refusal(self._loop.node, "it stops before the last frame" + " of a long sequence" * is_fixed)

    def _bound(self, counter: int, tests: list[Value]) -> None:
        """A loop that has stopped stays so in later calls, since its variables no longer change."""
        b = self._b.inside(self._condition)
        goes_on = b.op("Less", self._condition.args[counter], self._mark.count)
        for test in tests:
            goes_on = b.op("LogicalAnd", goes_on, test)
        self._condition.exit.set_input(0, goes_on)

    def _read_at(self, node: Node, axis: int, index: Value) -> None:
        if node.op == "TensorListGetItem":
            node.set_input(1, index)
        else:
            node.replace_with([Builder.replacing(self._s.module, node).gather(node.inputs[0], index, axis)])

    def _skips(self, index: Value) -> Value | None:
        """Whether a step is that of the very first frame, which the original has dealt with before the loop."""
        b = self._inner
        if not self._first:
            return None
        return b.op("LogicalAnd", b.op("Equal", index, 0), b.op("LogicalNot", b.capture(self._s.has_started)))

    def _carry(self, slot: int, skips: Value | None) -> None:
        initial, final = self._loop.inputs[slot], self._loop.outputs[slot]
        if not is_static(final.shape) or final.dtype in (tf.string, tf.resource):
            raise refusal(self._loop.node, f"it carries {final.type}, and a state has numbers and a fixed size")
        state, current = self._s.starting_at(self._b, initial)
        state.following = lambda _: final
        self._loop.node.set_input(slot, current)
        if skips:
            self._body.exit.set_input(slot, self._inner.select(skips, self._body.args[slot], self._body.results[slot]))

    def _write_of(self, slot: int, may_stop: bool) -> Node | None:
        """The node that writes a row for each frame. None for a list that only holds the last result."""
        write, node = find_write(self._loop, slot), self._body.results[slot].source().node
        start = self._loop.maker(slot)
        if write and write.node and is_static(_row_of(write.node).shape):
            if self._first and start.op == "TensorListSetItem" and start.inputs[1].fact.scalar == 0:
                start = start.inputs[0].source().node
            elif self._first:
                raise refusal(self._loop.node, "it has no result for the first frame")
            length = start.inputs[1].fact.scalar if start.op == "TensorListReserve" else None
            is_in_step = write.counter is not None and reads.at_counter(node.inputs[1]) == (0, self._first, 1)
            if is_in_step and length == self._mark.whole[self._mark.axis]:
                return node
        is_fixed = node.op == "TensorListSetItem" and node.inputs[1].fact.is_constant
        if is_fixed and reads.readers(self._body.args[slot]) == [node] and not may_stop:
            return None
        raise refusal(self._loop.node, "it carries a list that is not one result for each frame")

    def _write_at(self, slot: int, node: Node, index: Value, skips: Value | None) -> None:
        row, b = _row_of(node), Builder.replacing(self._s.module, node)
        shape: Any = row.shape
        if skips:
            first = _row_of(self._loop.maker(slot))
            row = b.select(skips, b.capture(self._s.first_call.get(first.source(), first)), row)
        rows = self._b.op("TensorListReserve", self._b.constant(shape), self._mark.count, element_dtype=row.dtype)
        self._loop.node.set_input(slot, rows)
        self._body.args[slot].fact = Fact((), content=rows.fact.content)
        self._body.exit.set_input(slot, b.op("TensorListSetItem", self._body.args[slot], index, row))
        whole = (self._mark.whole[self._mark.axis], *shape)
        self._s.frames[self._loop.outputs[slot]] = replace(self._mark, place=Place(0), whole=whole)


def _row_of(write: Node) -> Value:
    return write.inputs[-1]


def _aliases(value: Value) -> list[Value]:
    return [value, *(each for user in value.users if user.op == "Identity" for each in _aliases(user.outputs[0]))]


def _least_of(limit: Value) -> list[Value]:
    """TF1's RNNs stop at the least of the sequence's end and the longest example's."""
    node = calls.outermost(limit).node
    return (
        [part for each in node.inputs for part in _least_of(each)] if node.op == "Minimum" else [calls.outermost(limit)]
    )
