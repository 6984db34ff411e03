"""Writes the rows that a chunk adds to a cache into a window of fixed size, so that no step changes a shape.

LiteRT plans a loop's body anew in each step in which a shape changes. The window's unwritten rows are zeros, and their
scores are masked before the softmax, so they add nothing.
"""

from __future__ import annotations

import tensorflow as tf

from tfrewrite.ir import traits
from tfrewrite.ir.builder import Builder
from tfrewrite.ir.graph import Node, Value
from tfrewrite.ir.loop import Loop
from tfrewrite.passes.lists import buffers
from tfrewrite.passes.loops.attention import GROWS_CACHE, Reading, can_split, read_parts, readings_of, row_size
from tfrewrite.support.config.options import Options

WIDEST_ROW = 1024  # elements; the unwritten rows of a wider window cost more than the planning
_MINUS_INFINITY_BITS = -(2**23)


class Windows:
    def __init__(self, loop: Loop, options: Options) -> None:
        self._body = loop.body
        concats = [node for node in self._body.nodes.values() if node.attr(GROWS_CACHE)]
        self._readings = {concat: readings_of(concat.outputs[0]) for concat in concats}
        self._softmaxes: list[Node] = []
        is_allowed = options.enable_dynamic_update_slice and not options.stated_ranges  # the mask is infinite
        self.are_found = is_allowed and bool(concats) and all(map(_fits, concats)) and self._is_attention()

    def _is_attention(self) -> bool:
        """Whether all scores end in a softmax over the rows, and its weights do nothing but sum the rows of a cache."""
        readings = [reading for each in self._readings.values() for reading in each]
        sums = {reading.einsum: reading for reading in readings if _sums_rows(reading)}
        scores = {reading.einsum.outputs[0] for reading in readings if _scores_rows(reading)}
        if len(sums) + len(scores) != len(readings):
            return False
        for node in (*self._body.ordered(), self._body.exit):
            if scores.isdisjoint(node.inputs):
                continue
            if node.op == "Softmax":
                self._softmaxes.append(node)
            elif _keeps_rows_apart(node, scores):
                scores.update(node.outputs)
            else:
                return False
        weights = {node.outputs[0] for node in self._softmaxes}
        are_weighted = all(node.inputs[reading.query_place].source() in weights for node, reading in sums.items())
        return are_weighted and all(user in sums for value in weights for user in value.uses())

    def apply(self, b: Builder, inner: Loop, step: Value, done: Value, size: Value) -> dict[int, Value]:
        """`inner` takes `done` steps, and never more than `size`. Returns the caches after it."""
        inside, caches = b.inside(self._body), {}
        for concat, readings in self._readings.items():
            earlier, row = concat.inputs[:2]
            slot = earlier.source().index
            blank = buffers.blank(b, inner.inputs[slot], size)
            held = inner.add_variable(blank, blank.shape)
            window = buffers.update(inside, held, step, row, dynamic_update_slice=True)
            inner.set_next(held.index, window)
            inner.set_next(slot, self._body.args[slot])
            concat.drop_attr(GROWS_CACHE)
            for reading in readings:
                there = Builder.replacing(b.module, reading.einsum)
                reading.einsum.replace_with([read_parts(there, reading, [earlier, window])])
            caches[slot] = b.concat([inner.inputs[slot], buffers.rows(b, inner.outputs[held.index], 0, done)])
        before = b.dim(inner.inputs[slot], 0)  # all caches start empty, and grow together
        is_written = inside.op("LessEqual", inside.capture(b.op("Range", b.sub(0, before), size, 1)), step)
        # The converter would make a constant infinity finite, and it would then outweigh real scores that are as low.
        mask = inside.op("Bitcast", inside.minimum(step, _MINUS_INFINITY_BITS), type=tf.float32)
        for softmax in self._softmaxes:
            softmax.set_input(0, inside.select(is_written, softmax.inputs[0], mask))
        return caches


def _fits(concat: Node) -> bool:
    return can_split(concat) and row_size(concat) <= WIDEST_ROW


def _scores_rows(reading: Reading) -> bool:
    rows = reading.cache_labels[0]
    return rows not in reading.query_labels and reading.result_labels.endswith(rows)


def _sums_rows(reading: Reading) -> bool:
    rows = reading.cache_labels[0]
    return reading.query_labels.endswith(rows) and rows not in reading.result_labels


def _keeps_rows_apart(node: Node, scores: set[Value]) -> bool:
    """Whether the op treats each score alike and by itself, and cannot fail on that of an unwritten row."""
    if node.op not in traits.UNARY | traits.BROADCASTING or node.outputs[0].dtype != tf.float32:
        return False
    return all(value in scores or (value.shape is not None and value.shape[-1:] in ((), (1,))) for value in node.inputs)
