"""Each kind of operator in a flatbuffer, as a model of its own.

LiteRT names only the first operator that it cannot prepare, and prepares none behind one whose shape is dynamic.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from tfrewrite.lite import flatbuffer
from tfrewrite.lite.program import Graph, Op, Program, Tensor

_COMMON_TYPES = {"float32", "int32"}
_HANDLE_TYPES = {"resource", "variant", "string"}
_MAX_COPIED_BYTES = 256
_MAX_RUN_ELEMENTS = 2**20


@dataclass
class LoneOp:
    content: bytes
    ops: list[Op]
    """All those of the model that it stands for."""
    is_safe_to_run: bool
    """Whether any values will do as its operands."""


def lone_ops(program: Program) -> list[LoneOp]:
    found: dict[object, LoneOp] = {}
    for op in program.ops():
        tensors = list(dict.fromkeys(op.tensors))
        types = tuple(each.dtype for each in tensors)
        is_usual = set(types) <= _COMMON_TYPES and not op.name.startswith("STABLEHLO_")
        if _needs_the_model(op) or set(types) & _HANDLE_TYPES or (is_usual and len(tensors) > 8):
            continue
        lengths = [bytes(each.array) for each in tensors if op.name == "RFFT2D" and _is_small_constant(each)]
        if (key := (op.name, op.version, types, *lengths)) not in found:
            found[key] = _isolate(op, tensors, is_usual)
        found[key].ops.append(op)
    return list(found.values())


def _needs_the_model(op: Op) -> bool:
    """Alone, one that runs another graph would abort."""
    fields = (name for options in (op.options, op.source.builtinOptions2) if options for name in vars(options))
    return op.name.startswith(("HASHTABLE", "CUSTOM")) or any("SubgraphInd" in name for name in fields)


def _is_small_constant(tensor: Tensor) -> bool:
    return tensor.data is not None and 0 < len(tensor.data) <= _MAX_COPIED_BYTES


def _isolate(op: Op, tensors: list[Tensor], is_usual: bool) -> LoneOp:
    """Weights become inputs, so that the model stays small."""
    copies = {each: each if _is_small_constant(each) else replace(each, data=None) for each in tensors}
    inputs, outputs = ([copies.get(each) for each in side] for side in (op.inputs, op.outputs))
    alone = replace(op, inputs=inputs, outputs=[*filter(None, outputs)], intermediates=[])
    fed = [each for each in dict.fromkeys(inputs) if each and each.data is None]
    shapes = {tuple(map(abs, each.shape)) for each in (*fed, *alone.outputs)}
    is_elementwise = len(shapes) == 1 and math.prod(*shapes) <= _MAX_RUN_ELEMENTS and len(tensors) <= 3
    is_stablehlo = op.name.startswith("STABLEHLO_") and all(each.is_static for each in tensors)
    content = flatbuffer.pack(Program([Graph(fed, alone.outputs, [alone])]))
    return LoneOp(content, [], (is_elementwise and not is_usual) or is_stablehlo)
