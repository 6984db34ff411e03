"""Writes a run of new operators."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tfrewrite.lite.program import Op, Tensor, constant
from tfrewrite.support.words import words

COMPARISONS = ("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL")
BINARY = words(
    "ADD SUB MUL DIV MAXIMUM MINIMUM POW SQUARED_DIFFERENCE FLOOR_DIV FLOOR_MOD LOGICAL_AND LOGICAL_OR ATAN2"
)
BINARY |= set(COMPARISONS)
UNARY = words(
    """ABS CAST CEIL COS DEQUANTIZE ELU EXP FLOOR GELU HARD_SWISH LEAKY_RELU LOG LOGICAL_NOT LOGISTIC NEG QUANTIZE RELU
    RELU6 RELU_0_TO_1 RELU_N1_TO_1 ROUND RSQRT SIGN SIN SQRT SQUARE TANH"""
)
_OPTIONS = {"ADD": schema.AddOptionsT, "SUB": schema.SubOptionsT, "MUL": schema.MulOptionsT, "DIV": schema.DivOptionsT}


class Builder:
    """New tensors are called `name`, so that a report can lead them back to the user's node."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.ops: list[Op] = []

    def op(self, name: str, inputs: Sequence[Any], output: Tensor, options: Any = None) -> Tensor:
        output.name = self.name
        self.ops.append(Op(name, list(inputs), [output], options))
        return output

    def each(self, name: str, *operands: Any) -> Tensor:
        """An elementwise operator. A number becomes a constant of the other operands' type."""
        like = [each for each in operands if isinstance(each, Tensor)][-1]  # a select's first is its condition
        inputs = [each if isinstance(each, Tensor) else constant(each, like.dtype) for each in operands]
        output = like.like(reduce(_broadcast, (each.shape for each in inputs)), "bool" if name in COMPARISONS else None)
        return self.op(name, inputs, output, _OPTIONS[name]() if name in _OPTIONS else None)

    def again(self, op: Op, inputs: Sequence[Any], shape: Sequence[int] | None = None, options: Any = None) -> Tensor:
        """The same operator on other operands. `shape` is that of its new result."""
        result = self.op(op.name, inputs, op.outputs[0].like(shape), options or op.options)
        self.ops[-1].version = op.version
        return result

    def reduce(self, name: str, x: Tensor, axis: int) -> Tensor:
        """The axis stays, with one entry."""
        axis %= len(x.shape)
        return self.op(name, [x, constant([axis])], x.like(with_size(x.shape, axis, 1)), schema.ReducerOptionsT(True))

    def gather(self, x: Tensor, indices: Tensor, axis: int) -> Tensor:
        shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
        return self.op("GATHER", [x, indices], x.like(shape), schema.GatherOptionsT(axis))

    def transpose(self, x: Tensor, order: Sequence[int]) -> Tensor:
        return self.op("TRANSPOSE", [x, constant(order)], x.like([x.shape[axis] for axis in order]))

    def reverse(self, x: Tensor, axis: int) -> Tensor:
        return self.op("REVERSE_V2", [x, constant([axis])], x.like())

    def cast(self, x: Tensor, dtype: str) -> Tensor:
        """Of quantized numbers it takes the integers, whatever they stand for."""
        return self.op("CAST", [x], x.like(dtype=dtype)) if x.data is None else constant(x.array, dtype)

    def reshape(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        if x.shape == tuple(shape):
            return x
        reshaped = x.like(shape)
        reshaped.data = x.data
        return reshaped if x.data is not None else self.op("RESHAPE", [x, constant(shape)], reshaped)

    def broadcast(self, x: Tensor, shape: Sequence[int], folds: bool = False) -> Tensor:
        """With `folds` a constant is written out, which makes the file larger."""
        if folds and x.data is not None:
            spread = x.like(shape)
            spread.data = constant(np.broadcast_to(x.array, shape), x.dtype).data
            return spread
        return self.op("BROADCAST_TO", [x, constant(shape)], x.like(shape))

    def slice(self, x: Tensor, axis: int, start: int | Tensor, size: int) -> Tensor:
        """A start that is a tensor has the shape [1]."""
        before, after, shape = [0] * axis, [0] * (len(x.shape) - axis - 1), with_size(x.shape, axis, size)
        if isinstance(start, Tensor):
            begin = self.concat(
                [*map(constant, [before] if before else []), start, *map(constant, [after] if after else [])], 0
            )
        else:
            begin = constant([*before, start, *after])
        return self.op("SLICE", [x, begin, constant(shape)], x.like(shape))

    def concat(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        if len(parts) == 1:
            return parts[0]
        output = parts[0].like(with_size(parts[0].shape, axis, sum(each.shape[axis] for each in parts)))
        return self.op("CONCATENATION", parts, output, schema.ConcatenationOptionsT(axis))


def with_size(shape: Sequence[int], axis: int, size: int) -> tuple[int, ...]:
    return (*shape[:axis], size, *shape[axis + 1 :])


def _broadcast(a: tuple[int, ...], b: tuple[int, ...]) -> tuple[int, ...]:
    rank = max(len(a), len(b))
    pairs = zip((1,) * (rank - len(a)) + a, (1,) * (rank - len(b)) + b)
    return tuple(y if x == 1 or (x == -1 and y != 1) else x for x, y in pairs)
