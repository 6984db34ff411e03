"""Lets the inner loop of a chunk take two steps at a time, which halves what LiteRT copies and restarts.

Only the last chunk can be odd, and it needs no loop for its last step: the second half of the last pair repeats the
first half's indices, and what it computes is dropped. So a step must be harmless when taken once too often.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence

import tensorflow as tf

from tfrewrite.ir import calls, copying
from tfrewrite.ir.builder import Builder
from tfrewrite.ir.graph import Node, Value
from tfrewrite.passes.loops.sizes import are_settled
from tfrewrite.passes.loops.writes import Write, set_rows

_MIN_LISTS = 2  # with one, a short input loses as much as a long one gains
_MAX_WEIGHTS = 2**16  # XNNPACK packs them for each use, and more would crowd the processor's cache
# Neither the shapes of their results nor their success depends on the numbers in a float operand.
_NEVER_FAILING = (
    *("Identity", "Add", "AddV2", "BiasAdd", "Sub", "Mul", "Neg", "Maximum", "Minimum", "MatMul"),
    *("Sigmoid", "Tanh", "Relu", "Relu6", "Select", "SelectV2", "Split", "SplitV", "StridedSlice", "ConcatV2"),
)


def can_pair(loop: Node, counter_slots: Collection[int], writes: Sequence[Write]) -> bool:
    """For a counted loop that is yet to be nested. It must run small cells, whose states and rows keep their shapes."""
    body = loop.bodies[1]
    if len(writes) < _MIN_LISTS or any(write.reads or write.step < 0 or not write.node for write in writes):
        return False
    others = {*counter_slots, *(write.slot for write in writes)}
    states = [arg for arg in body.args if arg.index not in others and not calls.is_invariant(loop, arg.index)]
    reached, weights, writers = set(states), 0.0, [write.node for write in writes if write.node]
    carried = [*states, *(writer.inputs[-1] for writer in writers)]
    if not all(value.dtype == tf.float32 and are_settled(value.fact.dims, loop) for value in carried):
        return False
    for node in body.ordered():
        if node.bodies or calls.has_effects(node):
            return False
        if node not in writers and not reached.isdisjoint(node.inputs):
            if node.op not in _NEVER_FAILING:
                return False
            reached.update(node.outputs)
            if node.op == "MatMul":
                weights += math.prod(size or math.inf for size in node.inputs[1].shape or [None])
    return 0 < weights <= _MAX_WEIGHTS


def pair_steps(
    b: Builder,
    inner: Node,
    steps: Mapping[int, int],
    step: Value,
    count: Value,
    read_later: Collection[int],
    is_padded: bool,
) -> dict[int, Value]:
    """`steps` has the slot of each counter, and `step` is the one from 0 to `count`. The short lists have even room,
    and with `is_padded` so has all that a step reads.

    Returns the states in the slots `read_later`, as they are after `count` steps.
    """
    body = inner.bodies[1]
    inside = b.inside(body)
    changing = [arg for arg in body.args if arg.index not in steps and not calls.is_invariant(inner, arg.index)]
    states = [arg for arg in changing if arg.dtype != tf.variant]
    rows = {arg: _take_write(body.results[arg.index].node) for arg in changing if arg not in states}
    first_half, halfway = body.ordered(), body.results[:]

    ahead = 1 if is_padded else inside.minimum(inside.sub(inside.capture(b.sub(count, 1)), step), 1)
    second = {arg: halfway[arg.index] if arg in states else arg for arg in body.args}
    for slot, by in steps.items():
        second[body.args[slot]] = (inside.add if by > 0 else inside.sub)(body.args[slot], ahead)
        body.exit.set_input(slot, inside.add(body.args[slot], 2 * by))
    copying.copy_nodes(first_half, body, second)

    for items, row in rows.items():
        pair = inside.op("TensorListFromTensor", inside.op("Pack", [row, second[row]]), -1)
        written = set_rows(inside, items, step, pair, inside.constant(0), inside.constant(2), is_in_range=True)
        body.exit.set_input(items.index, written)
    results, is_odd = {}, b.op("Equal", b.op("FloorMod", count, 2), 1)
    for state in states:
        body.exit.set_input(state.index, second[halfway[state.index]])
        if state.index in read_later:
            slot = calls.add_variable(inner, inner.inputs[state.index], state.shape)
            body.exit.set_input(slot, halfway[state.index])
            results[state.index] = b.select(is_odd, inner.outputs[slot], inner.outputs[state.index])
    return results


def _take_write(node: Node) -> Value:
    """Removes a write, and returns its row."""
    items, _, row = node.inputs
    node.replace_with([items])
    return row
