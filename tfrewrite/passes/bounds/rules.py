"""What each op does with padded operands, and the ops whose results have a size that depends on values.

A rule takes a Padder, the node and a Padded for each input. It returns a Padded for each output, or raises Declined.
"""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
import tensorflow as tf

from tfrewrite.ir import traits
from tfrewrite.ir.analysis import slices
from tfrewrite.ir.facts import Fact
from tfrewrite.ir.graph import Node, Value
from tfrewrite.passes.bounds.padded import Count, Padded, Padder, require_small, whole
from tfrewrite.passes.rule import RuleSet
from tfrewrite.support.diagnostics import Declined

RULES = RuleSet()


def _axis(p: Padder, axis: Padded, rank: int) -> int:
    return int(np.ravel(p.b.required(axis.value, "axis"))[0]) % rank


def _extreme(x: Padded, is_lowest: bool) -> Any:
    dtype = x.value.dtype
    return (-1) ** is_lowest * math.inf if dtype.is_floating else dtype.min if is_lowest else dtype.max


def _again(p: Padder, node: Node, *inputs: Any) -> list[Value]:
    """The same op with other first inputs."""
    return p.b.like(node, [*map(p.b.tensor, inputs), *node.inputs[len(inputs) :]])


# Where sizes come from


@RULES.add("Where")
def where(p: Padder, node: Node, x: Padded) -> Padded:
    b, truth = p.b, p.filled(x, 0)
    found = p.places(b.reshape(truth if truth.dtype == tf.bool else b.op("NotEqual", truth, 0), [-1]))
    places = b.expand(found.value, 1)
    if len(x.bounds) != 1:
        places = places // [math.prod(x.bounds[axis + 1 :]) for axis in range(len(x.bounds))] % list(x.bounds)
    return Padded(b.cast(places, tf.int64), (*found.counts, len(x.bounds)))


@RULES.add("Unique")
def unique(p: Padder, node: Node, x: Padded) -> list[Padded]:
    b, own = p.b, p.b.range(x.bounds[0])
    require_small(x.bounds * 2)
    first = b.op("Min", b.select(b.op("Equal", b.expand(x.value, 1), x.value), own, b.expand(own, 1)), 1)
    is_first = p.filled(Padded(b.op("Equal", first, own), x.counts), False)
    ids, kept = p.taken(b.op("Cumsum", b.cast(is_first, tf.int32), 0) - 1, 0, first), p.places(is_first)
    return [Padded(b.gather(x.value, kept.value), kept.counts), Padded(b.cast(ids, node.outputs[1].dtype), x.counts)]


