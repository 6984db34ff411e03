"""Forms in the few operators that even TFLite Micro has."""

from __future__ import annotations

import copy
import math
from functools import reduce
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tfrewrite.lite.builder import Builder, with_size
from tfrewrite.lite.forms.registry import form
from tfrewrite.lite.program import Grid, Op, Program, Tensor, constant

MAX_CONCATENATED = 10
"""The most operands that Micro's CONCATENATION takes."""
_MAX_SLICES = 64
_MAX_POWER = 8
_BITS = Grid("int8", 1.0)
# Abramowitz and Stegun, 7.1.26: erf within 1.5e-7.
_ERF_P, _ERF_TERMS = 0.3275911, (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592)


# Moving data


@form("EXPAND_DIMS", "SQUEEZE", "TRANSPOSE", static=True)
def _as_reshape(e: Builder, op: Op, x: Tensor, order: Any = None) -> Any:
    if op.name == "TRANSPOSE":
        moved = [1, 0] if order.data is None else [axis for axis in order.array if x.shape[axis] != 1]
        if moved != sorted(moved):
            return None
    return e.reshape(x, op.outputs[0].shape)


@form("TILE", static=True)
def _tile(e: Builder, op: Op, x: Tensor, _: Tensor) -> Any:
    for axis, size in enumerate(op.outputs[0].shape):
        if size != x.shape[axis]:
            before, after = math.prod(x.shape[:axis]), math.prod(x.shape[axis:])
            spread = e.broadcast(e.reshape(x, [before, 1, after]), [before, size // x.shape[axis], after])
            x = e.reshape(spread, with_size(x.shape, axis, size))
    return x


@form("FILL", "ZEROS_LIKE", static=True)
def _fill(e: Builder, op: Op, *inputs: Tensor) -> Any:
    output = op.outputs[0]
    return e.broadcast(inputs[1] if op.name == "FILL" else constant(0, output.dtype), output.shape)


@form("ZEROS_LIKE")
def _zeros(e: Builder, op: Op, x: Tensor) -> Any:
    sizes = e.op("SHAPE", [x], x.like([len(x.shape)], "int32"), schema.ShapeOptionsT(schema.TensorType.INT32))
    return e.op("FILL", [sizes, constant(0, x.dtype)], x.like())


@form("CONCATENATION", static=True)
def _in_groups(e: Builder, op: Op, *parts: Tensor) -> Any:
    if len(parts) <= MAX_CONCATENATED or op.options.fusedActivationFunction:
        return None
    axis, starts = op.options.axis % len(parts[0].shape), range(0, len(parts), MAX_CONCATENATED)
    return e.concat([e.concat(parts[start : start + MAX_CONCATENATED], axis) for start in starts], axis)


@form("GATHER", static=True)
def _as_slices(e: Builder, op: Op, x: Tensor, indices: Tensor) -> Any:
    if op.options.batchDims or not 0 < indices.size <= _MAX_SLICES:
        return None
    if indices.data is not None:
        starts = indices.array.ravel().tolist()
    else:
        flat = e.reshape(indices, [indices.size])
        starts = [e.slice(flat, 0, place, 1) for place in range(flat.size)] if flat.size > 1 else [flat]
    axis = op.options.axis % len(x.shape)
    return e.reshape(e.concat([e.slice(x, axis, start, 1) for start in starts], axis), op.outputs[0].shape)


@form("STRIDED_SLICE", static=True)
def _as_slice(e: Builder, op: Op, x: Tensor, begin: Tensor, _: Tensor, strides: Tensor) -> Any:
    """For `x[:, t]` in a loop. The result's shape tells the sizes."""
    masks, shape = op.options, op.outputs[0].shape
    if strides.data is None or (strides.array != 1).any() or masks.ellipsisMask or masks.newAxisMask:
        return None
    kept, axes = iter(shape), range(len(x.shape))
    sizes = [1 if masks.shrinkAxisMask >> axis & 1 else next(kept) for axis in axes]
    start = e.concat([begin, constant([0] * (len(axes) - begin.size))], 0) if begin.size < len(axes) else begin
    start = e.each("ADD", start, e.each("MUL", e.cast(e.each("LESS", start, 0), "int32"), x.shape))
    last = [
        0 if (masks.beginMask & ~masks.shrinkAxisMask) >> axis & 1 else x.shape[axis] - sizes[axis] for axis in axes
    ]
    start = e.each("MINIMUM", e.each("MAXIMUM", start, 0), last)
    return e.reshape(e.op("SLICE", [x, start, constant(sizes)], x.like(sizes)), shape)


@form("SELECT")
def _select(e: Builder, op: Op, condition: Tensor, a: Tensor, b: Tensor) -> Any:
    if len(condition.shape) == 1 < len(a.shape):  # it picks rows
        condition = e.reshape(condition, [*condition.shape, *[1] * (len(a.shape) - 1)])
    return e.each("SELECT_V2", condition, a, b)


@form("SELECT_V2", types=("int32",))
def _select_integers(e: Builder, op: Op, condition: Tensor, a: Tensor, b: Tensor) -> Any:
    chosen = e.cast(condition, "int32")
    return e.each("ADD", e.each("MUL", chosen, a), e.each("MUL", e.each("SUB", 1, chosen), b))


@form("SELECT_V2", types=("bool",))
def _select_bools(e: Builder, op: Op, condition: Tensor, a: Tensor, b: Tensor) -> Any:
    otherwise = e.each("LOGICAL_AND", e.each("LOGICAL_NOT", condition), b)
    return e.each("LOGICAL_OR", e.each("LOGICAL_AND", condition, a), otherwise)


@form(
    *("TRANSPOSE", "PACK", "UNPACK", "SPLIT", "SPLIT_V", "GATHER", "GATHER_ND", "DYNAMIC_UPDATE_SLICE", "PAD", "PADV2"),
    types=("bool",),
)
def _bools_as_bytes(e: Builder, op: Op, *inputs: Tensor) -> Any:
    def as_bytes(x: Tensor) -> Tensor:
        return x.on(_BITS) if x.data is not None else e.op("CAST", [x], x.on(_BITS))

    moved = copy.copy(op)
    moved.inputs = [as_bytes(each) if each.dtype == "bool" else each for each in inputs]
    moved.outputs = [each.on(_BITS) for each in op.outputs]
    e.ops.append(moved)
    return [e.cast(each, "bool") for each in moved.outputs]


@form("ONE_HOT", static=True)
def _one_hot(e: Builder, op: Op, indices: Tensor, _: Tensor, on: Tensor, off: Tensor) -> Any:
    shape = op.outputs[0].shape
    axis = op.options.axis % len(shape)
    places = constant(np.arange(shape[axis]).reshape(with_size([1] * len(shape), axis, -1)), indices.dtype)
    return e.each("SELECT_V2", e.each("EQUAL", e.reshape(indices, with_size(shape, axis, 1)), places), on, off)


# Reductions


@form("REDUCE_ANY")
def _any(e: Builder, op: Op, x: Tensor, axes: Tensor) -> Any:
    return e.each("LOGICAL_NOT", e.op("REDUCE_ALL", [e.each("LOGICAL_NOT", x), axes], op.outputs[0].like(), op.options))


@form("REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD", "SUM", static=True)
def _by_halves(e: Builder, op: Op, x: Tensor, axes: Tensor) -> Any:
    join = {"REDUCE_MAX": "MAXIMUM", "REDUCE_MIN": "MINIMUM", "REDUCE_PROD": "MUL", "SUM": "ADD"}[op.name]
    if axes.data is None or not x.size or (x.quantization and join in ("MUL", "ADD")):
        return None
    for axis in sorted({axis % len(x.shape) for axis in axes.array.ravel().tolist()}):
        while (size := x.shape[axis]) > 1:
            half = size // 2
            joined = e.each(join, e.slice(x, axis, 0, half), e.slice(x, axis, half, half))
            x = e.concat([joined, e.slice(x, axis, size - 1, 1)], axis) if size % 2 else joined
    return e.reshape(x, op.outputs[0].shape)


# Arithmetic

_NUMBERS = ("float32", "int32")


@form("ADD_N", types=_NUMBERS)
def _add_n(e: Builder, op: Op, *terms: Tensor) -> Any:
    return reduce(lambda total, term: e.each("ADD", total, term), terms)


@form("SUB", types=("int32",))
def _plus_the_negative(e: Builder, op: Op, a: Tensor, b: Tensor) -> Any:
    if op.options and op.options.fusedActivationFunction:
        return None
    return e.each("ADD", a, e.each("MUL", b, -1) if b.data is None else constant(-b.array))


@form("NEG", types=_NUMBERS)
def _negate(e: Builder, op: Op, x: Tensor) -> Any:
    return e.each("MUL", x, -1)


@form("ABS", types=("int32",))
def _absolute(e: Builder, op: Op, x: Tensor) -> Any:
    return e.each("MAXIMUM", x, e.each("MUL", x, -1))


@form("SIGN", types=_NUMBERS)
def _sign(e: Builder, op: Op, x: Tensor) -> Any:
    return e.each("SUB", *(e.cast(e.each(test, x, 0), x.dtype) for test in ("GREATER", "LESS")))


@form("SQUARE", "SQUARED_DIFFERENCE", types=_NUMBERS)
def _square(e: Builder, op: Op, *operands: Tensor) -> Any:
    x = e.each("SUB", *operands) if len(operands) == 2 else operands[0]
    return e.each("MUL", x, x)


@form("POW", types=_NUMBERS)
def _power(e: Builder, op: Op, x: Tensor, exponent: Tensor) -> Any:
    powers = [] if exponent.data is None else np.unique(exponent.array).tolist()
    if len(powers) != 1 or x.shape != op.outputs[0].shape:
        return None
    if abs(powers[0]) == 0.5:
        return e.each("SQRT" if powers[0] > 0 else "RSQRT", x)
    if powers[0] not in range(1, _MAX_POWER + 1):
        return None
    return reduce(lambda product, factor: e.each("MUL", product, factor), [x] * int(powers[0]))


@form("DIV", types=("float32",))
def _times_reciprocal(e: Builder, op: Op, a: Tensor, b: Tensor) -> Any:
    if op.options.fusedActivationFunction or (a.data is not None and a.size == 1):
        return None
    with np.errstate(divide="ignore"):
        return e.each("MUL", a, e.each("DIV", 1, b) if b.data is None else 1 / b.array)


@form("FLOOR_DIV", "FLOOR_MOD", types=("int32",))
def _floored(e: Builder, op: Op, a: Tensor, b: Tensor) -> Any:
    """DIV rounds towards zero."""
    quotient = e.each("DIV", a, b)
    rest = e.each("SUB", a, e.each("MUL", quotient, b))
    signs_differ = e.each("NOT_EQUAL", e.each("LESS", rest, 0), e.each("LESS", b, 0))
    excess = e.cast(e.each("LOGICAL_AND", signs_differ, e.each("NOT_EQUAL", rest, 0)), "int32")
    return e.each("SUB", quotient, excess) if op.name == "FLOOR_DIV" else e.each("ADD", rest, e.each("MUL", excess, b))


@form("RELU_0_TO_1", "RELU_N1_TO_1", types=("float32",))
def _clip(e: Builder, op: Op, x: Tensor) -> Any:
    return e.each("MINIMUM", e.each("MAXIMUM", x, 0 if op.name == "RELU_0_TO_1" else -1), 1)


@form("GELU", types=("float32",))
def _gelu(e: Builder, op: Op, x: Tensor) -> Any:
    square = e.each("MUL", x, x)
    if op.options and op.options.approximate:
        factor = e.each("MUL", e.each("ADD", e.each("MUL", square, 0.044715), 1), 2 * math.sqrt(2 / math.pi))
        return e.each("MUL", x, e.each("LOGISTIC", e.each("MUL", x, factor)))
    size = e.each("ABS", x)
    t = e.each("DIV", 1, e.each("ADD", e.each("MUL", size, _ERF_P / math.sqrt(2)), 1))
    series = e.each("MUL", t, _ERF_TERMS[0] / 2)
    for term in _ERF_TERMS[1:]:
        series = e.each("MUL", e.each("ADD", series, term / 2), t)
    tail = e.each("MUL", series, e.each("EXP", e.each("MUL", square, -0.5)))
    return e.each("SUB", e.each("RELU", x), e.each("MUL", size, tail))


def narrow_arg_reductions(program: Program) -> None:
    """An index is int64 by default, and Micro makes int32 ones only. Their readers mostly take either."""
    for graph in program.graphs:
        for op in graph.ops:
            if op.name in ("ARG_MAX", "ARG_MIN") and (index := op.outputs[0]).dtype == "int64":
                readers = {each.name for each in graph.ops if index in each.inputs}
                if index not in graph.outputs and readers <= {"CAST", "GATHER", "ONE_HOT"}:
                    index.dtype, op.options.outputType = "int32", schema.TensorType.INT32
