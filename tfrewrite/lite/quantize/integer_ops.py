"""Writes each float operator of one graph as integer ones."""

from __future__ import annotations

import copy
from collections import ChainMap, Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from tfrewrite.lite import forms
from tfrewrite.lite.builder import COMPARISONS, Builder
from tfrewrite.lite.program import Grid, Op, Program, Tensor, constant
from tfrewrite.lite.quantize import op_kinds, tables, weights
from tfrewrite.lite.quantize.calibration import CONTROL
from tfrewrite.lite.quantize.grids import Plan, grid_for, symmetric_bytes
from tfrewrite.lite.quantize.op_kinds import floats

_WHOLE = Grid("int16", 1.0)
_FINEST_SUM = 2**-13
"""ADD and SUB abort if the result's scale is much finer than an operand's."""
_LARGEST_THRESHOLD = 2**30


class _NoKernel(Exception):
    pass


@dataclass
class Shared:
    """What the graphs of one program have in common."""

    program: Program
    plan: Plan
    lacks: forms.Lacks
    variable_grids: Mapping[Tensor, Grid]
    """By the handle that an ASSIGN_VARIABLE reads."""
    with_one_scale: Collection[str]
    """The ops whose weights must not have a scale for each channel."""
    weights: dict[Any, Tensor] = field(default_factory=dict)
    weight_errors: dict[str, float] = field(default_factory=dict)
    left_float: list[Op] = field(default_factory=list)
    kept_float: Collection[Op] = ()

    @cached_property
    def readers(self) -> Counter[Tensor]:
        return Counter(each for op in self.program.ops() for each in op.inputs)


def has_rule(op: Op) -> bool:
    groups = (
        op_kinds.MOVING,
        op_kinds.JOINING,
        op_kinds.RESCALING,
        op_kinds.READING,
        op_kinds.WEIGHTED,
        COMPARISONS,
        CONTROL,
    )
    is_known = any(op.name in group for group in groups) or op.name in ("CAST", "QUANTIZE", "DEQUANTIZE")
    return is_known or not floats(op.tensors) or tables.function_of(op) is not None


