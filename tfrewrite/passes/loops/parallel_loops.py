"""Runs two loops as one where neither needs the other and both count alike, as a bidirectional RNN's do."""

from __future__ import annotations

from tfrewrite.ir import calls, clones
from tfrewrite.ir.graph import Node
from tfrewrite.ir.loop import Loop
from tfrewrite.ir.module import Module
from tfrewrite.passes.context import Context

_MAX_DISTANCE = 4
"""How many loops with the same count are looked back over for a partner."""


def merge_loops(module: Module, context: Context) -> bool:
    """Merges such loops in pairs only, since all lists of a merged loop are in memory at once.

    Before: for i in range(n): a = f(a);   for i in range(n): b = g(b)
    After:  for i in range(n): a, b = f(a), g(b)
    """
    single: dict[object, list[Loop]] = {}
    changed = False
    for loop in list(filter(_is_counted_recurrence, Loop.among(module.editable(), with_lists=True))):
        trips = frozenset((counter.first, counter.step, limit) for counter, limit in loop.bounds)
        earlier = single.setdefault((loop.node.body, trips), [])
        partner = next((each for each in earlier[-_MAX_DISTANCE:] if _are_independent(each.node, loop.node)), None)
        if partner:
            earlier.remove(partner)
            _merge(partner, loop)
            changed = True
        else:
            earlier.append(loop)
    return changed


def _is_counted_recurrence(loop: Loop) -> bool:
    """A loop without a state is none, since it may lose its trips altogether."""
    if not loop.is_counted or any(counter.first is None for counter, _ in loop.bounds) or calls.has_effects(loop.node):
        return False
    return any(arg.dtype.is_floating for arg in loop.variables) and not any(n.bodies for n in loop.body.nodes.values())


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


def _merge(kept: Loop, gone: Loop) -> None:
    args = [kept.add_variable(value, arg.declared) for value, arg in zip(gone.inputs, gone.body.args)]
    results, must_run = clones.splice(gone.body, kept.body, args)
    for arg, result in zip(args, results):
        kept.set_next(arg.index, result)
    kept.body.exit.add_controls(must_run)
    kept.node.add_controls(gone.node.controls)
    kept.node.op = kept.node.op if gone.node.op == "StatelessWhile" else gone.node.op
    kept.node.drop_attr("_read_only_resource_inputs")
    gone.node.replace_with([kept.outputs[arg.index] for arg in args])
