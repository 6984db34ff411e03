"""REVERSE_V2 ends the process if its operand is empty, or if it has no axis."""

from __future__ import annotations

import numpy as np

from tfrewrite.ir.facts import is_static
from tfrewrite.ir.graph import Node, Value
from tfrewrite.passes.repairs.repair_builder import RepairBuilder
from tfrewrite.passes.rule import RuleSet

RULES = RuleSet()


@RULES.add("ReverseV2", action="replaced by Gather", when="Its operand may be empty, or it has no axis.")
def reverse(b: RepairBuilder, node: Node, x: Value, axes: Value) -> Value | None:
    if axes.shape == (0,) or 0 in (x.shape or ()):
        return x
    if is_static(x.shape) or (listed := b.known(axes)) is None:
        return None
    for axis in np.ravel(listed).tolist():
        size = b.dim(x, axis % x.rank if x.rank else axis % b.op("Rank", x))
        x = b.gather(x, b.op("Range", size - 1, -1, -1), axis % x.rank if x.rank else axis)
    return x
