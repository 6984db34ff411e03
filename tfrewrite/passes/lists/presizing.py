"""A list that grows by one row in each step of a counted loop gets its final size at once."""

from __future__ import annotations

from functools import reduce

import tensorflow as tf

from tfrewrite.ir import calls
from tfrewrite.ir.analysis import counters
from tfrewrite.ir.builder import Builder
from tfrewrite.ir.graph import Node
from tfrewrite.ir.module import Module
from tfrewrite.passes.context import Context
from tfrewrite.passes.loops.writes import Write, find_write

_WHEN_EMPTY = {"TensorListReserve": 0, "EmptyTensorList": -1}
"""The second operand of a new list with no rows and no limit."""


def presize_lists(module: Module, context: Context) -> bool:
    """Its buffer then keeps one shape, as Micro and streaming need."""
    changed = False
    for loop in filter(calls.is_loop, module.editable()):
        for slot in (slot for slot, value in enumerate(loop.inputs) if value.dtype == tf.variant):
            if (write := find_write(loop, slot)) and write.grows:
                changed |= _presize(module, loop, write)
    return changed


def _presize(module: Module, loop: Node, write: Write) -> bool:
    (bounds, is_complete), start = counters.bounds(loop), loop.inputs[write.slot].source().node
    is_empty = start.op in _WHEN_EMPTY and start.inputs[1].fact.scalar == _WHEN_EMPTY[start.op]
    if not write.node or not is_empty or not is_complete or not bounds:
        return False
    counter, steps = bounds[0].slot if write.counter is None else write.counter, counters.counter_steps(loop)
    if write.offset or any(
        loop.inputs[each].fact.scalar != 0 or steps[each] != 1 for each in (counter, *(e.slot for e in bounds))
    ):
        return False
    b, body, row = Builder.replacing(module, loop), loop.bodies[1], write.node.inputs[-1]
    count = reduce(b.minimum, (b.sub(b.evaluate(each.limit), each.offset) for each in bounds))
    loop.set_input(write.slot, b.op("TensorListReserve", start.inputs[0], b.maximum(count, 0), element_dtype=row.dtype))
    written = Builder.replacing(module, write.node).op(
        "TensorListSetItem", body.args[write.slot], body.args[counter], row
    )
    module.notes.count([start, write.node])
    write.node.replace_with([written])
    return True
