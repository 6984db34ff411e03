"""Brings the steps of loops over lists into the form that the other loop rewrites look for."""

from __future__ import annotations

import tensorflow as tf

from tfrewrite.ir import calls, copying
from tfrewrite.ir.module import Module
from tfrewrite.passes.context import Context
from tfrewrite.passes.loops.cells import fuse_biases, skip_trial_step
from tfrewrite.passes.loops.counting import gather_rows, merge_counters

_SIMPLIFICATIONS = (gather_rows, fuse_biases, skip_trial_step)
_UNSPLIT_CALL_ATTRS = ("api_implements", "_implements")


def inline_calls_in_loops(module: Module, context: Context) -> bool:
    """Keras cells are often calls, which would hide their input product."""
    changed = False
    for loop in reversed([node for node in module.walk() if calls.is_loop(node) and calls.carries(node, tf.variant)]):
        for body in loop.bodies:
            plain = (n for n in body.ordered() if n.bodies and not any(map(n.bodies[0].has_attr, _UNSPLIT_CALL_ATTRS)))
            changed |= copying.inline_calls(body, plain)
    return changed


def simplify_steps(module: Module, context: Context) -> bool:
    loops = [node for node in module.editable() if calls.is_loop(node) and calls.carries(node, tf.variant)]
    return sum(merge_counters(loop) + sum(each(module, loop) for each in _SIMPLIFICATIONS) for loop in loops) > 0
