"""Ops whose axis is known only at run time, or whose rank is beyond their builtin's. They get fewer axes."""

from __future__ import annotations

from functools import reduce

import numpy as np
import tensorflow as tf

from tfrewrite.ir import traits
from tfrewrite.ir.analysis import slices
from tfrewrite.ir.builder import Operand
from tfrewrite.ir.graph import Node, Value
from tfrewrite.passes.repairs import builtin_table
from tfrewrite.passes.repairs.repair_builder import RepairBuilder, have_one_shape
from tfrewrite.passes.rule import FLOAT32, RuleSet
from tfrewrite.support.diagnostics import Declined

RULES = RuleSet()

_ELEMENTWISE = sorted(op for op in traits.UNARY | traits.BROADCASTING if builtin_table.max_rank(op))
_MAX_SELECTED_RANK = 5


def _rank(node: Node) -> int:
    return max(value.rank or 0 for value in (*node.inputs, *node.outputs))


def _is_too_high(node: Node) -> bool:
    if node.op == "SelectV2":  # the converter cannot broadcast it with several unknown sizes
        return _rank(node) > _MAX_SELECTED_RANK and (node.outputs[0].shape or ()).count(None) > 1
    return _rank(node) > (builtin_table.max_rank(node.op) or _rank(node))


def _is_constant(b: RepairBuilder, value: Value) -> bool:
    return value.fact.is_constant or b.folding.likely.includes(value)


def _restored(b: RepairBuilder, folded: Value, x: Value, axis: Value) -> Value:
    """The reverse of `around_axis`, with the size that `folded` has along the axis."""
    if x.rank is not None and isinstance(place := axis.fact.scalar, int):
        sizes = b.dims(x)
        return b.reshape(folded, [*sizes[:place], b.dim(folded, 1), *sizes[place + 1 :]])
    shape = b.shape(x)
    return b.reshape(folded, b.select(b.op("Equal", b.range(b.dim(shape, 0)), axis), b.dim(folded, 1), shape))


@RULES.add(*_ELEMENTWISE, action="computed on vectors", when="Beyond the builtin's rank", only_if=_is_too_high)
def flattened(b: RepairBuilder, node: Node, *inputs: Value) -> Value:
    arrays = [x for x in inputs if x.rank != 0]
    if not all(have_one_shape(x, arrays[0]) for x in arrays):
        if _rank(node) > (builtin_table.max_rank("BroadcastTo") or _rank(node)):
            raise Declined("it may broadcast, at a rank beyond that of BroadcastTo")
        shape = reduce(lambda one, other: b.op("BroadcastArgs", one, other), map(b.shape, arrays))
        inputs = tuple(x if x.rank == 0 else b.op("BroadcastTo", x, shape) for x in inputs)
    (result,) = b.like(node, [x if x.rank == 0 else b.reshape(x, [-1]) for x in inputs])
    return b.shaped_like(result, next(x for x in inputs if x.rank != 0))


@RULES.add(
    *("Sum", "Mean", "Max", "Min"),
    action="computed on a matrix",
    when="Rank 7 or 8. The axes must be constant.",
    error=1e-6,
    only_if=_is_too_high,
)
def reduction(b: RepairBuilder, node: Node, x: Value, axes: Value) -> Value:
    sizes = b.sizes(x)
    gone = sorted({axis % len(sizes) for axis in np.ravel(b.required(axes, "axis")).tolist()})
    kept = [axis for axis in range(len(sizes)) if axis not in gone]
    matrix = b.reshape(b.transpose(x, kept + gone), [b.product(sizes[axis] for axis in side) for side in (kept, gone)])
    shape = [1 if axis in gone else size for axis, size in enumerate(sizes) if axis in kept or node.attr("keep_dims")]
    return b.reshape(b.op(node.op, matrix, 1), shape)


@RULES.add(
    "Softmax", action="computed on a matrix", when="Rank 7 or more", error=1e-6, types=FLOAT32, only_if=_is_too_high
)
def softmax(b: RepairBuilder, node: Node, x: Value) -> Value:
    *rows, columns = b.sizes(x)
    return b.shaped_like(b.op("Softmax", b.reshape(x, [b.product(rows), columns])), x)


