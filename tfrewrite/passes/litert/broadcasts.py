"""Simplifications by which the converter loses a size, or makes an op that it then rejects."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import tensorflow as tf

from tfrewrite.ir.analysis.constants import as_converted
from tfrewrite.ir.facts import is_static
from tfrewrite.ir.graph import Node, Value
from tfrewrite.passes.repairs.repair_builder import RepairBuilder
from tfrewrite.passes.rule import EDITED, RuleSet, Stage

RULES = RuleSet()


@RULES.add(
    "Tile",
    action="followed by a Reshape that keeps it",
    when="It repeats an axis of unknown size. The converter takes that for a broadcast, and may drop it.",
    stage=Stage.LAST,
)
def tile_of_unknown_size(b: RepairBuilder, node: Node, x: Value, multiples: Value) -> Value | None:
    counts = b.folding.likely.array(multiples)
    if counts is None or all(user.op == "Reshape" for user in node.outputs[0].users):
        return None
    if all(size is not None or count == 1 for size, count in zip(x.shape or [None] * len(counts), counts)):
        return None
    factors = b.cast(multiples, tf.int32)
    sizes = [size * b.gather(factors, axis) for axis, size in enumerate(b.sizes(x, len(counts)))]
    return b.reshape(b.like(node, node.inputs)[0], sizes)


@RULES.add(
    *("Maximum", "Minimum"),
    action="broadcast its result, and not its bound",
    when="A bound of 0, 1, -1 or 6 throughout may broadcast the other operand. The converter makes a RELU of that.",
    types=(tf.float32,),
    stage=Stage.LAST,
)
def broadcasting_bound(b: RepairBuilder, node: Node, *operands: Value) -> Value | None:
    for bound, x in (operands, operands[::-1]):
        if bound.shape == () or (x.fact.dims is not None and x.fact.dims == node.outputs[0].fact.dims):
            continue
        if _folds_to_a_relu_bound(b, bound):
            shape = b.op("BroadcastArgs", b.shape(x), b.shape(bound))
            return b.op("BroadcastTo", b.op(node.op, x, b.gather(b.reshape(bound, [-1]), 0)), shape)
    return None


def _folds_to_a_relu_bound(b: RepairBuilder, bound: Value) -> bool:
    if (array := b.folding.likely.array(bound)) is not None:
        return bool(array.size and np.ptp(array) == 0 and array.flat[0] in (0, 1, -1, 6))
    product = as_converted(bound).node
    factors = map(b.folding.likely.array, product.inputs if product.op == "Mul" and is_static(bound.shape) else ())
    return any(factor is not None and factor.size and not factor.any() for factor in factors)


@RULES.add(
    *("Add", "AddV2", "Sub", "Mul", "RealDiv"),
    action="kept the Reshape before it in place",
    when="A constant broadcasts what a Reshape gives. The converter moves that Reshape behind it, with its old size.",
    types=(tf.float32,),
    stage=Stage.LAST,
)
def broadcast_after_reshape(b: RepairBuilder, node: Node, *operands: Value) -> Any:
    result = node.outputs[0].shape
    for place, x in enumerate(operands):
        if as_converted(x).node.op == "Reshape" and is_static(x.shape) and is_static(result):
            grows = math.prod(result) > math.prod(x.shape) > 1  # type: ignore[arg-type]
            if grows and b.folding.likely.includes(operands[1 - place]) and not b.folding.likely.includes(x):
                node.set_input(place, b.maximum(x, x))
                return EDITED
    return None


@RULES.add(
    "Squeeze",
    action="replaced by Reshape",
    when="It follows a Transpose, and a size is unknown. The converter swaps the two and loses the axes.",
    stage=Stage.LAST,
)
def squeeze_after_transpose(b: RepairBuilder, node: Node, x: Value) -> Value | None:
    if x.rank is None or is_static(x.shape) or as_converted(x).node.op != "Transpose" or not node.attr("squeeze_dims"):
        return None
    dropped = {axis % x.rank for axis in node.attr("squeeze_dims")}
    return b.reshape(x, [size for axis, size in enumerate(b.dims(x)) if axis not in dropped])


@RULES.add(
    *("Less", "LessEqual", "Greater", "GreaterEqual"),
    action="kept the Cast from bool before it in place",
    when="It compares such a Cast with 0. The converter folds that to a ZEROS_LIKE of bools, which it lacks.",
    types=(tf.float32, tf.int32, tf.int64),
    stage=Stage.LAST,
)
def sign_of_a_bool(b: RepairBuilder, node: Node, *operands: Value) -> Any:
    place = int(node.op in ("Greater", "LessEqual"))  # the side that would have to be negative
    x, cast = operands[place], as_converted(operands[place]).node
    if cast.op != "Cast" or cast.inputs[0].dtype != tf.bool:
        return None
    if (other := b.folding.likely.array(operands[1 - place])) is None or other.any():
        return None
    node.set_input(place, b.maximum(x, x))
    return EDITED
