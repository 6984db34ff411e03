"""Turns a list that a loop extends and stacks in every step, as attention does its keys, into one growing tensor.

As a list it is copied to grow, to be written, to be stacked and to be transposed. The tensor is copied once, and is
kept transposed if that is how it is read.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import Any, NamedTuple

import tensorflow as tf

from tfrewrite.ir import calls
from tfrewrite.ir.analysis import counters
from tfrewrite.ir.analysis.contents import list_of
from tfrewrite.ir.builder import Builder
from tfrewrite.ir.facts import compatible, described_dims
from tfrewrite.ir.graph import Node, Value
from tfrewrite.ir.module import Module
from tfrewrite.passes.context import Context
from tfrewrite.passes.lists.families import lowerable_families
from tfrewrite.passes.loops.sizes import are_settled
from tfrewrite.passes.loops.writes import users_of

_MAX_ROW_RANK = 3


class _Cache(NamedTuple):
    loop: Node
    slot: int
    write: Node
    stacks: list[Node]


def grow_caches(module: Module, context: Context) -> bool:
    if not any(node.op == "TensorListStack" and node.body.owner for node in module.walk()):
        return False
    lists = {value for family in lowerable_families(module) for value in family.values}
    loops = filter(calls.is_loop, module.editable())
    caches = [cache for loop in loops for slot in range(len(loop.inputs)) if (cache := _find(loop, slot, lists))]
    for cache in caches:
        _grow(module, cache)
    return bool(caches)


def _find(loop: Node, slot: int, lists: Collection[Value]) -> _Cache | None:
    (condition, body), start = loop.bodies, loop.inputs[slot].source().node
    if loop.inputs[slot] not in lists or start.op not in ("TensorListReserve", "EmptyTensorList"):
        return None
    write = body.results[slot].source().node
    is_unlimited = start.inputs[1].fact.scalar == (0 if start.op == "TensorListReserve" else -1)
    if not is_unlimited or users_of(body.args[slot]) != [write] or users_of(condition.args[slot]):
        return None
    if not _appends(loop, write):
        return None
    row, users = write.inputs[-1], users_of(write.outputs[0])
    stacks = [user for user in users if user.op == "TensorListStack" and user.attr("num_elements") == -1]
    if not stacks or len(users) != len(stacks) + 1:
        return None
    shapes = [list_of(loop.inputs[slot]).declared, *(stack.inputs[1].fact for stack in stacks)]
    fits = all(each.is_constant and compatible(described_dims(each), row.shape) for each in shapes)
    is_plain = row.dtype == tf.float32 and are_settled(row.fact.dims, loop) and 0 not in (row.shape or ())
    return _Cache(loop, slot, write, stacks) if fits and is_plain and (row.rank or 0) <= _MAX_ROW_RANK else None


def _appends(loop: Node, write: Node) -> bool:
    if write.op != "TensorListSetItem" or not write.attr("resize_if_index_out_of_bounds"):
        return write.op == "TensorListPushBack"
    counter, offset = counters.linear(write.inputs[1])
    is_counter = counter.node is loop.bodies[1].entry and counters.counter_steps(loop).get(counter.index) == 1
    return is_counter and loop.inputs[counter.index].fact.scalar == -offset


def _grow(module: Module, cache: _Cache) -> None:
    loop, slot, write, stacks = cache
    body, row, start = loop.bodies[1], write.inputs[-1], loop.inputs[slot].source().node
    dims: Any = (None, *(row.fact.dims or ()))
    readers = users_of(stacks[0].outputs[0]) if len(stacks) == 1 else []
    reader = readers[0] if len(readers) == 1 else None
    order = list(range(len(dims)))
    replaced = stacks
    if reader and reader.op == "Transpose" and reader.inputs[1].fact.is_constant:
        order, replaced = [order[axis] for axis in reader.inputs[1].fact.items or ()], [reader]  # type: ignore[index]
    elif reader and (product := _with_one_query(Builder.replacing(module, reader), reader, stacks[0].outputs[0])):
        reader.replace_with([product])

    b, inside = Builder.replacing(module, loop), Builder.replacing(module, write)
    empty = b.zeros([b.evaluate(dims[axis]) if axis else 0 for axis in order], row.dtype)
    held = calls.add_variable(loop, empty, tuple(dims[a] if isinstance(dims[a], int) else None for a in order))
    grown = inside.concat([body.args[held], _transposed(inside, inside.expand(row), order)], order.index(0))
    body.exit.set_input(held, grown)
    for node in replaced:
        node.replace_with([grown])
    rows = _transposed(b, loop.outputs[held], [order.index(axis) for axis in range(len(order))])
    loop.outputs[slot].replace_with(b.op("TensorListFromTensor", rows, start.inputs[0]))


def _transposed(b: Builder, value: Value, order: list[int]) -> Value:
    return value if order == sorted(order) else b.op("Transpose", value, order)


def _with_one_query(b: Builder, node: Node, stacked: Value) -> Value | None:
    """An Einsum of the cache and a smaller operand as a product and a sum. BATCH_MATMUL would pack the cache anew."""
    if node.op != "Einsum" or len(node.inputs) != 2 or "." in (equation := node.attr("equation")):
        return None
    operands, _, result = equation.partition("->")
    place = [value.source() for value in node.inputs].index(stacked)
    own, other, query = operands.split(",")[place], operands.split(",")[1 - place], node.inputs[1 - place]
    if query.rank != len(other) or stacked.rank != len(own) or any(len(set(e)) < len(e) for e in (own, other, result)):
        return None
    extra = [axis for axis, label in enumerate(other) if label not in own]
    summed = [axis for axis, label in enumerate(own) if label not in result]
    if not summed or any(query.shape[axis] != 1 for axis in extra):  # type: ignore[index]
        return None
    query = b.op("Squeeze", query, squeeze_dims=extra) if extra else query
    query = _rearranged(b, query, [label for label in other if label in own], own)
    total = b.op("Sum", b.mul(stacked, query), summed)
    return _rearranged(b, total, [label for label in own if label in result], result)


def _rearranged(b: Builder, value: Value, labels: list[str], wanted: str) -> Value:
    """With its axes in the wanted order, and one of size 1 for each label that it lacks."""
    value = _transposed(b, value, [labels.index(label) for label in wanted if label in labels])
    for axis in (axis for axis, label in enumerate(wanted) if label not in labels):
        value = b.expand(value, axis)
    return value
