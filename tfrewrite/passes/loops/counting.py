"""Makes a loop's steps cheaper with what its counters prove."""

from __future__ import annotations

import tensorflow as tf

from tfrewrite.ir.analysis import counters, slices
from tfrewrite.ir.builder import Builder
from tfrewrite.ir.graph import Node
from tfrewrite.ir.module import Module

GATHERED_TYPES = (tf.float32, tf.int32, tf.int64, tf.bool)


def merge_counters(loop: Node) -> bool:
    """TensorFlow adds a counter of its own to a loop, which mostly equals the user's."""
    first: dict[object, int] = {}
    changed = False
    for slot, step in counters.counter_steps(loop).items():
        start = loop.inputs[slot].fact.scalar
        if start is not None and (kept := first.setdefault((start, step), slot)) != slot:
            for node in (loop, *(body.entry for body in loop.bodies)):
                node.outputs[slot].replace_with(node.outputs[kept])
            changed = True
    return changed


def gather_rows(module: Module, loop: Node) -> bool:
    """`x[t]` becomes a Gather where `t` cannot be negative. A StridedSlice makes every size after it dynamic."""
    body, steps = loop.bodies[1], counters.counter_steps(loop)
    changed = False
    for node in [node for node in body.ordered() if _takes_one_row(node)]:
        index = node.inputs[1].source().node.inputs[0]
        counter, offset = counters.linear(index)
        if counter.node is not body.entry or steps.get(counter.index) != 1:
            continue
        start = loop.inputs[counter.index].fact.scalar
        if isinstance(start, int) and start + offset >= 0:
            node.replace_with([Builder.replacing(module, node).gather(node.inputs[0], index)])
            changed = True
    return changed


def _takes_one_row(node: Node) -> bool:
    if node.op != "StridedSlice" or node.inputs[0].dtype not in GATHERED_TYPES or not node.inputs[0].rank:
        return False
    begin, cuts = node.inputs[1].source().node, slices.cuts(node, node.inputs[0].rank)
    if begin.op != "Pack" or not cuts or node.attr("new_axis_mask") or node.attr("shrink_axis_mask") != 1:
        return False
    is_plain = not (node.attr("begin_mask") | node.attr("ellipsis_mask")) & 1 and node.inputs[3].fact.is_constant
    return is_plain and set(node.inputs[3].fact.items or ()) == {1} and all(map(takes_all, cuts[1:]))


def takes_all(cut: slices.Cut) -> bool:
    return cut.is_constant and cut.start in (None, 0) and cut[1:3] == (None, 1) and cut.result_axis is not None
