"""A flatbuffer as tensors and operators that refer to each other, where the file has indices."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tfrewrite.runtimes import flatbuffer

_TYPE_NAMES = {code: name.lower() for name, code in vars(schema.TensorType).items() if name.isupper()}
_OP_NAMES = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
_CALLED = ("condSubgraphIndex", "bodySubgraphIndex", "thenSubgraphIndex", "elseSubgraphIndex", "initSubgraphIndex")
_LAST_SHORT_CODE = 127
_FIRST_VERSIONS = {"BROADCAST_TO": 2}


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


@dataclass(eq=False)
class Graph:
    inputs: list[Tensor]
    outputs: list[Tensor]
    ops: list[Op]
    name: bytes | None = None


@dataclass
class Interface:
    """One signature: the place of each name among its graph's inputs or outputs."""

    key: bytes
    graph: int
    inputs: dict[str, int]
    outputs: dict[str, int]


@dataclass
class Program:
    graphs: list[Graph]
    interfaces: list[Interface] = field(default_factory=list)
    metadata: dict[bytes, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, model: Any) -> Program:
        def places(entries: Any, indices: Any) -> dict[str, int]:
            free, found = list(indices or ()), {}
            for each in entries or ():  # one tensor may stand in two places
                found[each.name.decode()] = place = free.index(each.tensorIndex)
                free[place] = None
            return found

        program = cls([_read_graph(model, each) for each in model.subgraphs])
        for each in model.signatureDefs or ():
            graph = model.subgraphs[each.subgraphIndex]
            sides = places(each.inputs, graph.inputs), places(each.outputs, graph.outputs)
            program.interfaces.append(Interface(each.signatureKey, each.subgraphIndex, *sides))
        program.metadata = {each.name: model.buffers[each.buffer].data for each in model.metadata or ()}
        return program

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

    def pack(self) -> bytes:
        """Tensors that nothing uses are left out, and equal constants share their bytes."""
        writer, model = _Writer(), schema.ModelT()
        model.version, model.subgraphs = 3, list(map(writer.graph, self.graphs))
        model.metadata = [schema.MetadataT(name, writer.buffer(data)) for name, data in self.metadata.items()]
        model.buffers, model.operatorCodes, model.signatureDefs = writer.buffers, writer.operator_codes(), []
        for each in self.interfaces:
            graph = model.subgraphs[each.graph]
            inputs, outputs = (
                [schema.TensorMapT(name.encode(), indices[place]) for name, place in places.items()]
                for places, indices in ((each.inputs, graph.inputs), (each.outputs, graph.outputs))
            )
            model.signatureDefs.append(schema.SignatureDefT(inputs, outputs, each.key, each.graph))
        return flatbuffer.pack(model)


def _read_graph(model: Any, subgraph: Any) -> Graph:
    def tensor(source: Any) -> Tensor:
        data, shape = model.buffers[source.buffer].data, source.shapeSignature or source.shape or ()
        name, dtype = (source.name or b"").decode(errors="replace"), _TYPE_NAMES[source.type]
        if data is None and 0 in shape and dtype != "string":
            data = None if source in made else b""
        quantization = source.quantization if source.quantization and source.quantization.scale is not None else None
        return Tensor(
            name, dtype, tuple(shape), None if data is None else np.frombuffer(data, np.uint8), quantization, source
        )

    def picked(indices: Any) -> list[Any]:
        return [tensors[index] if index >= 0 else None for index in indices or ()]

    filled = [*(subgraph.inputs or ()), *(index for op in subgraph.operators or () for index in op.outputs or ())]
    made = {subgraph.tensors[index] for index in filled}
    tensors, ops = list(map(tensor, subgraph.tensors or ())), []
    for op in subgraph.operators or ():
        code = model.operatorCodes[op.opcodeIndex]
        name = _OP_NAMES[max(code.builtinCode, code.deprecatedBuiltinCode)]
        sides = picked(op.inputs), picked(op.outputs)
        ops.append(Op(name, *sides, op.builtinOptions, code.version, code.customCode, picked(op.intermediates), op))
    return Graph(picked(subgraph.inputs), picked(subgraph.outputs), ops, subgraph.name)


class _Writer:
    def __init__(self) -> None:
        self.buffers = [schema.BufferT()]
        self._buffer_places: dict[bytes, int] = {b"": 0}
        self._versions: dict[tuple[str, bytes | None], int] = {}

    def buffer(self, data: Any) -> int:
        content = b"" if data is None else bytes(data)
        if content not in self._buffer_places:
            self._buffer_places[content] = len(self.buffers)
            self.buffers.append(schema.BufferT(np.frombuffer(content, np.uint8)))
        return self._buffer_places[content]

    def operator_codes(self) -> list[Any]:
        numbered = ((getattr(schema.BuiltinOperator, name), custom, v) for (name, custom), v in self._versions.items())
        return [schema.OperatorCodeT(min(code, _LAST_SHORT_CODE), custom, v, code) for code, custom, v in numbered]

    def graph(self, graph: Graph) -> Any:
        subgraph, places = schema.SubGraphT(tensors=[], operators=[], name=graph.name), dict[object, int]()

        def place(tensor: Tensor) -> int:
            is_plain = tensor.data is not None and not tensor.name and not tensor.quantization
            key = (tensor.dtype, tensor.shape, self.buffer(tensor.data)) if is_plain else tensor
            if key not in places:
                places[key] = len(subgraph.tensors)
                subgraph.tensors.append(self._tensor(tensor))
            return places[key]

        subgraph.inputs = list(map(place, graph.inputs))
        for op in graph.ops:
            made, kind = copy.copy(op.source), (op.name, op.custom_code)
            self._versions[kind] = max(op.version, self._versions.get(kind, _FIRST_VERSIONS.get(op.name, 1)))
            made.opcodeIndex, made.builtinOptions = list(self._versions).index(kind), op.options
            made.builtinOptionsType = getattr(schema.BuiltinOptions, type(op.options).__name__[:-1], 0)
            made.inputs = [place(each) if each else -1 for each in op.inputs]
            made.outputs, made.intermediates = list(map(place, op.outputs)), list(map(place, op.intermediates)) or None
            subgraph.operators.append(made)
        subgraph.outputs = list(map(place, graph.outputs))
        return subgraph

    def _tensor(self, tensor: Tensor) -> Any:
        made = copy.copy(tensor.source)
        made.name, made.type = tensor.name or None, getattr(schema.TensorType, tensor.dtype.upper())
        made.shape = [1 if size < 0 else int(size) for size in tensor.shape]
        made.shapeSignature = list(tensor.shape) if -1 in tensor.shape else None
        made.buffer, made.quantization = self.buffer(tensor.data), tensor.quantization
        return made
