"""The FakeQuant ops that the converter does not turn into quantization, their gradients, and Dequantize."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from tfrewrite.ir.graph import Node, Value
from tfrewrite.ops import Tensor
from tfrewrite.passes.repairs.repair_builder import RepairBuilder
from tfrewrite.passes.rule import RuleSet

RULES = RuleSet()


def _nudged(low: Tensor, high: Tensor, num_bits: int, narrow_range: bool) -> tuple[Tensor, Tensor, Tensor]:
    """The range, moved so that zero is one of its levels, and the step between levels."""
    first, last = float(narrow_range), float(2**num_bits - 1)
    step = (high - low) / tf.where(high == high, last - first, high)  # not a constant, whose reciprocal would round
    zero = tf.floor(tf.clip_by_value(first - low / step, first, last) + 0.5)
    return (first - zero) * step, (last - zero) * step, step


def _is_unset(low: Any, high: Any) -> Any:
    """As the range is before the first step of training."""
    return (low == 0) & (high == 0)


def _quantized(x: Tensor, low: Tensor, high: Tensor, num_bits: int, narrow_range: bool) -> Tensor:
    start, end, step = _nudged(low, high, num_bits, narrow_range)
    levels = tf.floor((tf.maximum(tf.minimum(x, end), start) - start) / step + 0.5) - tf.floor(0.5 - start / step)
    return tf.where(_is_unset(low, high), 0.0, levels * step)


@RULES.add(
    "FakeQuantWithMinMaxVars",
    "FakeQuantWithMinMaxVarsPerChannel",
    action="replaced by Floor",
    when="The range is not constant, or an activation has one for each channel. A tie may round either way.",
    error=1e-6,
)
def fake_quantization(b: RepairBuilder, node: Node, x: Value, low: Value, high: Value) -> list[Value] | None:
    is_constant = b.folding.likely.includes
    if is_constant(low) and is_constant(high) and (node.op == "FakeQuantWithMinMaxVars" or is_constant(x)):
        return None
    return b.trace(_quantized, x, low, high, num_bits=node.attr("num_bits"), narrow_range=node.attr("narrow_range"))


@RULES.add(
    "FakeQuantWithMinMaxVarsGradient",
    "FakeQuantWithMinMaxVarsPerChannelGradient",
    action="replaced by Select and Sum",
    error=1e-6,
    traced=True,
)
def range_gradient(
    gradient: Tensor, x: Tensor, low: Tensor, high: Tensor, *, num_bits: int, narrow_range: bool
) -> Tensor:
    start, end, _ = _nudged(low, high, num_bits, narrow_range)
    is_set = ~_is_unset(low, high)
    is_below, is_above = (x < start) & is_set, (x > end) & is_set
    axes = tf.range(tf.rank(x) - tf.rank(low))
    clipped = [tf.reduce_sum(tf.where(side, gradient, 0.0), axes) for side in (is_below, is_above)]
    return tf.where(is_below | is_above, 0.0, gradient), *clipped


@RULES.add("FakeQuantWithMinMaxArgsGradient", action="replaced by Select")
def fake_quant_with_min_max_args_gradient(b: RepairBuilder, node: Node, gradient: Value, x: Value) -> Value:
    attrs = {name: node.attr(name) for name in ("num_bits", "narrow_range")}
    return b.op("FakeQuantWithMinMaxVarsGradient", gradient, x, node.attr("min"), node.attr("max"), **attrs)


@RULES.add(
    "Dequantize",
    action="replaced by Cast, Mul and Add",
    when="quint8 and one range, in another mode than the `MIN_COMBINED` that the converter knows",
    error=1e-6,
    types=(tf.quint8,),
    only_if=lambda node: node.attr("mode") != "MIN_COMBINED" and node.attr("axis") == -1,
)
def dequantize(b: RepairBuilder, node: Node, x: Value, low: Value, high: Value) -> Value:
    levels, (low, high) = b.float(b.op("Bitcast", x, type=tf.uint8)), (b.reshape(each, []) for each in (low, high))
    if node.attr("mode") == "SCALED":
        return b.cast(levels * (high / tf.uint8.max), node.attr("dtype"))
    step = b.exact_div(high - low, tf.uint8.max)
    below_zero = low / b.select(b.op("Equal", step, 0), 1, step)
    start = b.op("Sign", below_zero) * b.op("Floor", b.abs(below_zero) + 0.5) * step
    result = start + levels * step
    return b.cast(b.select(b.op("Equal", step, 0), low, result), node.attr("dtype"))
