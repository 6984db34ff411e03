"""Proves that a model of any length treats every length alike.

The graph is rebuilt from its shapes at one assumed length. That is right for all lengths unless something changes
course at another one: a slice that is cut off at an end, a comparison of the length with a number, or a remainder.
Up to the first such node each size is a straight line in the length, which two assumed lengths give exactly.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from tfrewrite.ir import traits
from tfrewrite.ir.analysis import arithmetic, slices
from tfrewrite.ir.facts import Fact, is_static
from tfrewrite.ir.graph import Node, Value
from tfrewrite.ir.module import Module
from tfrewrite.passes.streaming.state import UNBOUNDED, refusal
from tfrewrite.support.diagnostics import Refusal

_DILATING = ("SpaceToBatchND", "BatchToSpaceND")


class Line(NamedTuple):
    """A number, as it depends on how many blocks the sequence has."""

    first: Fraction
    """Its value at one block."""
    slope: Fraction

    def minus(self, other: Line) -> Line:
        return Line(self.first - other.first, self.slope - other.slope)


class Bounds:
    """The module holds the facts for `blocks[0]` blocks, and `longer` those for `blocks[1]`."""

    def __init__(self, module: Module, longer: Mapping[Value, Fact], blocks: tuple[int, int]) -> None:
        self._module, self._longer, self._blocks = module, longer, blocks

    def refusals(self) -> Iterator[Refusal]:
        for node in self._module.walk():
            if node.op in ("Slice", "StridedSlice") and self._takes_a_window(node):
                yield refusal(node, "it takes a part of the sequence whose size or place depends on its length")
            elif node.op == "TensorListGetItem" and self._reads_one_frame(node):
                yield refusal(node, "it takes one frame, and neither the first nor the last")
            elif any(_changes_sign(each, node.op) for each in self._differences(node)):
                yield refusal(node, "it compares the length of the sequence with a bound")
            elif self._has_remainder(node) and not _only_dilates(node.outputs[0]):
                yield refusal(node, "it uses a remainder of the sequence's length, which is known only at its end")

    def _line(self, short: int, long: int) -> Line:
        slope = Fraction(long - short, self._blocks[1] - self._blocks[0])
        return Line(short - slope * (self._blocks[0] - 1), slope)

    def _lines(self, value: Value) -> Any:
        """An array with the line of each element, or None if an element is not known at both lengths."""
        short, long = value.fact, self._longer[value]
        if not (short.is_constant and long.is_constant and short.dims == long.dims):
            return None
        lines = np.empty(len(short.items or ()), object)
        for place, pair in enumerate(zip(short.items or (), long.items or ())):
            lines[place] = self._line(*pair)  # type: ignore[arg-type]
        return lines.reshape(value.shape or ())

    def _pairs(self, node: Node) -> list[tuple[Line, Line]]:
        operands = [self._lines(each) for each in node.inputs]
        is_known = all(each is not None for each in operands)
        return list(zip(*(each.flat for each in np.broadcast_arrays(*operands)))) if is_known else []

    def _differences(self, node: Node) -> list[Line]:
        """The numbers on whose sign the node's result depends."""
        pairs: Any = []
        if node.op in ("Minimum", "Maximum", *traits.COMPARISONS):
            pairs = self._pairs(node)
        elif node.op == "Max" and (lines := self._lines(node.inputs[0])) is not None:
            pairs = itertools.combinations(lines.flat, 2)
        return [a.minus(b) for a, b in pairs]

    def _has_remainder(self, node: Node) -> bool:
        pairs = self._pairs(node) if node.op in ("FloorMod", "FloorDiv") else []
        return any(
            a.slope % b.first if b.first and not b.slope else a.slope * b.first != a.first * b.slope for a, b in pairs
        )

    def _reads_one_frame(self, node: Node) -> bool:
        index, lengths = (
            self._lines(node.inputs[1]),
            [getattr(each.content, "length", None) for each in self._both(node.inputs[0])],
        )
        return index is not None and lengths[0] != lengths[1] and not index.item().slope and index.item().first != 0

    def _both(self, value: Value) -> tuple[Fact, Fact]:
        return value.fact, self._longer[value]

    def _takes_a_window(self, node: Node) -> bool:
        facts = list(zip(*map(self._both, node.inputs)))
        shapes: Any = [each[0].shape for each in facts]
        if not all(map(is_static, shapes)):
            return False
        cuts = [slices.cuts(node, len(shapes[0]), list(each)) for each in facts]
        for sizes, pair in zip(zip(*shapes), zip(cuts[0] or (), cuts[1] or ())):
            if sizes[0] != sizes[1] and all(cut.is_constant for cut in pair):
                (start, stop), (later_start, later_stop) = map(_ends, pair, sizes)
                keeps_both_ends = start == later_start and sizes[0] - stop == sizes[1] - later_stop
                is_first_or_last = (start, stop, later_start, later_stop) in (
                    (0, 1, 0, 1),
                    (sizes[0] - 1, sizes[0], sizes[1] - 1, sizes[1]),
                )
                if not (keeps_both_ends or is_first_or_last):
                    return True
        return False


def _ends(cut: slices.Cut, size: int) -> tuple[int, int]:
    """Where the cut starts and stops, counted from the first entry and not yet moved into the axis."""

    def place(index: int | None, default: int) -> int:
        return default if index is None or abs(index) >= UNBOUNDED else index + size * (index < 0)

    start = place(cut.start, 0)
    return start, start + 1 if cut.result_axis is None else place(cut.stop, size)


def _changes_sign(difference: Line, op: str) -> bool:
    """Whether the op decides otherwise for some length than for a very long one."""
    first, slope = difference
    if not slope or abs(first) >= UNBOUNDED // 2:
        return False
    if first:
        return first * slope < 0
    # The operands are equal at one block only.
    return op in traits.COMPARISONS and op not in (("GreaterEqual", "Less") if slope > 0 else ("LessEqual", "Greater"))


def _only_dilates(value: Value) -> bool:
    """Whether a number leads only to the paddings by which TensorFlow dilates a convolution, which are rebuilt."""
    return all(
        user.op in _DILATING
        or (
            user.outputs and all(arithmetic.is_tracked(e.dtype, e.fact.dims) and _only_dilates(e) for e in user.outputs)
        )
        for user in value.users
    )