@RULES.add(
    "ConcatV2",
    action="computed on three axes",
    when="The axis is not constant, or rank 7 or more",
    only_if=lambda node: _is_too_high(node) or not node.inputs[-1].fact.is_constant,
)
def concat(b: RepairBuilder, node: Node, *inputs: Value) -> Value | None:
    *parts, axis = inputs
    if _is_constant(b, axis) and not _is_too_high(node):
        return None
    folded, axes = zip(*(b.around_axis(part, axis) for part in parts))
    return _restored(b, b.concat(folded, 1), parts[0], axes[0])


@RULES.add("Split", action="computed on three axes", when="Rank 7 or more", only_if=_is_too_high)
def split(b: RepairBuilder, node: Node, axis: Value, x: Value) -> list[Value]:
    folded, axis = b.around_axis(x, axis)
    return [_restored(b, part, x, axis) for part in b.node("Split", 1, folded, num_split=len(node.outputs)).outputs]


@RULES.add(
    "GatherV2",
    action="computed on three axes",
    when="The axis is not constant, and there is no batch dimension.",
    only_if=lambda node: not node.inputs[2].fact.is_constant and not node.attr("batch_dims"),
)
def gather(b: RepairBuilder, node: Node, x: Value, indices: Value, axis: Value) -> Value | None:
    if _is_constant(b, axis):
        return None
    (folded, axis), rank = b.around_axis(x, axis), len(b.sizes(x))
    sizes, count = b.concat([b.shape(x), b.shape(indices)]), len(b.sizes(indices))
    places = b.range(rank - 1 + count)
    behind = b.select(places < axis + count, places - axis + rank, places + (1 - count))
    shape: Operand = b.gather(sizes, b.select(places < axis, places, behind)) if rank - 1 + count else []
    return b.reshape(b.gather(folded, b.reshape(indices, [-1]), 1), shape)


@RULES.add("Slice", action="sliced one axis at a time", when="Rank 7 or more", only_if=_is_too_high)
def slice_(b: RepairBuilder, node: Node, x: Value, begin: Value, size: Value) -> Value:
    for axis in range(len(b.sizes(x))):
        start, count = (b.cast(b.gather(each, axis), tf.int32) for each in (begin, size))
        if (start.fact.scalar, count.fact.scalar) != (0, -1):
            folded, place = b.around_axis(x, axis)
            x = _restored(b, b.op("Slice", folded, [0, start, 0], [-1, count, -1]), x, place)
    return x


@RULES.add(
    "StridedSlice",
    action="sliced one axis at a time",
    when="Rank 7 or more",
    only_if=lambda node: (node.inputs[0].rank or 0) > (builtin_table.max_rank(node.op) or _rank(node)),
)
def strided_slice(b: RepairBuilder, node: Node, x: Value, *bounds: Value) -> Value:
    spots = range(b.required(b.dim(bounds[0], 0), "number of indices"))
    from_start, to_end, ellipsis, new, shrunk = (
        [node.attr(name) >> spot & 1 for spot in spots] for name in slices.MASKS
    )
    spanned = len(b.sizes(x)) - sum(not ellipsis[spot] and not new[spot] for spot in spots)
    shape: list[Operand] = []
    axis = 0
    for spot in spots:
        if ellipsis[spot]:
            shape, axis = shape + b.sizes(x)[axis : axis + spanned], axis + spanned
        elif new[spot]:
            shape.append(1)
        else:
            folded, place = b.around_axis(x, axis)
            begin, end, stride = (b.gather(each, spot) for each in bounds)
            masks = {"begin_mask": 1 + 2 * from_start[spot], "end_mask": 1 + 2 * to_end[spot]}
            part = b.op(
                "StridedSlice", folded, [0, begin], [0, end], [1, stride], shrink_axis_mask=2 * shrunk[spot], **masks
            )
            x, axis = _restored(b, b.expand(part, 1) if shrunk[spot] else part, x, place), axis + 1
            shape += [] if shrunk[spot] else [b.sizes(x)[axis - 1]]
    return b.reshape(x, shape + b.sizes(x)[axis:])


@RULES.add(
    "ReverseV2",
    action="reversed one axis at a time",
    when="Its axes are no neighbours, or several are known only at run time.",
    only_if=lambda node: node.inputs[1].shape not in ((0,), (1,), (None,), None),
)
def reverse(b: RepairBuilder, node: Node, x: Value, axes: Value) -> Value | None:
    known = b.known(axes)
    if known is not None and x.rank and np.all(np.diff(np.sort(known % x.rank)) == 1):
        return None
    for place in range(b.dims(axes)[0]):
        x = b.op("ReverseV2", x, [b.gather(axes, place)])
    return x
