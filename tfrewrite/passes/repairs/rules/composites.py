"""Ops that are a few builtins by definition."""

from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow as tf

from tfrewrite.ir.builder import Operand
from tfrewrite.ir.facts import is_static
from tfrewrite.ir.graph import Node, Value
from tfrewrite.passes.repairs.building import RepairBuilder
from tfrewrite.passes.rule import FLOAT32, Declined, RuleSet

RULES = RuleSet()

_NUMBERS = (tf.float32, tf.int32, tf.int64)


@RULES.add("ClipByValue", action="replaced by Minimum and Maximum", when="The shape is dynamic.", types=_NUMBERS)
def clip_by_value(b: RepairBuilder, node: Node, x: Value, low: Value, high: Value) -> Value | None:
    return None if is_static(x.shape) else b.clip(x, low, high)


@RULES.add("ApproximateEqual", action="replaced by Sub, Abs and Less", types=FLOAT32)
def approximate_equal(b: RepairBuilder, node: Node, x: Value, y: Value) -> Value:
    return b.less(b.abs(b.sub(x, y)), node.attr("tolerance"))


@RULES.add("EuclideanNorm", action="replaced by Sum and Sqrt", error=1e-6, types=FLOAT32)
def euclidean_norm(b: RepairBuilder, node: Node, x: Value, axes: Value) -> Value:
    return b.op("Sqrt", b.op("Sum", b.square(x), b.cast(axes, tf.int32), keep_dims=node.attr("keep_dims")))


@RULES.add("Cross", action="replaced by Gather, Mul and Sub", error=1e-6, types=FLOAT32)
def cross(b: RepairBuilder, node: Node, x: Value, y: Value) -> Value:
    def term(first: Value, second: Value) -> Value:
        return b.mul(b.gather(first, [1, 2, 0], -1), b.gather(second, [2, 0, 1], -1))

    return b.sub(term(x, y), term(y, x))


@RULES.add(
    "MatrixDiagPart", "MatrixDiagPartV2", "MatrixDiagPartV3", action="replaced by Gather", when="One constant diagonal"
)
def diagonal(b: RepairBuilder, node: Node, x: Value, *band: Value) -> Value:
    offsets = set(np.ravel(b.required(band[0], "diagonal")).tolist()) if band else {0}
    if len(offsets) > 1:
        raise Declined("it takes several diagonals")
    (offset,), (*batch, rows, columns) = offsets, b.sizes(x)
    top, left = max(-offset, 0), max(offset, 0)
    steps = b.range(b.minimum(b.sub(rows, top), b.sub(columns, left)))
    places = b.add(b.mul(b.add(steps, top), columns), b.add(steps, left))
    return b.gather(b.reshape(x, [*batch, b.mul(rows, columns)]), places, len(batch))


@RULES.add(
    "Cumprod",
    action="replaced by a loop of log2(n) products",
    when="The axis must be constant.",
    error=1e-5,
    types=FLOAT32,
)
def cumulative_product(b: RepairBuilder, node: Node, x: Value, axis_value: Value) -> Value:
    sizes = b.sizes(x)
    axis = b.required(axis_value, "axis") % len(sizes)
    length = b.tensor(sizes[axis])
    places, direction = b.range(length), 1 if node.attr("reverse") else -1

    def shifted(b: Any, x: Value, distance: Operand) -> Value:
        """Each entry's predecessor at this distance, or 1."""
        wanted = b.add(b.capture(places), b.mul(distance, direction))
        sources = b.clip(wanted, 0, b.sub(b.capture(length), 1))
        exists = b.reshape(b.op("Equal", wanted, sources), [-1] + [1] * (len(sizes) - axis - 1))
        return b.select(exists, b.gather(x, sources, axis), 1.0)

    _, result = b.loop(
        [1, shifted(b, x, 1) if node.attr("exclusive") else x],
        lambda test, now: test.op("Less", now[0], test.capture(length)),
        lambda step, now: [step.mul(now[0], 2), step.mul(now[1], shifted(step, now[1], now[0]))],
    )
    return b.reshape(result, sizes)
