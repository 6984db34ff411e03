"""Crops and resizes. Positions are computed with the same float32 steps as in TensorFlow's kernels:
one rounding more or less decides whether a sample on the edge of the image is inside.
"""

from __future__ import annotations

import math
from functools import reduce

import tensorflow as tf

from tfrewrite.ir.builder import Operand
from tfrewrite.ir.graph import Node, Value
from tfrewrite.passes.repairs.building import RepairBuilder
from tfrewrite.passes.rule import RuleSet

RULES = RuleSet()

_GATHERED = (tf.float32, tf.uint8, tf.int8, tf.int16, tf.int32, tf.int64)
_BICUBIC_STEPS = 1024
_LARGE_CROP = 4096  # elements for each box
_PARTS = 8


def _positions(b: RepairBuilder, start: Value, end: Value, length: Operand, count: Operand) -> Value:
    """Where each box samples one axis, in pixels: [boxes, count]."""
    last = b.float(b.sub(length, 1))
    middle = b.mul(b.mul(b.add(start, end), 0.5), last)
    if count == 1:
        return middle
    step = b.exact_div(b.mul(b.sub(end, start), last), b.float(b.sub(count, 1)))
    spaced = b.add(b.mul(start, last), b.mul(step, b.float(b.range(count))))
    return spaced if isinstance(count, int) else b.select(b.op("Equal", count, 1), middle, spaced)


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
    pixels = b.reshape(images, [b.product([batch, height, width]), channels])
    pixels = pixels if pixels.dtype in _GATHERED else b.float(pixels)
    corners = b.node("Split", 1, b.reshape(boxes, [b.sizes(boxes, 2)[0], 4]), num_split=4).outputs
    neighbours, fractions, is_inside = [], [], []
    for axis, length in enumerate((height, width)):
        position = _positions(b, corners[axis], corners[axis + 2], length, crop[axis])
        position = b.expand(position, 2 - axis)  # rows and columns then broadcast to [boxes, rows, columns]
        clipped = b.clip(position, 0, b.float(b.sub(length, 1)))
        low, high = b.op("Floor", clipped), b.op("Ceil", clipped)
        fractions.append(b.sub(clipped, low))
        is_inside.append(b.op("Equal", clipped, position))
        chosen = [b.select(b.less(fractions[-1], 0.5), low, high)] if node.attr("method") == "nearest" else [low, high]
        neighbours.append([b.cast(each, tf.int32) for each in chosen])

    # A sample outside the image blends one more pixel with itself, which saves a pass over the result.
    filler, inside = node.attr("extrapolation_value"), b.both(*is_inside)
    has_filler_pixel = pixels.dtype == tf.float32 and math.isfinite(filler)
    is_unknown_image = b.either(b.less(box_images, 0), b.op("GreaterEqual", box_images, batch))
    first_rows = b.reshape(b.mul(box_images, b.guarded(height, is_unknown_image)), [-1, 1, 1])
    starts = [b.mul(b.add(first_rows, row), width) for row in neighbours[0]]
    places = [b.add(start, column) for start in starts for column in neighbours[1]]
    if has_filler_pixel:
        pixels = b.concat([b.op("Fill", [1, channels], b.float(filler)), pixels])
        places = [b.mul(b.add(each, 1), b.cast(inside, tf.int32)) for each in places]
    operands = [*(b.expand(each, 3) for each in fractions), *places]
    is_large = all(isinstance(each, int) for each in (*crop, channels)) and math.prod((*crop, channels)) >= _LARGE_CROP
    if is_large and len(places) > 1 and corners[0].shape == (None, 1) and b.context.optimizes_loops:
        crops = _blended_in_parts(b, pixels, operands)
    else:
        crops = _blended(b, pixels, *operands)
    return crops if has_filler_pixel else b.select(b.expand(inside, 3), crops, filler)


def _blended(b: RepairBuilder, pixels: Value, down: Value, right: Value, *places: Value) -> Value:
    """`places` are those of the nearest pixel, or of all four neighbours row by row."""

    def blend(first: Value, last: Value, fraction: Value) -> Value:
        return b.add(first, b.mul(b.sub(last, first), fraction))

    samples = [b.float(b.gather(pixels, each)) for each in places]
    if len(samples) == 1:
        return samples[0]
    return blend(blend(samples[0], samples[1], right), blend(samples[2], samples[3], right), down)


def _blended_in_parts(b: RepairBuilder, pixels: Value, operands: list[Value]) -> Value:
    """A few boxes at a time stay in the processor's cache.

    Each part starts where the result before it ends. Without that link LiteRT would do all the gathering first.
    """
    total, start, parts = b.dim(operands[0], 0), b.constant(0), []
    for number in range(1, _PARTS + 1):
        count = b.sub(b.op("FloorDiv", b.mul(total, number), _PARTS), start)
        parts.append(_blended(b, pixels, *(b.slice_axis(each, 0, start, count) for each in operands)))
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
