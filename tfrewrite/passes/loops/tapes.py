"""Tapes: the lists to which a loop pushes a value in each step, for its gradient's loop to pop.

TensorFlow tapes even the counter, shapes and weights. Once the backward loop works those out itself, its indices are
seen to be counters, and its shapes to be those of the forward loop.
"""

from __future__ import annotations

from collections.abc import Collection
from functools import cache, cached_property
from typing import NamedTuple

import tensorflow as tf

from tfrewrite.ir import calls, copying
from tfrewrite.ir.analysis import counters
from tfrewrite.ir.builder import Builder
from tfrewrite.ir.graph import Node, Value
from tfrewrite.ir.module import Module
from tfrewrite.passes.context import Context
from tfrewrite.passes.lists.families import lowerable_families
from tfrewrite.passes.loops.hoisting import writes_variable
from tfrewrite.passes.loops.sizes import are_settled
from tfrewrite.passes.loops.writes import users_of


class _Tape(NamedTuple):
    push: Node
    pop: Node


def replay_tapes(module: Module, context: Context) -> bool:
    pops = [node for node in module.editable() if node.op == "TensorListPopBack"]
    lists = {value for family in lowerable_families(module) for value in family.values} if pops else set()
    replays: dict[tuple[Node, Node], _Replay] = {}
    for tape in [tape for pop in pops if (tape := _find(pop, lists))]:
        forward, backward = (node.body.owner for node in tape)
        assert forward and backward
        if (forward, backward) not in replays:
            replays[forward, backward] = _Replay(module, forward, backward)
        replays[forward, backward].replace(tape)
    return bool(replays)


def _find(pop: Node, lists: Collection[Value]) -> _Tape | None:
    backward = _loop_that_only_applies(pop) if pop.inputs[0] in lists else None
    if backward is None or backward.outputs[slot := pop.inputs[0].source().index].users:
        return None
    filled = backward.inputs[slot].source()
    if not calls.is_loop(forward := filled.node) or users_of(filled) != [backward]:
        return None
    push, start = forward.bodies[1].results[filled.index].source().node, forward.inputs[filled.index].source().node
    if push.op != "TensorListPushBack" or _loop_that_only_applies(push) is not forward:
        return None
    if start.op != "EmptyTensorList" or push.inputs[1].dtype == tf.variant:
        return None
    counter, limit = _step_counter(forward, backward), start.inputs[1].fact.scalar
    has_room = counter is not None and (limit == -1 or counters.is_below(forward.bodies[1].args[counter], limit))
    return _Tape(push, pop) if has_room else None


def _loop_that_only_applies(node: Node) -> Node | None:
    """The loop in which a list goes through this op once in each step, and through nothing else."""
    loop, items = node.body.owner, node.inputs[0].source()
    if loop is None or not calls.is_loop(loop) or items.node is not loop.bodies[1].entry:
        return None
    condition, body = loop.bodies
    is_alone = users_of(items) == [node] and users_of(node.outputs[0]) == [body.exit]
    is_returned = body.results[items.index].source() is node.outputs[0]
    return loop if is_alone and is_returned and not users_of(condition.args[items.index]) else None


def _step_counter(forward: Node, backward: Node) -> int | None:
    """The slot in which the forward loop counts its steps, if the backward loop takes no more than that."""
    limits = counters.most_steps(backward)
    from_zero = (
        s for s, by in counters.counter_steps(forward).items() if by == 1 and forward.inputs[s].fact.scalar == 0
    )
    return next((slot for slot in from_zero if forward.outputs[slot].fact.scalar in limits), None)


class _Replay:
    """Gives the backward loop what the forward loop had in the step that it undoes."""

    def __init__(self, module: Module, forward: Node, backward: Node) -> None:
        self._module, self._forward, self._backward = module, forward, backward
        self._steps = counters.counter_steps(forward)
        self._b = Builder(module, backward.bodies[1], backward.name, backward.origin)
        self._evaluated = cache(self._b.evaluate)

    def replace(self, tape: _Tape) -> None:
        items, item = tape.pop.inputs[0], self._recomputed(tape.push.inputs[1])
        if item is None:
            read = self._b.node("TensorListGetItem", items, self._step, -1, element_dtype=tape.push.inputs[1].dtype)
            counters.mark_in_range(read)
            item = read.outputs[0]
        tape.pop.replace_with([items, copying.identity(item, tape.pop.name)])

    @cached_property
    def _step(self) -> Value:
        """The number of the forward step."""
        counter = _step_counter(self._forward, self._backward)
        assert counter is not None
        last = self._b.inside(self._backward.body).sub(self._forward.outputs[counter], 1)
        step = self._b.body.args[calls.add_variable(self._backward, last, ())]
        self._b.body.exit.set_input(step.index, self._b.sub(step, 1))
        return step

    def _recomputed(self, value: Value) -> Value | None:
        b, body, value = self._b, self._forward.bodies[1], value.source()
        if value.node is body.entry and calls.is_invariant(self._forward, value.index):
            return b.capture(self._forward.inputs[value.index])
        if value.node.op == "Const":
            return b.op("Const", value=value.node.attr("value"), dtype=value.dtype)
        if value.node.op == "ReadVariableOp":
            return self._read_before(value.node)
        return self._index(value) if value.dtype == tf.int32 and value.rank in (0, 1) else None

    def _index(self, value: Value) -> Value | None:
        """A scalar or a vector of counters and of sizes that no step changes."""
        b, (counter, offset) = self._b, counters.linear(value)
        if are_settled(value.fact.items, self._forward):
            items = [self._evaluated(item) for item in value.fact.items or ()]
            return b.tensor(items if value.rank else items[0], tf.int32)
        if counter.node is self._forward.bodies[1].entry and counter.index in self._steps:
            start = self._forward.inputs[counter.index]
            first = b.add(b.tensor(start.fact.scalar) if start.fact.is_constant else b.capture(start), offset)
            if self._steps[counter.index] < 0:
                return b.sub(first, self._step)
            return self._step if first.fact.scalar == 0 else b.add(self._step, first)
        parts = [self._recomputed(part) for part in value.node.inputs] if value.node.op == "Pack" else [None]
        return None if None in parts else b.op("Pack", parts)

    def _read_before(self, read: Node) -> Value | None:
        """The variable as the forward loop finds it, if that leaves it alone."""
        forward, handle = self._forward, read.inputs[0].source()
        if handle.node is not read.body.entry or not calls.is_invariant(forward, handle.index):
            return None
        if any(writes_variable(node) for body in forward.bodies for node in body.walk()):
            return None
        earlier = filter(calls.has_effects, forward.body.ordered(forward.predecessors()))
        before = Builder(self._module, forward.body, forward.name, forward.origin, earlier)
        value = before.op("ReadVariableOp", forward.inputs[handle.index], dtype=read.outputs[0].dtype)
        forward.add_controls([value.node])
        return self._b.capture(value)
