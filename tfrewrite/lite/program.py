"""A flatbuffer as tensors and operators that refer to each other, where the file has indices."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tfrewrite.support.diagnostics import Cause, Complaint

_CALLED = ("condSubgraphIndex", "bodySubgraphIndex", "thenSubgraphIndex", "elseSubgraphIndex", "initSubgraphIndex")


@dataclass(frozen=True)
class Grid:
    """The real numbers that integers stand for: scale * (integer - zero)."""

    dtype: str
    scale: float
    zero: int = 0

    def encode(self, values: Any) -> np.ndarray:
        limits = np.iinfo(self.dtype)
        steps = np.round(np.nan_to_num(np.asarray(values, float) / self.scale)) + self.zero
        return np.asarray(np.clip(steps, limits.min, limits.max)).astype(self.dtype)

    def decode(self, integers: Any) -> np.ndarray:
        return np.asarray((np.asarray(integers, float) - self.zero) * self.scale, np.float32)


@dataclass(eq=False)
class Tensor:
    name: str
    dtype: str
    shape: tuple[int, ...]
    """-1 is a size that is known only at run time."""
    data: np.ndarray | None = None
    """The bytes of a constant."""
    quantization: Any = None
    source: Any = field(default_factory=lambda: schema.TensorT(hasRank=True))
    """Holds the fields that no edit looks at."""
    block_scales: Tensor | None = None
    """For weights with a scale for each block of a row."""

    @property
    def is_static(self) -> bool:
        return -1 not in self.shape and bool(self.shape or self.source.hasRank or self.dtype == "resource")

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def array(self) -> np.ndarray:
        assert self.data is not None
        return self.data.view(self.dtype).reshape(self.shape)

    @property
    def grid(self) -> Grid | None:
        if self.quantization is None or self.quantization.scale is None or len(self.quantization.scale) != 1:
            return None
        return Grid(self.dtype, float(self.quantization.scale[0]), int(self.quantization.zeroPoint[0]))

    def zeros(self) -> np.ndarray:
        """An array that stands for zeros in this tensor."""
        return np.full(self.shape, self.grid.zero if self.grid else 0, self.dtype)

    def like(self, shape: Any = None, dtype: str | None = None) -> Tensor:
        """A tensor for an operator to fill. One of another type is not quantized."""
        made = Tensor(self.name, dtype or self.dtype, self.shape if shape is None else tuple(shape))
        made.quantization = None if dtype else self.quantization
        made.source.hasRank = shape is not None or self.source.hasRank
        return made

    def on(self, grid: Grid) -> Tensor:
        """The same in integers."""
        made = self.like(dtype=grid.dtype)
        made.quantization = schema.QuantizationParametersT(scale=[grid.scale], zeroPoint=[grid.zero])
        made.data = None if self.data is None else constant(grid.encode(self.array), grid.dtype).data
        return made


def constant(values: Any, dtype: str = "int32") -> Tensor:
    array = np.asarray(values, dtype)
    return Tensor("", dtype, array.shape, np.frombuffer(array.tobytes(), np.uint8))


@dataclass(eq=False)
class Op:
    name: str
    inputs: list[Any]
    """Tensors, and None for an optional one that is left out."""
    outputs: list[Tensor]
    options: Any = None
    version: int = 1
    custom_code: bytes | None = None
    intermediates: list[Tensor] = field(default_factory=list)
    source: Any = field(default_factory=schema.OperatorT)

    @property
    def tensors(self) -> list[Tensor]:
        return [each for each in (*self.inputs, *self.outputs) if each]

    @property
    def called(self) -> list[int]:
        """The graphs that it runs: condition and body, then and else, or an initializer."""
        return [getattr(self.options, name) for name in self.called_fields]

    @property
    def called_fields(self) -> list[str]:
        return [name for name in _CALLED if hasattr(self.options, name)]

    def complaint(self, cause: Cause, detail: str = "", hint: str = "") -> Complaint:
        """The converter names a tensor after the nodes that it was made from, which leads back to the user's node."""
        is_stablehlo = self.name.startswith("STABLEHLO_")
        op = self.name.lower().replace("_", ".", 1) if is_stablehlo else f"tfl.{self.name.lower()}"
        return Complaint(op, cause, tuple(self.outputs[0].name.split(";")) if self.outputs else (), detail, hint)


@dataclass(eq=False)
class Graph:
    inputs: list[Tensor]
    outputs: list[Tensor]
    ops: list[Op]
    name: bytes | None = None


@dataclass
class Interface:
    """One signature: the place of each name among its graph's inputs or outputs."""

    key: str
    graph: int
    inputs: dict[str, int]
    outputs: dict[str, int]


@dataclass
class Program:
    graphs: list[Graph]
    interfaces: list[Interface] = field(default_factory=list)
    metadata: dict[bytes, Any] = field(default_factory=dict)

    @property
    def inputs(self) -> dict[str, Tensor]:
        """Those of the first signature, by name."""
        first = self.interfaces[0]
        return {name: self.graphs[first.graph].inputs[place] for name, place in first.inputs.items()}

    @property
    def outputs(self) -> dict[str, Tensor]:
        first = self.interfaces[0]
        return {name: self.graphs[first.graph].outputs[place] for name, place in first.outputs.items()}

    def ops(self) -> Iterator[Op]:
        return (op for graph in self.graphs for op in graph.ops)

    def op_at(self, name: str, number: int) -> Op:
        """The op that a runtime's message means. It gives the op's number, and not its graph."""
        found = (op for graph in self.graphs for op in graph.ops[number : number + 1] if op.name == name)
        return next(found, Op(name, [], []))
