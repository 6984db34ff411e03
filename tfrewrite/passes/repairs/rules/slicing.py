"""Slices that the converter does not take."""

from __future__ import annotations

import numpy as np
import tensorflow as tf

from tfrewrite.ir.facts import is_static
from tfrewrite.ir.graph import Node, Value
from tfrewrite.passes.repairs.building import RepairBuilder
from tfrewrite.passes.rule import Declined, RuleSet

RULES = RuleSet()

_MASKS = ("begin_mask", "end_mask", "ellipsis_mask", "shrink_axis_mask")
_MAX_SLICED_RANK = 6


@RULES.add("XlaDynamicSlice", action="replaced by a clamp and Slice")
def dynamic_slice(b: RepairBuilder, node: Node, x: Value, start: Value, size: Value) -> Value:
    size = b.cast(size, tf.int32)
    last = b.cast(b.sub(b.shape(x), size), start.dtype)
    result = b.op("Slice", x, b.cast(b.clip(start, 0, last), tf.int32), size)
    return b.reshape(result, size)  # a Slice with a run-time start has no static shape for the converter


@RULES.add(
    "StridedSlice",
    action="replaced by a slice without new axes, and ExpandDims",
    when="It adds an axis, and two dimensions are unknown or the rank passes 6.",
)
def new_axes(b: RepairBuilder, node: Node, x: Value, *bounds: Value) -> Value | None:
    """The converter reshapes to make room for new axes, which it cannot with two unknown dimensions."""
    ellipsis = node.attr("ellipsis_mask")
    new = node.attr("new_axis_mask") & ~ellipsis
    if not new or (
        x.shape is not None and x.shape.count(None) < 2 and len(x.shape) + new.bit_count() <= _MAX_SLICED_RANK
    ):
        return None
    if not is_static(bounds[0].shape):
        raise Declined("the number of its indices is unknown")
    spots = range(b.dims(bounds[0])[0])
    kept = [spot for spot in spots if not new >> spot & 1]
    masks = {name: sum((node.attr(name) >> spot & 1) << place for place, spot in enumerate(kept)) for name in _MASKS}
    whole = masks["begin_mask"] & masks["end_mask"] & ~masks["shrink_axis_mask"]
    strides = bounds[2].fact.items or [None] * len(spots)
    if not all(ellipsis >> spot & 1 or (whole >> place & 1 and strides[spot] == 1) for place, spot in enumerate(kept)):
        x = b.op("StridedSlice", x, *(b.gather(each, kept) for each in bounds), **masks)
    # Axes before an ellipsis count from the front, and those behind it from the back.
    shrunk = node.attr("shrink_axis_mask") & ~new & ~ellipsis
    axes = [spot for spot in spots if not shrunk >> spot & 1]
    middle = next((place for place, spot in enumerate(axes) if ellipsis >> spot & 1), len(axes))
    for axis in [*range(middle), *range(-1, middle - len(axes), -1)]:
        if new >> axes[axis] & 1:
            x = b.expand(x, axis)
    return x


@RULES.add("Roll", action="replaced by Gather", when="The shape or the shift is dynamic. The axes must be constant.")
def roll(b: RepairBuilder, node: Node, x: Value, shifts: Value, axes: Value) -> Value | None:
    if is_static(x.shape) and b.known(shifts) is not None:
        return None
    sizes, shifts = b.sizes(x), b.reshape(shifts, [-1])
    for place, axis in enumerate(np.ravel(b.required(axes, "axis")).tolist()):
        shift = b.op("FloorMod", b.gather(shifts, place), b.cast(b.maximum(sizes[axis], 1), shifts.dtype))
        sources = b.sub(b.range(sizes[axis]), b.cast(shift, tf.int32))
        x = b.gather(x, b.op("FloorMod", sources, b.maximum(sizes[axis], 1)), axis % len(sizes))
    return x
