"""Which values are affected by others, through data, branches, loops and variables."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import tensorflow as tf

from tfrewrite.ir import calls, traits
from tfrewrite.ir.facts import is_static
from tfrewrite.ir.graph import Node, Value
from tfrewrite.ir.module import Module


def outputs_affected_by(module: Module, is_source: Callable[[Node], bool]) -> frozenset[tuple[str, str]]:
    """Each (signature, output) that may depend on a node for which `is_source` holds."""
    affected = _spread({value for node in module.walk() if is_source(node) for value in node.outputs})
    return frozenset(
        (key, name)
        for key, signature in module.signatures.items()
        for name, port in signature.outputs.items()
        if module.tensor(port.tensor) in affected
    )


def random_nodes(module: Module) -> list[Node]:
    """The nodes that draw other numbers in each call, and that an output depends on.

    A stateless op counts if its seed comes from a variable that the model updates, as in Keras 3's random layers.
    """
    nodes = list(module.walk())
    stateless = [node for node in nodes if node.op.startswith("Stateless") and not node.bodies]
    updates = (node for node in nodes if stateless and (traits.writes_variable(node.op) or node.op.startswith("Rng")))
    changing = _spread({each for node in updates for each in (*node.outputs, *_callers(node.inputs[0]))})
    drawing = [node for node in stateless if not changing.isdisjoint(node.inputs) and "Get" not in node.op]
    outputs = {module.tensor(port.tensor) for each in module.signatures.values() for port in each.outputs.values()}
    found = [*(node for node in nodes if traits.is_random(node.op)), *drawing]
    return [node for node in found if not outputs.isdisjoint(_spread(set(node.outputs)))]


def _spread(affected: set[Value]) -> set[Value]:
    pending = list(affected)
    while pending:
        value = pending.pop()
        fresh = {each for user in value.users for each in _affected(value, user)} - affected
        affected |= fresh
        pending += fresh
    return affected


def _affected(value: Value, user: Node) -> Iterator[Value]:
    site = user.body.owner if user is user.body.exit else user
    if site is None:
        return
    if not site.bodies:
        if user.op not in ("Shape", "Rank", "Size") or not is_static(value.shape):
            yield from user.outputs
        if calls.has_effects(user):
            yield from (each for handle in user.inputs if handle.dtype == tf.resource for each in _callers(handle))
        return
    yield from (target for source, target in calls.flows(site) if source is value)
    decides_branch = user is site and calls.first_operand(site) and site.inputs[0] is value
    if decides_branch or (calls.is_loop(site) and user is site.bodies[0].exit):
        yield from site.outputs


def _callers(handle: Value) -> Iterator[Value]:
    """The handle, and the same one in each body around it."""
    yield handle.source()
    while (handle := handle.source()).node is handle.body.entry and handle.body.owner:
        handle = calls.operands(handle.body.owner)[handle.index]
        yield handle.source()
