"""Non-max suppression that selects as TensorFlow does.

LiteRT's own op always pads its result, orders equal scores in another way, suppresses at the threshold and not only
above it, selects a box without area again and again, and in its soft form still suppresses outright.
The hard form runs that op on inputs that avoid all of this. The soft form, and a target without run-time sizes, get a
loop that takes one box in each step.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from tfrewrite.ir.graph import Node, Value
from tfrewrite.passes.repairs import ranked_suppression
from tfrewrite.passes.repairs.repair_builder import LARGEST, RepairBuilder
from tfrewrite.passes.rule import RuleSet

RULES = RuleSet()

_GONE = -LARGEST
_LOWEST_FLOOR = -3e38  # above _GONE; the converter would drop a Maximum with that


class _Boxes(NamedTuple):
    top: Value
    left: Value
    bottom: Value
    right: Value
    area: Value


def _measured(b: RepairBuilder, boxes: Value) -> _Boxes:
    """From corners, in any order, on the last axis."""
    y1, x1, y2, x2 = b.node("Unpack", boxes, num=4, axis=-1).outputs
    top, left, bottom, right = b.minimum(y1, y2), b.minimum(x1, x2), b.maximum(y1, y2), b.maximum(x1, x2)
    return _Boxes(top, left, bottom, right, (bottom - top) * (right - left))


def _overlaps(b: RepairBuilder, boxes: _Boxes, index: Value) -> Value:
    """The intersection over union of one box with each."""
    one = _Boxes(*(b.gather(column, index) for column in boxes))
    height = b.maximum(b.minimum(boxes.bottom, one.bottom) - b.maximum(boxes.top, one.top), 0)
    width = b.maximum(b.minimum(boxes.right, one.right) - b.maximum(boxes.left, one.left), 0)
    shared = height * width
    return b.select(shared > 0, shared / (b.add(boxes.area, one.area) - shared), 0)


def _candidates(b: RepairBuilder, scores: Value, floor: Value) -> tuple[Value, Value]:
    """The places and values of the scores above the floor, and one more that is gone, so that nothing is empty."""
    if not b.context.can.resizing_loops and scores.shape != (None,):  # all stay, so that the loop has fixed sizes
        return b.range(b.dim(scores, 0) + 1), b.concat([b.select(floor < scores, scores, _GONE), [_GONE]])
    places = b.op("Where", b.concat([floor < scores, [True]]))
    places = b.cast(b.reshape(places, [-1]), tf.int32)
    return places, b.gather(b.concat([scores, [_GONE]]), places)


def _greedy(
    b: RepairBuilder,
    scores: Value,
    limit: Value,
    floor: Value,
    lower: Callable[..., list[Value]],
    state: Sequence[Value] = (),
    is_soft: bool = False,
) -> tuple[Value, Value, Value]:
    """Takes the best score while one is above the floor. `lower` gives the scores and the state after each.

    Returns how many were taken, their places and their scores. The last two have room to spare.
    """
    limit = b.minimum(limit, b.dim(scores, 0))
    slots = b.range(limit + 1)

    def is_unfinished(b: Any, variables: list[Value]) -> Value:
        count, _, _, current, *_ = variables
        return (count < b.capture(limit)) & (b.capture(floor) < b.op("Max", current, 0))

    def take_best(b: Any, variables: list[Value]) -> list[Value]:
        count, places, values, current, *rest = variables
        # Decay raises a negative score, but TensorFlow keeps such a box in its old place in the queue.
        rank = b.minimum(current, b.capture(scores)) if is_soft else current
        best = b.op("ArgMax", rank, 0, output_type=tf.int32)
        is_slot = b.op("Equal", b.capture(slots), count)
        places, values = b.select(is_slot, best, places), b.select(is_slot, b.gather(current, best), values)
        current, *rest = lower(b, best, current, *rest)
        current = b.select(b.op("Equal", b.capture(everyone), best), _GONE, current)
        return [b.add(count, 1), places, values, current, *rest]

    everyone = b.range(b.dim(scores, 0))
    empty = [b.zeros(b.shape(slots), dtype) for dtype in (tf.int32, tf.float32)]
    count, places, values, *_ = b.loop([0, *empty, scores, *state], is_unfinished, take_best)
    return count, places, values


def _first(b: RepairBuilder, value: Value, count: Value) -> Value:
    return b.op("Slice", value, [0], [count])


def _first_padded(b: RepairBuilder, value: Value, count: Value, size: Value) -> Value:
    """`size` entries, which are zeros from `count` on. No tensor in between has a size that depends on the count."""
    places = b.range(size)
    return b.select(places < count, b.gather(value, b.minimum(places, b.dim(value, 0) - 1)), 0)


@RULES.add(
    *("NonMaxSuppression", "NonMaxSuppressionV2", "NonMaxSuppressionV3", "NonMaxSuppressionV4", "NonMaxSuppressionV5"),
    action="replaced by a loop that selects as TensorFlow does",
    when="LiteRT's op pads its result, orders equal scores differently, suppresses at the threshold, repeats boxes"
    " without area, and suppresses outright in soft mode.",
    error=1e-6,
    only_if=lambda node: not node.attr(ranked_suppression.RANKED),
)
def non_max_suppression(
    b: RepairBuilder, node: Node, boxes: Value, scores: Value, limit: Value, *settings: Value
) -> list[Value]:
    defaults = node.attr("iou_threshold"), _GONE, 0.0
    threshold, floor, sigma = (b.reshape(b.float(each), []) for each in (*settings, *defaults[len(settings) :]))
    floor = b.maximum(floor, _LOWEST_FLOOR)
    boxes, scores = b.reshape(b.float(boxes), [-1, 4]), b.reshape(b.float(scores), [-1])
    if b.known(sigma) == 0 and ranked_suppression.is_allowed(b.context):
        count, places = ranked_suppression.select(b, boxes, scores, limit, threshold, floor)
        values = b.gather(b.concat([scores, [0.0]]), places)
    else:
        count, places, values = _one_by_one(b, boxes, scores, limit, threshold, floor, sigma)
    results = [places, *([b.cast(values, node.outputs[1].dtype)] if node.op.endswith("V5") else [])]
    if node.attr("pad_to_max_output_size"):
        results = [_first_padded(b, b.pad_axis(each, 1, 0, 0, 1), count, limit) for each in results]
    else:
        results = [_first(b, each, count) for each in results]
    return [*results, count][: len(node.outputs)]


def _one_by_one(b: RepairBuilder, boxes: Value, scores: Value, *settings: Value) -> tuple[Value, Value, Value]:
    limit, threshold, floor, sigma = settings
    is_soft = b.known(sigma) != 0
    candidates, scores = _candidates(b, scores, floor)
    boxes = b.concat([boxes, [[0.0] * 4]])
    measured = _measured(b, b.gather(boxes, candidates))

    def lower(b: RepairBuilder, best: Value, current: Value) -> list[Value]:
        overlaps = _overlaps(b, _Boxes(*map(b.capture, measured)), best)
        hard = b.select(b.capture(threshold) < overlaps, _GONE, current)
        if not is_soft:
            return [hard]
        width = b.capture(sigma)
        decayed = current * b.op("Exp", -0.5 / width * overlaps * overlaps)
        soft = b.select(b.capture(floor) < current, decayed, _GONE)
        return [b.select(width > 0, soft, hard)]

    count, places, values = _greedy(b, scores, limit, floor, lower, is_soft=is_soft)
    return count, b.gather(candidates, places), values


@RULES.add(
    "CombinedNonMaxSuppression",
    action="replaced by a loop that selects as TensorFlow does",
    when="Of equal scores the first wins, and TensorFlow may choose another. Scores below -1 are kept, where "
    "TensorFlow may return a filler of class -1.",
)
def combined_non_max_suppression(
    b: RepairBuilder, node: Node, boxes: Value, scores: Value, *settings: Value
) -> list[Value]:
    """The best boxes of all classes are those that one greedy pass finds, if each suppresses only its own class."""
    per_class, total, threshold, floor = settings
    floor = b.maximum(floor, _LOWEST_FLOOR)
    batch, anchors, classes = b.sizes(scores, 3)
    kinds = b.sizes(boxes, 4)[2]  # 1 if the classes share their boxes
    limit = b.minimum(total, per_class * classes) if node.attr("pad_per_class") else total
    boxes = b.reshape(boxes, [batch, b.mul(anchors, kinds), 4])
    outer = boxes, scores, b.tensor(classes), b.tensor(kinds), per_class, limit, threshold, floor

    in_image = _ranked_in_image if ranked_suppression.is_allowed(b.context) else _suppress_in_image

    def one_image(inner: Any, variables: list[Value]) -> list[Value]:
        image, *results = variables
        boxes, scores, *rest = map(inner.capture, outer)
        found = in_image(inner, inner.gather(boxes, image), inner.gather(scores, image), *rest)
        is_image = inner.op("Equal", inner.capture(images), image)
        masks = [inner.reshape(is_image, [-1] + [1] * rank) for rank in (2, 1, 1, 0)]
        return [inner.add(image, 1), *map(inner.select, masks, found, results)]

    images = b.range(batch)
    shapes = [batch, limit, 4], [batch, limit], [batch, limit], [batch]
    empty = [b.zeros(shape, value.dtype) for shape, value in zip(shapes, node.outputs)]
    _, *results = b.loop([0, *empty], lambda t, v: t.op("Less", v[0], t.capture(b.tensor(batch))), one_image)
    results = list(map(b.reshape, results, shapes))
    return [b.clip(results[0], 0, 1), *results[1:]] if node.attr("clip_boxes") else results


def _ranked_in_image(b: RepairBuilder, boxes: Value, scores: Value, *settings: Value) -> list[Value]:
    classes, kinds, per_class, limit, threshold, floor = settings
    scores, per_box = b.reshape(scores, [-1]), classes // kinds
    by_class = ranked_suppression.Classes(classes, per_box, per_class)
    count, places = ranked_suppression.select(b, boxes, scores, limit, threshold, floor, by_class)
    places = _first(b, places, count)
    rows, labels = places // per_box, places % classes
    found = (b.gather(boxes, rows), 2), (b.gather(scores, places), 1), (b.float(labels), 1)
    return [*(b.pad_axis(value, rank, 0, 0, limit - count) for value, rank in found), count]


def _suppress_in_image(b: RepairBuilder, boxes: Value, scores: Value, *settings: Value) -> list[Value]:
    classes, kinds, per_class, limit, threshold, floor = settings
    candidates, scores = _candidates(b, b.reshape(scores, [-1]), floor)
    labels = candidates % classes
    rows = candidates // (classes // kinds)
    boxes = b.gather(b.concat([boxes, [[0.0] * 4]]), rows)
    measured = _measured(b, boxes)

    def lower(b: RepairBuilder, best: Value, current: Value, taken: Value) -> list[Value]:
        is_same_class = b.op("Equal", b.capture(labels), b.gather(b.capture(labels), best))
        taken = taken + b.cast(is_same_class, tf.int32)
        is_near = b.capture(threshold) < _overlaps(b, _Boxes(*map(b.capture, measured)), best)
        is_out = is_same_class & is_near | (taken >= b.capture(per_class))
        return [b.select(is_out, _GONE, current), taken]

    count, places, values = _greedy(b, scores, limit, floor, lower, [b.zeros(b.shape(labels), tf.int32)])
    places, is_taken = _first_padded(b, places, count, limit), b.range(limit) < count
    boxes, labels = b.select(b.expand(is_taken, 1), b.gather(boxes, places), 0), b.gather(labels, places)
    return [boxes, _first_padded(b, values, count, limit), b.float(b.select(is_taken, labels, 0)), count]
