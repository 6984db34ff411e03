"""Guards for XNNPACK, LiteRT's default on a CPU. Its quick formulas go wrong on NaN, infinity or vast numbers.

Each fires only where its operand [may hold such a value](repairs.md#nan-infinity-and-magnitude).
"""

from __future__ import annotations

import math
from typing import Any

import tensorflow as tf

from tfrewrite.ir.analysis.bounds import SMALL, FloatBounds
from tfrewrite.ir.graph import Node
from tfrewrite.ops import angles
from tfrewrite.ops.floats import as_float, is_finite, is_number
from tfrewrite.passes.litert.fusions import is_in_fused_l2_norm
from tfrewrite.passes.rule import FLOAT32, RuleSet

RULES = RuleSet()

_GUARD: dict[str, Any] = {"types": FLOAT32, "traced": True}
# Every constant here fits float16, to which `--quantize=float16` rounds it.
_LARGE_ANGLE = 2.0**15
_SATURATED = 128


def _may_be_nan(node: Node, bounds: FloatBounds) -> bool:
    return bounds.of(node.inputs[0]).may_be_nan


def _may_be_vast(node: Node, bounds: FloatBounds) -> bool:
    return bounds.of(node.inputs[0]).may_be_vast


def _may_be_anything(node: Node, bounds: FloatBounds) -> bool:
    operand = bounds.of(node.inputs[0])
    return operand.may_be_nan or operand._replace(low=0).may_be_vast


@RULES.add(
    "Exp",
    action="guarded against NaN and early overflow",
    when="It gives 0 for NaN, and infinity from 88.4 on.",
    error=5e-6,
    needed_if=_may_be_anything,
    **_GUARD,
)
def exp(x: Any) -> Any:
    return tf.where(is_number(x), tf.square(tf.exp(x * 0.5)), x)


@RULES.add(
    "Log",
    action="guarded against NaN, infinity and vast numbers",
    when="It gives infinity from 2.4e38 on, and without AVX-512 about 88 for NaN and infinity.",
    error=5e-7,
    needed_if=_may_be_anything,
    **_GUARD,
)
def log(x: Any) -> Any:
    result = tf.math.log(x)
    result = tf.where(result > 80, tf.math.log(x * 0.25) + math.log(4), result)
    return tf.where(is_finite(x) | (x < 0), result, x)


@RULES.add("Selu", action="guarded against NaN", when="It gives -1.76 for NaN.", needed_if=_may_be_nan, **_GUARD)
def selu(x: Any) -> Any:
    return tf.where(is_number(x), tf.nn.selu(x), x)


@RULES.add(
    "Sigmoid",
    action="guarded against vast numbers",
    when="With AVX-512 it gives NaN from 5e26 on.",
    error=5e-7,
    needed_if=_may_be_vast,
    **_GUARD,
)
def sigmoid(x: Any) -> Any:
    return tf.where(tf.abs(x) > _SATURATED, as_float(x > 0), tf.sigmoid(x))


@RULES.add(
    "Sqrt",
    "Rsqrt",
    action="guarded against vast numbers",
    when="They are half too large from 8.5e37 on, and Rsqrt gives NaN for -0.",
    error=5e-7,
    needed_if=lambda node, bounds: _may_be_vast(node, bounds) and not is_in_fused_l2_norm(node, bounds.constants),
    **_GUARD,
)
def square_root(x: Any, *, op: str) -> Any:
    is_large = (x > 4) & is_finite(x)
    inner = tf.where(is_large, x * 0.25, x)
    if op == "Sqrt":
        return tf.where(is_large, tf.sqrt(inner) * 2, tf.sqrt(inner))
    return tf.where(is_large, tf.math.rsqrt(inner) * 0.5, tf.where(tf.equal(x, 0), 1 / x, tf.math.rsqrt(inner)))


@RULES.add(
    "Pow",
    action="guarded against vast numbers",
    when="With one exponent, it is a root for ±0.5, and stops at the largest float for a whole number.",
    error=1e-6,
    only_if=lambda node: all(size in (1, None) for size in node.inputs[1].shape or ()),
    needed_if=_may_be_vast,
    **_GUARD,
)
def pow_(x: Any, exponent: Any) -> Any:
    known = tf.get_static_value(exponent)
    if known is not None and known.shape == () and abs(known) == 0.5:
        base = tf.where(is_finite(x) & (x < 0), x, tf.abs(x))  # unlike a root, it takes -0 and minus infinity
        return square_root(base, op="Sqrt" if known > 0 else "Rsqrt")
    if known is not None and (known.item() < 3 or known.item() % 1):
        return None
    result = tf.pow(x, exponent)
    beyond = result * (1 + 2.0**-23)
    return tf.where(is_finite(beyond) | tf.equal(exponent, 1), result, beyond)


@RULES.add(
    "Sin",
    "Cos",
    action="guarded against large angles",
    when="They lose digits from 500,000 on, and leave -1 to 1 for an angle such as a Unix time.",
    error=1e-6,
    needed_if=lambda node, bounds: bounds.of(node.inputs[0]).size > SMALL,
    **_GUARD,
)
def sine_or_cosine(x: Any, *, op: str) -> Any:
    reduced = tf.where((tf.abs(x) > _LARGE_ANGLE) & is_finite(x), angles.radians(angles.turns(x)), x)
    return tf.sin(reduced) if op == "Sin" else tf.cos(reduced)
