"""Ops on types that LiteRT has no kernel for. They run in a wider type, between two casts."""

from __future__ import annotations

import tensorflow as tf

from tfrewrite.ir.graph import Node, Value
from tfrewrite.passes.repairs.building import RepairBuilder
from tfrewrite.passes.rule import RuleSet

RULES = RuleSet()

_WIDER = {tf.uint8: tf.int32, tf.int8: tf.int32, tf.int16: tf.int32, tf.uint16: tf.int32, tf.float16: tf.float32}
_INTEGERS = tuple(dtype for dtype in _WIDER if dtype.is_integer)
_COMPARISONS = ("Equal", "NotEqual", "Less", "LessEqual", "Greater", "GreaterEqual")
_COMMON_OPS = (*_COMPARISONS, "Minimum", "FloorDiv", "FloorMod", "Pad")
_NATIVE = {
    tf.int8: ("FloorDiv", "FloorMod"),
    tf.int16: ("Equal", "Less", "GreaterEqual", "Add", "AddV2", "Mul", "FloorDiv", "FloorMod"),
}


def _widened(b: RepairBuilder, node: Node) -> list[Value] | None:
    narrow = node.inputs[0].dtype
    if narrow not in _WIDER or node.op in _NATIVE.get(narrow, ()):
        return None
    wide = _WIDER[narrow]
    results = b.like(node, [b.cast(x, wide) if x.dtype == narrow else x for x in node.inputs], narrow, wide)
    if node.op in ("Max", "Min"):  # of no elements, they give the end of their type's range
        results = [b.clip(results[0], narrow.min, narrow.max)]
    return [b.cast(new, old.dtype) for new, old in zip(results, node.outputs)]


@RULES.add(
    *_COMMON_OPS,
    *("Maximum", "Add", "AddV2", "Sub", "Mul", "Max", "Min", "Sum", "BitwiseAnd", "BitwiseOr", "Invert"),
    action="computed in int32",
    when="8-bit and 16-bit integers, where the builtin lacks them",
    types=_INTEGERS,
)
def widen_integers(b: RepairBuilder, node: Node, *_: Value) -> list[Value] | None:
    """The cast back wraps, as the op would have."""
    return _widened(b, node)


@RULES.add(
    *_COMMON_OPS,
    *("MatMul", "BatchMatMul", "BatchMatMulV2", "L2Loss"),
    action="computed in float32",
    when="float16",
    error=2e-3,
    types=(tf.float16,),
)
def widen_float16(b: RepairBuilder, node: Node, *_: Value) -> list[Value] | None:
    return _widened(b, node)
