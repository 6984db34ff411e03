"""What a cut through a SavedModel leaves without a use: inputs, and tables with their initializers."""

from __future__ import annotations

import tensorflow as tf

from tfrewrite.ir import calls, traits
from tfrewrite.ir.graph import Node
from tfrewrite.ir.module import Module

_HARMLESS = {*traits.READ_ONLY, "HashTableV2"}


def loosen_functions(module: Module) -> None:
    """No Python caller is left, so arguments that nothing reads can go. So can reads that a function only waits for."""
    nodes = list(module.walk())
    only_reads = not any(calls.has_effects(node, _HARMLESS) or node.op == "Switch" for node in nodes if not node.bodies)
    for body in (body for node in nodes for body in node.bodies):
        body.is_public = False
        for node in [*body.nodes.values(), body.exit] if only_reads else ():
            for control in list(node.controls):
                node.drop_control(control)


def drop_unread_inputs(module: Module) -> None:
    for signature in module.signatures.values():
        needed = set(module.graph.ordered(module.roots([signature])))
        for name in [name for name, port in signature.inputs.items() if module.tensor(port.tensor).node not in needed]:
            del signature.inputs[name]
            module.has_lost_inputs = True


def drop_unread_tables(module: Module) -> None:
    """The converter would fill each at the first call, and would refuse one that it cannot fill."""
    needed = set(module.graph.ordered(module.roots()))
    shared = {node.attr("shared_name") for node in needed if "HashTable" in node.op} - {""}
    for table in [node for node in module.graph.nodes.values() if node.op in ("HashTable", "HashTableV2")]:
        if table not in needed and table.attr("shared_name") not in shared:
            for user in list(filter(_only_fills_a_table, table.outputs[0].users)):
                user.replace_with([None] * len(user.outputs))


def _only_fills_a_table(node: Node) -> bool:
    if any(value.users for value in node.outputs):
        return False
    if node.op in traits.CALLS:
        return sum(value.dtype == tf.resource for value in node.inputs) == 1
    return node.op.startswith(("InitializeTable", "LookupTableImport"))
