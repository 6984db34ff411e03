"""A list that grows by one row in each step of a counted loop gets its final size at once."""

from __future__ import annotations

from functools import reduce

import tensorflow as tf

from tfrewrite.ir.builder import Builder
from tfrewrite.ir.loop import Loop
from tfrewrite.ir.module import Module
from tfrewrite.passes.context import Context
from tfrewrite.passes.loops.writes import Write, find_write

_WHEN_EMPTY = {"TensorListReserve": 0, "EmptyTensorList": -1}
"""The second operand of a new list with no rows and no limit."""


def presize_lists(module: Module, context: Context) -> bool:
    """Gives each such list its size, so that its buffer keeps one shape, as Micro and streaming need.

    Before: list = []; for i in range(n): list.append(f(i))
    After:  list = reserve(n); for i in range(n): list[i] = f(i)
    """
    changed = False
    for loop in Loop.among(module.editable()):
        for slot in (slot for slot, value in enumerate(loop.inputs) if value.dtype == tf.variant):
            if (write := find_write(loop, slot)) and write.grows:
                changed |= _presize(module, loop, write)
    return changed


def _presize(module: Module, loop: Loop, write: Write) -> bool:
    start = loop.maker(write.slot)
    is_empty = start.op in _WHEN_EMPTY and start.inputs[1].fact.scalar == _WHEN_EMPTY[start.op]
    stacks = [] if loop.is_counted else loop.outputs[write.slot].uses()
    if not write.node or not is_empty or not loop.bounds or any(each.op != "TensorListStack" for each in stacks):
        return False
    tested = [counter for counter, _ in loop.bounds]
    index = write.counter or tested[0]._replace(offset=0)
    if index.offset or any((loop.inputs[each.slot].fact.scalar, each.step) != (0, 1) for each in (index, *tested)):
        return False
    b, row = Builder.replacing(module, loop.node), write.node.inputs[-1]
    count = reduce(b.minimum, (b.sub(b.evaluate(limit), counter.offset) for counter, limit in loop.bounds))
    sized = b.op("TensorListReserve", start.inputs[0], b.maximum(count, 0), element_dtype=row.dtype)
    loop.node.set_input(write.slot, sized)
    items, place = loop.body.args[write.slot], loop.body.args[index.slot]
    written = Builder.replacing(module, write.node).op("TensorListSetItem", items, place, row)
    module.notes.count([start, write.node])
    write.node.replace_with([written])
    for stack in stacks:  # a loop that stops early fills only the first rows
        after = Builder.replacing(module, stack)
        rows = after.op("TensorListStack", *stack.inputs, element_dtype=row.dtype)
        stack.replace_with([after.op("StridedSlice", rows, [0], [loop.outputs[index.slot]], [1])])
    return True
