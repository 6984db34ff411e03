"""Erf and Erfc. In a GELU they stay, spelled so that the converter makes one builtin of the whole."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from tfrewrite.ir.graph import Node, Value
from tfrewrite.passes.repairs.building import RepairBuilder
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


class _Gelu(NamedTuple):
    x: Value
    result: Node
    is_fused: bool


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
    if gelu is None or gelu.is_fused:
        return None
    erf = b.op("Erf", b.mul(gelu.x, _ROOT_HALF))
    gelu.result.replace_with([b.mul(b.mul(gelu.x, 0.5), b.add(erf, 1))])
    return EDITED


@RULES.add("Erf", action="replaced by Tanh of a polynomial", when="Outside a GELU", error=1e-6, types=FLOAT32)
def erf(b: RepairBuilder, node: Node, x: Value) -> Value | None:
    return None if _gelu_around(b, node) else b.op("Tanh", b.mul(x, b.polynomial(b.square(x), _ERF)))


@RULES.add("Erfc", action="replaced by Exp of a polynomial", when="Outside a GELU", error=2e-6, types=FLOAT32)
def erfc(b: RepairBuilder, node: Node, x: Value) -> Value | None:
    if _gelu_around(b, node):
        return None
    t = b.div(2, b.add(b.abs(x), 2))
    tail = b.mul(t, b.op("Exp", b.sub(b.polynomial(t, _ERFC), b.square(x))))
    return b.select(b.less(x, 0), b.sub(2, tail), tail)


def _gelu_around(b: RepairBuilder, node: Node) -> _Gelu | None:
    """Finds x * 0.5 * (1 + erf(x / sqrt 2)) or x * 0.5 * erfc(-x / sqrt 2), with the factors in any order."""
    x, scale, is_plain = _scaled(b, node.inputs[0])
    factor = node.outputs[0]
    if node.op == "Erf":
        total, one = _only_use(factor, "AddV2", "Add")
        if total is None or _scalar(b, one) != 1:
            return None
        factor = total.outputs[0]
    wanted = _ROOT_HALF if node.op == "Erf" else -_ROOT_HALF
    product, other = _only_use(factor, "Mul")
    if product is None or abs(scale - wanted) > 2e-7:
        return None
    halves = (each for user in x.users for each in user.outputs if each.users and _is_half_of(b, each, x))
    if any(half is not other or len(half.users) > 1 for half in halves):
        return None  # the converter merges equal ops, and then finds the half in use elsewhere
    if _is_half_of(b, other, x):
        is_fused = is_plain and scale == wanted and other is product.inputs[0]
        return None if _is_clipped(product) else _Gelu(x, product, is_fused)
    outer, last = _only_use(product.outputs[0], "Mul")
    if outer and any(first is x and _scalar(b, second) == 0.5 for first, second in ((other, last), (last, other))):
        return None if _is_clipped(outer) else _Gelu(x, outer, False)
    return None


def _is_clipped(node: Node) -> bool:
    """The converter fuses a ReLU into the last product first, and then finds no GELU."""
    return any(
        user.op in ("Relu", "Relu6", "Maximum", "Minimum", "ClipByValue")
        or (user.op == "Identity" and _is_clipped(user))
        for user in node.outputs[0].users
    )


def _scalar(b: RepairBuilder, value: Value) -> Any:
    return b.known(value) if value.shape == () else None


def _only_use(value: Value, *ops: str) -> tuple[Node | None, Value]:
    """The one node that reads the value, if it is one of these binary ops, and its other operand."""
    user = next(iter(value.users), None)
    if user is None or user.op not in ops or sum(value.users.values()) != 1 or user.controls:
        return None, value
    return user, user.inputs[user.inputs[0] is value]


def _scaled(b: RepairBuilder, value: Value) -> tuple[Value, Any, bool]:
    """`value` as x times a number, and whether the converter sees it so."""
    node, scale = value.node, np.float32(1)
    is_plain = len(value.users) == 1
    if node.op in ("Mul", "RealDiv", "Div"):
        for place in (1, 0) if node.op == "Mul" else (1,):
            if number := _scalar(b, node.inputs[place]):
                value, scale = node.inputs[1 - place], number if node.op == "Mul" else scale / number
                break
    if scale > 0 and value.node.op == "Neg" and any(user.op == "Erfc" for user in node.outputs[0].users):
        is_negated = value.node.inputs[0].node.op == "Neg"  # two in a row cancel
        return value.node.inputs[0], -scale, is_plain and len(value.users) == 1 and not is_negated
    return value, scale, is_plain and bool(scale > 0)


def _is_half_of(b: RepairBuilder, value: Value, x: Value) -> bool:
    inputs = value.node.inputs
    return value.node.op == "Mul" and x in inputs and _scalar(b, inputs[inputs[0] is x]) == 0.5
