"""Computes an Einsum of a growing cache and one query as a product and a sum. BATCH_MATMUL would pack the cache anew.

In a nested loop the cache is read in two parts: the rows of earlier chunks, which no step changes and so none copies,
and the few of this chunk.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from tfrewrite.ir import calls
from tfrewrite.ir.builder import Builder
from tfrewrite.ir.graph import Node, Value
from tfrewrite.ir.loop import Loop
from tfrewrite.ir.module import Module
from tfrewrite.passes.cleanup.fresh_facts import update_facts
from tfrewrite.passes.context import Context

GROWS_CACHE = "_tfrewrite_grows_cache"
"""Marks the ConcatV2 that adds a row to a cache."""
WIDE_ROW = 128  # elements; copying narrower rows costs less than the ops for a second part


class Reading(NamedTuple):
    einsum: Node
    query_place: int
    cache_labels: str
    query_labels: str
    result_labels: str


def has_wide_cache(loop: Loop) -> bool:
    """Whether nesting the loop would spare it the copies of a cache."""
    return any(node.attr(GROWS_CACHE) and can_split(node) for node in loop.body.nodes.values())


def read_caches(module: Module, context: Context) -> bool:
    """Replaces the matrix product of a growing cache and one query by elementwise ops.

    Before: einsum("btd,bd->bt", keys, q)
    After:  sum(keys * q[:, None], -1)
    """
    if not (concats := [node for node in module.walk() if node.attr(GROWS_CACHE)]):
        return False
    update_facts(module)
    for concat in concats:
        concat.drop_attr(GROWS_CACHE)
        grown, is_split = concat.outputs[0], can_split(concat) and _is_nested(concat)
        parts = [_set_aside_earlier_rows(module, concat), grown] if is_split else [grown]
        for reading in readings_of(grown):
            reading.einsum.replace_with([read_parts(Builder.replacing(module, reading.einsum), reading, parts)])
    return True


def readings_of(cache: Value) -> list[Reading]:
    return [reading for reader in _readers(cache) if (reading := _reading(reader, cache))]


def _readers(cache: Value) -> list[Node]:
    return [user for user in cache.uses() if user is not cache.body.exit]


def _reading(node: Node, cache: Value) -> Reading | None:
    is_cache = [value.source() is cache for value in node.inputs]
    if node.op != "Einsum" or sorted(is_cache) != [False, True]:
        return None
    (operands, _, result), place = node.attr("equation").partition("->"), is_cache.index(True)
    own, other, query = operands.split(",")[place], operands.split(",")[1 - place], node.inputs[1 - place]
    if query.rank != len(other) or cache.rank != len(own) or set(own) <= set(result):
        return None
    if any("." in labels or len(set(labels)) < len(labels) for labels in (own, other, result)):
        return None
    is_one = all(size == 1 for label, size in zip(other, query.shape or ()) if label not in own)
    return Reading(node, 1 - place, own, other, result) if is_one else None


def row_size(concat: Node) -> int:
    """The elements of the row that it adds, with an unknown size counted as 1."""
    return math.prod(size or 1 for size in concat.inputs[1].shape or ())


def can_split(concat: Node) -> bool:
    """Whether the rows are wide, and nothing but the next step and such Einsums sees the cache."""
    body, before, grown = concat.body, concat.inputs[0].source(), concat.outputs[0]
    if before.node is not body.entry or not (loop := Loop.of(body.owner)):
        return False
    handed_on = [slot for slot, result in enumerate(body.results) if result.source() is grown]
    is_private = handed_on == [before.index] and before.uses() == [concat] and not loop.is_tested(before.index)
    is_wide = row_size(concat) >= WIDE_ROW
    return is_private and is_wide and all(_reading(reader, grown) for reader in _readers(grown))


def _is_nested(concat: Node) -> bool:
    """Whether the loop gets its cache from a loop around it."""
    loop = concat.body.owner
    assert loop is not None
    return loop.inputs[concat.inputs[0].source().index].source().node is loop.body.entry


def _set_aside_earlier_rows(module: Module, concat: Node) -> Value:
    """Makes the loop's variable start empty. Returns the rows that it had, as the body sees them."""
    loop, slot = Loop.of(concat.body.owner), concat.inputs[0].source().index
    assert loop is not None
    b, earlier, recent = Builder.replacing(module, loop.node), loop.inputs[slot], loop.outputs[slot]
    loop.node.set_input(slot, b.zeros([0, *b.dims(earlier)[1:]], earlier.dtype))
    recent.replace_with(b.concat([earlier, recent]))
    return calls.capture(concat.body, earlier)


def read_parts(b: Builder, reading: Reading, parts: list[Value]) -> Value:
    einsum, place, own, other, result = reading
    query = einsum.inputs[place]
    extra = [axis for axis, label in enumerate(other) if label not in own]
    query = b.op("Squeeze", query, squeeze_dims=extra) if extra else query
    query = _rearranged(b, query, [label for label in other if label in own], own)
    queries = [query] * len(parts)
    if parts[1:] and own[0] in other:
        recent = (parts[1].shape or [None])[0]
        queries = b.node("SplitV", query, [-1, recent] if recent else [b.dim(parts[0], 0), -1], 0, num_split=2).outputs
    summed = [axis for axis, label in enumerate(own) if label not in result]
    sums = [b.op("Sum", b.mul(part, each), summed) for part, each in zip(parts, queries)]
    total = b.add(*sums) if sums[1:] and 0 in summed else b.concat(sums)
    return _rearranged(b, total, [label for label in own if label in result], result)


def _rearranged(b: Builder, value: Value, labels: list[str], wanted: str) -> Value:
    """With its axes in the wanted order, and one of size 1 for each label that it lacks."""
    value = b.transpose(value, [labels.index(label) for label in wanted if label in labels])
    for axis in (axis for axis, label in enumerate(wanted) if label not in labels):
        value = b.expand(value, axis)
    return value
