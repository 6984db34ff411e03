"""Crops and resizes. Positions are computed with the same float32 steps as in TensorFlow's kernels:
one rounding more or less decides whether a sample on the edge of the image is inside.
"""

from __future__ import annotations

import math
from functools import reduce
from typing import NamedTuple

import tensorflow as tf

from tfrewrite.ir.builder import Operand
from tfrewrite.ir.graph import Node, Value
from tfrewrite.passes.repairs.repair_builder import RepairBuilder
from tfrewrite.passes.rule import RuleSet

RULES = RuleSet()

_GATHERED = (tf.float32, tf.uint8, tf.int8, tf.int16, tf.int32, tf.int64)
_BICUBIC_STEPS = 1024
_LARGE_CROP = 4096  # elements for each box
_PARTS = 12


class _Images(NamedTuple):
    pixels: Value
    """Those of all images, one in each row."""
    first_rows: Value
    """Where each box's image starts, in image rows: [boxes, 1]."""
    height: Operand
    width: Operand


class _Samples(NamedTuple):
    """Along one axis: [boxes, count]."""

    neighbours: list[Value]
    """The nearest pixel, or those on both sides."""
    fraction: Value
    is_inside: Value


def _positions(b: RepairBuilder, edges: list[Value], length: Operand, count: Operand) -> Value:
    """Where each box samples one axis, in pixels: [boxes, count]."""
    (start, end), last = edges, b.float(b.sub(length, 1))
    middle = b.add(start, end) * 0.5 * last
    if count == 1:
        return middle
    step = b.exact_div(b.sub(end, start) * last, b.float(b.sub(count, 1)))
    spaced = start * last + step * b.float(b.range(count))
    return spaced if isinstance(count, int) else b.select(b.op("Equal", count, 1), middle, spaced)


def _samples(b: RepairBuilder, position: Value, length: Operand, method: str, has_border: bool) -> _Samples:
    clipped = b.clip(position, 0, b.float(b.sub(length, 1)))
    low, high = b.op("Floor", clipped), b.op("Ceil", clipped)
    fraction, is_inside = clipped - low, b.op("Equal", clipped, position)
    chosen = [b.select(fraction < 0.5, low, high)] if method == "nearest" else [low, high]
    chosen = [b.cast(each, tf.int32) for each in chosen]
    return _Samples([b.select(is_inside, each, length) if has_border else each for each in chosen], fraction, is_inside)


@RULES.add(
    "CropAndResize",
    action="replaced by Gather and interpolation",
    error=2e-6,
)
def crop_and_resize(
    b: RepairBuilder, node: Node, images: Value, boxes: Value, box_images: Value, crop_size: Value
) -> Value:
    known = b.known(crop_size)
    crop = [b.gather(crop_size, axis) for axis in (0, 1)] if known is None else known.tolist()
    batch, height, width, channels = b.sizes(images, 4)
    # A sample outside the image blends a pixel of an added border with itself, which saves a pass over the result.
    filler = node.attr("extrapolation_value")
    has_border = images.dtype == tf.float32 and math.isfinite(filler)
    corners = b.node("Split", 1, b.reshape(boxes, [b.sizes(boxes, 2)[0], 4]), num_split=4).outputs
    rows, columns = (
        _samples(b, _positions(b, corners[axis::2], length, crop[axis]), length, node.attr("method"), has_border)
        for axis, length in enumerate((height, width))
    )
    if has_border:
        images = b.op("PadV2", images, [[0, 0], [0, 1], [0, 1], [0, 0]], b.float(filler))
        height, width = b.add(height, 1), b.add(width, 1)
    pixels = b.reshape(images, [b.product([batch, height, width]), channels])  # with -1, XNNPACK would copy them
    is_unknown_image = (box_images < 0) | (box_images >= batch)
    first_rows = b.reshape(box_images * b.guarded(height, is_unknown_image), [-1, 1])
    source = _Images(pixels if pixels.dtype in _GATHERED else b.float(pixels), first_rows, height, width)
    is_large = all(isinstance(each, int) for each in (*crop, channels)) and math.prod((*crop, channels)) >= _LARGE_CROP
    in_parts = is_large and rows.neighbours[1:] and corners[0].shape == (None, 1) and b.context.optimizes_loops
    crops = (_blended_in_parts if in_parts else _blended)(b, source, rows, columns)
    if has_border:
        return crops
    return b.select(b.expand(b.expand(rows.is_inside, 2) & b.expand(columns.is_inside, 1), 3), crops, filler)


def _blend(b: RepairBuilder, ends: list[Value], fraction: Value) -> Value:
    return ends[0] + b.sub(ends[1], ends[0]) * fraction if ends[1:] else ends[0]


def _lines(b: RepairBuilder, images: _Images, right: Value, *places: Value) -> Value:
    """Rows of the image, sampled at the columns."""
    return _blend(b, [b.float(b.gather(images.pixels, each)) for each in places], right)


def _blended(b: RepairBuilder, images: _Images, rows: _Samples, columns: _Samples) -> Value:
    starts = [b.expand(b.add(images.first_rows, row) * images.width, 2) for row in rows.neighbours]
    right, across = b.expand(b.expand(columns.fraction, 1), 3), [b.expand(each, 1) for each in columns.neighbours]
    lines = [_lines(b, images, right, *(b.add(start, each) for each in across)) for start in starts]
    return _blend(b, lines, b.expand(b.expand(rows.fraction, 2), 3))