@RULES.add("Range")
def range_(p: Padder, node: Node, start: Padded, limit: Padded, delta: Padded) -> Padded:
    b, step = p.b, p.b.required(delta.value, "step")
    if not start.value.dtype.is_integer:
        raise Declined("it counts in floats")
    span = limit.value - start.value if step > 0 else start.value - limit.value
    count = p.count(b.maximum(span if abs(step) == 1 else (span + (abs(step) - 1)) // abs(step), 0))
    is_plain = start.value.fact.scalar == 0 and step == 1 and p.is_natural(p.count(limit.value))
    steps = b.constant(np.arange(p.bound(count)) * step, start.value.dtype)
    return p.made(steps + start.value, [limit.value if is_plain else count])


@RULES.add("Fill", "BroadcastTo")
def fill(p: Padder, node: Node, *operands: Padded) -> Padded:
    shape, x = operands if node.op == "Fill" else operands[::-1]
    counts = p.counts(shape)
    room = Padded(p.zeros(list(map(p.bound, counts)), x.value.dtype), tuple(counts))
    value = p.broadcast([x, room])[0][0]
    return p.made(p.b.op("BroadcastTo", value, list(room.bounds)), counts)


@RULES.add("Shape", "Size")
def shape(p: Padder, node: Node, x: Padded) -> Padded:
    sizes = p.b.tensor(list(x.counts)) if node.op == "Shape" else p.b.product(x.counts)
    return whole(p.b.cast(sizes, node.outputs[0].dtype))


# Arithmetic


@RULES.add(*traits.ELEMENTWISE, "BiasAdd", "Select")
def elementwise(p: Padder, node: Node, *operands: Padded) -> Padded:
    if node.op == "Select" and len(operands[0].bounds) not in (0, len(operands[1].bounds)):
        raise Declined("it selects whole rows")
    values, counts = p.broadcast(operands)
    if node.op.endswith(("Div", "Mod")) and values[1].dtype.is_integer and operands[1].open_axes:
        divisor = Padded(values[1], tuple(counts[-len(operands[1].bounds) :]))
        values[1] = p.filled(divisor, 1, operands[1].open_axes)
    return Padded(_again(p, node, *values)[0], tuple(counts))


@RULES.add(*traits.REDUCTIONS)
def reduction(p: Padder, node: Node, x: Padded, axes: Padded) -> Padded:
    chosen = {axis % len(x.bounds) for axis in np.ravel(p.b.required(axes.value, "axis"))}
    is_extreme = node.op.endswith(("Max", "Min"))
    filler = _extreme(x, node.op.endswith("Max")) if is_extreme else node.op in ("Prod", "All")
    value, keeps = p.filled(x, filler, chosen), node.attr("keep_dims")
    if node.op == "Mean":
        total = p.b.op("Sum", value, axes.value, keep_dims=keeps)
        count = p.b.cast(p.b.product(x.counts[axis] for axis in chosen), total.dtype)
        result = total / count if total.dtype.is_floating else p.b.op("Div", total, p.b.maximum(count, 1))
    else:
        (result,) = _again(p, node, value)
    return Padded(result, tuple(1 if a in chosen else n for a, n in enumerate(x.counts) if keeps or a not in chosen))


@RULES.add("Cumsum", "Softmax", "LogSoftmax")
def along_an_axis(p: Padder, node: Node, x: Padded, axis: Padded | None = None) -> Padded:
    filler, place = (0, _axis(p, axis, len(x.bounds))) if axis else (-math.inf, len(x.bounds) - 1)
    return Padded(_again(p, node, p.filled(x, filler, [place]))[0], x.counts)


@RULES.add("TopKV2")
def top_k(p: Padder, node: Node, x: Padded, k: Padded) -> list[Padded]:
    count, last = p.count(k.value), len(x.bounds) - 1
    results = _again(p, node, p.filled(x, _extreme(x, True), [last]), p.bound(count, x.bounds[-1]))
    return [p.made(each, [*x.counts[:-1], count]) for each in results]


@RULES.add("MatMul", "BatchMatMulV2")
def mat_mul(p: Padder, node: Node, *operands: Padded) -> Padded:
    swaps = map(node.attr, ("transpose_a", "transpose_b") if node.op == "MatMul" else ("adj_x", "adj_y"))
    inner = [len(x.bounds) - 1 - (bool(swap) != bool(n)) for n, (x, swap) in enumerate(zip(operands, swaps))]
    outer = [x.counts[2 * len(x.bounds) - 3 - axis] for x, axis in zip(operands, inner)]
    depth = max(x.bounds[axis] for x, axis in zip(operands, inner))
    values = [p.resized(p.filled(x, 0, [axis]), axis, depth) for x, axis in zip(operands, inner)]
    batches = [x.counts[:-2] for x in operands if any(axis < len(x.bounds) - 2 for axis in x.open_axes)]
    (result,) = _again(p, node, *values)
    if len(set(batches)) > 1 or any(len(each) + 2 != result.rank for each in batches):
        raise Declined("its batch has a size that depends on values, and broadcasts")
    return Padded(result, (*(batches[0] if batches else whole(result).bounds[:-2]), *outer))


@RULES.add(*("Conv2D", "DepthwiseConv2dNative", "MaxPool", "AvgPool", "ResizeBilinear", "ResizeNearestNeighbor"))
def on_each_example(p: Padder, node: Node, x: Padded, *others: Padded) -> Padded:
    if x.open_axes != [0] or any(each.open_axes for each in others):
        raise Declined("only its batch may have a size that depends on values")
    (result,) = _again(p, node, x.value)
    return Padded(result, (x.counts[0], *whole(result).bounds[1:]))


# Moving data


@RULES.add("Reshape", "ExpandDims", "Squeeze")
def reshape(p: Padder, node: Node, x: Padded, operand: Padded | None = None) -> Padded:
    counts: list[Any] = list(x.counts)
    if operand is None:
        axes = {axis % len(counts) for axis in node.attr("squeeze_dims")}
        counts = [n for axis, n in enumerate(counts) if (axis not in axes if axes else n != 1)]
        x = functools.reduce(lambda now, axis: p.sliced(now, axis, 0, 1), axes, x)
    elif node.op == "ExpandDims":
        counts.insert(_axis(p, operand, len(counts) + 1), 1)
    else:
        counts = p.counts(operand)
    old, new = ([n for n in side if n != 1] for side in (x.counts, counts))
    if old == new:  # only axes of one entry come and go
        bounds = iter(bound for bound, n in zip(x.bounds, x.counts) if n != 1)
        return Padded(p.b.reshape(x.value, [1 if n == 1 else next(bounds) for n in counts]), tuple(counts))
    return _from_flat(p, _flat(p, x), counts)


def _flat(p: Padder, x: Padded) -> Padded:
    """As a vector whose real entries come first. They do already if no axis but the first is padded."""
    value = p.b.reshape(x.value, [-1])
    if any(math.prod(x.bounds[:axis]) > 1 for axis in x.open_axes):
        is_real = p.b.op("BroadcastTo", p.mask(x, x.open_axes), list(x.bounds))
        value = p.b.gather(value, p.places(p.b.reshape(is_real, [-1])).value)
    return p.made(value, [p.b.product(x.counts)])


def _from_flat(p: Padder, flat: Padded, counts: list[Any]) -> Padded:
    b, fixed = p.b, math.prod(n for n in counts if isinstance(n, int) and n > 0)
    if -1 in counts:
        rest = b.maximum(b.product(n for n in counts if n != -1), 1)
        counts[counts.index(-1)] = p.count(b.op("FloorDiv", flat.counts[0], rest), flat.bounds[0] // fixed)
    bounds = [p.bound(n, max(flat.bounds[0] // fixed, 1)) for n in counts]
    if all(math.prod(bounds[:axis]) == 1 for axis, n in enumerate(counts) if isinstance(n, Value)):
        return p.made(b.reshape(p.resized(flat.value, 0, math.prod(bounds)), bounds), counts)
    return p.made(p.taken(flat.value, 0, _raveled(p, bounds, counts)), counts)


def _raveled(p: Padder, bounds: list[int], counts: list[Count]) -> Value:
    require_small(bounds)
    places: Any = 0
    for axis, count in enumerate(counts):
        own = np.arange(bounds[axis]).reshape([-1] + [1] * (len(bounds) - axis - 1)).tolist()
        places = p.b.add(p.b.mul(places, count), own)
    return places


@RULES.add("Transpose")
def transpose(p: Padder, node: Node, x: Padded, order: Padded) -> Padded:
    axes = p.b.required(order.value, "order of axes")
    return Padded(p.b.transpose(x.value, axes), tuple(x.counts[axis] for axis in axes))


@RULES.add("GatherV2")
def gather(p: Padder, node: Node, x: Padded, indices: Padded, axis: Padded) -> Padded:
    place, batch = _axis(p, axis, len(x.bounds)), node.attr("batch_dims")
    if x.bounds[:batch] != indices.bounds[:batch]:
        raise Declined("its operands have batches with different bounds")
    return x.with_count(_again(p, node, x.value, p.filled(indices, 0))[0], place, *indices.counts[batch:])


@RULES.add("GatherNd", "OneHot")
def at_indices(p: Padder, node: Node, *operands: Padded) -> Padded:
    if node.op == "GatherNd":
        x, indices = operands
        counts = (*indices.counts[:-1], *x.counts[indices.bounds[-1] :])
        return Padded(_again(p, node, x.value, p.filled(indices, 0))[0], counts)
    (indices, depth), sizes = operands[:2], list(operands[0].counts)
    sizes.insert(node.attr("axis") % (len(sizes) + 1), count := p.count(depth.value))
    return p.made(_again(p, node, indices.value, p.bound(count))[0], sizes)


@RULES.add("Slice")
def slice_(p: Padder, node: Node, x: Padded, begin: Padded, size: Padded) -> Padded:
    for axis, (start, count) in enumerate(zip(p.counts(begin), p.counts(size))):
        rest = p.b.sub(x.counts[axis], start) if start != 0 else x.counts[axis]
        if not p.is_natural(count):
            count = rest if isinstance(count, int) else p.b.select(count < 0, rest, count)
        x = p.sliced(x, axis, start, count)
    return x


@RULES.add("StridedSlice")
def strided_slice(p: Padder, node: Node, x: Padded, *bounds: Padded) -> Padded:
    facts = [x.value.fact, *(Fact(items=tuple(p.counts(each))) for each in bounds)]  # type: ignore[arg-type]
    cuts, counts = slices.cuts(node, len(x.bounds), facts) or [], dict[int, int]()
    for axis, cut in enumerate(cuts):
        if not isinstance(cut.step, int):
            raise Declined("its step is not constant")
        if cut.result_axis is None:
            x = p.sliced(x, axis, _place(p, cut.start, x.counts[axis], 0, -1), 1)
            continue
        counts[cut.result_axis] = axis
        if cut[:3] == (None, None, 1):
            continue
        size, is_forward = x.counts[axis], cut.step > 0
        ends = (0, size) if is_forward else (p.count(p.b.sub(size, 1)), -1)
        start, stop = (
            end if own is None else _place(p, own, size, is_forward - 1, is_forward - 1) for own, end in zip(cut, ends)
        )
        span = p.b.sub(stop, start) if is_forward else p.b.sub(start, stop)
        count = p.b.maximum(span if abs(cut.step) == 1 else (span + (abs(cut.step) - 1)) // abs(cut.step), 0)
        x = p.sliced(x, axis, start, count, cut.step)
    axes = [counts.get(axis) for axis in range(node.outputs[0].rank or 0)]
    value = p.b.reshape(x.value, [1 if axis is None else x.bounds[axis] for axis in axes])
    return Padded(value, tuple(1 if axis is None else x.counts[axis] for axis in axes))


def _place(p: Padder, index: Count, size: Count, lowest: int, beyond: int) -> Count:
    """A Python index as a place from `lowest` to `size + beyond`."""
    b = p.b
    if index == 0:
        return 0
    if not p.is_natural(index):
        index = b.add(index, size) if isinstance(index, int) else b.select(index < 0, index + size, index)
    return p.count(b.maximum(b.minimum(index, b.add(size, beyond)), lowest))


@RULES.add("ConcatV2")
def concat(p: Padder, node: Node, *operands: Padded) -> Padded:
    return p.joined(operands[:-1], _axis(p, operands[-1], len(operands[0].bounds)))


@RULES.add("Pack")
def pack(p: Padder, node: Node, *operands: Padded) -> Padded:
    parts = p.alike(operands)
    counts = list(parts[0].counts)
    counts.insert(node.attr("axis") % (len(counts) + 1), len(parts))
    return Padded(_again(p, node, *(each.value for each in parts))[0], tuple(counts))


@RULES.add("Unpack", "Split", "SplitV")
def split(p: Padder, node: Node, *operands: Padded) -> list[Padded]:
    rank = len((x := operands[node.op == "Split"]).bounds)
    axis = node.attr("axis") % rank if node.op == "Unpack" else _axis(p, operands[0 if node.op == "Split" else 2], rank)
    results = _again(p, node)
    if axis in x.open_axes or any(None in (each.shape or ()) for each in results):
        raise Declined("it divides an axis whose size depends on values")
    return [x.with_count(each, axis, *whole(each).bounds[axis : axis + (node.op != "Unpack")]) for each in results]


@RULES.add("Pad", "PadV2")
def pad(p: Padder, node: Node, x: Padded, paddings: Padded, filler: Padded | None = None) -> Padded:
    amounts = p.counts(paddings)
    for axis, (before, after) in enumerate(zip(amounts[::2], amounts[1::2])):
        sides = [
            x.with_count(p.zeros([*x.bounds[:axis], p.bound(n), *x.bounds[axis + 1 :]], x.value.dtype), axis, n)
            for n in (before, after)
        ]
        sides = [each._replace(value=each.value + filler.value) if filler else each for each in sides]
        x = p.joined([each for each in (sides[0], x, sides[1]) if each is x or each.counts[axis] != 0], axis)
    return x


@RULES.add("ReverseV2", "Tile")
def repeated_or_reversed(p: Padder, node: Node, x: Padded, operand: Padded) -> Padded:
    for axis, n in enumerate(p.counts(operand)):
        if node.op == "ReverseV2" and isinstance(n, int):
            x = p.sliced(x, n % len(x.bounds), p.count(p.b.sub(x.counts[n], 1)), x.counts[n], -1)
        elif node.op == "ReverseV2":
            raise Declined("its axes are not constant")
        elif n != 1:
            count = p.count(p.b.mul(x.counts[axis], n))
            places = p.b.range(p.bound(count)) % p.b.maximum(x.counts[axis], 1)
            x = x.with_count(p.taken(x.value, axis, places), axis, count)
    return x


# Scatters


@RULES.add("UnsortedSegmentSum", "UnsortedSegmentMax", "UnsortedSegmentMin", "UnsortedSegmentProd")
def unsorted_segments(p: Padder, node: Node, x: Padded, ids: Padded, segments: Padded) -> Padded:
    rows, count = x.value, p.count(segments.value)
    for axis, bound in enumerate(ids.bounds):
        rows = p.resized(rows, axis, bound)
    (result,) = _again(p, node, rows, p.filled(ids, -1), p.b.constant(p.bound(count), segments.value.dtype))
    return p.made(result, [count, *x.counts[len(ids.bounds) :]])


@RULES.add("SparseToDense", "ScatterNd")
def to_dense(p: Padder, node: Node, indices: Padded, *operands: Padded) -> Padded:
    (shape, values), b = operands[:2] if node.op == "SparseToDense" else operands[::-1], p.b
    if len(indices.bounds) != 2:
        raise Declined("its indices are no matrix")
    counts, (rows, depth) = p.counts(shape), indices.bounds
    bounds = [*map(p.bound, counts[:depth]), *values.bounds[1:]]
    require_small(bounds)
    strides = [math.prod(bounds[axis + 1 : depth]) for axis in range(depth)]
    ids = b.op("Sum", b.cast(p.filled(indices, 0), tf.int32) * strides, 1)
    ids, total = p.filled(Padded(ids, indices.counts[:1]), -1), math.prod(bounds[:depth])
    data = p.resized(values.value, 0, rows) if values.bounds else b.op("Fill", [rows], values.value)
    dense = b.op("UnsortedSegmentSum", data, ids, total)
    if node.op == "SparseToDense":
        dense = b.select(b.op("UnsortedSegmentSum", b.op("Fill", [rows], 1), ids, total) > 0, dense, operands[2].value)
    return p.made(b.reshape(dense, bounds), counts)
