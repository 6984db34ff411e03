"""Tensors that never have an element, such as a rotary embedding of no width. XNNPACK refuses to compute with them."""

from __future__ import annotations

import tensorflow as tf

from tfrewrite.ir import calls, traits
from tfrewrite.ir.analysis.size_rules import PRODUCTS
from tfrewrite.ir.builder import Builder
from tfrewrite.ir.facts import Symbol, is_static
from tfrewrite.ir.graph import Node, Value
from tfrewrite.ir.module import Module
from tfrewrite.passes.context import Context
from tfrewrite.passes.repairs.repairer import record

_FILLED_TYPES = (tf.float32, tf.int32, tf.int64, tf.bool)
_COMPUTING_NOTHING = (*traits.STRUCTURE, *traits.PASS_THROUGH, "Fill", "ExpandDims", "Squeeze")


def fold_empty_tensors(module: Module, context: Context) -> bool:
    """Drops them from concatenations, and makes the others with Fill.

    ConcatV2(Mul(x[..., :0], c), rest)   becomes   rest
    MatMul(x[:, :0], y[:0])              becomes   Fill([rows, columns], 0.0)
    """
    changed = False
    for node in reversed(module.editable()):  # so that the values that sizes are read from are still there
        if node.bodies or not any(map(_is_empty, node.inputs)) or not any(value.users for value in node.outputs):
            continue
        b = Builder.replacing(module, node)
        if results := _without_empty_parts(b, node) or _as_zeros(b, node):
            node.replace_with(results)
            record(module, node, "computes nothing with a tensor that is always empty")
            changed = True
    return changed


def _is_empty(value: Value) -> bool:
    return 0 in (value.shape or ())


def _without_empty_parts(b: Builder, node: Node) -> list[Value] | None:
    if node.op != "ConcatV2" or _is_empty(node.outputs[0]) or not isinstance(axis := node.inputs[-1].fact.scalar, int):
        return None
    if all(is_static(part.shape) for part in node.inputs if _is_empty(part)):  # the converter drops these itself
        return None
    parts = [part for part in node.inputs[:-1] if not (part.shape and part.shape[axis] == 0)]
    return [b.op("Identity", b.concat(parts, axis))] if 0 < len(parts) < len(node.inputs) - 1 else None


def _as_zeros(b: Builder, node: Node) -> list[Value] | None:
    """Only where the operands have each size of the result."""
    if node.op in _COMPUTING_NOTHING or calls.is_stateful(node) or node.outputs[0].fact.is_constant:
        return None
    places = {dim: (value, axis) for value in node.inputs for axis, dim in enumerate(value.fact.dims or ())}
    for value in node.outputs:
        is_zeros = _is_empty(value) or (node.op in (*PRODUCTS, "Einsum") and value.rank is not None)
        is_known = all(dim in places for dim in value.fact.dims or () if isinstance(dim, Symbol))
        if not (is_zeros and is_known and value.dtype in _FILLED_TYPES):
            return None
    shapes = ([dim if isinstance(dim, int) else b.dim(*places[dim]) for dim in v.fact.dims or ()] for v in node.outputs)
    return [b.zeros(shape, value.dtype) for shape, value in zip(shapes, node.outputs)]
