"""Edits after which a file runs in the runtimes that apps have, and not only in the Interpreter."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from tfrewrite.lite import cleanup, forms, versions
from tfrewrite.lite.builder import BINARY, COMPARISONS, UNARY, Builder
from tfrewrite.lite.forms.accelerator import lifted
from tfrewrite.lite.gpu_faults import answers_wrongly
from tfrewrite.lite.program import Graph, Op, Program, Tensor, constant
from tfrewrite.lite.quantize import masks
from tfrewrite.support.words import words

if TYPE_CHECKING:
    from tfrewrite.lite.passes import Goal

_SIZED_BEFORE_THE_RUN = (UNARY | BINARY) | words(
    """FULLY_CONNECTED CONV_2D DEPTHWISE_CONV_2D BATCH_MATMUL SOFTMAX LOG_SOFTMAX AVERAGE_POOL_2D MAX_POOL_2D SQUEEZE
    CONCATENATION PACK SELECT_V2"""
)
"""Their kernels never mark an output as dynamic."""
_ON_THE_WAY = ("ADD", "SELECT_V2", "SELECT", "RESHAPE", "TRANSPOSE")
_LARGEST_HALF = 65504
_MASK, _MASKED_SCORE = 6e4, -3e4


def own_output_tensors(program: Program, goal: Goal) -> None:
    """Ends an output in a copy where CompiledModel could not put the app's buffer there.

    That is so for an input, a constant, a tensor with two names, and one whose kernel allocates it during the run.
    """
    is_fixed = all(each.is_static for op in program.ops() for each in op.tensors)
    for graph in (program.graphs[each.graph] for each in program.interfaces):
        makers = {output: op for op in graph.ops for output in op.outputs}
        for place, output in enumerate(outputs := list(graph.outputs)):
            op = makers.get(output)
            is_planned = op and not op.called and (is_fixed or op.name in _SIZED_BEFORE_THE_RUN)
            if output.dtype != "string" and (not is_planned or output in outputs[:place]):
                e, copy = Builder(output.name), output.like()
                if output.is_static and is_fixed and op and not op.called:
                    graph.outputs[place] = e.op("RESHAPE", [output, constant(output.shape)], copy)
                else:
                    graph.outputs[place] = e.op("CAST", [output], copy)
                graph.ops += e.ops


def prefer_older_forms(program: Program, goal: Goal) -> None:
    """Only those that cost next to nothing. --min_runtime asks for the others."""
    forms.replace_lacking(program, lambda op: op.name == "QUANTIZE" and versions.first_runtime(op) > (2, 14))


def avoid_gpu_faults(program: Program, goal: Goal) -> None:
    """Replaces what the GPU accelerator would take and get wrong, should the app switch it on."""
    is_fixed = all(each.is_static for op in program.ops() for each in op.tensors)
    if is_fixed and any(map(answers_wrongly, program.ops())):
        cleanup.unshare_graphs(program)
        for graph in program.graphs:
            graph.ops = [each for op in graph.ops for each in _with_lifted_buffers(program, op)]
    # Only the fault of PAD was seen in a file with open sizes, most of which do not compile for the GPU at all.
    forms.replace_lacking(
        program, lambda op: (is_fixed or "PAD" in op.name) and answers_wrongly(op) and not op.outputs[0].quantization
    )
    cleanup.fold_reshapes(program)


def _with_lifted_buffers(program: Program, loop: Op) -> list[Op]:
    """A buffer that a loop only updates gets its four axes outside, so that no step copies it for a reshape."""
    if loop.name != "WHILE":
        return [loop]
    before, after = Builder(loop.outputs[0].name), []
    condition, body = (program.graphs[index] for index in loop.called)
    for slot, (argument, result) in enumerate(zip(body.inputs, body.outputs)):
        readers = [
            op for op in (*body.ops, *condition.ops) if {argument, result, condition.inputs[slot]} & {*op.inputs}
        ]
        if [(op.name, op.outputs) for op in readers] != [("DYNAMIC_UPDATE_SLICE", [result])]:
            continue
        if readers[0].inputs[0] is argument and answers_wrongly(readers[0]) and body.outputs.count(result) == 1:
            shape, old = lifted(argument.shape), loop.outputs[slot]
            _lift_update(body, readers[0])
            argument.shape = result.shape = condition.inputs[slot].shape = shape
            loop.inputs[slot], loop.outputs[slot] = before.reshape(loop.inputs[slot], shape), old.like(shape)
            after.append(Op("RESHAPE", [loop.outputs[slot], constant(old.shape)], [old]))
    return [*before.ops, loop, *after]


def _lift_update(body: Graph, update: Op) -> None:
    e, (buffer, rows, starts) = Builder(update.outputs[0].name), update.inputs
    zeros = constant([0] * (4 - len(buffer.shape)), starts.dtype)
    update.inputs[1:] = e.reshape(rows, lifted(rows.shape)), e.concat([zeros, starts], 0)
    body.ops[(place := body.ops.index(update)) : place] = e.ops


def keep_masks_finite(program: Program, goal: Goal) -> None:
    """In fp16 a mask of -1e9 is infinite, and 0 times that is NaN. All masked scores still come out equal.

    Before: softmax(scores + (1 - m) * -1e9)
    After:  softmax(maximum(scores + (1 - m) * -6e4, -3e4))
    """
    makers = {output: op for op in program.ops() for output in op.outputs}
    for graph in program.graphs:
        found = {op: list(masks.huge_constants(op.inputs[0], makers)) for op in graph.ops if op.name == "SOFTMAX"}
        too_large = {op: [(user, n) for user, n in uses if _overflows(user.inputs[n])] for op, uses in found.items()}
        for softmax, uses in too_large.items():
            for user, place in uses:
                user.inputs[place] = constant(np.clip(user.inputs[place].array, -_MASK, _MASK), "float32")
            if uses:
                e = Builder(softmax.outputs[0].name)
                softmax.inputs[0] = e.each("MAXIMUM", softmax.inputs[0], _MASKED_SCORE)
                graph.ops.insert(graph.ops.index(softmax), *e.ops)


def keep_ids_whole(program: Program, goal: Goal) -> None:
    """Keras casts ids to floats and back before a lookup, and fp16 has no odd number above 2,048.

    Before: Gather(table, Cast[int32](Cast[float32](ids)))
    After:  Gather(table, ids)
    """
    for graph in program.graphs:
        casts = {op.outputs[0]: op.inputs[0] for op in graph.ops if op.name == "CAST"}
        for result, middle in casts.items():
            is_round_trip = middle in casts and casts[middle].dtype == result.dtype == "int32"
            if is_round_trip and middle.dtype == "float32" and _is_only_looked_up(result, graph):
                for op in graph.ops:
                    op.inputs = [casts[middle] if each is result else each for each in op.inputs]


def _is_only_looked_up(ids: Tensor, graph: Graph) -> bool:
    """An id that float32 would round lies outside any table, so it makes no difference."""
    return ids not in graph.outputs and all(
        op.name in ("GATHER", *COMPARISONS) or (op.name in _ON_THE_WAY and _is_only_looked_up(op.outputs[0], graph))
        for op in graph.ops
        if ids in op.inputs
    )


def _overflows(tensor: Tensor) -> bool:
    return bool((np.abs(tensor.array) > _LARGEST_HALF).any())
