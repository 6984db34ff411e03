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
from tfrewrite.passes.repairs.building import RepairBuilder
from tfrewrite.passes.rule import RuleSet

RULES = RuleSet()

_GATHERED = (tf.float32, tf.uint8, tf.int8, tf.int16, tf.int32, tf.int64)
_BICUBIC_STEPS = 1024
_LARGE_CROP = 4096  # elements for each box
_PARTS = 20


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
    middle = b.mul(b.mul(b.add(start, end), 0.5), last)
    if count == 1:
        return middle
    step = b.exact_div(b.mul(b.sub(end, start), last), b.float(b.sub(count, 1)))
    spaced = b.add(b.mul(start, last), b.mul(step, b.float(b.range(count))))
    return spaced if isinstance(count, int) else b.select(b.op("Equal", count, 1), middle, spaced)


def _samples(b: RepairBuilder, position: Value, length: Operand, method: str, has_border: bool) -> _Samples:
    clipped = b.clip(position, 0, b.float(b.sub(length, 1)))
    low, high = b.op("Floor", clipped), b.op("Ceil", clipped)
    fraction, is_inside = b.sub(clipped, low), b.op("Equal", clipped, position)
    chosen = [b.select(b.less(fraction, 0.5), low, high)] if method == "nearest" else [low, high]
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
    pixels = b.reshape(images, [b.product([batch, height, width]), channels])
    is_unknown_image = b.either(b.less(box_images, 0), b.op("GreaterEqual", box_images, batch))
    first_rows = b.reshape(b.mul(box_images, b.guarded(height, is_unknown_image)), [-1, 1])
    source = _Images(pixels if pixels.dtype in _GATHERED else b.float(pixels), first_rows, height, width)
    is_large = all(isinstance(each, int) for each in (*crop, channels)) and math.prod((*crop, channels)) >= _LARGE_CROP
    in_parts = is_large and rows.neighbours[1:] and corners[0].shape == (None, 1) and b.context.optimizes_loops
    crops = (_blended_in_parts if in_parts else _blended)(b, source, rows, columns)
    if has_border:
        return crops
    return b.select(b.expand(b.both(b.expand(rows.is_inside, 2), b.expand(columns.is_inside, 1)), 3), crops, filler)


def _blend(b: RepairBuilder, ends: list[Value], fraction: Value) -> Value:
    return b.add(ends[0], b.mul(b.sub(ends[1], ends[0]), fraction)) if ends[1:] else ends[0]


def _lines(b: RepairBuilder, images: _Images, right: Value, *places: Value) -> Value:
    """Rows of the image, sampled at the columns."""
    return _blend(b, [b.float(b.gather(images.pixels, each)) for each in places], right)


def _blended(b: RepairBuilder, images: _Images, rows: _Samples, columns: _Samples) -> Value:
    starts = [b.expand(b.mul(b.add(images.first_rows, row), images.width), 2) for row in rows.neighbours]
    right, across = b.expand(b.expand(columns.fraction, 1), 3), [b.expand(each, 1) for each in columns.neighbours]
    lines = [_lines(b, images, right, *(b.add(start, each) for each in across)) for start in starts]
    return _blend(b, lines, b.expand(b.expand(rows.fraction, 2), 3))


def _distinct_lines(b: RepairBuilder, images: _Images, rows: _Samples, columns: _Samples) -> tuple[list[Value], Value]:
    """The operands of `_lines` for each row that a box needs, box by box, and which of them each neighbour is."""
    total, count = b.dims(rows.fraction)
    keys = b.add(b.concat(rows.neighbours, 1), b.expand(b.mul(b.range(total), images.height), 1))
    distinct, indices = b.node("Unique", b.reshape(keys, [-1])).outputs
    box, row = b.op("FloorDiv", distinct, images.height), b.op("FloorMod", distinct, images.height)
    starts = b.mul(b.add(b.gather(images.first_rows, box), b.expand(row, 1)), images.width)
    left = b.add(starts, b.gather(columns.neighbours[0], box))
    right = b.add(left, b.gather(b.sub(*columns.neighbours[::-1]), box))  # LiteRT is slow to broadcast integers
    return [b.expand(b.gather(columns.fraction, box), 2), left, right], b.reshape(indices, [total, 2, count])


def _blended_in_parts(b: RepairBuilder, images: _Images, rows: _Samples, columns: _Samples) -> Value:
    """A few boxes at a time stay in the processor's cache, and a row that a box needs again is sampled only once.

    Each part starts where the result before it ends. Without that link LiteRT would do all the gathering first.
    """
    operands, indices = _distinct_lines(b, images, rows, columns)
    total, down = b.dim(indices, 0), b.expand(b.expand(rows.fraction, 2), 3)
    ends = [b.gather(indices, end, 1) for end in (0, 1)]
    first_lines = b.concat([b.gather(ends[0], 0, 1), b.expand(b.dim(operands[0], 0))])
    start, parts = b.constant(0), []
    for number in range(1, _PARTS + 1):
        stop = b.op("FloorDiv", b.mul(total, number), _PARTS)
        first, count = b.gather(first_lines, start), b.sub(stop, start)
        line_count = b.sub(b.gather(first_lines, stop), first)
        lines = _lines(b, images, *(b.slice_axis(each, 0, first, line_count) for each in operands))
        picked = [b.gather(lines, b.sub(b.slice_axis(end, 0, start, count), first)) for end in ends]
        parts.append(_blend(b, picked, b.slice_axis(down, 0, start, count)))
        start = b.add(start, b.dim(parts[-1], 0))
    return b.concat(parts)


@RULES.add("ResizeNearestNeighbor", action="replaced by Gather", when="Integer images", types=_GATHERED[1:])
def resize_integers(b: RepairBuilder, node: Node, images: Value, size: Value) -> Value | None:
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
        images = reduce(b.add, [b.mul(b.gather(images, at, axis), b.reshape(weight, shape)) for at, weight in taps])
    return images


def _bicubic_taps(b: RepairBuilder, node: Node, length: Value, count: Value) -> list[tuple[Value, Value]]:
    """The index and weight of each of the four neighbours."""
    is_centred = node.attr("half_pixel_centers")
    shrink = b.float(b.less(1, count)) if node.attr("align_corners") else 0.0
    scale = b.exact_div(b.sub(length, shrink), b.sub(b.float(count), shrink))
    steps = b.float(b.range(count))
    position = b.sub(b.mul(b.add(steps, 0.5), scale), 0.5) if is_centred else b.mul(steps, scale)
    low = b.op("Floor", position)
    fraction = b.mul(b.op("Round", b.mul(b.sub(position, low), _BICUBIC_STEPS)), 1 / _BICUBIC_STEPS)
    a = -0.5 if is_centred else -0.75
    indices, weights = [], []
    for offset in (-1, 0, 1, 2):
        cubic = [1, 0, -a - 3, a + 2] if offset in (0, 1) else [-4 * a, 8 * a, -5 * a, a]
        weight, wanted = b.polynomial(b.abs(b.sub(fraction, offset)), cubic), b.add(low, offset)
        index = b.clip(wanted, 0, b.sub(length, 1))
        indices.append(b.cast(index, tf.int32))
        weights.append(b.select(b.op("Equal", index, wanted), weight, 0) if is_centred else weight)
    total = reduce(b.add, weights)
    return [(index, b.div(weight, total) if is_centred else weight) for index, weight in zip(indices, weights)]
