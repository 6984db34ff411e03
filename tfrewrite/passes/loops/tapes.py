"""Tapes: the lists to which a loop pushes a value in each step, for its gradient's loop to pop.

TensorFlow tapes even the counter, shapes and weights. Once the backward loop works those out itself, its indices are
seen to be counters, and its shapes to be those of the forward loop.
"""

from __future__ import annotations

from collections.abc import Collection
from functools import cache, cached_property
from typing import NamedTuple

import tensorflow as tf

from tfrewrite.ir import calls, clones
from tfrewrite.ir.analysis.indices import is_below, mark_in_range
from tfrewrite.ir.builder import Builder
from tfrewrite.ir.graph import Node, Value
from tfrewrite.ir.loop import Loop
from tfrewrite.ir.module import Module
from tfrewrite.passes.context import Context
from tfrewrite.passes.lists.families import lowerable_families
from tfrewrite.passes.loops.chunk_work import writes_variable


class _Tape(NamedTuple):
    push: Node
    pop: Node
    forward: Loop
    backward: Loop
    counter: int
    """The slot in which the forward loop counts its trips."""


def replay_tapes(module: Module, context: Context) -> bool:
    """Lets each gradient's loop read its tapes by index, or work out what they hold.

    Before: for t: tape.push(t);   for ...: t = tape.pop()
    After:  for t: ...;            for t in reversed(range(n)): ...
    """
    pops = [node for node in module.editable() if node.op == "TensorListPopBack"]
    lists = {value for family in lowerable_families(module) for value in family.values} if pops else set()
    replays: dict[tuple[Loop, Loop], _Replay] = {}
    for tape in [tape for pop in pops if (tape := _find(pop, lists))]:
        replays.setdefault((tape.forward, tape.backward), _Replay(module, tape)).replace(tape)
    return bool(replays)


def _find(pop: Node, lists: Collection[Value]) -> _Tape | None:
    backward = _loop_that_only_applies(pop) if pop.inputs[0] in lists else None
    if backward is None or backward.outputs[slot := pop.inputs[0].source().index].users:
        return None
    filled = backward.inputs[slot].source()
    if not (forward := Loop.of(filled.node)) or filled.uses() != [backward.node]:
        return None
    push, start = forward.updater(filled.index), forward.maker(filled.index)
    if push.op != "TensorListPushBack" or _loop_that_only_applies(push) != forward:
        return None
    if start.op != "EmptyTensorList" or push.inputs[1].dtype == tf.variant:
        return None
    # The backward loop must take no more trips than the forward one has counted.
    from_zero = (each.slot for each in forward.counters if (each.first, each.step) == (0, 1))
    counter = next((slot for slot in from_zero if forward.outputs[slot].fact.scalar in backward.limits), None)
    limit = start.inputs[1].fact.scalar
    if counter is None or not (limit == -1 or is_below(forward.body.args[counter], limit)):
        return None
    return _Tape(push, pop, forward, backward, counter)


def _loop_that_only_applies(node: Node) -> Loop | None:
    """The loop in which a list goes through this op once in each trip, and through nothing else."""
    loop, items = Loop.of(node.body.owner), node.inputs[0].source()
    if loop is None or items.node is not loop.body.entry:
        return None
    is_alone = items.uses() == [node] and node.outputs[0].uses() == [loop.body.exit]
    is_returned = loop.body.results[items.index].source() is node.outputs[0]
    return loop if is_alone and is_returned and not loop.is_tested(items.index) else None


class _Replay:
    """Gives the backward loop what the forward loop had in the trip that it undoes."""

    def __init__(self, module: Module, tape: _Tape) -> None:
        self._module, self._forward, self._backward, self._counter = module, tape.forward, tape.backward, tape.counter
        self._b = Builder(module, tape.backward.body, tape.backward.node.name, tape.backward.node.origin)
        self._evaluated = cache(self._b.evaluate)

    def replace(self, tape: _Tape) -> None:
        items, item, dtype = tape.pop.inputs[0], self._recomputed(tape.push.inputs[1]), tape.push.inputs[1].dtype
        item = item or mark_in_range(self._b.op("TensorListGetItem", items, self._step, -1, element_dtype=dtype))
        tape.pop.replace_with([items, clones.identity(item, tape.pop.name)])

    @cached_property
    def _step(self) -> Value:
        """The number of the forward trip."""
        last = self._b.inside(self._backward.node.body).sub(self._forward.outputs[self._counter], 1)
        step = self._backward.add_variable(last, ())
        self._backward.set_next(step.index, self._b.sub(step, 1))
        return step

    def _recomputed(self, value: Value) -> Value | None:
        b, body, value = self._b, self._forward.body, value.source()
        if value.node is body.entry and self._forward.is_invariant(value.index):
            return b.capture(self._forward.inputs[value.index])
        if value.node.op == "Const":
            return b.op("Const", value=value.node.attr("value"), dtype=value.dtype)
        if value.node.op == "ReadVariableOp":
            return self._read_before(value.node)
        return self._index(value) if value.dtype == tf.int32 and value.rank in (0, 1) else None

    def _index(self, value: Value) -> Value | None:
        """A scalar or a vector of counters and of sizes that no step changes."""
        b = self._b
        if self._forward.settles(value.fact.items):
            items = [self._evaluated(item) for item in value.fact.items or ()]
            return b.tensor(items if value.rank else items[0], tf.int32)
        if counter := self._forward.counter(value):
            start = self._forward.inputs[counter.slot]
            first = b.add(b.tensor(start.fact.scalar) if start.fact.is_constant else b.capture(start), counter.offset)
            if counter.step < 0:
                return b.sub(first, self._step)
            return self._step if first.fact.scalar == 0 else b.add(self._step, first)
        parts = [self._recomputed(part) for part in value.node.inputs] if value.node.op == "Pack" else [None]
        return None if None in parts else b.op("Pack", parts)

    def _read_before(self, read: Node) -> Value | None:
        """The variable as the forward loop finds it, if that leaves it alone."""
        forward, handle = self._forward.node, read.inputs[0].source()
        if handle.node is not read.body.entry or not calls.is_invariant(forward, handle.index):
            return None
        if any(writes_variable(node) for body in forward.bodies for node in body.walk()):
            return None
        earlier = filter(calls.has_effects, forward.body.ordered(forward.predecessors()))
        before = Builder(self._module, forward.body, forward.name, forward.origin, earlier)
        value = before.op("ReadVariableOp", forward.inputs[handle.index], dtype=read.outputs[0].dtype)
        forward.add_controls([value.node])
        return self._b.capture(value)
