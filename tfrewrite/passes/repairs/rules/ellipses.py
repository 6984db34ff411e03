"""The `...` of a slice. An inverse STFT of one signal has one that stands for no axis."""

from __future__ import annotations

from tfrewrite.ir.facts import is_static
from tfrewrite.ir.graph import Node, Value
from tfrewrite.passes.repairs.repair_builder import RepairBuilder
from tfrewrite.passes.rule import RuleSet

RULES = RuleSet()

_MASKS = ("begin_mask", "end_mask", "new_axis_mask", "shrink_axis_mask")


@RULES.add(
    "StridedSlice",
    action="dropped its empty ellipsis",
    when="Its `...` stands for no axis, and a bound is not constant.",
)
def empty_ellipsis(b: RepairBuilder, node: Node, x: Value, *bounds: Value) -> Value | None:
    ellipsis = node.attr("ellipsis_mask")
    if not ellipsis or not is_static(bounds[0].shape) or all(b.known(each) is not None for each in bounds):
        return None
    kept = [spot for spot in range(b.dims(bounds[0])[0]) if not ellipsis >> spot & 1]
    masks = {name: sum((node.attr(name) >> spot & 1) << place for place, spot in enumerate(kept)) for name in _MASKS}
    if not kept or len(kept) - masks["new_axis_mask"].bit_count() != x.rank:
        return None
    return b.op("StridedSlice", x, *(b.gather(each, kept) for each in bounds), **masks)
