"""Reads a .tflite file as a Program, and writes one."""

from __future__ import annotations

import copy
import hashlib
import itertools
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.tools import flatbuffer_utils

from tfrewrite.lite import versions
from tfrewrite.lite.program import Graph, Interface, Op, Program, Tensor

MAX_INLINE_BYTES = 2**31 - 2**26
"""A flatbuffer ends at 2 GiB. More weights than this stand behind it in the file, as the converter puts them."""

_TYPE_NAMES = {code: name.lower() for name, code in vars(schema.TensorType).items() if name.isupper()}
_OP_NAMES = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
_LAST_SHORT_CODE = 127
_ALIGNMENT = 16


def read(path: Path) -> Program:
    """The weights stay on disk, so the file must not be written while the program is in use."""
    return _program(flatbuffer_utils.read_model(str(path)))


def parse(content: bytes) -> Program:
    return _program(flatbuffer_utils.read_model_from_bytearray(content))


def write(program: Program, path: Path) -> Path:
    with path.open("xb") as file:
        file.writelines(_parts(program))
    return path


def pack(program: Program) -> bytes:
    """Tensors that nothing uses are left out, and equal constants share their bytes."""
    return b"".join(_parts(program))


def _program(model: Any) -> Program:
    def places(entries: Any, indices: Any) -> dict[str, int]:
        free, found = list(indices or ()), {}
        for each in entries or ():  # one tensor may stand in two places
            found[each.name.decode(errors="replace")] = place = free.index(each.tensorIndex)
            free[place] = None
        return found

    program = Program([_graph(model, each) for each in model.subgraphs])
    for each in model.signatureDefs or ():
        graph = model.subgraphs[each.subgraphIndex]
        sides = places(each.inputs, graph.inputs), places(each.outputs, graph.outputs)
        program.interfaces.append(Interface(each.signatureKey.decode(errors="replace"), each.subgraphIndex, *sides))
    program.metadata = {each.name: model.buffers[each.buffer].data for each in model.metadata or ()}
    return program


def _graph(model: Any, subgraph: Any) -> Graph:
    def tensor(index: int, source: Any) -> Tensor:
        data, shape = model.buffers[source.buffer].data, source.shapeSignature or source.shape or ()
        name, dtype = (source.name or b"").decode(errors="replace"), _TYPE_NAMES[source.type]
        if data is None and 0 in shape and dtype != "string" and index not in filled:
            data = b""
        quantization = (
            source.quantization
            if source.quantization and (source.quantization.scale is not None or source.quantization.details)
            else None
        )
        content = None if data is None else np.frombuffer(data, np.uint8)
        return Tensor(name, dtype, tuple(shape), content, quantization, source)

    def picked(indices: Any) -> list[Any]:
        return [tensors[index] if index >= 0 else None for index in indices or ()]

    filled = {*(subgraph.inputs or ()), *(index for op in subgraph.operators or () for index in op.outputs or ())}
    tensors, ops = list(itertools.starmap(tensor, enumerate(subgraph.tensors or ()))), []
    for each in tensors:
        if each.quantization and isinstance(each.quantization.details, schema.BlockwiseQuantizationT):
            each.block_scales = tensors[each.quantization.details.scales]
    for op in subgraph.operators or ():
        code = model.operatorCodes[op.opcodeIndex]
        name = _OP_NAMES[max(code.builtinCode, code.deprecatedBuiltinCode)]
        sides = picked(op.inputs), picked(op.outputs)
        ops.append(Op(name, *sides, op.builtinOptions, code.version, code.customCode, picked(op.intermediates), op))
    return Graph(picked(subgraph.inputs), picked(subgraph.outputs), ops, subgraph.name)


def _parts(program: Program) -> list[Any]:
    """The pieces of the file, which share memory with the program's weights where they can."""
    writer, model = _Writer(), schema.ModelT()
    model.version, model.subgraphs = 3, list(map(writer.graph, program.graphs))
    runtime = f"{versions.as_text(versions.min_runtime(program))}.0".encode().ljust(16, b"\0")
    metadata = {**program.metadata, b"min_runtime_version": runtime}
    model.metadata = [schema.MetadataT(name, writer.buffer(data)) for name, data in metadata.items()]
    model.operatorCodes, model.signatureDefs = writer.operator_codes(), []
    for each in program.interfaces:
        graph = model.subgraphs[each.graph]
        inputs, outputs = (
            [schema.TensorMapT(name.encode(), indices[place]) for name, place in places.items()]
            for places, indices in ((each.inputs, graph.inputs), (each.outputs, graph.outputs))
        )
        model.signatureDefs.append(schema.SignatureDefT(inputs, outputs, each.key.encode(), each.graph))
    model.buffers = [_AlignedBuffer(data) for data in writer.contents]
    if (size := sum(len(data) for data in writer.contents[1:])) <= MAX_INLINE_BYTES:
        return [_packed(model, size)]
    outside = {place: data for place, data in enumerate(writer.contents) if data is not None and len(data) > _ALIGNMENT}
    for place, data in outside.items():
        model.buffers[place] = schema.BufferT(None, 1, len(data))
    end, parts = len(_packed(model, 0)), []
    for place, data in outside.items():
        parts += [bytes(-end % _ALIGNMENT), data]
        model.buffers[place].offset = end + -end % _ALIGNMENT
        end = model.buffers[place].offset + len(data)
    return [_packed(model, 0), *parts]


def _packed(model: Any, weight_bytes: int) -> memoryview:
    builder = flatbuffers.Builder(weight_bytes + weight_bytes // 64 + 2**16)  # growing would double it
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return memoryview(builder.Bytes)[builder.Head() :]


class _AlignedBuffer(schema.BufferT):
    """The schema asks for 16 bytes, and a microcontroller faults without them. Python's own packer gives 4."""

    def Pack(self, builder: Any) -> int:
        if self.data is not None:
            builder.Prep(_ALIGNMENT, len(self.data))
        return int(super().Pack(builder))


class _Writer:
    def __init__(self) -> None:
        self.contents: list[Any] = [None]
        self._places: dict[bytes, int] = {}
        self._versions: dict[tuple[str, bytes | None], int] = {}

    def buffer(self, data: Any) -> int:
        """A constant without elements gets a buffer too, or LiteRT would not take it for a constant."""
        if data is None:
            return 0
        if (key := hashlib.sha256(data).digest()) not in self._places:
            self._places[key] = len(self.contents)
            self.contents.append(np.frombuffer(data, np.uint8))
        return self._places[key]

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
                subgraph.tensors.append(made := self._tensor(tensor))
                if tensor.block_scales:
                    made.quantization = copy.deepcopy(made.quantization)
                    made.quantization.details.scales = place(tensor.block_scales)
            return places[key]

        subgraph.inputs = list(map(place, graph.inputs))
        for op in graph.ops:
            made, kind = copy.copy(op.source), (op.name, op.custom_code)
            self._versions[kind] = max(versions.version_of(op), self._versions.get(kind, 1))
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
