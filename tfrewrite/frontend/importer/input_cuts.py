"""Turns any tensor of the top-level graph into an input."""

from __future__ import annotations

from collections.abc import Iterable

import tensorflow as tf

from tfrewrite.ir.facts import Fact, refine_shape
from tfrewrite.ir.graph import Node, Value
from tfrewrite.ir.graph_reader import Reader
from tfrewrite.ir.module import Module, tensor_name
from tfrewrite.passes.cleanup.fresh_facts import update_facts


def cut(reader: Reader, values: list[Value]) -> list[Value]:
    """A Placeholder for each value, with the shape that the graph gives it."""
    module = reader.module
    inner = [value for value in values if value.node.op != "Placeholder"]
    if not inner:
        return values
    reader.expand(module.graph.ordered(value.node for value in inner))
    update_facts(module)
    sizes = [value for value in inner if value.dtype in (tf.int32, tf.int64) and _was_known(value)]
    made = {value: placeholder_for(module, value) for value in inner}
    _forget_shapes_after(reader, [made[value] for value in sizes])
    update_facts(module)  # what was known of the old values does not hold for the inputs
    return [made.get(value, value) for value in values]


def _was_known(value: Value) -> bool:
    return any(isinstance(item, int) for item in value.fact.items or ())


def _forget_shapes_after(reader: Reader, sizes: Iterable[Value]) -> None:
    """The shapes that the graph records may follow from a constant that is now fed."""
    pending = [user for value in sizes for user in value.users]
    seen = set(pending)
    while pending:
        node = pending.pop()
        reader.expand([node])
        for value in _values_of(node):
            if value.dtype != tf.resource:
                value.declared, value.fact = None, Fact()
        fresh = [user for value in node.outputs for user in value.users if user not in seen]
        seen.update(fresh)
        pending += fresh


def _values_of(node: Node) -> list[Value]:
    values = list(node.outputs)
    for body in node.bodies:
        values += body.args
        values += (value for inner in body.nodes.values() for value in _values_of(inner))
    return values


def placeholder_for(module: Module, value: Value) -> Value:
    """Stands in for `value`, under its node's name if it is the first output."""
    graph, old = module.graph, value.node
    node = graph.add("Placeholder", f"{old.name}_{value.index}", old.origin)
    shape = old.attr("shape") if old.op == "PlaceholderWithDefault" else refine_shape(value.shape, value.declared)
    new = node.add_output(value.dtype, shape)
    value.replace_with(new)
    if value.index:
        module.notes.warn(f"The input '{tensor_name(value)}' is now the Placeholder '{node.name}'.")
    else:
        graph.rename(node, old.name)
    if not any(other.users for other in old.outputs):
        for user in list(old.control_users):
            user.add_controls([node])
        graph.remove(old)
    if new.dtype:
        node.set_attr("dtype", new.dtype)
    node.set_attr("shape", shape)
    return new
