"""Trigonometric, hyperbolic and logarithmic functions.

LiteRT turns NaN and infinity into numbers in Exp and Log, so rules that use those put such inputs back.
"""

from __future__ import annotations

import math
from typing import Any

from tfrewrite.ir.facts import is_static
from tfrewrite.ir.graph import Node, Value
from tfrewrite.passes.repairs.building import LARGEST, RepairBuilder, have_one_shape
from tfrewrite.passes.rule import EDITED, FLOAT32, RuleSet

RULES = RuleSet()

# Above this, x * x + 1 is x * x in float32.
_LARGE = 4096.0
# Pi / 2 in pieces so short that their products with a small integer are exact.
_QUARTER_TURN = (201 / 2**7, 2029 / 2**22, 324 / 2**32, math.pi / 2 - 201 / 2**7 - 2029 / 2**22 - 324 / 2**32)


def log1p(b: RepairBuilder, x: Value) -> Value:
    """The converter's own is log(1 + x), which is 0 for small x."""
    series = b.mul(x, b.polynomial(x, [1, -1 / 2, 1 / 3, -1 / 4]))
    return b.select(b.less(b.abs(x), 0.03), series, b.op("Log", b.add(x, 1)))


def _with_sign(b: RepairBuilder, magnitude: Value, x: Value) -> Value:
    return b.select(b.less(x, 0), b.neg(magnitude), magnitude)


def _if_finite(b: RepairBuilder, x: Value, result: Value) -> Value:
    return b.select(b.op("LessEqual", b.abs(x), LARGEST), result, x)


def _other_leg(b: RepairBuilder, x: Value) -> Value:
    return b.op("Sqrt", b.mul(b.sub(1, x), b.add(x, 1)))


@RULES.add(
    "Softplus",
    action="replaced by a form that does not overflow",
    when="It overflows from about 88 on. Not when only `Tanh` reads it, as in Mish.",
    error=5e-7,
    types=FLOAT32,
)
def softplus(b: RepairBuilder, node: Node, x: Value) -> Value | None:
    if all(user.op == "Tanh" for user in node.outputs[0].users):  # Mish: Tanh is 1 long before the overflow
        return None
    return b.add(b.select(b.less(x, 0), 0, x), log1p(b, b.op("Exp", b.neg(b.abs(x)))))


@RULES.add("IsInf", action="replaced by a comparison with the largest float", when="It is always false.", types=FLOAT32)
def is_inf(b: RepairBuilder, node: Node, x: Value) -> Value:
    return b.less(LARGEST, b.abs(x))


@RULES.add("Acos", action="replaced by Atan2", error=5e-7, types=FLOAT32)
def acos(b: RepairBuilder, node: Node, x: Value) -> Value:
    return b.op("Atan2", _other_leg(b, x), x)


@RULES.add("Asin", action="replaced by Atan2", error=5e-7, types=FLOAT32)
def asin(b: RepairBuilder, node: Node, x: Value) -> Value:
    return b.op("Atan2", x, _other_leg(b, x))


@RULES.add("Atan", action="replaced by Atan2", error=5e-7, types=FLOAT32)
def atan(b: RepairBuilder, node: Node, x: Value) -> Value:
    return b.op("Atan2", x, b.op("Fill", b.shape(x), 1.0))


@RULES.add(
    "Atan2",
    action="gave its operands one shape",
    when="Its operands may differ in shape: the builtin does not broadcast.",
    types=FLOAT32,
)
def broadcast_atan2(b: RepairBuilder, node: Node, y: Value, x: Value) -> Any:
    if have_one_shape(y, x):
        return None
    node.set_inputs(b.broadcast(y, x))
    return EDITED


