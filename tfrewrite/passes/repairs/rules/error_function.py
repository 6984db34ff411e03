"""Erf and Erfc. In a GELU they stay, spelled so that the converter makes one builtin of the whole."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tfrewrite.ir.graph import Node, Value
from tfrewrite.ir.patterns import Match, Op, Var, match, match_around, product
from tfrewrite.passes.repairs.repair_builder import RepairBuilder
from tfrewrite.passes.rule import EDITED, FLOAT32, RuleSet

RULES = RuleSet(guarded=True)

# Minimax fits for the relative error. The first rises for ever, so its input needs no clamp.
# atanh(erf(x)) / x, in powers of x * x:
_ERF = (1.12837927, 0.102769056, -1.91830563e-4, -6.19784859e-4, 8.76374006e-5, -5.66848725e-6, 1.41852873e-7)
# log(erfc(x) / t) + x * x, in powers of t = 2 / (2 + x):
_ERFC = (
    *(-1.26520398, 0.993215164, 0.437266712, -0.227123243, 0.828391122),
    *(-1.74295899, 1.43759265, -0.535452908, 0.0742732527),
)
_ROOT_HALF = np.float32(math.sqrt(0.5))


_X = Var("x")
_SCALED = _X * math.sqrt(0.5) | _X / math.sqrt(2)
_NEGATED = -_X * math.sqrt(0.5) | -_X / math.sqrt(2)
_ERF_FACTOR = Op("Erf", _SCALED, name="erf") + 1
_GELU = product(_X, 0.5, _ERF_FACTOR | Op("Erfc", _NEGATED | _X * -math.sqrt(0.5) | _X / -math.sqrt(2), name="erf"))
_FUSED_FACTOR = _ERF_FACTOR | Op("Erfc", _NEGATED, name="erf")


@RULES.add(
    "Erf",
    "Erfc",
    action="spelled its GELU as the converter expects",
    when="In a GELU whose spelling the converter does not know, such as BERT's",
    error=2e-6,
    types=FLOAT32,
)
def spell_gelu(b: RepairBuilder, node: Node, _: Value) -> Any:
    gelu = _gelu_around(b, node)
    if gelu is None or _is_fused(b, gelu):
        return None
    x = gelu["x"]
    gelu["root"].node.replace_with([(x * 0.5) * (b.op("Erf", x * _ROOT_HALF) + 1)])
    return EDITED


@RULES.add("Erf", action="replaced by Tanh of a polynomial", when="Outside a GELU", error=1e-6, types=FLOAT32)
def erf(b: RepairBuilder, node: Node, x: Value) -> Value | None:
    return None if _gelu_around(b, node) else b.op("Tanh", x * b.polynomial(b.square(x), _ERF))


@RULES.add("Erfc", action="replaced by Exp of a polynomial", when="Outside a GELU", error=2e-6, types=FLOAT32)
def erfc(b: RepairBuilder, node: Node, x: Value) -> Value | None:
    if _gelu_around(b, node):
        return None
    t = 2 / (b.abs(x) + 2)
    tail = t * b.op("Exp", b.polynomial(t, _ERFC) - b.square(x))
    return b.select(x < 0, 2 - tail, tail)


def _gelu_around(b: RepairBuilder, node: Node) -> Match | None:
    """The GELU that this Erf or Erfc is part of, if the converter can make one builtin of it."""
    gelu = match_around(_GELU, "erf", node, b.known)
    if gelu is None or _is_clipped(gelu["root"].node):
        return None
    # The converter merges equal ops, and would then find x / 2 in use elsewhere.
    halves = (y for user in gelu["x"].users for y in user.outputs if match(_X * 0.5, y, b.known))
    return gelu if all(set(half.users) <= {gelu["root"].node} for half in halves) else None


def _is_fused(b: RepairBuilder, gelu: Match) -> bool:
    """Whether it is spelled as the converter expects. That would merge -x with another, or cancel it with one."""
    (half, factor), x = gelu["root"].node.inputs, gelu["x"]
    if gelu["erf"].node.op == "Erfc" and sum(node.op == "Neg" for node in (x.node, *x.users)) > 1:
        return False
    return bool(match(_X * 0.5, half, b.known) and match(_FUSED_FACTOR, factor, b.known))


def _is_clipped(node: Node) -> bool:
    """The converter fuses a ReLU into the last product first, and then finds no GELU."""
    return any(
        user.op in ("Relu", "Relu6", "Maximum", "Minimum", "ClipByValue")
        or (user.op == "Identity" and _is_clipped(user))
        for user in node.outputs[0].users
    )
