"""Guards for the builtins and simplifications that lose a NaN or an infinity, with or without XNNPACK.

Each fires only where an operand [may hold such a value](repairs.md#nan-infinity-and-magnitude).
"""

from __future__ import annotations

import math
from typing import Any

import tensorflow as tf

from tfrewrite.ir.analysis.bounds import Bounds, FloatBounds
from tfrewrite.ir.analysis.constants import as_converted
from tfrewrite.ir.facts import is_static
from tfrewrite.ir.graph import Node, Value
from tfrewrite.ops import indexing as ix
from tfrewrite.ops.floats import as_float, is_number
from tfrewrite.passes.litert.fusions import is_in_fused_l2_norm
from tfrewrite.passes.repairs.repair_builder import RepairBuilder
from tfrewrite.passes.rule import FLOAT32, RuleSet

RULES = RuleSet()

_GUARD: dict[str, Any] = {"types": FLOAT32, "traced": True}
_KEEPS_NAN = "guarded against NaN"


def _may_be_nan(node: Node, bounds: FloatBounds) -> bool:
    return bounds.of(node.inputs[0]).may_be_nan


def _may_lose_nan(node: Node, bounds: FloatBounds) -> bool:
    """Not for a RELU. Nor for a clipped input of a network: that may be large, and XNNPACK keeps its NaN."""
    operands = [bounds.of(each) for each in node.inputs]
    if not any(each.may_be_nan for each in operands) or is_in_fused_l2_norm(node, bounds.constants):
        return False
    limits = [found for each, found in zip(node.inputs, operands) if each.rank == 0 and bounds.constants.includes(each)]
    is_relu = node.op == "Maximum" and Bounds(0, 0) in limits
    return not (is_relu or (limits and bounds.activations.feeds_network(node.outputs[0])))


@RULES.add("Maximum", "Minimum", action=_KEEPS_NAN, when="They may pass over a NaN.", needed_if=_may_lose_nan, **_GUARD)
def maximum_or_minimum(x: Any, y: Any, *, op: str) -> Any:
    result = (tf.maximum if op == "Maximum" else tf.minimum)(x, y)
    for operand in (x, y):
        if (known := tf.get_static_value(operand)) is None or (known != known).any():
            result = tf.where(is_number(operand), result, operand)
    return result


@RULES.add("Max", "Min", action=_KEEPS_NAN, when="They may pass over a NaN.", needed_if=_may_be_nan, **_GUARD)
def max_or_min(x: Any, axes: Any, *, op: str, keep_dims: bool) -> Any:
    result = (tf.reduce_max if op == "Max" else tf.reduce_min)(x, axes, keep_dims)
    return tf.where(tf.reduce_min(as_float(is_number(x)), axes, keep_dims) < 1, math.nan, result)


@RULES.add(
    *("UnsortedSegmentMax", "UnsortedSegmentMin"),
    action=_KEEPS_NAN,
    when="They pass over a NaN.",
    needed_if=_may_be_nan,
    **_GUARD,
)
def unsorted_segment_max_or_min(data: Any, ids: Any, count: Any, *, op: str) -> Any:
    has_nan = ix.combined("Min", as_float(is_number(data)), ids, count) < 1
    return tf.where(has_nan, math.nan, ix.combined(op[-3:], data, ids, count))


def _compared_floats(negation: Node) -> list[Value]:
    source = as_converted(negation.inputs[0]).node
    is_order = source.op in ("Less", "LessEqual", "Greater", "GreaterEqual")
    return [each for each in source.inputs if is_order and each.dtype == tf.float32]


@RULES.add(
    "LogicalNot",
    action="kept apart from its comparison",
    when="The converter turns `not x < y` into `x >= y`, which is false for NaN too.",
    needed_if=lambda node, bounds: any(bounds.of(each).may_be_nan for each in _compared_floats(node)),
    traced=True,
)
def logical_not(x: Any) -> Any:
    return tf.equal(x, False)


def _may_hide_nan(node: Node, bounds: FloatBounds) -> bool:
    if not any(map(bounds.constants.includes, node.inputs)) or bounds.activations.includes(node.outputs[0]):
        return False
    x, y = node.inputs
    return any(
        bounds.constants.includes(zero) and bounds.of(zero) == Bounds(0, 0) and not bounds.of(other).is_ordinary
        for zero, other in ((x, y), (y, x))
    )


@RULES.add(
    "Mul",
    action=_KEEPS_NAN,
    when="A factor is constant zeros, and the shape is static. The converter folds that to zeros, for NaN too.",
    types=FLOAT32,
    only_if=lambda node: is_static(node.outputs[0].shape),
    needed_if=_may_hide_nan,
)
def product_with_zero(b: RepairBuilder, node: Node, x: Value, y: Value) -> Value:
    other = y if b.folding.likely.includes(x) else x
    return b.select(b.op("Equal", other - other, 0), x * y, math.nan)


def _may_divide_by_constant_zero(node: Node, bounds: FloatBounds) -> bool:
    divisor = node.inputs[1]
    if not bounds.constants.includes(divisor) or not bounds.of(divisor).low <= 0 <= bounds.of(divisor).high:
        return False
    array = bounds.constants.array(divisor)
    return array is not None and not array.all()


@RULES.add(
    *("RealDiv", "Div"),
    action="kept its divisor from being inverted",
    when="A constant divisor holds a zero. The converter multiplies by the largest float.",
    types=FLOAT32,
    needed_if=_may_divide_by_constant_zero,
)
def division_by_zero(b: RepairBuilder, node: Node, x: Value, y: Value) -> Value:
    return b.exact_div(x, y)


@RULES.add(
    "IsFinite",
    action="guarded against arithmetic that stops at the largest float",
    when="Without XNNPACK, a sum, product or quotient gives the largest float for an infinity.",
    needed_if=lambda node, bounds: (
        bounds.of(node.inputs[0]).may_be_vast and as_converted(node.inputs[0]).node.op != "Placeholder"
    ),
    **_GUARD,
)
def is_finite(x: Any) -> Any:
    """The sum is whatever the runtime's arithmetic gives for infinity."""
    return tf.abs(x) < tf.abs(x) + math.inf
