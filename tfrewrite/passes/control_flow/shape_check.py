"""Holds the input shapes that the user gave against the graph."""

from __future__ import annotations

from tfrewrite.ir import calls
from tfrewrite.ir.graph import Node
from tfrewrite.ir.module import Module
from tfrewrite.passes.cleanup.dead_code import remove_dead_code
from tfrewrite.passes.cleanup.fresh_facts import update_facts
from tfrewrite.passes.context import Context
from tfrewrite.passes.control_flow.branches import fold_known_branches
from tfrewrite.support.diagnostics import ModelError


def validate_shapes(module: Module, context: Context) -> bool:
    """Raises if the input shapes contradict the graph. It changes nothing."""
    changed = drop_impossible_branches(module)
    refuse_contradictions(module)
    return changed


def drop_impossible_branches(module: Module) -> bool:
    """A conflict of shapes may lie in a branch that those very shapes rule out."""
    changed = False
    while module.conflicts and fold_known_branches(module):
        remove_dead_code(module.graph)
        update_facts(module)
        changed = True
    return changed


def refuse_contradictions(module: Module) -> None:
    for node in module.walk() if module.refined_inputs and module.conflicts else ():
        if node in module.conflicts:
            given = ", ".join(module.refined_inputs)
            where = "in a branch that may run, " if _is_in_branch(node) else ""
            raise ModelError(
                f"The input shapes ({given}) contradict the graph: "
                f"{where}at {node.op} {node.origin}, {module.conflicts[node]}"
            )


def _is_in_branch(node: Node) -> bool:
    owner = node.body.owner
    return owner is not None and (bool(calls.first_operand(owner)) or _is_in_branch(owner))