def _distinct_lines(b: RepairBuilder, images: _Images, rows: _Samples) -> tuple[Value, Value, Value]:
    """For each image row that a box needs, the box and the row's first pixel. For each sample, the rows up to it.

    A sample's two neighbours are the last two of those. It adds none if they are the sample's before it, one if it has
    moved on by a row, and else both.
    """
    total, count = b.dims(rows.fraction)
    low, high = rows.neighbours
    low_before, high_before = (
        b.op("PadV2", b.slice_axis(each, 1, 0, b.sub(count, 1)), [[0, 0], [1, 0]], -1) for each in rows.neighbours
    )
    adds_high = b.op("NotEqual", low, low_before) | b.op("NotEqual", high, high_before)
    adds_low = adds_high & b.op("NotEqual", low, high_before)
    adds = [b.reshape(b.cast(each, tf.int32), [-1]) for each in (adds_low, adds_high)]
    added = b.cast(b.op("Where", b.cast(b.reshape(b.op("Pack", adds, axis=1), [-1]), tf.bool)), tf.int32)
    row = b.gather(b.reshape(b.op("Pack", rows.neighbours, axis=2), [-1]), added)
    box = b.reshape(added // b.mul(count, 2), [-1])
    starts = (b.gather(images.first_rows, box) + row) * images.width
    return box, starts, b.reshape(b.op("Cumsum", b.add(*adds), 0), [total, count])


def _blended_in_parts(b: RepairBuilder, images: _Images, rows: _Samples, columns: _Samples) -> Value:
    """A few boxes at a time stay in the processor's cache, and a row that a box needs again is sampled only once.

    Each part adds a zero that is made from the result before it. Without that LiteRT would do all the gathering first.
    """

    def in_parts(values: list[Value], bounds: Value) -> list[list[Value]]:
        sizes = b.slice_axis(bounds, 0, 1, _PARTS) - b.slice_axis(bounds, 0, 0, _PARTS)
        return [b.node("SplitV", each, sizes, 0, num_split=_PARTS).outputs for each in values]

    line_boxes, line_starts, so_far = _distinct_lines(b, images, rows)
    total, count = b.dims(so_far)
    size = b.add(total, _PARTS - 1) // _PARTS
    box_bounds = b.minimum(b.range(_PARTS + 1) * size, total)
    line_bounds = b.gather(b.concat([[0], b.gather(so_far, b.sub(count, 1), 1)]), box_bounds)
    earlier = b.gather(line_bounds + 1, b.range(total) // b.maximum(size, 1))
    below = so_far - b.expand(earlier, 1)
    of_boxes = in_parts([below - 1, below, b.expand(b.expand(rows.fraction, 2), 3)], box_bounds)
    rights = b.expand(columns.fraction, 2)
    parts: list[Value] = []
    for *ends, down, box, starts in zip(*of_boxes, *in_parts([line_boxes, line_starts], line_bounds)):
        if parts:
            box = box + b.minimum(b.dim(parts[-1], 0), 0)
        places = (starts + b.gather(each, box) for each in columns.neighbours)
        lines = _lines(b, images, b.gather(rights, box), *places)
        parts.append(_blend(b, [b.gather(lines, end) for end in ends], down))
    return b.concat(parts)


@RULES.add("ResizeNearestNeighbor", action="replaced by Gather", when="Integer images", types=_GATHERED[1:])
def resize_nearest_neighbor(b: RepairBuilder, node: Node, images: Value, size: Value) -> Value | None:
    """Resizing the row and column numbers, as floats, tells which to take."""
    if images.dtype not in _GATHERED[1:]:
        return None
    for axis in (1, 2):
        numbers = b.reshape(b.float(b.range(b.sizes(images, 4)[axis])), [1, -1, 1, 1])
        (taken,) = b.like(node, [numbers, b.tensor([b.gather(size, axis - 1), 1])], images.dtype, tf.float32)
        images = b.gather(images, b.cast(b.reshape(taken, [-1]), tf.int32), axis)
    return images


@RULES.add("ResizeBicubic", action="replaced by Gather and interpolation", error=1e-5)
def resize_bicubic(b: RepairBuilder, node: Node, images: Value, size: Value) -> Value:
    lengths, images = b.sizes(images, 4), b.float(images)
    for axis in (1, 2):
        taps = _bicubic_taps(b, node, b.float(lengths[axis]), b.gather(size, axis - 1))
        shape = [-1, *[1] * (3 - axis)]
        images = reduce(b.add, [b.gather(images, at, axis) * b.reshape(weight, shape) for at, weight in taps])
    return images


def _bicubic_taps(b: RepairBuilder, node: Node, length: Value, count: Value) -> list[tuple[Value, Value]]:
    """The index and weight of each of the four neighbours."""
    is_centred = node.attr("half_pixel_centers")
    shrink = b.float(count > 1) if node.attr("align_corners") else 0.0
    scale = b.exact_div(length - shrink, b.float(count) - shrink)
    steps = b.float(b.range(count))
    position = (steps + 0.5) * scale - 0.5 if is_centred else steps * scale
    low = b.op("Floor", position)
    fraction = b.op("Round", (position - low) * _BICUBIC_STEPS) * (1 / _BICUBIC_STEPS)
    a = -0.5 if is_centred else -0.75
    indices, weights = [], []
    for offset in (-1, 0, 1, 2):
        cubic = [1, 0, -a - 3, a + 2] if offset in (0, 1) else [-4 * a, 8 * a, -5 * a, a]
        weight, wanted = b.polynomial(b.abs(fraction - offset), cubic), low + offset
        index = b.clip(wanted, 0, length - 1)
        indices.append(b.cast(index, tf.int32))
        weights.append(b.select(b.op("Equal", index, wanted), weight, 0) if is_centred else weight)
    total = reduce(b.add, weights)
    return [(index, weight / total if is_centred else weight) for index, weight in zip(indices, weights)]
