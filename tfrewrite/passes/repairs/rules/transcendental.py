"""Trigonometric, hyperbolic and logarithmic functions."""

from __future__ import annotations

import math
from typing import Any

import tensorflow as tf

from tfrewrite.ir.graph import Node, Value
from tfrewrite.ops import Tensor, angles
from tfrewrite.ops.floats import is_finite, is_number, polynomial, with_sign_of
from tfrewrite.passes.repairs.repair_builder import RepairBuilder, have_one_shape
from tfrewrite.passes.rule import EDITED, FLOAT32, RuleSet

RULES = RuleSet(guarded=True)

_FORMULA: dict[str, Any] = {"types": FLOAT32, "traced": True}
_LARGE = 4096.0
"""Above this, x * x + 1 is x * x in float32."""


@RULES.add(
    "Log1p",
    "Expm1",
    action="replaced by a form that keeps small values",
    when="The converter's own are `log(1 + x)` and `exp(x) - 1`. Not in an integer model.",
    error=5e-6,
    types=FLOAT32,
)
def log1p_or_expm1(b: RepairBuilder, node: Node, x: Value) -> Any:
    return b.trace(_log1p if node.op == "Log1p" else _expm1, x) if b.context.minds_float_edges else None


def _finite_log1p(x: Tensor) -> Tensor:
    return tf.where(tf.abs(x) < 0.03, x * polynomial(x, [1, -1 / 2, 1 / 3, -1 / 4]), tf.math.log(1 + x))


def _log1p(x: Tensor) -> Tensor:
    return tf.where(is_finite(x) | (x < 0), _finite_log1p(x), x)  # without XNNPACK, 1 + x is never infinite


def _expm1(x: Tensor) -> Tensor:
    return tf.tanh(x * 0.5) * (tf.exp(x) + 1)


@RULES.add(
    "Softplus",
    action="replaced by a form that does not overflow",
    when="The converter's own overflows from about 88 on. Not when only `Tanh` reads it, as in Mish.",
    error=5e-7,
    guarded=False,  # its Exp and Log get ordinary numbers, and the ReLU keeps a NaN
    only_if=lambda node: any(user.op != "Tanh" for user in node.outputs[0].users),  # that is 1 long before
    **_FORMULA,
)
def softplus(x: Tensor) -> Tensor:
    return tf.nn.relu(x) + _finite_log1p(tf.exp(-tf.abs(x)))


@RULES.add("IsInf", action="replaced by IsFinite", when="The converter's own is always false.", **_FORMULA)
def is_inf(x: Tensor) -> Tensor:
    return tf.not_equal(tf.math.is_finite(x), is_number(x))


def _other_leg(x: Tensor) -> Tensor:
    return tf.sqrt((1 - x) * (x + 1))


@RULES.add("Acos", action="replaced by Atan2", error=5e-7, **_FORMULA)
def acos(x: Tensor) -> Tensor:
    return tf.atan2(_other_leg(x), x)


@RULES.add("Asin", action="replaced by Atan2", error=5e-7, **_FORMULA)
def asin(x: Tensor) -> Tensor:
    return tf.atan2(x, _other_leg(x))


@RULES.add("Atan", action="replaced by Atan2", error=5e-7, **_FORMULA)
def atan(x: Tensor) -> Tensor:
    return tf.atan2(x, tf.fill(tf.shape(x), 1.0))


@RULES.add(
    "Atan2",
    action="gave its operands one shape",
    when="Its operands may differ in shape: the builtin does not broadcast.",
    types=FLOAT32,
)
def atan2(b: RepairBuilder, node: Node, y: Value, x: Value) -> Any:
    if have_one_shape(y, x):
        return None
    node.set_inputs(b.broadcast(y, x))
    return EDITED


@RULES.add("Tan", action="replaced by Sin over Cos", error=2e-6, types=FLOAT32)
def tan(b: RepairBuilder, node: Node, x: Value) -> Any:
    """The sines of TFLite Micro are exact, and those of an integer model are tables."""
    if b.context.can.has("BITCAST") and b.context.minds_float_edges:
        return b.trace(_tan, x)
    return b.op("Sin", x) / b.op("Cos", x)


def _tan(x: Tensor) -> Tensor:
    """Near a pole XNNPACK's cosine has few digits, so it is taken as the sine of the exact distance to that pole."""
    doubled = angles.turns(x) * 2  # half a turn overflows away
    to_pole = tf.int64.max - tf.maximum(doubled, -1 - doubled)
    sine, cosine = (tf.sin(tf.clip_by_value(angles.radians(each) * 0.5, -2, 2)) for each in (doubled, to_pole))
    return tf.where(tf.abs(x) < 2.0**-12, x, tf.where(is_finite(x), sine / cosine, math.nan))


# Just below overflow, TensorFlow's own kernel is 6e-6 off on some CPUs.
@RULES.add("Cosh", "Sinh", action="replaced by Exp", error=2e-5, **_FORMULA)
def cosh_or_sinh(x: Tensor, *, op: str) -> Tensor:
    root = tf.exp(tf.abs(x) * 0.5)  # exp(|x|) would overflow before the result does
    cosh = root * 0.5 * root + 0.5 / (root * root)
    return cosh if op == "Cosh" else cosh * tf.tanh(x)


def _unless_large(x: Tensor, result: Tensor) -> Tensor:
    return tf.where(x < _LARGE, result, tf.math.log(x) + math.log(2))


@RULES.add("Asinh", action="replaced by Log", error=1e-6, **_FORMULA)
def asinh(x: Tensor) -> Tensor:
    size, square = tf.abs(x), x * x
    result = _unless_large(size, _finite_log1p(size + square / (tf.sqrt(square + 1) + 1)))
    return tf.where(is_finite(x), with_sign_of(x, result), x)


@RULES.add("Acosh", action="replaced by Log", error=1e-6, **_FORMULA)
def acosh(x: Tensor) -> Tensor:
    result = _unless_large(x, _finite_log1p((x - 1) + tf.sqrt((x - 1) * (x + 1))))
    return tf.where(x < 1, math.nan, tf.where(is_finite(x), result, x))


@RULES.add("Atanh", action="replaced by Log", error=1e-6, **_FORMULA)
def atanh(x: Tensor) -> Tensor:
    size = tf.abs(x)
    inside = _finite_log1p(2 * size / (1 - size)) * 0.5
    return with_sign_of(x, tf.where(size < 1, inside, tf.where(tf.equal(size, 1), math.inf, math.nan)))


@RULES.add("Lgamma", action="replaced by Stirling's series", error=1e-5, **_FORMULA)
def lgamma(x: Tensor) -> Tensor:
    """The converter's own gives NaN for infinity, and is empty if the shape is dynamic."""
    size = tf.abs(x)
    is_small = size < 3  # then move up by 3, where the series is good
    z = tf.where(is_small, size + 3, size)
    steps = tf.where(is_small, size * polynomial(size, [2, 3, 1]), 1.0)
    series = polynomial(1 / (z * z), [1 / 12, -1 / 360, 1 / 1260]) / z
    positive = (z - 0.5) * (tf.math.log(z) - 1) + (series + (math.log(2 * math.pi) / 2 - 0.5)) - tf.math.log(steps)
    sine = tf.sin(tf.minimum(tf.abs(x - tf.round(x)), 0.5) * math.pi)
    reflected = math.log(math.pi) - positive - tf.math.log(size) - tf.math.log(sine)
    return tf.where(is_finite(x), tf.where(x > 0, positive, tf.where(sine > 0, reflected, math.inf)), size)
