"""Ops on types that LiteRT has no kernel for. They run in a wider type, between two casts."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from tfrewrite.ir.analysis.constants import as_converted
from tfrewrite.ir.graph import Node, Value
from tfrewrite.passes.repairs.building import RepairBuilder
from tfrewrite.passes.repairs.rule import EDITED, Stage, repairs

_WIDER = {tf.uint8: tf.int32, tf.int8: tf.int32, tf.int16: tf.int32, tf.uint16: tf.int32, tf.float16: tf.float32}
_INTEGERS = tuple(dtype for dtype in _WIDER if dtype.is_integer)
_COMPARISONS = ("Equal", "NotEqual", "Less", "LessEqual", "Greater", "GreaterEqual")
_COMMON_OPS = (*_COMPARISONS, "Minimum", "FloorDiv", "FloorMod", "Pad")
_NATIVE = {
    tf.int8: ("FloorDiv", "FloorMod"),
    tf.int16: ("Equal", "Less", "GreaterEqual", "Add", "AddV2", "Mul", "FloorDiv", "FloorMod"),
}
_UNGATHERED = (tf.float64, tf.float16, tf.bfloat16, tf.uint16, tf.uint32, tf.uint64, tf.complex64)


def _widened(b: RepairBuilder, node: Node) -> list[Value] | None:
    narrow = node.inputs[0].dtype
    if narrow not in _WIDER or node.op in _NATIVE.get(narrow, ()):
        return None
    wide = _WIDER[narrow]
    results = b.like(node, [b.cast(x, wide) if x.dtype == narrow else x for x in node.inputs], narrow, wide)
    return [b.cast(new, old.dtype) for new, old in zip(results, node.outputs)]


@repairs(
    *_COMMON_OPS,
    *("Maximum", "Add", "AddV2", "Sub", "Mul", "Max", "Min", "Sum", "BitwiseAnd", "BitwiseOr", "Invert"),
    action="computed in int32",
    types=_INTEGERS,
)
def widen_integers(b: RepairBuilder, node: Node, *_: Value) -> list[Value] | None:
    """The cast back wraps, as the op would have."""
    return _widened(b, node)


@repairs(
    *_COMMON_OPS,
    *("MatMul", "BatchMatMul", "BatchMatMulV2", "L2Loss"),
    action="computed in float32",
    error=2e-3,
    types=(tf.float16,),
)
def widen_float16(b: RepairBuilder, node: Node, *_: Value) -> list[Value] | None:
    return _widened(b, node)


@repairs("GatherV2", "Gather", action="kept the Cast before it in place", stage=Stage.LAST)
def keep_cast_before_gather(b: RepairBuilder, node: Node, params: Value, *_: Value) -> Any:
    """The converter moves a Cast behind a Gather, even where Gather lacks the first type. It keeps max(x, x)."""
    cast = as_converted(params).node
    if cast.op != "Cast" or cast.inputs[0].dtype not in _UNGATHERED or b.folding.converter_folds(cast):
        return None
    if params.dtype not in (tf.float32, tf.int32, tf.int64):
        return None
    node.set_input(0, b.maximum(params, params))
    return EDITED
