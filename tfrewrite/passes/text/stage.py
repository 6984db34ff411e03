"""The pass: which strings become bytes, and the model's new inputs and outputs."""

from __future__ import annotations

from collections.abc import Iterator

import tensorflow as tf

from tfrewrite.ir import calls
from tfrewrite.ir.graph import Node, Value
from tfrewrite.ir.module import Module
from tfrewrite.passes.context import Context
from tfrewrite.passes.text import boundary
from tfrewrite.passes.text.lowering import Lowering
from tfrewrite.passes.text.ops import has_form
from tfrewrite.passes.whole_model.duplicate_variables import read_restored_duplicates


def lower_text(module: Module, context: Context) -> bool:
    """Replaces string tensors by bytes. Without --text_as_bytes, only those that never leave the model.

    Before: ids = lookup(StringSplit(text: string[?]))
    After:  ids = integer ops on text: uint8[?, ?]
    """
    nodes = list(module.walk())
    inputs, outputs = (
        _text_ports(module, side) if context.options.text_as_bytes else [] for side in ("inputs", "outputs")
    )
    if context.options.text_as_bytes:
        chosen = {*map(module.tensor, inputs), *(value for node in nodes for value in _text_values(node))}
    else:
        chosen = {value for node in filter(_writes_integers, nodes) for value in _private_text(module, node)}
    if not any(value.dtype == tf.string for value in chosen):
        return False
    lowering = Lowering(module, context, chosen)
    needed = module.graph.ordered(module.roots())
    for name in inputs:
        _take_bytes(module, lowering, name)
    lowering.lower([node for node in needed if node.is_alive])
    for name in (name for name in outputs if name not in inputs):
        value = module.tensor(name)
        (padded,) = lowering.builder(value.node, module.graph).call(boundary.to_padded, lowering.text_of(value))
        module.graph.exit.set_input(module.pinned[name], padded)
    # A SavedModel's object graph and other signatures go, since they speak of strings.
    module.has_new_interface |= bool(inputs or outputs)
    lowering.finish()
    if inputs or outputs:
        read_restored_duplicates(module, context)  # only the object graph restored both
    return True


def _text_ports(module: Module, side: str) -> list[str]:
    ports = (port for signature in module.signatures.values() for port in getattr(signature, side).values())
    return list(dict.fromkeys(port.tensor for port in ports if module.tensor(port.tensor).dtype == tf.string))


def _take_bytes(module: Module, lowering: Lowering, name: str) -> None:
    old = module.tensor(name)
    t, shape = lowering.builder(old.node, module.graph), None if old.shape is None else (*old.shape, None)
    padded = t.b.bare_node("Placeholder", []).add_output(tf.uint8, shape)
    padded.node.set_attr("dtype", tf.uint8)
    padded.node.set_attr("shape", shape)
    lowering.put_in_place(old, *t.call(boundary.from_padded, padded))
    module.graph.exit.set_input(module.pinned[name], padded)
    module.graph.remove(old.node)
    module.graph.rename(padded.node, old.node.name)


def _text_values(node: Node) -> Iterator[Value]:
    """Any variant may be a list of strings."""
    values = (*node.outputs, *(arg for body in node.bodies for arg in body.args))
    return (value for value in values if value.dtype in (tf.string, tf.variant))


def _writes_integers(node: Node) -> bool:
    return node.op == "AsString" and node.attr("T").is_integer


def _private_text(module: Module, source: Node) -> set[Value]:
    """All strings that the node's are connected with, or none if one of them cannot do without being a string."""
    found, pending = set(), list(source.outputs)
    while pending:
        if (value := pending.pop()) in found:
            continue
        found.add(value)
        for node in (value.node, *value.users):
            site = node.body.owner if node in (node.body.entry, node.body.exit) else node
            if site is None or not (site.bodies or has_form(site.op) or site.op in ("Const", "Assert")):
                return set()
            if site.bodies:
                pending += (other for pair in calls.flows(site) if value in pair for other in pair)
            else:
                shared = (each for each in (*site.inputs, *site.outputs) if each.node.op != "Const")
                pending += (each for each in shared if each.dtype in (tf.string, tf.variant))
    return found
