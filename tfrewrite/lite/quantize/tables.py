"""A function of one variable as a table, where there is no integer kernel for it."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tfrewrite.lite.builder import Builder
from tfrewrite.lite.program import Grid, Op, Tensor, constant

Function = Callable[[np.ndarray], np.ndarray]

_STEP = 128
"""An int16 table has an entry for each 128th value, and is linear between."""
_BYTES = Grid("int8", 1.0)
_UNARY: dict[str, Function] = {
    **{"EXP": np.exp, "LOG": np.log, "SQRT": np.sqrt, "SIN": np.sin, "COS": np.cos},
    "ELU": lambda x: np.where(x > 0, x, np.expm1(x)),
    "HARD_SWISH": lambda x: x * np.clip(x + 3, 0, 6) / 6,
    "GELU": lambda x: x / 2 * (1 + np.vectorize(math.erf)(x / math.sqrt(2))),
}


def function_of(op: Op) -> Function | None:
    """What the operator does to its one operand that is not constant."""
    if op.name == "GELU" and op.options and op.options.approximate:
        return lambda x: x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    if op.name in ("DIV", "POW") and not getattr(op.options, "fusedActivationFunction", 0):
        join = np.divide if op.name == "DIV" else np.power
        fixed, varying = sorted(op.inputs, key=lambda each: each.data is None)
        if fixed.data is not None and fixed.size == 1 and varying.shape == op.outputs[0].shape:
            number = fixed.array.item()
            return (lambda x: join(number, x)) if fixed is op.inputs[0] else (lambda x: join(x, number))
    return _UNARY.get(op.name)


def look_up(e: Builder, function: Function, x: Tensor, lowest: float, output: Tensor) -> None:
    """`lowest` is the least value seen. A function of positive numbers is held there, short of its pole at zero."""
    assert x.grid and output.grid
    limits, step = np.iinfo(x.dtype), _STEP if x.dtype == "int16" else 1
    points = x.grid.decode(np.arange(limits.min, limits.max + step, step)).astype(float)
    with np.errstate(all="ignore"):
        table = output.grid.encode(function(np.maximum(points, lowest) if lowest >= 0 else points))
    offset = e.each("SUB", e.cast(x, "int32"), limits.min)
    if step == 1:
        _gather(e, table, offset, output)
        return
    index = e.each("DIV", offset, step)
    left, right = (_gather_wide(e, part, index) for part in (table[:-1], table[1:]))
    beyond = e.each("SUB", offset, e.each("MUL", index, step))
    rise = e.each("DIV", e.each("MUL", e.each("SUB", right, left), beyond), step)
    e.op("CAST", [e.each("ADD", left, rise)], output)


def _gather(e: Builder, table: np.ndarray, index: Tensor, output: Tensor) -> Tensor:
    entries = constant(table, "int8")
    entries.quantization = output.quantization
    return e.op("GATHER", [entries, index], output, schema.GatherOptionsT())


def _gather_wide(e: Builder, table: np.ndarray, index: Tensor) -> Tensor:
    """Byte by byte, since Micro gathers no int16."""
    high, low = (
        e.cast(_gather(e, part, index, index.on(_BYTES)), "int32") for part in (table >> 8, (table & 255) - 128)
    )
    return e.each("ADD", e.each("MUL", high, 256), e.each("ADD", low, 128))
