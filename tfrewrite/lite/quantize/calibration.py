"""Finds the range of every float tensor, in loops and branches too.

The stock calibrator crashes on loops. Here LiteRT runs only the straight runs of operators between them, each as a
model that returns all its tensors, and Python runs the loops, branches and variables.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from tfrewrite.ir.feed import Feed
from tfrewrite.lite import flatbuffer
from tfrewrite.lite.program import Graph, Op, Program, Tensor

CONTROL = ("WHILE", "IF", "CALL_ONCE", "VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE")
_MAX_HELD_ELEMENTS = 2**22

_Values = dict[Tensor, Any]


@dataclass(frozen=True)
class Spread:
    """The finite values that a tensor has had."""

    low: float = math.inf
    high: float = -math.inf
    squares: float = 0.0
    count: int = 0

    @classmethod
    def of(cls, values: np.ndarray) -> Spread:
        finite = values[np.isfinite(values)].astype(float)
        return cls(finite.min(), finite.max(), float(np.square(finite).sum()), finite.size) if finite.size else cls()

    def __or__(self, other: Spread) -> Spread:
        low, high = min(self.low, other.low), max(self.high, other.high)
        return Spread(low, high, self.squares + other.squares, self.count + other.count)

    @property
    def width(self) -> float:
        """That of the range with zero in it."""
        return max(self.high, 0) - min(self.low, 0)

    @property
    def rms(self) -> float:
        return math.sqrt(self.squares / max(self.count, 1))


class Calibrator:
    """Call it as a loaded model."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._steps = {graph: _steps_of(graph) for graph in program.graphs}
        self._variables: dict[bytes, np.ndarray] = {}
        self._held: dict[Tensor, list[np.ndarray]] = defaultdict(list)
        self._held_elements = 0
        self._spreads: dict[Tensor, Spread] = {}
        self.reached: set[Graph] = set()
        self.variable_of: dict[Tensor, bytes] = {}
        """The variable that each tensor was read from or is assigned to."""

    def __call__(self, feed: Feed) -> dict[str, Any]:
        interface = self._program.interfaces[0]
        names = sorted(interface.inputs, key=interface.inputs.__getitem__)
        results = self._run(self._program.graphs[interface.graph], [feed.arrays[name] for name in names])
        return {name: results[place] for name, place in interface.outputs.items()}

    def spreads(self) -> dict[Tensor, Spread]:
        for tensor, arrays in self._held.items():
            self._spreads[tensor] = self._spreads.get(tensor, Spread()) | Spread.of(np.concatenate(arrays, axis=None))
        self._held.clear()
        self._held_elements = 0
        return self._spreads

    def _run(self, graph: Graph, arguments: list[Any]) -> list[Any]:
        self.reached.add(graph)
        values = dict(zip(graph.inputs, arguments, strict=True))
        for step in self._steps[graph]:
            if isinstance(step, _Run):
                step.run(values)
            else:
                values.update(zip(step.outputs, self._control(step, _read(values, step.inputs))))
        for tensor, value in values.items():
            if tensor.dtype == "float32":
                self._held[tensor].append(value)
                self._held_elements += value.size + 16
        if self._held_elements > _MAX_HELD_ELEMENTS:
            self.spreads()
        return _read(values, graph.outputs)

    def _control(self, op: Op, operands: list[Any]) -> list[Any]:
        graphs = [self._program.graphs[index] for index in op.called]
        if op.name == "WHILE":
            while self._run(graphs[0], operands)[0]:
                operands = self._run(graphs[1], operands)
            return operands
        if op.name == "IF":
            return self._run(graphs[0 if operands[0] else 1], operands[1:])
        if op.name == "CALL_ONCE":
            return [] if graphs[0] in self.reached else self._run(graphs[0], [])
        if op.name == "VAR_HANDLE":
            return [op.options.sharedName]
        if op.name == "READ_VARIABLE":
            self.variable_of[op.outputs[0]] = operands[0]
            return [self._variables[operands[0]]]
        self.variable_of[op.inputs[0]], self._variables[operands[0]] = operands
        return []


def _read(values: _Values, tensors: list[Tensor]) -> list[Any]:
    return [values[each] if each.data is None else each.array for each in tensors]


def _steps_of(graph: Graph) -> list[Op | _Run]:
    groups = itertools.groupby(graph.ops, lambda op: op.name in CONTROL)
    return [step for is_control, ops in groups for step in (ops if is_control else [_Run(list(ops))])]


class _Run:
    def __init__(self, ops: list[Op]) -> None:
        made = dict.fromkeys(each for op in ops for each in op.outputs)
        needed = dict.fromkeys(each for op in ops for each in op.inputs if each and each.data is None)
        inputs = [each for each in needed if each not in made]
        content = flatbuffer.pack(Program([Graph(inputs, list(made), ops)]))
        kernels = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        self._interpreter = Interpreter(model_content=content, experimental_op_resolver_type=kernels)
        self._inputs = dict(zip(inputs, (each["index"] for each in self._interpreter.get_input_details())))
        self._outputs = dict(zip(made, (each["index"] for each in self._interpreter.get_output_details())))
        self._shapes: list[tuple[int, ...]] | None = None

    def run(self, values: _Values) -> None:
        if (shapes := [values[each].shape for each in self._inputs]) != self._shapes:
            for index, shape in zip(self._inputs.values(), shapes):
                self._interpreter.resize_tensor_input(index, shape)
            self._interpreter.allocate_tensors()
            self._shapes = shapes
        for tensor, index in self._inputs.items():
            if values[tensor].size:
                self._interpreter.set_tensor(index, values[tensor])
        self._interpreter.invoke()
        for place, (tensor, index) in enumerate(self._outputs.items()):
            try:
                values[tensor] = np.asarray(self._interpreter.get_tensor(index))
            except ValueError:  # the Python binding cannot read a tensor of no bytes
                values[tensor] = np.zeros(self._interpreter.get_output_details()[place]["shape"], tensor.dtype)
