"""Slices that the converter does not take."""

from __future__ import annotations

import tensorflow as tf

from tfrewrite.ir.facts import is_static
from tfrewrite.ir.graph import Node, Value
from tfrewrite.passes.repairs.repair_builder import RepairBuilder
from tfrewrite.passes.rule import RuleSet
from tfrewrite.support.diagnostics import Declined

RULES = RuleSet()

_MASKS = ("begin_mask", "end_mask", "ellipsis_mask", "shrink_axis_mask")
_MAX_SLICED_RANK = 6


@RULES.add("XlaDynamicSlice", action="replaced by a clamp and Slice")
def xla_dynamic_slice(b: RepairBuilder, node: Node, x: Value, start: Value, size: Value) -> Value:
    size = b.cast(size, tf.int32)
    last = b.cast(b.shape(x) - size, start.dtype)
    result = b.op("Slice", x, b.cast(b.clip(start, 0, last), tf.int32), size)
    return b.reshape(result, size)  # a Slice with a run-time start has no static shape for the converter


@RULES.add(
    "StridedSlice",
    action="replaced by a slice without new axes, and ExpandDims",
    when="It adds an axis, and two dimensions are unknown or the rank passes 6.",
)
def strided_slice(b: RepairBuilder, node: Node, x: Value, *bounds: Value) -> Value | None:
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


@RULES.add("Roll", action="replaced by Gather", when="The shape, the shift or the axis is dynamic.")
def roll(b: RepairBuilder, node: Node, x: Value, shifts: Value, axes: Value) -> Value | None:
    if is_static(x.shape) and b.known(shifts) is not None and b.known(axes) is not None:
        return None
    shifts, axes = b.reshape(shifts, [-1]), b.reshape(axes, [-1])
    for place in range(b.required(b.dim(axes, 0), "number of axes")):
        folded, _ = b.around_axis(x, b.gather(axes, place))
        length = b.dim(folded, 1)
        shift = b.gather(shifts, place) % b.cast(b.maximum(length, 1), shifts.dtype)
        sources = (b.range(length) - b.cast(shift, tf.int32)) % b.maximum(length, 1)
        x = b.shaped_like(b.gather(folded, sources, 1), x)
    return x


@RULES.add("TensorStridedSliceUpdate", action="replaced by StridedSlice of places, and Gather")
def tensor_strided_slice_update(b: RepairBuilder, node: Node, x: Value, *rest: Value) -> Value:
    *bounds, update = rest
    count, masks = b.op("Size", x), {name: node.attr(name) for name in (*_MASKS, "new_axis_mask")}
    places = b.op("StridedSlice", b.shaped_like(b.range(count), x), *bounds, **masks)
    # Entries of the update are numbered behind those of x, so the larger number wins.
    sources = b.op("BroadcastTo", b.shaped_like(b.range(b.op("Size", update)) + count, update), b.shape(places))
    sources = b.op("UnsortedSegmentMax", b.reshape(sources, [-1]), b.reshape(places, [-1]), count)
    both = b.concat([b.reshape(x, [-1]), b.reshape(update, [-1])])
    return b.shaped_like(b.gather(both, b.maximum(sources, b.range(count))), x)
