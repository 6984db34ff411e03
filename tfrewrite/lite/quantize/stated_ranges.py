"""The ranges that a model trained with fake quantization states itself, as QUANTIZE and DEQUANTIZE pairs."""

from __future__ import annotations

import numpy as np

from tfrewrite.ir.feed import Feed
from tfrewrite.lite.program import Grid, Program, Tensor
from tfrewrite.lite.quantize import op_kinds
from tfrewrite.lite.quantize.op_kinds import floats

_SAME_GRID = op_kinds.MOVING | op_kinds.JOINING


def stated_grids(program: Program) -> dict[Tensor, Grid]:
    """For each float tensor that is rounded by such a pair, before or after ops that only move it."""
    ops = list(program.ops())
    grids = {op.outputs[0]: op.inputs[0].grid for op in ops if op.name == "DEQUANTIZE"}
    readers = {
        tensor: [op for op in ops if tensor in op.inputs] for op in ops if op.name == "QUANTIZE" for tensor in op.inputs
    }
    for op in reversed(ops):
        if op.name == "QUANTIZE" and floats(op.inputs) and len(readers[op.inputs[0]]) == 1:
            grids.setdefault(op.inputs[0], op.outputs[0].grid)
        elif op.name in op_kinds.MOVING and op.outputs[0] in grids and floats(op.inputs):
            source = floats(op.inputs)[0]
            if sum(source in each.inputs for each in ops) == 1:
                grids.setdefault(source, grids[op.outputs[0]])
    for op in ops:
        own = {grids.get(each) for each in floats(op.inputs) if each.data is None}
        if op.name in _SAME_GRID and len(own) == 1:
            grids = dict.fromkeys(floats(op.outputs), own.pop()) | grids
    return {tensor: grid for tensor, grid in grids.items() if grid and grid.dtype == "int8" and tensor.data is None}


def missing(program: Program, grids: dict[Tensor, Grid]) -> list[Tensor]:
    """The float tensors whose range only a calibration can tell."""
    made = (each for op in program.ops() if (op.name, "int8") not in op_kinds.FIXED for each in op.outputs)
    return [each for each in floats([*program.inputs.values(), *made]) if each not in grids]


def over_input_ranges(program: Program, grids: dict[Tensor, Grid], count: int = 8) -> list[Feed]:
    """Inputs that fill their stated ranges. An unknown size is 1."""
    rng = np.random.default_rng(0)

    def drawn(tensor: Tensor) -> np.ndarray:
        shape = np.abs(tensor.shape).astype(int)
        return (
            grids[tensor].decode(rng.integers(-128, 128, shape)) if tensor in grids else np.zeros(shape, tensor.dtype)
        )

    key = program.interfaces[0].key
    return [Feed(key, {name: drawn(tensor) for name, tensor in program.inputs.items()}) for _ in range(count)]
