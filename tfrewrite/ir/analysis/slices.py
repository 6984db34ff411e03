"""What a Slice or a StridedSlice takes of each axis."""

from __future__ import annotations

from typing import Any, NamedTuple

from tfrewrite.ir.facts import Fact
from tfrewrite.ir.graph import Node

MASKS = ("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask")
"""The attributes of a StridedSlice that have a bit for each of its indices."""


class Cut(NamedTuple):
    """What a slice takes of one axis. None is an open end."""

    start: Any = None
    stop: Any = None
    step: Any = 1
    result_axis: int | None = None
    """None where one entry is taken and the axis dropped."""
    is_constant: bool = True

    def entries(self, size: int) -> range:
        if self.result_axis is None:
            return range(size)[self.start :][:1]
        return range(size)[self.start : self.stop : self.step]


def cuts(node: Node, rank: int, facts: list[Fact] | None = None) -> list[Cut] | None:
    """One for each axis that a Slice or StridedSlice reads, or a StridedSliceGrad fills. `facts` are its operands'."""
    bounds = (facts or [value.fact for value in node.inputs])[1:4]
    if any(fact.items is None for fact in bounds):
        return None
    spots: Any = list(zip(*(fact.items or () for fact in bounds)))
    if node.op == "Slice":
        if not all(fact.is_constant for fact in bounds):
            return None
        return [Cut(start, None if size < 0 else start + size, 1, axis) for axis, (start, size) in enumerate(spots)]

    def has(mask: str, spot: int) -> bool:
        return bool(node.attr(f"{mask}_mask") >> spot & 1)

    found: list[Cut] = []
    result_axis, named = 0, sum(not has("new_axis", s) and not has("ellipsis", s) for s in range(len(spots)))
    for spot, (start, stop, step) in enumerate(spots):
        if has("ellipsis", spot):
            found += [Cut(result_axis=result_axis + each) for each in range(rank - named)]
            result_axis += rank - named
        elif has("new_axis", spot):
            result_axis += 1
        elif has("shrink_axis", spot):
            found.append(Cut(start, is_constant=isinstance(start, int)))
        else:
            used = [each for each, mask in ((start, "begin"), (stop, "end")) if not has(mask, spot)]
            is_constant = all(isinstance(each, int) for each in (*used, step))
            found.append(
                Cut(
                    None if has("begin", spot) else start,
                    None if has("end", spot) else stop,
                    step,
                    result_axis,
                    is_constant,
                )
            )
            result_axis += 1
    return [*found, *(Cut(result_axis=result_axis + each) for each in range(rank - len(found)))]
