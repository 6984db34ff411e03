"""Edits that change no answer, and make a file smaller or easier to quantize."""

from __future__ import annotations

import copy

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tfrewrite.lite.program import Grid, Program, Tensor, constant

_RESHAPES = ("RESHAPE", "EXPAND_DIMS", "SQUEEZE")


def shorten_names(program: Program) -> None:
    """In a small model the names outweigh the weights. The last part of each still leads to its node."""
    entries = [program.graphs[each.graph] for each in program.interfaces]
    interface = {tensor for graph in entries for tensor in (*graph.inputs, *graph.outputs)}
    for op in program.ops():
        for tensor in op.tensors:
            if tensor not in interface:
                tensor.name = "" if tensor.data is not None else "/".join(tensor.name.split(";")[0].split("/")[-2:])


def sink_constants(program: Program) -> None:
    """A loop reads a constant itself, where it got it as a variable that never changes. No graph may be shared."""
    for op in program.ops():
        if op.name != "WHILE":
            continue
        graphs = [program.graphs[index] for index in op.called]
        body = graphs[1]
        for slot in reversed(range(len(op.inputs))):
            is_read_later = any(op.outputs[slot] in each.inputs for each in program.ops())
            is_returned = any(op.outputs[slot] in graph.outputs for graph in program.graphs)
            is_invariant = body.outputs[slot] is body.inputs[slot] and body.outputs.count(body.inputs[slot]) == 1
            if op.inputs[slot].data is not None and is_invariant and not is_read_later and not is_returned:
                for graph in graphs:
                    argument = graph.inputs.pop(slot)
                    for reader in graph.ops:
                        reader.inputs = [op.inputs[slot] if each is argument else each for each in reader.inputs]
                del op.inputs[slot], op.outputs[slot], body.outputs[slot]


def fold_reshapes(program: Program) -> None:
    """A reshape to fixed sizes reads the source of any reshape before it, which then goes if nothing else reads it."""
    for graph in program.graphs:
        sources: dict[Tensor, Tensor] = {}
        for op in (op for op in graph.ops if op.name in _RESHAPES):
            if op.name == "RESHAPE" and op.outputs[0].is_static and op.inputs[0].is_static:
                op.inputs[0] = sources.get(op.inputs[0], op.inputs[0])
            sources[op.outputs[0]] = op.inputs[0]
        needed, kept = set(graph.outputs), []
        for op in reversed(graph.ops):
            if op.name not in (*_RESHAPES, "CAST") or op.outputs[0] in needed:
                kept.append(op)
                needed.update(op.inputs)
        graph.ops = kept[::-1]


def products_as_dense(program: Program) -> None:
    """A product with one constant matrix becomes FULLY_CONNECTED, the kernel that takes small weights."""
    for op in (op for op in program.ops() if op.name == "BATCH_MATMUL" and not op.options.adjX):
        x, weights = op.inputs
        is_matrix = set(weights.shape[:-2]) <= {1} and len(x.shape) >= len(weights.shape)
        if weights.data is not None and weights.dtype == "float32" and is_matrix:
            matrix = weights.array.reshape(weights.shape[-2:])
            op.inputs = [x, constant(matrix if op.options.adjY else matrix.T, "float32"), None]
            op.name, op.options = "FULLY_CONNECTED", schema.FullyConnectedOptionsT(keepNumDims=True)


def unshare_graphs(program: Program) -> None:
    """Two loops may run one graph, and each needs its own scales."""
    seen: set[int] = set()
    for graph in program.graphs:  # the copies are visited too
        for op in graph.ops:
            for field in op.called_fields if op.name != "CALL_ONCE" else ():
                if (index := getattr(op.options, field)) in seen:
                    program.graphs.append(copy.deepcopy(program.graphs[index]))
                    setattr(op.options, field, index := len(program.graphs) - 1)
                seen.add(index)


def sign_fake_quantization(program: Program) -> None:
    """Training with fake quantization leaves weights behind a DEQUANTIZE, and values that pass through uint8."""
    for graph in program.graphs:
        for op in [
            op for op in graph.ops if op.name in ("QUANTIZE", "DEQUANTIZE") and op.outputs[0] not in graph.outputs
        ]:
            source, result = op.inputs[0], op.outputs[0]
            if source.data is not None and bool(source.quantization) != bool(result.quantization):
                result.data, result.shape = constant(_folded(source, result), result.dtype).data, source.shape
                graph.ops.remove(op)
            elif result.dtype == "uint8" and (grid := result.grid):
                signed = result.on(Grid("int8", grid.scale, grid.zero - 128))
                if all(each.name == "DEQUANTIZE" for each in graph.ops if result in each.inputs):
                    result.dtype, result.quantization = signed.dtype, signed.quantization


def _folded(source: Tensor, result: Tensor) -> np.ndarray:
    grids = source.quantization or result.quantization
    shape = [-1 if axis == grids.quantizedDimension else 1 for axis in range(len(source.shape))]
    scale, zero = (np.reshape(each, shape).astype(float) for each in (grids.scale, grids.zeroPoint))
    if source.quantization:
        return np.asarray((source.array - zero) * scale)
    limits = np.iinfo(result.dtype)
    return np.asarray(np.clip(np.round(source.array / scale) + zero, limits.min, limits.max))