class Lowering:
    def __init__(self, shared: Shared) -> None:
        self._shared, self._plan = shared, shared.plan
        self._e = Builder("")
        self._made: ChainMap[Any, Tensor] = ChainMap()
        """By float tensor, what was first written for it; by float tensor and grid, each of its forms."""

    @property
    def ops(self) -> list[Op]:
        return self._e.ops

    def define(self, tensor: Tensor, grid: Grid | None) -> Tensor:
        """The tensor that an operator or the caller writes in this one's place. With no grid it stays float."""
        if tensor.dtype != "float32":
            return tensor
        self._made[tensor] = self._made[tensor, grid] = made = tensor.on(grid) if grid else tensor.like()
        return made

    def fetch(self, tensor: Tensor, grid: Grid | None) -> Tensor:
        """The tensor on this grid, or as a float."""
        if not tensor or tensor.dtype != "float32" or (tensor.data is not None and not grid):
            return tensor
        if (tensor, grid) not in self._made:
            if grid and tensor.data is not None:
                self._made[tensor, grid] = tensor.on(grid)
            else:
                self._made[tensor, grid] = made = tensor.on(grid) if grid else tensor.like()
                self._e.ops.append(Op("QUANTIZE" if grid else "DEQUANTIZE", [self._made[tensor]], [made]))
        return self._made[tensor, grid]

    def narrow(self, tensor: Tensor) -> None:
        """From now on other forms of the tensor are made from its int8 one."""
        self._made[tensor] = self.as_it_is(tensor, "int8")

    def as_it_is(self, tensor: Tensor, dtype: str) -> Tensor:
        """For a reader that takes any scale."""
        if not tensor or tensor.dtype != "float32":
            return tensor
        made = self._made.get(tensor)
        return made if made and made.dtype == dtype else self.fetch(tensor, self._plan.grid(tensor, dtype))

    def lower(self, op: Op) -> None:
        """Where there is no kernel for 16 bits, a table or 8 bits do. Failing that, the operator stays float."""
        if op.name in CONTROL:
            self._control(op)
        elif not floats(op.tensors):
            self._e.ops.append(op)
        elif self._reads_exactly(op):
            self._copy(op, [self.fetch(each, None) for each in op.inputs], op.outputs)
        else:
            dtype = self._plan.grid(floats([*op.outputs, *sorted(op.inputs, key=_is_constant)])[0]).dtype
            attempts = ((self._kernel, dtype), (self._table, dtype), (self._kernel, "int8"))
            is_kept = op in self._shared.kept_float
            if is_kept or not any(self._attempt(rule, op, each) for rule, each in attempts):
                self._shared.left_float += [op] * (not is_kept)
                inputs = [self.fetch(each, None) for each in op.inputs]
                self._copy(op, inputs, [self.define(each, None) for each in op.outputs])

    def _reads_exactly(self, op: Op) -> bool:
        """Ids that come in as floats would not survive a grid."""
        graph = self._shared.program.graphs[0]
        varying = [each for each in floats(op.inputs) if each.data is None]
        if len(varying) != 1 or varying[0] not in graph.inputs or self._made[varying[0]].grid:
            return False
        readers = [each.name for each in graph.ops if varying[0] in each.inputs]
        return op.name == "CAST" or (op.name in COMPARISONS and "CAST" in readers)

    def _attempt(self, rule: Callable[[Op, str], None], op: Op, dtype: str) -> bool:
        outer, self._e, self._made = self._e, Builder(op.outputs[0].name), self._made.new_child()
        try:
            rule(op, dtype)
            parts = [forms.form_of(each, self._shared.lacks) for each in self._e.ops]
        except _NoKernel:
            parts = [None]
        added, self._e, self._made = self._made.maps[0], outer, self._made.parents
        if None not in parts:
            self._made.update(added)
            outer.ops += (each for part in parts for each in part or ())
        return None not in parts

    def _copy(self, op: Op, inputs: list[Tensor], outputs: list[Tensor]) -> Op:
        made = copy.copy(op)
        made.inputs, made.outputs, made.options = inputs, outputs, copy.copy(op.options)
        self._e.ops.append(made)
        return made

    def _control(self, op: Op) -> None:
        def planned(tensor: Tensor) -> Grid | None:
            return self._plan.grid(tensor) if floats([tensor]) else None

        if op.name == "ASSIGN_VARIABLE":
            grids = [None, self._shared.variable_grids.get(op.inputs[0])]
        elif op.name == "IF":
            grids = [None, *map(planned, self._shared.program.graphs[op.called[0]].inputs)]
        else:
            grids = list(map(planned, op.outputs))
        inputs = [self.fetch(each, grid) for each, grid in zip(op.inputs, grids)]
        self._copy(op, inputs, [self.define(each, planned(each)) for each in op.outputs])

    def _kernel(self, op: Op, dtype: str) -> None:
        output = op.outputs[0]
        if op.name in op_kinds.MOVING or op.name in op_kinds.JOINING:
            grid = self._plan.grid(output, dtype)
            source = floats(op.inputs)[0]
            if op.name in op_kinds.MOVING and source.data is not None:  # such as an embedding, with rows not seen yet
                grid = self._plan.grid(source, "int8" if op.name != "FILL" else dtype)
            elif op.name in op_kinds.MOVING and grid != self._plan.grid(source):
                grid = self._plan.grid(source, dtype)
            self._copy(op, [self.fetch(each, grid) for each in op.inputs], [self.define(e, grid) for e in op.outputs])
        elif op.name in op_kinds.RESCALING:
            self._rescaling(op, dtype)
        elif op.name in op_kinds.WEIGHTED:
            self._weighted(op, dtype)
        elif op.name in op_kinds.READING:
            self._copy(op, [self.as_it_is(each, dtype) for each in op.inputs], op.outputs)
        elif op.name in COMPARISONS:
            self._compare(op, dtype)
        elif op.name == "CAST" and floats(op.outputs):
            self._cast_to_float(op.inputs[0], output, dtype)
        elif op.name == "QUANTIZE":  # from training with fake quantization, whose grids stay
            source = self.as_it_is(op.inputs[0], dtype)
            if source.grid == output.grid and output not in self._shared.program.graphs[0].outputs:
                self._made[output] = source
            else:
                self._copy(op, [source], op.outputs)
        elif op.name == "DEQUANTIZE" and op.inputs[0].dtype in ("int8", "int16") and op.inputs[0].grid:
            self._made[output] = self._made[output, op.inputs[0].grid] = self._made.get(op.inputs[0], op.inputs[0])
        else:
            raise _NoKernel

    def _rescaling(self, op: Op, dtype: str) -> None:
        inputs = [self.as_it_is(each, dtype) for each in op.inputs]
        grid = op_kinds.FIXED.get((op.name, dtype)) or self._plan.grid(op.outputs[0], dtype)
        if op.name in ("ADD", "SUB"):
            finest = _FINEST_SUM * max(each.grid.scale for each in inputs if each.grid)
            grid = grid if grid.scale >= finest else Grid(dtype, finest)
        made = self._copy(op, inputs, [self.define(op.outputs[0], grid)])
        if op.name in ("ADD", "SUB"):
            made.options.potScaleInt16 = False

    def _weighted(self, op: Op, dtype: str) -> None:
        data_place, weights_place, bias_place, axis = op_kinds.WEIGHTED[op.name]
        inputs = list(op.inputs)
        filters, bias = inputs[weights_place], inputs[bias_place] if bias_place < len(inputs) else None
        if (bias and bias.data is None) or filters.dtype != "float32":
            raise _NoKernel
        inputs[data_place] = data = self.as_it_is(inputs[data_place], dtype)
        assert data.grid
        if filters.data is None:
            inputs[weights_place] = self.fetch(filters, symmetric_bytes(self._plan.spread(filters)))
        else:
            may_vary = op.name not in self._shared.with_one_scale
            scales = weights.scales_for(filters, bias, axis, data.grid, self._shared.readers[filters], may_vary)
            if (key := (filters, scales.tobytes())) not in self._shared.weights:
                self._shared.weights[key], error = weights.integer_weights(filters, scales, axis)
                self._shared.weight_errors[op.outputs[0].name] = error
            inputs[weights_place] = self._shared.weights[key]
        if bias:
            inputs[bias_place] = weights.integer_bias(bias, inputs[weights_place], data.grid)
        self._copy(op, inputs, [self.define(op.outputs[0], self._plan.grid(op.outputs[0], dtype))])

    def _compare(self, op: Op, dtype: str) -> None:
        """On one grid the integers compare as the numbers do. The quantized kernels would round them once more."""
        varying = [each for each in op.inputs if each.data is None]
        grids = {self._plan.grid(each, dtype) for each in varying}
        grid = (
            grids.pop()
            if len(grids) == 1
            else grid_for(self._plan.spread(op.inputs[0]) | self._plan.spread(op.inputs[1]), dtype)
        )

        def integers(x: Tensor) -> Tensor:
            if x.data is None:
                return self._e.cast(self.fetch(x, grid), "int32")
            steps = np.round(x.array.astype(float) / grid.scale) + grid.zero
            return constant(np.clip(steps, -_LARGEST_THRESHOLD, _LARGEST_THRESHOLD))

        self._copy(op, list(map(integers, op.inputs)), op.outputs)

    def _cast_to_float(self, x: Tensor, output: Tensor, dtype: str) -> None:
        spread = self._plan.spread(output)
        if x.dtype == "bool":
            grid = self._plan.grid(output, dtype)
            one, zero = (constant(number, "float32").on(grid) for number in (1, 0))
            self._e.op("SELECT_V2", [x, one, zero], self.define(output, grid))
        elif x.dtype in ("int8", "uint8", "int16", "int32", "int64") and max(-spread.low, spread.high) < 2**15:
            if x.dtype == "int32":  # a cast would wrap round
                x = self._e.each("MINIMUM", self._e.each("MAXIMUM", x, -(2**15)), 2**15 - 1)
            self._e.op("CAST", [x], self.define(output, _WHOLE))
        else:
            raise _NoKernel

    def _table(self, op: Op, dtype: str) -> None:
        if not (function := tables.function_of(op)):
            raise _NoKernel
        (x,) = (each for each in op.inputs if each.data is None)
        output = self.define(op.outputs[0], self._plan.grid(op.outputs[0], dtype))
        tables.look_up(self._e, function, self.as_it_is(x, dtype), self._plan.spread(x).low, output)


def _is_constant(tensor: Tensor | None) -> bool:
    return tensor is None or tensor.data is not None
