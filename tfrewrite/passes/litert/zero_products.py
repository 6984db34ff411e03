"""The converter folds `x * 0` to an empty tensor, and `x + 0` to `x`, with no regard for dynamic shapes."""

from __future__ import annotations

from typing import Any

from tfrewrite.ir import calls
from tfrewrite.ir.analysis.constants import as_converted
from tfrewrite.ir.facts import is_static
from tfrewrite.ir.graph import Node, Value
from tfrewrite.passes.repairs.repair_builder import RepairBuilder
from tfrewrite.passes.rule import EDITED, RuleSet

RULES = RuleSet()


@RULES.add(
    "Mul",
    "MulNoNan",
    action="gave its constant zero the shape of the result",
    when="A factor is constant zeros, or a variable of zeros that nothing writes, and the shape is dynamic: the "
    "result is empty.",
)
def zero_product(b: RepairBuilder, node: Node, *factors: Value) -> Any:
    """Still a product, which keeps what NaN and infinity do."""
    if is_static(node.outputs[0].shape):
        return None
    for place, zero in enumerate(factors):
        array = b.folding.likely.array(zero)
        if array is not None and not array.any():
            other = b.shape(factors[1 - place])
            shape = other if array.shape == () and zero.shape == () else b.op("BroadcastArgs", other, b.shape(zero))
            is_certain = b.folding.certain.includes(zero)
            node.set_input(place, b.zeros(shape, zero.dtype) if is_certain else b.op("BroadcastTo", zero, shape))
            return EDITED
    return None


@RULES.add(
    "Add",
    "AddV2",
    "Sub",
    action="replaced its ZerosLike by Fill",
    when="A `ZerosLike` term may broadcast the other: the converter drops it.",
)
def zero_sum(b: RepairBuilder, node: Node, *terms: Value) -> Any:
    """The converter drops a ZerosLike if the other term has the sum's type, though unknown sizes may broadcast."""
    result = node.outputs[0]
    for place, (zero, other) in enumerate(zip(terms, reversed(terms))):
        if as_converted(zero).node.op != "ZerosLike" or is_static(zero.shape) or other.shape != result.shape:
            continue
        if other.fact.dims is None or other.fact.dims not in (zero.fact.dims, result.fact.dims):
            is_certain = calls.outermost(zero).node.op == "ZerosLike"
            shape = b.shape(zero)
            node.set_input(place, b.zeros(shape, zero.dtype) if is_certain else b.op("BroadcastTo", zero, shape))
            return EDITED
    return None
