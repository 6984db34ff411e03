"""Loop variables that count in steps of one, and the bounds that a loop's condition puts on them."""

from __future__ import annotations

from dataclasses import dataclass

import tensorflow as tf

from tfrewrite.ir import calls
from tfrewrite.ir.analysis.contents import list_of
from tfrewrite.ir.facts import Dim, Symbol
from tfrewrite.ir.graph import Node, Value

IN_RANGE = "_tfrewrite_in_range"
"""Marks a list op whose indices or count were proved before its loop was restructured."""

_MIRRORED = {"Less": "Greater", "LessEqual": "GreaterEqual", "Greater": "Less", "GreaterEqual": "LessEqual"}


@dataclass(frozen=True)
class Bound:
    """The loop runs only while counter `slot`, plus `offset`, has not reached `limit`, which is fixed before it."""

    slot: int
    offset: int
    limit: int | Symbol


def linear(value: Value) -> tuple[Value, int]:
    """The value as another plus a constant."""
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


def counter_steps(loop: Node) -> dict[int, int]:
    """The step, 1 or -1, of each slot that is an int32 counter."""
    body = loop.bodies[1]
    steps = {}
    for arg, result in zip(body.args, body.results):
        if arg.dtype == tf.int32 and arg.shape == ():
            base, offset = linear(result)
            if base is arg and offset in (1, -1):
                steps[arg.index] = offset
    return steps


def bounds(loop: Node) -> tuple[list[Bound], bool]:
    """The bounds among the terms that the condition joins with "and", and whether it has no other term."""
    steps, found, is_complete = counter_steps(loop), [], True
    terms = list(loop.bodies[0].results)
    while terms:
        term = terms.pop().source()
        if term.node.op == "LogicalAnd" and term.shape == ():
            terms += term.node.inputs
        elif bound := _bound(loop, term.node, steps):
            found.append(bound)
        elif term.fact.scalar != 1:
            is_complete = False
    return found, is_complete


def static_trips(loop: Node) -> tuple[int | None, bool]:
    """How many steps the loop takes at most, if constants say, and whether it always takes just that many."""
    (found, is_complete), steps, trips = bounds(loop), counter_steps(loop), []
    for bound in found:
        start = loop.inputs[bound.slot].fact.scalar
        if isinstance(start, int) and isinstance(bound.limit, int):
            trips.append((bound.limit - start - bound.offset) * steps[bound.slot])
    return min(trips, default=None), is_complete and 0 < len(trips) == len(found)


def most_steps(loop: Node) -> list[int | Symbol]:
    """Numbers that the count of the loop's steps cannot exceed, unless they are negative."""
    steps = counter_steps(loop)
    return [
        bound.limit
        for bound in bounds(loop)[0]
        if steps[bound.slot] == 1 and loop.inputs[bound.slot].fact.scalar == -bound.offset
    ]


def stays_natural(loop: Node, index: Value) -> bool:
    """Whether `index` is a counter of the loop that is negative in no step."""
    counter, offset = linear(index)
    if counter.node is not loop.bodies[1].entry or not (step := counter_steps(loop).get(counter.index)):
        return False
    if step == 1:
        start = loop.inputs[counter.index].fact.scalar
        return isinstance(start, int) and start + offset >= 0
    count, shift = linear(loop.inputs[counter.index])
    return count.fact.scalar in most_steps(loop) and shift + offset >= -1


def _bound(loop: Node, test: Node, steps: dict[int, int]) -> Bound | None:
    if test.op not in _MIRRORED or test.outputs[0].shape != ():
        return None
    for op, sides in ((test.op, test.inputs), (_MIRRORED[test.op], test.inputs[::-1])):
        (counter, offset), (other, limit_offset) = map(linear, sides)
        step = steps.get(counter.index) if counter.node is loop.bodies[0].entry else None
        limit = other.fact.scalar
        is_fixed = isinstance(limit, int) or (isinstance(limit, Symbol) and loop.body.is_within(limit.value.body))
        if step == (1 if op.startswith("Less") else -1) and limit is not None and is_fixed:
            return Bound(counter.index, offset - limit_offset - step * op.endswith("Equal"), limit)
    return None


def mark_in_range(access: Node) -> None:
    access.set_attr(IN_RANGE, True, "bool")


def is_in_range(access: Node) -> bool:
    """Whether the index of a GetItem or SetItem always names a row."""
    index, length = access.inputs[1], list_of(access.inputs[0]).length
    if isinstance(index.fact.scalar, int) and isinstance(length, int):
        return 0 <= index.fact.scalar < length
    return access.attr(IN_RANGE, False) or is_below(index, length)


def is_below(index: Value, length: Dim) -> bool:
    """Whether `index` is a loop's counter that stays within 0 <= index < length."""
    counter, offset = linear(calls.outermost(index))
    loop = counter.body.owner
    if length is None or loop is None or not calls.is_loop(loop) or counter.node is not loop.bodies[1].entry:
        return False
    start = loop.inputs[counter.index].fact.scalar
    if counter_steps(loop).get(counter.index) != 1 or not isinstance(start, int) or start + offset < 0:
        return False
    for bound in bounds(loop)[0]:
        limit = bound.limit
        is_within = limit <= length if isinstance(limit, int) and isinstance(length, int) else limit == length
        if bound.slot == counter.index and offset <= bound.offset and is_within:
            return True
    return False
