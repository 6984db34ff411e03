"""Runs two loops as one where neither needs the other and both count alike, as a bidirectional RNN's do."""

from __future__ import annotations

import tensorflow as tf

from tfrewrite.ir import calls, copying
from tfrewrite.ir.analysis import counters
from tfrewrite.ir.graph import Node
from tfrewrite.ir.module import Module
from tfrewrite.passes.context import Context

_MAX_DISTANCE = 4
"""How many loops with the same count are looked back over for a partner."""


def merge_loops(module: Module, context: Context) -> bool:
    """Only in pairs, since all lists of the merged loop are in memory at once."""
    single: dict[object, list[Node]] = {}
    changed = False
    for loop in [node for node in module.editable() if _is_recurrence(node)]:
        if (count := _count(loop)) is None:
            continue
        earlier = single.setdefault((loop.body, count), [])
        partner = next((each for each in earlier[-_MAX_DISTANCE:] if _are_independent(each, loop)), None)
        if partner:
            earlier.remove(partner)
            _merge(partner, loop)
            changed = True
        else:
            earlier.append(loop)
    return changed


def _is_recurrence(node: Node) -> bool:
    """A loop with lists and a state. One without a state may lose its steps altogether."""
    if not calls.is_loop(node) or not calls.carries(node, tf.variant) or calls.has_effects(node):
        return False
    body = node.bodies[1]
    states = (arg for arg in body.args if arg.dtype.is_floating and not calls.is_invariant(node, arg.index))
    return any(states) and not any(each.bodies for each in body.nodes.values())


def _count(loop: Node) -> frozenset[object] | None:
    """Equal for loops that take the same number of steps."""
    (bounds, is_complete), steps = counters.bounds(loop), counters.counter_steps(loop)
    ends = [(loop.inputs[each.slot].fact.scalar, steps[each.slot], each.offset, each.limit) for each in bounds]
    return frozenset(ends) if is_complete and ends and all(end[0] is not None for end in ends) else None


def _are_independent(first: Node, second: Node) -> bool:
    return not _leads_to(first, second) and not _leads_to(second, first)


def _leads_to(start: Node, goal: Node) -> bool:
    seen, pending = {start}, [start]
    while pending and goal not in seen:
        node = pending.pop()
        fresh = {*node.control_users, *(user for value in node.outputs for user in value.users)} - seen
        seen |= fresh
        pending += fresh
    return goal in seen


def _merge(kept: Node, gone: Node) -> None:
    body, other = kept.bodies[1], gone.bodies[1]
    slots = [calls.add_variable(kept, value, arg.declared) for value, arg in zip(gone.inputs, other.args)]
    results, must_run = copying.splice(other, body, [body.args[slot] for slot in slots])
    for slot, result in zip(slots, results):
        body.exit.set_input(slot, result)
    body.exit.add_controls(must_run)
    kept.add_controls(gone.controls)
    kept.op = kept.op if gone.op == "StatelessWhile" else gone.op
    kept.drop_attr("_read_only_resource_inputs")
    gone.replace_with([kept.outputs[slot] for slot in slots])
