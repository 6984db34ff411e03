"""Makes a loop's steps cheaper with what its counters prove."""

from __future__ import annotations

import tensorflow as tf

from tfrewrite.ir.analysis import slices
from tfrewrite.ir.builder import Builder
from tfrewrite.ir.graph import Node, Value
from tfrewrite.ir.loop import Loop
from tfrewrite.ir.module import Module

GATHERED_TYPES = (tf.float32, tf.int32, tf.int64, tf.bool)


def merge_counters(module: Module, loop: Loop) -> bool:
    """Keeps one of several equal counters. TensorFlow adds one of its own to a loop, which mostly equals the user's."""
    kept_slots: dict[object, int] = {}
    changed = False
    for slot, _, step, first in loop.counters:
        if first is not None and (kept := kept_slots.setdefault((first, step), slot)) != slot:
            for values in (loop.outputs, loop.condition.args, loop.body.args):
                values[slot].replace_with(values[kept])
            changed = True
    return changed


def gather_rows(module: Module, loop: Loop) -> bool:
    """`x[t]` becomes a Gather where `t` cannot be negative. A StridedSlice makes every size after it dynamic."""
    changed = False
    for node in loop.body.ordered():
        is_slice = node.op == "StridedSlice" and node.inputs[0].dtype in GATHERED_TYPES
        index = row_index(node, node.inputs[0].rank) if is_slice else None
        if index and loop.stays_natural(index):
            node.replace_with([Builder.replacing(module, node).gather(node.inputs[0], index)])
            changed = True
    return changed


def row_index(node: Node, rank: int | None) -> Value | None:
    """The `t` of a StridedSlice that is `x[t]`, or of its gradient."""
    begin, cuts = node.inputs[1].source().node, slices.cuts(node, rank) if rank else None
    if begin.op != "Pack" or not cuts or node.attr("new_axis_mask") or node.attr("shrink_axis_mask") != 1:
        return None
    is_plain = not (node.attr("begin_mask") | node.attr("ellipsis_mask")) & 1 and node.inputs[3].fact.is_constant
    is_row = is_plain and set(node.inputs[3].fact.items or ()) == {1} and all(map(takes_all, cuts[1:]))
    return begin.inputs[0] if is_row else None


def takes_all(cut: slices.Cut) -> bool:
    return cut.is_constant and cut.start in (None, 0) and cut[1:3] == (None, 1) and cut.result_axis is not None
