"""The converter may widen the type of a While's output, and then fails if a function returns it directly."""

from __future__ import annotations

from tfrewrite.ir.clones import identity
from tfrewrite.ir.module import Module
from tfrewrite.passes.context import Context


def separate_loop_results(module: Module, context: Context) -> bool:
    """Puts an Identity behind each While output that a function returns, since the converter may widen its type."""
    changed = False
    for body in [body for node in module.graph.walk() for body in node.bodies]:
        for slot, value in enumerate(body.results):
            if value.node.bodies:
                body.exit.set_input(slot, identity(value, f"{value.node.name}/result"))
                changed = True
    return changed
