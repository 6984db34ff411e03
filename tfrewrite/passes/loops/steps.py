"""Brings the steps of loops over lists into the form that the other loop rewrites look for."""

from __future__ import annotations

from tfrewrite.ir import clones
from tfrewrite.ir.loop import Loop
from tfrewrite.ir.module import Module
from tfrewrite.passes.context import Context
from tfrewrite.passes.loops.cells import fuse_biases, skip_trial_step
from tfrewrite.passes.loops.counters import gather_rows, merge_counters

_SIMPLIFICATIONS = (merge_counters, gather_rows, fuse_biases, skip_trial_step)
_UNSPLIT_CALL_ATTRS = ("api_implements", "_implements")


def inline_calls_in_loops(module: Module, context: Context) -> bool:
    """Inlines the calls in loops over lists. Keras cells are often calls, which would hide their input product."""
    changed = False
    for loop in reversed(Loop.among(module.walk(), with_lists=True)):
        for body in (loop.condition, loop.body):
            plain = (n for n in body.ordered() if n.bodies and not any(map(n.bodies[0].has_attr, _UNSPLIT_CALL_ATTRS)))
            changed |= clones.inline_calls(body, plain)
    return changed


def simplify_steps(module: Module, context: Context) -> bool:
    """Applies each of the small simplifications to each loop over lists."""
    loops = Loop.among(module.editable(), with_lists=True)
    return sum(each(module, loop) for loop in loops for each in _SIMPLIFICATIONS) > 0
