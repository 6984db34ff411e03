"""Exact hard suppression on LiteRT's own op, which is given only what it gets right.

It gets the ranks of the best few scores, so that no two are equal, and only boxes that have an area. If those
candidates run out before enough are selected, the work starts again with more.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfrewrite.ir.builder import Operand
from tfrewrite.ir.graph import Value
from tfrewrite.passes.context import Context
from tfrewrite.passes.repairs.repair_builder import RepairBuilder
from tfrewrite.support.config.quantization import Mode

RANKED = "_tfrewrite_ranked"
"""Marks the ops made here, which need no repair."""
SPARE_CANDIDATES = 32
_GROWTH = 6
_MAX_STATIC_LIMIT = 1024
_TINY = float(np.finfo(np.float32).tiny)  # smaller numbers are flushed to zero
_LARGEST_AREA = 1e38  # the sum of two must be finite
# Times a rank, these give slivers that lie beyond every real box and apart from each other.
_SLIVER_STEP = [2.0**100, 0.0, 2.0**100, 0.0]
_SLIVER = [0.0, 0.0, 2.0**99, 2 * _TINY]


class Classes(NamedTuple):
    """Score `i` has the class `i % number` and the box `i // per_box`. A box suppresses only its own class."""

    number: Value
    per_box: Value
    limit: Value


def is_allowed(context: Context) -> bool:
    """Rounding constants to float16 would lose the step above the threshold."""
    return context.optimizes_loops and context.can.resizing_loops and context.options.quantize is not Mode.FLOAT16


def select(
    b: RepairBuilder,
    boxes: Value,
    scores: Value,
    limit: Value,
    threshold: Value,
    floor: Value,
    classes: Classes | None = None,
) -> tuple[Value, Value]:
    """How many scores are selected, and their places, best first. The places have room to spare."""
    total = b.dim(scores, 0)
    wanted = b.minimum(limit, total)
    boxes = b.concat([boxes, [[0.0] * 4]])  # so that there is one to gather
    room = _room(b, classes.limit if classes else limit, total)
    outer = boxes, scores, total, wanted, threshold, floor

    def attempt(b: Any, variables: list[Value]) -> list[Value]:
        boxes, scores, total, wanted, threshold, floor = map(b.capture, outer)
        size = b.minimum(variables[0], b.add(total, 1))
        places, ranks = _best(b, scores, floor, size)
        rows = places // b.capture(classes.per_box) if classes else places
        candidates = _with_area(b, b.gather(boxes, rows), threshold, size)
        strict = _strict_threshold(b, threshold, size)
        if classes:
            labels = places % b.capture(classes.number)
            taken = _by_class(b, candidates, ranks, labels, room, strict)
            count = b.select(b.capture(classes.limit) > 0, b.dim(taken, 0) - 1, 0)
        else:
            taken, count = _builtin(b, candidates, ranks, room(b), strict)
        has_more = b.gather(ranks, size - 1) > 0
        following = b.select(has_more & (count < wanted), size * _GROWTH, 0)
        return [following, b.minimum(count, wanted), b.gather(b.concat([places, [0]]), taken)]

    first = wanted + b.op("FloorDiv", wanted, 4) + SPARE_CANDIDATES
    _, count, places = b.loop([first, 0, [0, 0]], lambda b, variables: b.op("Less", 0, variables[0]), attempt)
    return count, b.reshape(places, [-1])


def _room(b: RepairBuilder, limit: Value, total: Value) -> Callable[[RepairBuilder], Operand]:
    """The length of the builtin's result, for the body that asks. A constant one is faster."""
    known = b.known(limit)
    if known is not None and known <= _MAX_STATIC_LIMIT:
        return lambda _: max(int(known), 1)
    room = b.maximum(b.minimum(limit, total), 1)
    return lambda inner: inner.capture(room)


def _best(b: RepairBuilder, scores: Value, floor: Value, size: Value) -> tuple[Value, Value]:
    """The places of the best scores, the first of equals first, and falling ranks. A rank of 0 is no candidate."""
    # TopKV2 starts from these, and replaces one only by a greater score, so that no NaN gets into its heap.
    fillers = size + 1
    values, places = b.node("TopKV2", b.concat([b.op("Fill", [fillers], floor), scores]), size).outputs
    ranks = b.float(b.op("Range", size, 0, -1)) * b.float(floor < values)
    return b.maximum(places - fillers, 0), ranks


def _with_area(b: RepairBuilder, boxes: Value, threshold: Value, size: Value) -> Value:
    """The builtin selects a box until it suppresses itself. One that suppresses nothing gives way to a sliver."""
    first, second = b.node("Split", 1, b.reshape(boxes, [-1, 4]), num_split=2).outputs
    area = b.mul(*b.node("Split", 1, b.abs(second - first), num_split=2).outputs)
    is_plain = (area > 0) & (area < _LARGEST_AREA) & (threshold < 1)
    slivers = b.expand(b.float(b.op("Range", size, 0, -1)), 1) * _SLIVER_STEP + _SLIVER
    return b.select(is_plain, boxes, slivers)


def _strict_threshold(b: RepairBuilder, threshold: Value, size: Value) -> Value:
    """LiteRT suppresses at the threshold and TensorFlow above it. Two boxes that lie apart show which one runs.

    Their scores come from `size`, or the converter would answer in LiteRT's place.
    """
    apart = b.constant([[0, 0, 1, 1], [2, 2, 3, 3]], tf.float32)
    _, kept = _builtin(b, apart, b.float(size) * [2.0, 1.0], 2, 0.0)
    above = b.op("Bitcast", b.op("Bitcast", threshold, type=tf.int32) + 1, type=tf.float32)
    return b.minimum(b.select(kept < 2, b.maximum(above, _TINY), threshold), 1)


def _builtin(b: RepairBuilder, boxes: Value, ranks: Value, room: Operand, threshold: Operand) -> list[Value]:
    node = b.node("NonMaxSuppressionV4", boxes, ranks, room, threshold, 0.0, pad_to_max_output_size=True)
    node.set_attr(RANKED, True, "bool")
    return node.outputs


def _by_class(
    b: RepairBuilder,
    boxes: Value,
    ranks: Value,
    labels: Value,
    room: Callable[[RepairBuilder], Operand],
    threshold: Value,
) -> Value:
    """The candidates that their own class keeps, in order, and then the place behind the last candidate.

    Moving each class's boxes apart would need just one op, but it rounds the corners.
    """
    present = b.op("Unique", labels)
    # The builtin pads its result with zeros, so place 0 is given to no candidate.
    boxes, ranks, labels = b.concat([[[0.0] * 4], boxes]), b.concat([[0.0], ranks]), b.concat([[-1], labels])
    count = b.dim(present, 0)

    def one_class(b: Any, variables: list[Value]) -> list[Value]:
        step, votes = variables
        own = b.float(b.op("Equal", b.capture(labels), b.gather(b.capture(present), step)))
        taken, _ = _builtin(b, b.capture(boxes), b.capture(ranks) * own, room(b), b.capture(threshold))
        ones = b.op("Fill", b.shape(taken), 1.0)
        return [b.add(step, 1), votes + b.op("ScatterNd", b.expand(taken, 1), ones, b.shape(own))]

    _, votes = b.loop([0, b.zeros_like(ranks)], lambda b, v: b.op("Less", v[0], b.capture(count)), one_class)
    is_kept = b.concat([b.op("Slice", b.reshape(votes, [-1]), [1], [-1]) > 0, [True]])
    return b.cast(b.reshape(b.op("Where", is_kept), [-1]), tf.int32)
