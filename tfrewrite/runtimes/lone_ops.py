"""Each kind of operator in a flatbuffer, as a model of its own.

LiteRT names only the first operator that it cannot prepare, and prepares none behind one whose shape is dynamic.
"""

from __future__ import annotations

import copy
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.tools import flatbuffer_utils

from tfrewrite.runtimes import flatbuffer
from tfrewrite.runtimes.complaints import Complaint
from tfrewrite.support.diagnostics import Cause

_TYPE = schema.TensorType
_COMMON_TYPES = {_TYPE.FLOAT32, _TYPE.INT32}
_HANDLE_TYPES = {_TYPE.RESOURCE, _TYPE.VARIANT, _TYPE.STRING}
_NEED_THE_MODEL = ("WHILE", "IF", "CALL_ONCE", "HASHTABLE", "CUSTOM")
_MAX_COPIED_BYTES = 256
_MAX_RUN_ELEMENTS = 2**20


@dataclass
class LoneOp:
    content: bytes
    complaint: Complaint
    """Stands for all the operators in `places`, each given by its output's names."""
    places: list[tuple[str, ...]]
    is_safe_to_run: bool
    """Whether any values will do as its operands."""


def complaint_for(name: str, detail: str = "") -> Complaint:
    """`name` is that of a builtin, such as FULLY_CONNECTED."""
    op = name.lower().replace("_", ".", 1) if name.startswith("STABLEHLO_") else f"tfl.{name.lower()}"
    return Complaint(op, Cause.RUNTIME, detail=detail)


def names_of(path: Path, op: str, index: int) -> tuple[str, ...]:
    """LiteRT gives the number of a failing operator, and not its subgraph."""
    operators = (each for each in flatbuffer.operators(flatbuffer.read(path)) if each.name == op)
    return next((each.output_names for each in operators if each.op in each.subgraph.operators[index : index + 1]), ())


def lone_ops(path: Path) -> list[LoneOp]:
    model, found = flatbuffer.read(path), dict[object, LoneOp]()
    for each in flatbuffer.operators(model):
        indices = [*(each.op.inputs or ()), *(each.op.outputs or ())]
        tensors = {index: each.subgraph.tensors[index] for index in indices if index >= 0}
        types = tuple(tensor.type for tensor in tensors.values())
        is_usual = set(types) <= _COMMON_TYPES and not each.name.startswith("STABLEHLO_")
        if each.name.startswith(_NEED_THE_MODEL) or set(types) & _HANDLE_TYPES or (is_usual and len(tensors) > 8):
            continue
        constants = [_constant(model, tensor) for tensor in tensors.values()]
        key = (each.op.opcodeIndex, types, tuple(constants) if each.name == "RFFT2D" else ())
        if key not in found:
            found[key] = _isolate(model, each, tensors, constants, is_usual)
        found[key].places.append(each.output_names)
    return list(found.values())


def _constant(model: Any, tensor: Any) -> bytes | None:
    data = model.buffers[tensor.buffer].data
    return bytes(data) if data is not None and 0 < len(data) <= _MAX_COPIED_BYTES else None


def _isolate(
    source: Any, operator: flatbuffer.Operator, tensors: dict[int, Any], constants: list[bytes | None], is_usual: bool
) -> LoneOp:
    model, subgraph, alone = schema.ModelT(), schema.SubGraphT(), copy.copy(operator.op)
    model.version, model.subgraphs, model.buffers = source.version, [subgraph], [schema.BufferT()]
    model.operatorCodes = [source.operatorCodes[alone.opcodeIndex]]
    subgraph.operators, subgraph.tensors = [alone], list(map(copy.copy, tensors.values()))
    for tensor, data in zip(subgraph.tensors, constants):
        tensor.buffer = len(model.buffers) if data else 0
        if data:
            model.buffers.append(schema.BufferT())
            model.buffers[-1].data = list(data)
    place = {-1: -1, **{old: new for new, old in enumerate(tensors)}}
    alone.opcodeIndex, alone.intermediates = 0, None
    alone.inputs, alone.outputs = ([place[index] for index in side or ()] for side in (alone.inputs, alone.outputs))
    subgraph.outputs = alone.outputs
    subgraph.inputs = sorted({index for index in alone.inputs if index >= 0 and not subgraph.tensors[index].buffer})
    shapes = {tuple(each.shape or ()) for each in subgraph.tensors if not each.buffer}
    is_elementwise = len(shapes) == 1 and math.prod(*shapes) <= _MAX_RUN_ELEMENTS and len(tensors) <= 3
    is_static = all(each.shapeSignature is None and each.hasRank for each in subgraph.tensors)
    is_safe = (is_elementwise and not is_usual) or (is_static and operator.name.startswith("STABLEHLO_"))
    packed = bytes(flatbuffer_utils.convert_object_to_bytearray(model))
    return LoneOp(packed, complaint_for(operator.name), [], is_safe)
