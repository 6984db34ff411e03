"""The inputs and outputs of a GraphDef for which no flag names any."""

from __future__ import annotations

import tensorflow as tf

from tfrewrite.ir.graph import Body, Node, Value
from tfrewrite.ir.graph_reader import Reader
from tfrewrite.ir.module import tensor_name
from tfrewrite.passes.legacy.conditions import conditional_nodes
from tfrewrite.passes.legacy.frames import values_in_frames
from tfrewrite.passes.legacy.regions import EXITS, MERGES
from tfrewrite.support.config.import_config import GraphImportConfig
from tfrewrite.support.diagnostics import ModelError

# Freezing a TF2 function leaves one of these for each variable that a loop or branch read.
_FREEZING_LEFTOVER = "unused_control_flow_input"


def unfetchable_nodes(graph: Body) -> set[Node]:
    """The nodes inside TF1 loops and conds."""
    return values_in_frames(graph) | conditional_nodes(graph)


def default_outputs(reader: Reader, inputs: set[Value]) -> dict[str, Value]:
    """What nothing reads, but for what is left over from building the graph."""
    graph = reader.module.graph
    hidden = unfetchable_nodes(graph)
    ends = [
        node
        for node in graph.nodes.values()
        if not (node.control_users or any(value.users or value in inputs for value in node.outputs))
        and node.op not in ("Placeholder", "Const")
        and node not in hidden
    ]
    # A loop has an Exit for each variable, wanted or not.
    for nodes in ([node for node in ends if node.op not in EXITS], ends):
        if outputs := {tensor_name(value).removesuffix(":0"): value for n in nodes for value in _results(reader, n)}:
            return outputs
    raise ModelError("The graph has no output that can be told. Name it with --output_arrays.")


def _results(reader: Reader, node: Node) -> list[Value]:
    reader.output(node, 0)
    values = node.outputs[:1] if node.op in MERGES else node.outputs
    return [value for value in values if value.dtype not in (tf.variant, tf.resource)]


def default_inputs(graph: Body, config: GraphImportConfig, needed: list[Value]) -> dict[str, Value]:
    """An unused Placeholder stays an input, unless pruning to chosen outputs is what left it unused."""
    is_pruned = config.prune_unused_nodes and (config.output_arrays or config.control_output_arrays)
    used = set(needed)
    return {
        node.name: node.outputs[0]
        for node in graph.nodes.values()
        if node.op == "Placeholder"
        and (node.outputs[0] in used or not (is_pruned or node.name.startswith(_FREEZING_LEFTOVER)))
    }
