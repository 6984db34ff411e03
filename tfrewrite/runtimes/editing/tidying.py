"""Edits that change no answer, and make a file smaller or easier to quantize."""

from __future__ import annotations

import copy

from tfrewrite.runtimes.editing.program import Program


def shorten_names(program: Program) -> None:
    """In a small model the names outweigh the weights. The last part of each still leads to its node."""
    entries = [program.graphs[each.graph] for each in program.interfaces]
    interface = {tensor for graph in entries for tensor in (*graph.inputs, *graph.outputs)}
    for op in program.ops():
        for tensor in op.tensors:
            if tensor not in interface:
                tensor.name = "" if tensor.data is not None else "/".join(tensor.name.split(";")[0].split("/")[-2:])


def sink_constants(program: Program) -> None:
    """A loop reads a constant itself, where it got it as a variable that never changes."""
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
