"""QuantizeAndDequantize. The converter makes a FakeQuant of it, which picks another grid."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from tfrewrite.ir.graph import Node, Value
from tfrewrite.ops import Tensor
from tfrewrite.ops.control import failing_if
from tfrewrite.ops.floats import as_float, divide
from tfrewrite.passes.repairs.repair_builder import LARGEST, RepairBuilder
from tfrewrite.passes.rule import FLOAT32, RuleSet
from tfrewrite.support.diagnostics import Declined

RULES = RuleSet()


def _other_axes(x: Any, axis: int) -> list[int] | None:
    """None stands for all, which an axis of -1 asks for."""
    if axis != -1 and x.shape.rank is None:
        raise Declined("the rank of its input is unknown")
    return None if axis == -1 else [each for each in range(x.shape.rank) if each != axis]


def _aligned(limit: Tensor, x: Tensor, axis: int) -> Tensor:
    return limit if _other_axes(x, axis) is None else tf.reshape(limit, [-1] + [1] * (x.shape.rank - axis - 1))


def _snapped(x: Tensor, low: Tensor, high: Tensor, bits: Tensor, **attrs: Any) -> Tensor:
    axis = -1 if attrs["axis"] is None else attrs["axis"]
    if attrs["range_given"]:
        known = [tf.get_static_value(each) for each in (low, high)]
        if known[0] is None or known[1] is None or (known[0] > known[1]).any():
            low = failing_if(low > high, low)
    else:
        low, high = tf.reduce_min(x, _other_axes(x, axis)), tf.reduce_max(x, _other_axes(x, axis))
    low, high = _aligned(low, x, axis), _aligned(high, x, axis)
    levels = tf.pow(2.0, as_float(bits))
    first, last = (
        (int(bool(attrs["narrow_range"])) - levels / 2, levels / 2 - 1) if attrs["signed_input"] else (0.0, levels - 1)
    )
    first, last = tf.fill(tf.shape(low), first), tf.fill(tf.shape(high), last)
    # The side that needs the coarser grid keeps its limit.
    low_scale = tf.where((first < 0) & (low < 0), divide(first, low), LARGEST)
    high_scale = tf.where((last > 0) & (high > 0), divide(last, high), LARGEST)
    is_low = low_scale < high_scale
    step = divide(tf.where(is_low, low, high), tf.where(is_low, first, last))
    if attrs["range_given"]:
        low, high = tf.where(is_low, low, first * step), tf.where(is_low, last * step, high)
        x = tf.where(x > high, high, x)
        x = tf.where(x < low, low, x)
    scaled = x * tf.minimum(low_scale, high_scale)
    return (tf.floor(scaled + 0.5) if attrs["round_mode"] == "HALF_UP" else tf.round(scaled)) * step


@RULES.add(
    *(f"QuantizeAndDequantize{version}" for version in ("", "V2", "V3", "V4")),
    action="replaced by Mul, Round and Mul",
    when="The converter's own form rounds to other values.",
    error=3e-7,
    types=FLOAT32,
)
def quantize_and_dequantize(b: RepairBuilder, node: Node, x: Value, *given: Value) -> Any:
    limits = given[:2] or [b.float(node.attr(name)) for name in ("input_min", "input_max")]
    bits = given[2] if len(given) == 3 else b.constant(node.attr("num_bits"))
    names = "axis", "range_given", "signed_input", "narrow_range", "round_mode"
    return b.trace(_snapped, x, *limits, bits, **{name: node.attr(name) for name in names})


@RULES.add("QuantizeAndDequantizeV4Grad", action="replaced by a mask", types=FLOAT32, traced=True)
def quantize_and_dequantize_v4_grad(gradient: Tensor, x: Tensor, low: Tensor, high: Tensor, *, axis: int) -> Tensor:
    is_inside = (x >= _aligned(low, x, axis)) & (x <= _aligned(high, x, axis))
    return gradient * as_float(is_inside), tf.fill(tf.shape(low), 0.0), tf.fill(tf.shape(high), 0.0)
