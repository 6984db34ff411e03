"""Turns a list that a loop extends and stacks in every step, as attention does its keys, into one growing tensor.

As a list it is copied to grow, to be written, to be stacked and to be transposed. The tensor is copied once, and is
kept transposed if that is how it is read.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import Any, NamedTuple

import tensorflow as tf

from tfrewrite.ir.analysis.contents import list_of
from tfrewrite.ir.builder import Builder
from tfrewrite.ir.facts import compatible, described_dims
from tfrewrite.ir.graph import Node, Value
from tfrewrite.ir.loop import Loop
from tfrewrite.ir.module import Module
from tfrewrite.passes.context import Context
from tfrewrite.passes.lists.families import lowerable_families
from tfrewrite.passes.loops.attention import GROWS_CACHE

_MAX_ROW_RANK = 3


class _Cache(NamedTuple):
    loop: Loop
    slot: int
    write: Node
    stacks: list[Node]


def grow_caches(module: Module, context: Context) -> bool:
    """Replaces each such list by a tensor.

    Before: for t: keys = keys.write(t, k); attend(keys.stack())
    After:  for t: keys = concat([keys, k[None]]); attend(keys)
    """
    if not any(node.op == "TensorListStack" and node.body.owner for node in module.walk()):
        return False
    lists = {value for family in lowerable_families(module) for value in family.values}
    loops = Loop.among(module.editable())
    caches = [cache for loop in loops for slot in range(len(loop.inputs)) if (cache := _find(loop, slot, lists))]
    for cache in caches:
        _grow(module, cache)
        module.has_lowered_lists = True
    return bool(caches)


def _find(loop: Loop, slot: int, lists: Collection[Value]) -> _Cache | None:
    start, write = loop.maker(slot), loop.updater(slot)
    if loop.inputs[slot] not in lists or start.op not in ("TensorListReserve", "EmptyTensorList"):
        return None
    is_unlimited = start.inputs[1].fact.scalar == (0 if start.op == "TensorListReserve" else -1)
    if not is_unlimited or loop.body.args[slot].uses() != [write] or loop.is_tested(slot):
        return None
    if not _appends(loop, write):
        return None
    row, users = write.inputs[-1], write.outputs[0].uses()
    stacks = [user for user in users if user.op == "TensorListStack" and user.attr("num_elements") == -1]
    if not stacks or len(users) != len(stacks) + 1:
        return None
    shapes = [list_of(loop.inputs[slot]).declared, *(stack.inputs[1].fact for stack in stacks)]
    fits = all(each.is_constant and compatible(described_dims(each), row.shape) for each in shapes)
    is_plain = row.dtype == tf.float32 and loop.settles(row.fact.dims) and 0 not in (row.shape or ())
    return _Cache(loop, slot, write, stacks) if fits and is_plain and (row.rank or 0) <= _MAX_ROW_RANK else None


def _appends(loop: Loop, write: Node) -> bool:
    if write.op != "TensorListSetItem" or not write.attr("resize_if_index_out_of_bounds"):
        return write.op == "TensorListPushBack"
    counter = loop.counter(write.inputs[1])
    return counter is not None and (counter.first, counter.step) == (0, 1)


def _grow(module: Module, cache: _Cache) -> None:
    loop, slot, write, stacks = cache
    row, start = write.inputs[-1], loop.maker(slot)
    dims: Any = (None, *(row.fact.dims or ()))
    readers = stacks[0].outputs[0].uses() if len(stacks) == 1 else []
    reader = readers[0] if len(readers) == 1 else None
    order = list(range(len(dims)))
    replaced = stacks
    if reader and reader.op == "Transpose" and reader.inputs[1].fact.is_constant:
        order, replaced = [order[axis] for axis in reader.inputs[1].fact.items or ()], [reader]  # type: ignore[index]

    b, inside = Builder.replacing(module, loop.node), Builder.replacing(module, write)
    empty = b.zeros([b.evaluate(dims[axis]) if axis else 0 for axis in order], row.dtype)
    held = loop.add_variable(empty, tuple(dims[a] if isinstance(dims[a], int) else None for a in order))
    grown = inside.concat([held, inside.transpose(inside.expand(row), order)], order.index(0))
    loop.set_next(held.index, grown)
    if replaced is stacks:
        grown.node.set_attr(GROWS_CACHE, True, "bool")
    for node in replaced:
        node.replace_with([grown])
    rows = b.transpose(loop.outputs[held.index], [order.index(axis) for axis in range(len(order))])
    loop.outputs[slot].replace_with(b.op("TensorListFromTensor", rows, start.inputs[0]))
