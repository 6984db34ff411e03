"""LiteRT's WHILE takes a variable that goes between 0 and 1 rows for one that keeps its shape.

It then fails, or goes on with the old shape. It makes no such guess if the body has a tensor of run-time size.
"""

from __future__ import annotations

import tensorflow as tf

from tfrewrite.ir import calls
from tfrewrite.ir.builder import Builder
from tfrewrite.ir.graph import Node, Value
from tfrewrite.ir.loop import Loop
from tfrewrite.ir.module import Module
from tfrewrite.passes.context import Context
from tfrewrite.passes.repairs.repairer import record

_SIZE_OPERANDS = {"Fill": slice(0, 1), "Range": slice(0, 3), "Where": slice(0, 1)}


def make_resizing_loops_dynamic(module: Module, context: Context) -> bool:
    """Gives each such loop one more variable, whose next value comes from a tensor of run-time size."""
    if not (module.has_lowered_lists or context.rules):
        return False
    loops = list(filter(_may_be_misjudged, Loop.among(module.walk())))
    for loop in loops:
        condition, body, b = loop.condition, loop.body, Builder.replacing(module, loop.node)
        # The converter loosens the shapes of such a loop, and cannot drop an Identity between two shapes.
        for each in [loop, *Loop.among(body.walk())]:
            for arg in each.invariants:
                each.set_next(arg.index, arg)
        slot = loop.add_variable(b.constant(0), ()).index
        inside, test = b.inside(body), b.inside(condition)
        # Always 0, by way of a Range whose size the converter cannot know. The condition keeps it alive.
        body.exit.set_input(slot, inside.op("Max", inside.range(inside.add(body.args[slot], 1)), 0))
        goes_on = test.cast(test.reshape(condition.results[0], []), tf.bool)
        condition.exit.set_input(0, test.op("LogicalAnd", goes_on, test.op("Less", condition.args[slot], 1)))
        record(module, loop.node, "tells LiteRT that a variable changes its size")
    return bool(loops)


def _may_be_misjudged(loop: Loop) -> bool:
    body = loop.body
    for first, arg, result in zip(loop.inputs, body.args, body.results):
        sizes = [value.fact.dims[0] if value.fact.dims else None for value in (first, arg, result)]
        keeps_size = arg.rank == 0 or loop.is_invariant(arg.index) or (sizes[1] is not None and sizes[1] == sizes[2])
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
