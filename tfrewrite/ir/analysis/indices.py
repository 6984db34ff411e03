"""Proves that an index names a row of its list, so that the lowered op needs no check."""

from __future__ import annotations

from tfrewrite.ir import calls
from tfrewrite.ir.analysis.contents import list_of
from tfrewrite.ir.facts import Dim
from tfrewrite.ir.graph import Node, Value
from tfrewrite.ir.loop import Loop

IN_RANGE = "_tfrewrite_in_range"
"""Marks a list op whose indices or count were proved before its loop was restructured."""


def mark_in_range(result: Value) -> Value:
    """Marks the list op that makes this value, and returns the value."""
    result.node.set_attr(IN_RANGE, True, "bool")
    return result


def is_in_range(access: Node) -> bool:
    """Whether the index of a GetItem or SetItem always names a row."""
    index, length = access.inputs[1], list_of(access.inputs[0]).length
    if isinstance(index.fact.scalar, int) and isinstance(length, int):
        return 0 <= index.fact.scalar < length
    return access.attr(IN_RANGE, False) or is_below(index, length)


def is_below(index: Value, length: Dim) -> bool:
    """Whether `index` is a loop's counter that stays within 0 <= index < length."""
    index = calls.outermost(index)
    loop = Loop.of(index.body.owner)
    if length is None or not loop or index.body is not loop.body or not (counter := loop.counter(index)):
        return False
    return (
        counter.step == 1
        and loop.stays_natural(index)
        and any(
            limit <= length if isinstance(limit, int) and isinstance(length, int) else limit == length
            for tested, limit in loop.bounds
            if tested.slot == counter.slot and counter.offset <= tested.offset
        )
    )