@RULES.add(
    "Tan", action="replaced by Sin over Cos", when="The bound is for angles within ±100.", error=2e-6, types=FLOAT32
)
def tan(b: RepairBuilder, node: Node, x: Value) -> Value:
    """Near a pole LiteRT's cosine has few digits, so the angle is first brought within 45 degrees of zero."""
    quarters = b.op("Round", b.mul(x, 2 / math.pi))
    for piece in _QUARTER_TURN:
        x = b.sub(x, b.mul(quarters, piece))
    sine, cosine = b.op("Sin", x), b.op("Cos", x)
    return b.select(b.op("Equal", b.op("FloorMod", quarters, 2), 0), b.div(sine, cosine), b.neg(b.div(cosine, sine)))


@RULES.add("Cosh", "Sinh", action="replaced by Exp", when="They may overflow from 88 on.", error=1e-5, types=FLOAT32)
def cosh_or_sinh(b: RepairBuilder, node: Node, x: Value) -> Value:
    root = b.op("Exp", b.mul(b.abs(x), 0.5))  # exp(|x|) would overflow before the result does
    cosh = b.add(b.mul(b.mul(root, 0.5), root), b.div(0.5, b.square(root)))
    cosh = b.select(b.op("Equal", x, x), cosh, x)
    return cosh if node.op == "Cosh" else b.mul(cosh, b.op("Tanh", x))


def _unless_large(b: RepairBuilder, x: Value, result: Value) -> Value:
    """LiteRT's Log takes the largest floats for infinite, so it gets a quarter."""
    return b.select(b.less(x, _LARGE), result, b.add(b.op("Log", b.mul(x, 0.25)), math.log(8)))


@RULES.add("Asinh", action="replaced by Log", error=1e-6, types=FLOAT32)
def asinh(b: RepairBuilder, node: Node, x: Value) -> Value:
    size, square = b.abs(x), b.square(x)
    result = log1p(b, b.add(size, b.div(square, b.add(b.op("Sqrt", b.add(square, 1)), 1))))
    return _if_finite(b, x, _with_sign(b, _unless_large(b, size, result), x))


@RULES.add("Acosh", action="replaced by Log", error=1e-6, types=FLOAT32)
def acosh(b: RepairBuilder, node: Node, x: Value) -> Value:
    excess = b.sub(x, 1)
    result = log1p(b, b.add(excess, b.op("Sqrt", b.mul(excess, b.add(x, 1)))))
    return b.select(b.less(x, 1), math.nan, _if_finite(b, x, _unless_large(b, x, result)))


@RULES.add("Atanh", action="replaced by Log", error=1e-6, types=FLOAT32)
def atanh(b: RepairBuilder, node: Node, x: Value) -> Value:
    result = b.mul(b.sub(log1p(b, x), log1p(b, b.neg(x))), 0.5)
    return b.select(b.op("LessEqual", b.abs(x), 1), result, math.nan)


@RULES.add("Lgamma", action="replaced by Stirling's series", when="The shape is dynamic.", error=1e-5, types=FLOAT32)
def lgamma(b: RepairBuilder, node: Node, x: Value) -> Value | None:
    """The converter's own expansion multiplies by zero, which it gets right only for a static shape."""
    if is_static(x.shape):
        return None
    size = b.abs(x)
    is_small = b.less(size, 3)  # then move up by 3, where the series is good
    z = b.select(is_small, b.add(size, 3), size)
    steps = b.select(is_small, b.mul(size, b.polynomial(size, [2, 3, 1])), 1)
    inverse = b.div(1, z)
    series = b.mul(inverse, b.polynomial(b.square(inverse), [1 / 12, -1 / 360, 1 / 1260]))
    main = b.mul(b.sub(z, 0.5), b.sub(b.op("Log", z), 1))
    positive = b.sub(b.add(main, b.add(series, math.log(2 * math.pi) / 2 - 0.5)), b.op("Log", steps))
    sine = b.op("Sin", b.mul(b.abs(b.sub(x, b.op("Round", x))), math.pi))
    unless_pole = b.select(b.less(0, sine), positive, 0)  # or an overflow would cancel the pole's infinity
    reflected = b.sub(b.sub(math.log(math.pi), unless_pole), b.op("Log", b.mul(size, sine)))
    return _if_finite(b, size, b.select(b.less(x, 0), reflected, positive))
