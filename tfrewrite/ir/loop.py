"""A While node as passes see it: its slots, its counters, and the bounds that its condition puts on them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import tensorflow as tf

from tfrewrite.ir import calls
from tfrewrite.ir.facts import Dim, Dims, Symbol
from tfrewrite.ir.graph import Body, Node, Value
from tfrewrite.support.shapes import Shape

_MIRRORED = {"Less": "Greater", "LessEqual": "GreaterEqual", "Greater": "Less", "GreaterEqual": "LessEqual"}


class Counter(NamedTuple):
    """The int32 variable in `slot`, which moves by `step` (1 or -1) in each trip, plus `offset`."""

    slot: int
    offset: int
    step: int
    first: Dim
    """Its value in the first trip, if that is a number or a symbol."""


class Bound(NamedTuple):
    """The loop runs only while the counter has not reached `limit`, which is fixed before the loop."""

    counter: Counter
    limit: int | Symbol


@dataclass(frozen=True)
class Loop:
    """A slot is one place among the inputs, the arguments, the body's results and the outputs.

    Nothing is cached, so a view stays true while a pass edits the loop.
    """

    node: Node

    @staticmethod
    def of(node: Node | None) -> Loop | None:
        return Loop(node) if node and calls.is_loop(node) else None

    @staticmethod
    def among(nodes: Iterable[Node], with_lists: bool = False) -> list[Loop]:
        return [Loop(n) for n in nodes if calls.is_loop(n) and (not with_lists or calls.carries(n, tf.variant))]

    @property
    def condition(self) -> Body:
        return self.node.bodies[0]

    @property
    def body(self) -> Body:
        return self.node.bodies[1]

    @property
    def inputs(self) -> list[Value]:
        return self.node.inputs

    @property
    def outputs(self) -> list[Value]:
        return self.node.outputs

    @property
    def invariants(self) -> list[Value]:
        """The body's arguments that no trip changes."""
        return [arg for arg in self.body.args if self.is_invariant(arg.index)]

    @property
    def variables(self) -> list[Value]:
        """The others."""
        return [arg for arg in self.body.args if not self.is_invariant(arg.index)]

    def is_invariant(self, slot: int) -> bool:
        return calls.is_invariant(self.node, slot)

    def is_tested(self, slot: int) -> bool:
        """Whether the condition reads the slot."""
        return bool(self.condition.args[slot].uses())

    def maker(self, slot: int) -> Node:
        """The node that computes the slot's value before the loop."""
        return self.inputs[slot].source().node

    def updater(self, slot: int) -> Node:
        """The node of the body that computes the slot's next value."""
        return self.body.results[slot].source().node

    def add_variable(self, first: Value, shape: Shape) -> Value:
        """Adds a slot and returns its argument in the body. The caller then gives it a `set_next`."""
        return self.body.args[calls.add_variable(self.node, first, shape)]

    def set_next(self, slot: int, value: Value) -> None:
        self.body.exit.set_input(slot, value)

    def settles(self, dims: Dims) -> bool:
        """Whether each size is a number, or known before the loop starts."""
        return dims is not None and all(
            isinstance(dim, int)
            or (
                isinstance(dim, Symbol) and dim.value.node is not self.node and self.node.body.is_within(dim.value.body)
            )
            for dim in dims
        )

    @property
    def counters(self) -> list[Counter]:
        return list(filter(None, map(self.counter, self.body.args)))

    def counter(self, index: Value) -> Counter | None:
        """Reads a value of the body or the condition as a counter plus a constant."""
        arg, offset = linear(index)
        if arg.node not in (self.body.entry, self.condition.entry) or (arg.dtype, arg.shape) != (tf.int32, ()):
            return None
        base, step = linear(self.body.results[arg.index])
        if base is not self.body.args[arg.index] or step not in (1, -1):
            return None
        start = self.inputs[arg.index].fact.scalar
        return Counter(arg.index, offset, step, start + offset if isinstance(start, int) else None if offset else start)

    @property
    def terms(self) -> list[Value]:
        """What the condition joins with "and", apart from what is always true."""
        found, pending = [], list(self.condition.results)
        while pending:
            term = pending.pop().source()
            if term.node.op == "LogicalAnd" and term.shape == ():
                pending += term.node.inputs
            elif term.fact.scalar != 1:
                found.append(term)
        return found

    @property
    def bounds(self) -> list[Bound]:
        return list(dict.fromkeys(filter(None, map(self._bound, self.terms))))

    @property
    def is_counted(self) -> bool:
        """Whether its bounds alone end the loop, so that its trips are known before it starts."""
        return bool(terms := self.terms) and all(map(self._bound, terms))

    @property
    def limits(self) -> list[int | Symbol]:
        """Numbers that the trips cannot exceed, unless they are negative."""
        return [limit for counter, limit in self.bounds if (counter.first, counter.step) == (0, 1)]

    @property
    def most_trips(self) -> int | None:
        """How many trips it takes at most, if constants say."""
        return min((each for each in self._trips() if each is not None), default=None)

    @property
    def trips(self) -> int | None:
        """How many trips it always takes, if constants say."""
        return self.most_trips if self.is_counted and None not in self._trips() else None

    def stays_natural(self, index: Value) -> bool:
        """Whether `index` is a counter that is negative in no trip."""
        if not (counter := self.counter(index)):
            return False
        if counter.step == 1:
            return isinstance(counter.first, int) and counter.first >= 0
        count, shift = linear(self.inputs[counter.slot])
        return count.fact.scalar in self.limits and shift + counter.offset >= -1

    def _trips(self) -> list[int | None]:
        return [
            (limit - each.first) * each.step if isinstance(each.first, int) and isinstance(limit, int) else None
            for each, limit in self.bounds
        ]

    def _bound(self, term: Value) -> Bound | None:
        test = term.node
        if test.op not in _MIRRORED or term.shape != ():
            return None
        for op, (left, right) in ((test.op, test.inputs), (_MIRRORED[test.op], test.inputs[::-1])):
            counter, (other, limit_offset) = self.counter(left), linear(right)
            limit = other.fact.scalar
            is_fixed = isinstance(limit, int) or (limit is not None and self.node.body.is_within(limit.value.body))
            if counter and counter.step == (1 if op.startswith("Less") else -1) and limit is not None and is_fixed:
                shift = -limit_offset - counter.step * op.endswith("Equal")
                first = counter.first + shift if isinstance(counter.first, int) else None if shift else counter.first
                return Bound(counter._replace(offset=counter.offset + shift, first=first), limit)
        return None


def linear(value: Value) -> tuple[Value, int]:
    """Reads a value as another one plus a constant."""
    offset = 0
    while (value := value.source()).node.op in ("Add", "AddV2", "Sub") and value.shape == ():
        left, right = value.node.inputs
        if isinstance(right.fact.scalar, int):
            value, offset = left, offset + right.fact.scalar * (-1 if value.node.op == "Sub" else 1)
        elif isinstance(left.fact.scalar, int) and value.node.op != "Sub":
            value, offset = right, offset + left.fact.scalar
        else:
            break
    return value, offset
