"""Patterns that the converter fuses or expands into something that answers differently."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tfrewrite.ir import traits
from tfrewrite.ir.analysis.constants import Constants, as_converted
from tfrewrite.ir.facts import is_static
from tfrewrite.ir.graph import Node, Value
from tfrewrite.passes.repairs.repair_builder import RepairBuilder
from tfrewrite.passes.rule import EDITED, FLOAT32, RuleSet, Stage

RULES = RuleSet()

_FUSED_EPSILON = np.float32(1e-12)
_STAND_INS = (b"TFLite_Detection_PostProcess", b"tftext:", b"tfl_fusable_op")
"""Functions with these marks exist to become a custom op, and their bodies may compute nothing."""


@RULES.add(
    *traits.CALLS,
    action="kept its own body, in place of the converter's fused op",
    when="Its function is marked `_implements`, as padded suppression is. Not where it only stands in for a custom "
    "op, or becomes one that `--allow_ops` names.",
    stage=Stage.BEFORE_LISTS,
)
def drop_implements(b: RepairBuilder, node: Node, *_: Value) -> Any:
    if not node.bodies or not node.bodies[0].has_attr("_implements"):
        return None
    mark = node.bodies[0].proto.attr["_implements"].SerializeToString()
    if any(name in mark for name in (*_STAND_INS, *map(str.encode, b.context.options.allow_ops))):
        return None
    node.bodies[0].dropped_attrs.update(("_implements", "_reference"))
    node.drop_attr("_implements")
    return EDITED


@RULES.add(
    "Sum",
    action="kept from being fused into L2_NORMALIZATION",
    when="It normalizes over all axes, or with another epsilon than 1e-12. The builtin takes the last axis and 1e-12.",
    types=FLOAT32,
)
def l2_norm(b: RepairBuilder, node: Node, squares: Value, axes: Value) -> Any:
    square, users = as_converted(squares).node, list(node.outputs[0].users)
    if square.op != "Square" or not any(user.op in ("Maximum", "Rsqrt", "Sqrt") for user in users):
        return None
    floors = [
        b.known(value) for user in users if user.op == "Maximum" for value in user.inputs if value.node is not node
    ]
    listed = np.ravel(b.known(axes)).tolist()
    is_last_axis = node.attr("keep_dims") and listed in ([-1], [(squares.rank or 0) - 1])
    if is_last_axis and floors and all(np.array_equal(floor, _FUSED_EPSILON) for floor in floors):
        return None
    inside = b.inside(square.body)
    square.replace_with([inside.mul(square.inputs[0], square.inputs[0])])
    return EDITED


def is_in_fused_l2_norm(node: Node, constants: Constants) -> bool:
    """Whether it is the Maximum or the root of a norm that `l2_norm` has left to L2_NORMALIZATION."""
    floor = node if node.op == "Maximum" else node.inputs[0].node
    if floor.op != "Maximum" or (total := floor.inputs[0].node).op != "Sum":
        return False
    epsilon = constants.array(floor.inputs[1])
    is_fused_epsilon = epsilon is not None and np.array_equal(epsilon, _FUSED_EPSILON)
    return is_fused_epsilon and as_converted(total.inputs[0]).node.op == "Square"


@RULES.add(
    *("MatMul", "BatchMatMulV2"),
    action="made the one-element shift before it a scalar",
    when="A constant of one element is added to its input. The converter takes that for a whole row.",
    types=FLOAT32,
)
def shifted_product(b: RepairBuilder, node: Node, x: Value, _: Value) -> Any:
    edited = None
    while (step := as_converted(x).node).op in ("Add", "AddV2", "Sub", "Mul", "RealDiv"):
        constants = [place for place, value in enumerate(step.inputs) if b.folding.likely.includes(value)]
        if len(constants) != 1:
            break
        shift, x = step.inputs[constants[0]], step.inputs[1 - constants[0]]
        is_one_element = shift.rank and is_static(shift.shape) and math.prod(shift.shape) == 1  # type: ignore[arg-type]
        if step.op in ("Add", "AddV2", "Sub") and is_one_element and (x.rank or 0) >= (shift.rank or 0):
            step.set_input(constants[0], b.inside(step.body).reshape(shift, []))
            edited = EDITED
    return edited


@RULES.add(
    *("DivNoNan", "MulNoNan"),
    action="replaced by the plain op and SelectV2",
    when="Its operands may broadcast. The converter's own expansion gets that wrong.",
    error=2e-7,
    types=FLOAT32,
)
def unless_zero(b: RepairBuilder, node: Node, x: Value, y: Value) -> Value | None:
    if is_static(x.shape) and x.shape == y.shape:
        return None
    return b.select(b.op("Equal", y, 0), 0, x / y if node.op == "DivNoNan" else x * y)
