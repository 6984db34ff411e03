"""Evaluates the small integer tensors that graphs compute their shapes with."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfrewrite.ir.analysis import slices
from tfrewrite.ir.facts import Dim, Dims, Symbol, is_static
from tfrewrite.ir.graph import Node, Value

MAX_ITEMS = 64
TRACKED_TYPES = (tf.int32, tf.int64, tf.bool)

_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "Add": operator.add,
    "AddV2": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Neg": operator.neg,
    "FloorDiv": operator.floordiv,
    "FloorMod": operator.mod,
    "Maximum": max,
    "Minimum": min,
    "Less": operator.lt,
    "LessEqual": operator.le,
    "Greater": operator.gt,
    "GreaterEqual": operator.ge,
    "Equal": operator.eq,
    "NotEqual": operator.ne,
    "LogicalAnd": operator.and_,
    "LogicalOr": operator.or_,
    "LogicalNot": operator.not_,
    "SelectV2": lambda condition, if_true, if_false: if_true if condition else if_false,
}
_REDUCTIONS: dict[str, Callable[..., Any]] = {"Prod": math.prod, "Sum": sum, "Max": max, "Any": any, "All": all}
_ON_EQUAL_OPERANDS = {"Equal": 1, "LessEqual": 1, "GreaterEqual": 1, "NotEqual": 0, "Less": 0, "Greater": 0, "Sub": 0}


def is_tracked(dtype: tf.DType, dims: Dims) -> bool:
    return dtype in TRACKED_TYPES and is_static(dims) and math.prod(dims) <= MAX_ITEMS  # type: ignore[arg-type]


def evaluate(node: Node, index: int) -> tuple[Dim, ...] | None:
    """The elements of a tracked output, as far as they are known."""
    try:
        items = _evaluate(node, index)
    except (Unknown, IndexError, ValueError, ZeroDivisionError):  # the last three will fail at run time too
        return None
    limit = 2 ** (node.outputs[index].dtype.size * 8 - 1)
    return tuple(None if isinstance(item, int) and not -limit <= item < limit else item for item in items)


def strided_slice_dims(node: Node) -> list[Dim] | None:
    """The dimensions that a StridedSlice takes whole, and None for the others."""
    dims, strides = node.inputs[0].fact.dims, node.inputs[3].fact.items
    if dims is None or strides is None:
        return None
    begin, masks = node.inputs[1].fact.items or (None,) * len(strides), _masks(node)
    covered = sum(not (masks["new_axis"] | masks["ellipsis"]) >> spot & 1 for spot in range(len(strides)))
    remaining, taken = list(dims), list[Dim]()
    for spot, stride in enumerate(strides):
        has = {name for name, mask in masks.items() if mask >> spot & 1}
        if "ellipsis" in has:
            taken += [remaining.pop(0) for _ in range(len(dims) - covered)]
        elif "new_axis" in has:
            taken.append(1)
        elif remaining:
            dim = remaining.pop(0)
            is_whole = "end" in has and (("begin" in has and stride in (1, -1)) or (begin[spot], stride) == (0, 1))
            taken += [] if "shrink_axis" in has else [dim if is_whole else None]
    return taken + remaining


class Unknown(Exception):
    """The elements cannot be worked out."""


def _masks(node: Node) -> dict[str, int]:
    return {name: node.attr(f"{name}_mask") for name in ("begin", "end", "ellipsis", "new_axis", "shrink_axis")}


def _array(value: Value) -> np.ndarray:
    shape: Any = value.shape
    if not is_tracked(value.dtype, shape):
        raise Unknown
    return np.fromiter(value.fact.items or [None] * math.prod(shape), object).reshape(shape)


def _numbers(value: Value) -> list[Any]:
    if not value.fact.is_constant:
        raise Unknown
    return list(value.fact.items or ())


def _count(shape: Any) -> int:
    if not is_static(shape):
        raise Unknown
    return int(math.prod(shape))


def _dims(value: Value) -> tuple[Dim, ...]:
    if value.fact.dims is None:
        raise Unknown
    return value.fact.dims


def _evaluate(node: Node, index: int) -> Any:
    op, inputs = node.op, node.inputs
    if op == "Const":
        return [int(item) for item in tf.make_ndarray(node.attr("value")).flat]
    if op in ("Shape", "ShapeN"):
        return _dims(inputs[index])
    if op == "Rank":
        return [len(_dims(inputs[0]))]
    if op == "Size":
        return [_product(_dims(inputs[0]))]
    if op in ("Reshape", "ExpandDims", "Squeeze"):
        return _array(inputs[0]).flat
    if op == "Cast":
        return [_cast(item, inputs[0].dtype, node.outputs[0].dtype) for item in _array(inputs[0]).flat]
    if op in _ELEMENTWISE:
        return [_apply(op, *items) for items in zip(*(a.flat for a in np.broadcast_arrays(*map(_array, inputs))))]
    if op in _REDUCTIONS and _dims(inputs[0]) == ():
        return _array(inputs[0]).flat
    if op in _REDUCTIONS and len(_dims(inputs[0])) == 1 and _numbers(inputs[1]):
        return [_product(_array(inputs[0])) if op == "Prod" else int(_REDUCTIONS[op](_numbers(inputs[0])))]
    if op == "Range":
        return range(*(_numbers(value)[0] for value in inputs))
    if op == "Fill":
        return [inputs[1].fact.scalar] * math.prod(_numbers(inputs[0]))
    return rearranged(node, index, _array).flat


def rearranged(node: Node, index: int, entries: Callable[[Value], np.ndarray]) -> np.ndarray:
    """The output of an op that only moves elements. `entries` gives those of an operand, as objects."""
    op, inputs = node.op, node.inputs
    if op == "Pack":
        return np.stack([entries(value) for value in inputs], node.attr("axis"))
    if op == "Unpack":
        return np.take(entries(inputs[0]), [index], node.attr("axis"))
    if op == "SplitV" and len(_dims(inputs[0])) == 1:
        return np.split(entries(inputs[0]), np.cumsum([_count(each.shape) for each in node.outputs]))[index]
    if op == "ConcatV2":
        return np.concatenate([entries(value) for value in inputs[:-1]], _numbers(inputs[-1])[0])
    if op == "GatherV2" and len(_dims(inputs[0])) == 1 and min(_numbers(inputs[1]), default=0) >= 0:
        return entries(inputs[0])[_numbers(inputs[1])]
    if op == "Slice" and len(_dims(inputs[0])) == 1:
        (begin,), (size,) = _numbers(inputs[1]), _numbers(inputs[2])
        return entries(inputs[0])[begin : None if size == -1 else begin + size]
    if op == "StridedSlice" and len(_dims(inputs[0])) == 1:
        (begin,), (end,), (stride,), masks = *map(_numbers, inputs[1:]), _masks(node)
        if masks["ellipsis"] or masks["new_axis"]:
            return entries(inputs[0])
        if masks["shrink_axis"]:
            return entries(inputs[0])[[begin]]
        return entries(inputs[0])[None if masks["begin"] else begin : None if masks["end"] else end : stride]
    if op == "StridedSlice" and (cuts := slices.cuts(node, len(_dims(inputs[0])))) and all(e.is_constant for e in cuts):
        array = entries(inputs[0])
        return np.asarray(array[tuple(e.start if e.result_axis is None else slice(*e[:3]) for e in cuts)], object)
    raise Unknown


def _product(factors: Any) -> Dim:
    others = [factor for factor in factors if factor != 1]
    if all(isinstance(factor, int) for factor in others):
        return int(math.prod(others))
    return others[0] if len(others) == 1 else None


def _cast(item: Dim, source: tf.DType, target: tf.DType) -> Dim:
    if isinstance(item, Symbol):
        return item if target != tf.bool and (item.is_size or target.size >= source.size) else None
    return int(item != 0) if target == tf.bool and item is not None else item


def _apply(op: str, *items: Dim) -> Dim:
    if all(isinstance(item, int) for item in items):
        return int(_ELEMENTWISE[op](*items))
    if len(items) != 2:
        return None
    a, b = items
    if (op == "LogicalAnd" and 0 in items) or (op == "LogicalOr" and 1 in items):
        return int(op == "LogicalOr")
    if a is not None and a == b:
        return a if op in ("Maximum", "Minimum") else _ON_EQUAL_OPERANDS.get(op)
    if op in ("Add", "AddV2", "Mul") and a == (op == "Mul"):
        return b
    if (op in ("Add", "AddV2", "Sub") and b == 0) or (op in ("Mul", "FloorDiv") and b == 1):
        return a
    if isinstance(a, Symbol) and a.is_size and b == 0:
        return {"Less": 0, "GreaterEqual": 1, "Maximum": a}.get(op)  # type: ignore[return-value]
    return None
