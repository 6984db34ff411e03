"""The gradients of CropAndResize, and suppression by a matrix of overlaps."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import tensorflow as tf

from tfrewrite.ops import Tensor, windows
from tfrewrite.ops.shapes import size_entries, sizes
from tfrewrite.passes.rule import FLOAT32, RuleSet

RULES = RuleSet()


class _Samples(NamedTuple):
    """Where the rows, or the columns, of each crop lie in the image."""

    sides: tuple[Any, Any]
    share: Any
    """That of the second side."""
    is_inside: Any
    progress: Any
    """From 0 at the box's start to 1 at its end."""


def _samples(boxes: Tensor, axis: int, count: Tensor, length: Tensor, method: str) -> _Samples:
    start, end, last = boxes[:, axis : axis + 1], boxes[:, axis + 2 : axis + 3], tf.cast(length - 1, tf.float32)
    steps, gaps = tf.cast(tf.range(count), tf.float32), tf.cast(tf.maximum(count - 1, 1), tf.float32)
    at = tf.where(count > 1, start * last + steps * ((end - start) * last / gaps), 0.5 * (start + end) * last)
    is_inside, at = (at >= 0) & (at <= last), tf.clip_by_value(at, 0.0, last)
    at = tf.floor(at + 0.5) if method == "nearest" else at
    sides = tf.cast(tf.floor(at), tf.int32), tf.cast(tf.math.ceil(at), tf.int32)
    return _Samples(sides, at - tf.floor(at), is_inside, tf.where(count > 1, steps / gaps, 0.5))


def _prepared(gradient: Tensor, boxes: Tensor, shape: list[Tensor], method: str) -> tuple[Tensor, _Samples, _Samples]:
    """The gradient is zero where a crop leaves the image."""
    rows, columns = (_samples(boxes, axis, sizes(gradient, 4)[axis + 1], shape[axis + 1], method) for axis in (0, 1))
    is_inside = rows.is_inside[:, :, None, None] & columns.is_inside[:, None, :, None]
    return tf.where(is_inside, gradient, 0.0), rows, columns


def _corners(rows: _Samples, columns: _Samples, images: Any, shape: list[Any]) -> Iterator[tuple[Any, ...]]:
    """Each corner's pixel, counted from 1, its side along both axes, and its weight along both."""
    for down, right in itertools.product((0, 1), repeat=2):
        places = (images[:, None, None] * shape[1] + rows.sides[down][:, :, None]) * shape[2]
        weights = (each.share if side else 1 - each.share for each, side in ((rows, down), (columns, right)))
        yield (
            places + columns.sides[right][:, None] + 1,
            (down, right),
            (next(weights)[:, :, None], next(weights)[:, None]),
        )


@RULES.add("CropAndResizeGradImage", action="replaced by UnsortedSegmentSum", error=1e-5, types=FLOAT32, traced=True)
def crop_and_resize_grad_image(
    gradient: Tensor, boxes: Tensor, images: Tensor, image_shape: Tensor, *, method: str, T: tf.DType
) -> Tensor:
    shape = size_entries(image_shape, 4)
    gradient, rows, columns = _prepared(gradient, boxes, shape, method)
    corners = _corners(rows, columns, images, shape)
    return tf.cast(
        tf.add_n([windows.summed_at(gradient * (y * x)[..., None], at, shape) for at, _, (y, x) in corners]), T
    )


@RULES.add("CropAndResizeGradBoxes", action="replaced by Gather and Sum", error=1e-5, types=FLOAT32, traced=True)
def crop_and_resize_grad_boxes(gradient: Tensor, image: Tensor, boxes: Tensor, images: Tensor) -> Tensor:
    shape = sizes(image, 4)
    gradient, rows, columns = _prepared(gradient, boxes, shape, "bilinear")
    downward = rightward = 0.0
    for places, (down, right), (y, x) in _corners(rows, columns, images, shape):
        pull = tf.reduce_sum(gradient * windows.read(tf.cast(image, tf.float32), 4, places), -1)
        downward += tf.reduce_sum(pull * x, 2) * (2 * down - 1) * tf.cast(shape[1] - 1, tf.float32)
        rightward += tf.reduce_sum(pull * y, 1) * (2 * right - 1) * tf.cast(shape[2] - 1, tf.float32)
    pairs = ((downward, rows.progress), (rightward, columns.progress))
    return tf.stack([tf.reduce_sum(pull * (at if is_end else 1 - at), 1) for is_end in (0, 1) for pull, at in pairs], 1)


@RULES.add("NonMaxSuppressionWithOverlaps", action="replaced by a loop", traced=True)
def non_max_suppression_with_overlaps(
    overlaps: Tensor, scores: Tensor, limit: Tensor, threshold: Tensor, least_score: Tensor
) -> Tensor:
    count = tf.shape(scores)[0]
    # One more candidate, which is never open, keeps every tensor of the loop from being empty.
    scores, is_open = tf.pad(scores, [[0, 1]]), tf.pad(scores > least_score, [[0, 1]])
    places = tf.range(count + 1)

    def take_best(taken: Tensor, is_open: Tensor, chosen: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        top = tf.reduce_max(tf.where(is_open, scores, tf.reduce_min(scores)))
        best = tf.argmax(tf.cast(is_open & (scores >= top), tf.int32), 0, tf.int32)
        is_apart = tf.pad(tf.gather(overlaps, best, axis=1) <= threshold, [[0, 1]])
        return taken + 1, is_open & is_apart & (places != best), tf.where(places == taken, best, chosen)

    taken, _, chosen = tf.while_loop(
        lambda taken, is_open, _: (taken < limit) & tf.reduce_any(is_open),
        take_best,
        (0, is_open, places),
        shape_invariants=(tf.TensorShape([]), tf.TensorShape([None]), tf.TensorShape([None])),
    )
    return tf.gather(chosen, tf.range(taken))
