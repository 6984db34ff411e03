"""LiteRT's WHILE takes a variable that goes between 0 and 1 rows for one that keeps its shape.

It then fails, or goes on with the old shape. It makes no such guess if the body has a tensor of run-time size.
"""

from __future__ import annotations

import tensorflow as tf

from tfrewrite.ir import calls
from tfrewrite.ir.builder import Builder
from tfrewrite.ir.graph import Node, Value
from tfrewrite.ir.module import Module
from tfrewrite.passes.context import Context
from tfrewrite.support.diagnostics import Repair

_SIZE_OPERANDS = {"Fill": slice(0, 1), "Range": slice(0, 3), "Where": slice(0, 1)}


def make_resizing_loops_dynamic(module: Module, context: Context) -> bool:
    if not (module.has_lowered_lists or context.rules):
        return False
    loops = [node for node in module.walk() if calls.is_loop(node) and _may_be_misjudged(node)]
    for loop in loops:
        condition, body = loop.bodies
        b = Builder.replacing(module, loop)
        for each in [loop, *filter(calls.is_loop, body.walk())]:
            _hand_invariants_on_directly(each)
        slot = calls.add_variable(loop, b.constant(0), ())
        inside, test = b.inside(body), b.inside(condition)
        # Always 0, by way of a Range whose size the converter cannot know. The condition keeps it alive.
        body.exit.set_input(slot, inside.op("Max", inside.range(inside.add(body.args[slot], 1)), 0))
        goes_on = test.cast(test.reshape(condition.results[0], []), tf.bool)
        condition.exit.set_input(0, test.op("LogicalAnd", goes_on, test.op("Less", condition.args[slot], 1)))
        module.notes.repairs.append(Repair(loop.op, loop.origin, "tells LiteRT that a variable changes its size"))
        module.notes.count([loop])
    return bool(loops)


def _hand_invariants_on_directly(loop: Node) -> None:
    """The converter loosens the shape of such a loop's variables, and cannot drop an Identity between two shapes."""
    body = loop.bodies[1]
    for arg in body.args:
        if calls.is_invariant(loop, arg.index):
            body.exit.set_input(arg.index, arg)


def _may_be_misjudged(loop: Node) -> bool:
    body = loop.bodies[1]
    for first, arg, result in zip(loop.inputs, body.args, body.results):
        sizes = [value.fact.dims[0] if value.fact.dims else None for value in (first, arg, result)]
        keeps_size = (
            arg.rank == 0 or calls.is_invariant(loop, arg.index) or (sizes[1] is not None and sizes[1] == sizes[2])
        )
        if not keeps_size and not any(isinstance(size, int) and size > 1 for size in (sizes[0], sizes[2])):
            return not any(map(_has_run_time_size, body.nodes.values()))
    return False


def _has_run_time_size(node: Node) -> bool:
    """Sizes that come from shapes and constants alone are worked out before the loop starts."""
    pending: list[Value] = node.inputs[_SIZE_OPERANDS[node.op]] if node.op in _SIZE_OPERANDS else []
    seen = set(pending)
    while pending:
        value = pending.pop()
        if value.node is node.body.entry and node.body.owner and not calls.is_invariant(node.body.owner, value.index):
            return True
        if value.node.op not in ("Shape", "Size", "Rank") and not value.fact.is_constant:
            pending += (fresh := [each for each in value.node.inputs if each not in seen])
            seen.update(fresh)
    return False
