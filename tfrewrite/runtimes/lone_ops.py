"""Each kind of operator in a flatbuffer, as a model of its own.

LiteRT names only the first operator that it cannot prepare, and prepares none behind one whose shape is dynamic.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import flatbuffers
from ai_edge_litert import schema_py_generated as schema

from tfrewrite.runtimes.complaints import Finding, Kind

_OP_NAMES = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
_TYPE = schema.TensorType
_COMMON_TYPES = {_TYPE.FLOAT32, _TYPE.INT32}
_HANDLE_TYPES = {_TYPE.RESOURCE, _TYPE.VARIANT, _TYPE.STRING}
_NEED_THE_MODEL = ("WHILE", "IF", "CALL_ONCE", "HASHTABLE", "CUSTOM")
_MAX_COPIED_BYTES = 256
_MAX_RUN_ELEMENTS = 2**20


@dataclass
class LoneOp:
    flatbuffer: bytes
    finding: Finding
    """Stands for all the operators in `places`, each given by its output's names."""
    places: list[tuple[str, ...]]
    is_safe_to_run: bool
    """Whether any values will do as its operands."""


def finding_for(name: str, detail: str = "") -> Finding:
    """`name` is that of a builtin, such as FULLY_CONNECTED."""
    op = name.lower().replace("_", ".", 1) if name.startswith("STABLEHLO_") else f"tfl.{name.lower()}"
    return Finding(op, Kind.RUNTIME, detail=detail)


def names_of(flatbuffer: bytes, op: str, index: int) -> tuple[str, ...]:
    """LiteRT gives the number of a failing operator, and not its subgraph."""
    model = schema.Model.GetRootAs(flatbuffer)
    for subgraph in map(model.Subgraphs, range(model.SubgraphsLength())):
        if index < subgraph.OperatorsLength() and _name(model, operator := subgraph.Operators(index)) == op:
            return _output_names(subgraph, operator)
    return ()


def lone_ops(flatbuffer: bytes) -> list[LoneOp]:
    model, found = schema.Model.GetRootAs(flatbuffer), dict[object, LoneOp]()
    for subgraph, operator, name in _operators(model):
        indices = [
            *map(operator.Inputs, range(operator.InputsLength())),
            *map(operator.Outputs, range(operator.OutputsLength())),
        ]
        tensors = {index: subgraph.Tensors(index) for index in indices if index >= 0}
        types = tuple(tensor.Type() for tensor in tensors.values())
        is_usual = set(types) <= _COMMON_TYPES and not name.startswith("STABLEHLO_")
        if set(types) & _HANDLE_TYPES or (is_usual and len(tensors) > 8):
            continue
        constants = {index: _constant(model, tensor) for index, tensor in tensors.items()}
        key = (operator.OpcodeIndex(), types, tuple(constants.values()) if name == "RFFT2D" else ())
        if key not in found:
            found[key] = _isolate(model, operator, tensors, constants, name, is_usual)
        found[key].places.append(_output_names(subgraph, operator))
    return list(found.values())


def _operators(model: Any) -> Iterator[tuple[Any, Any, str]]:
    for subgraph in map(model.Subgraphs, range(model.SubgraphsLength())):
        for operator in map(subgraph.Operators, range(subgraph.OperatorsLength())):
            if not (name := _name(model, operator)).startswith(_NEED_THE_MODEL):
                yield subgraph, operator, name


def _name(model: Any, operator: Any) -> str:
    code = model.OperatorCodes(operator.OpcodeIndex())
    return _OP_NAMES.get(max(code.BuiltinCode(), code.DeprecatedBuiltinCode()), "CUSTOM")


def _output_names(subgraph: Any, operator: Any) -> tuple[str, ...]:
    name = subgraph.Tensors(operator.Outputs(0)).Name() if operator.OutputsLength() else b""
    return tuple((name or b"").decode(errors="replace").split(";"))


def _constant(model: Any, tensor: Any) -> bytes | None:
    buffer = model.Buffers(tensor.Buffer())
    return bytes(buffer.DataAsNumpy()) if 0 < buffer.DataLength() <= _MAX_COPIED_BYTES else None


def _isolate(
    source: Any, operator: Any, tensors: dict[int, Any], constants: dict[int, bytes | None], name: str, is_usual: bool
) -> LoneOp:
    model, subgraph, alone = schema.ModelT(), schema.SubGraphT(), schema.OperatorT.InitFromObj(operator)
    model.version, model.subgraphs, model.buffers = source.Version(), [subgraph], [schema.BufferT()]
    model.operatorCodes = [schema.OperatorCodeT.InitFromObj(source.OperatorCodes(alone.opcodeIndex))]
    subgraph.operators, subgraph.tensors = [alone], [schema.TensorT.InitFromObj(each) for each in tensors.values()]
    for tensor, data in zip(subgraph.tensors, constants.values()):
        tensor.buffer = len(model.buffers) if data else 0
        if data:
            model.buffers.append(copy.copy(model.buffers[0]))
            model.buffers[-1].data = list(data)
    place = {-1: -1, **{old: new for new, old in enumerate(tensors)}}
    alone.opcodeIndex, alone.intermediates = 0, None
    alone.inputs, alone.outputs = (
        [place[i] for i in (() if side is None else side)] for side in (alone.inputs, alone.outputs)
    )
    subgraph.outputs = alone.outputs
    subgraph.inputs = sorted({index for index in alone.inputs if index >= 0 and not subgraph.tensors[index].buffer})
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    shapes = {() if each.shape is None else tuple(each.shape) for each in subgraph.tensors if not each.buffer}
    is_elementwise = len(shapes) == 1 and math.prod(map(int, *shapes)) <= _MAX_RUN_ELEMENTS and len(tensors) <= 3
    is_static = all(each.shapeSignature is None and each.hasRank for each in subgraph.tensors)
    is_safe = (is_elementwise and not is_usual) or (is_static and name.startswith("STABLEHLO_"))
    return LoneOp(bytes(builder.Output()), finding_for(name), [], is_safe)
