"""Keeps the names of the tensors that users feed and fetch."""

from __future__ import annotations

from collections import defaultdict

from tfrewrite.ir.module import Module, split_tensor_name


def restore_pinned_names(module: Module) -> None:
    """Adds an Identity wherever a name that users rely on no longer leads to its value."""
    graph = module.graph
    by_node: dict[str, dict[int, int]] = defaultdict(dict)
    for tensor, place in module.pinned.items():
        name, index = split_tensor_name(tensor)
        by_node[name][index] = place
    for name, places in by_node.items():
        values = {index: graph.results[place] for index, place in places.items()}
        if all(value.node.name == name and value.index == index for index, value in values.items()):
            continue
        filler = next(iter(values.values()))
        inputs = [values.get(index, filler) for index in range(max(values) + 1)]
        alias = graph.add("Identity" if len(inputs) == 1 else "IdentityN", name, filler.node.origin, inputs)
        alias.set_attr("T", filler.dtype if len(inputs) == 1 else [value.dtype for value in inputs])
        holder = graph.nodes[name]
        if holder in graph.exit.controls:
            alias.add_controls([holder])
        graph.rename(alias, name)
        for value in inputs:
            alias.add_output(value.dtype, value.declared).fact = value.fact
        for index, place in places.items():
            graph.exit.set_input(place, alias.outputs[index])
