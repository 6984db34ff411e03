"""A ragged `map_fn` wraps each row in a variant, and keeps those in lists. This leaves only lists of plain tensors.

On the way in, a row is sliced from the ragged tensor itself. On the way out, the values and the row lengths of each
level get a list of their own, and those are concatenated.
"""

from __future__ import annotations

from collections.abc import Sequence

import tensorflow as tf

from tfrewrite.ir import calls
from tfrewrite.ir.builder import Builder
from tfrewrite.ir.graph import Node, Value
from tfrewrite.ir.loop import Loop
from tfrewrite.ir.module import Module
from tfrewrite.passes.context import Context

_Ragged = Sequence[Value]
"""The row splits of each level, and then the values."""


def unwrap_ragged_rows(module: Module, context: Context) -> bool:
    """Replaces lists of ragged rows by lists of plain tensors.

    Before: RaggedTensorFromVariant(stack(list of RaggedTensorToVariant(row)))
    After:  concat(list of values), concat(list of row lengths)
    """
    changed = False
    for node in module.editable():
        if node.op == "RaggedTensorFromVariant":
            b, source = Builder.replacing(module, node), node.inputs[0].source().node
            unwrap = {"RaggedTensorToVariant": _whole, "TensorListGetItem": _row, "TensorListStack": _stacked}
            if source.op in unwrap and (parts := unwrap[source.op](b, source, len(node.outputs))):
                module.notes.count([node])
                node.replace_with([b.cast(new, old.dtype) for new, old in zip(parts, node.outputs)])
                changed = True
        elif node.op == "Shape" and _wraps_rows(wrap := node.inputs[0].source().node):
            b = Builder.replacing(module, node)  # the loop counts the wrapped rows
            node.replace_with([b.cast(b.sub(b.shape(wrap.inputs[0]), 1), node.outputs[0].dtype)])
            changed = True
    return changed


def _wraps_rows(node: Node) -> bool:
    return node.op == "RaggedTensorToVariant" and node.attr("batched_input")


def _is_wrapping(node: Node, count: int, is_batched: bool) -> bool:
    """Whether it wraps a ragged tensor of so many parts, row by row or as a whole."""
    is_like = node.op == "RaggedTensorToVariant" and node.attr("batched_input") == is_batched
    return is_like and len(node.inputs) == count and bool(node.inputs[-1].rank)


def _whole(b: Builder, wrap: Node, count: int) -> _Ragged | None:
    return wrap.inputs if _is_wrapping(wrap, count, wrap.attr("batched_input")) else None


def _row(b: Builder, read: Node, count: int) -> _Ragged | None:
    items = calls.outermost(read.inputs[0]).node
    wrap = calls.outermost(items.inputs[0]).node if items.op == "TensorListFromTensor" else items
    if not _is_wrapping(wrap, count + 1, is_batched=True) or not read.body.is_within(wrap.body):
        return None
    outer, *inner, values = map(b.capture, wrap.inputs)
    start, end = (b.cast(b.gather(outer, b.add(read.inputs[1], step)), tf.int32) for step in (0, 1))
    parts = []
    for splits in inner:
        own = b.op("Slice", splits, [start], [b.add(b.sub(end, start), 1)])
        parts.append(b.sub(own, b.gather(splits, start)))
        start, end = (b.cast(b.gather(splits, place), tf.int32) for place in (start, end))
    return [*parts, b.gather(values, b.op("Range", start, end, 1))]


def _stacked(b: Builder, stack: Node, count: int) -> _Ragged | None:
    """For a new list that one loop writes once in each step."""
    result = stack.inputs[0].source()
    if not (loop := Loop.of(result.node)):
        return None
    body, slot = loop.body, result.index
    reserve, write = loop.maker(slot), loop.updater(slot)
    if (reserve.op, write.op) != ("TensorListReserve", "TensorListSetItem"):
        return None
    wrap = write.inputs[2].source().node
    if write.inputs[0].source() is not body.args[slot] or not _is_wrapping(wrap, count - 1, is_batched=False):
        return None
    inner = Builder.replacing(b.module, write)
    columns = [*(_lengths(inner, splits) for splits in wrap.inputs[:-1]), wrap.inputs[-1]]
    joined = []
    for column in columns:
        shape = [-1, *(-1 if size is None else size for size in (column.shape or ())[1:])]
        empty = b.op("TensorListReserve", shape, reserve.inputs[1], element_dtype=column.dtype)
        new = loop.add_variable(empty, ()).index
        grows = write.attr("resize_if_index_out_of_bounds")
        written = inner.op(
            "TensorListSetItem", body.args[new], write.inputs[1], column, resize_if_index_out_of_bounds=grows
        )
        body.exit.set_input(new, written)
        no_sizes = b.constant([], tf.int64)
        joined.append(b.node("TensorListConcatV2", loop.outputs[new], shape, no_sizes, element_dtype=column.dtype))
    *lengths, values = (node.outputs[0] for node in joined)
    # How many rows, or values, each step gave are the lengths of the new outermost level.
    return [*(_splits(b, each) for each in (joined[0].outputs[1], *lengths)), values]


def _lengths(b: Builder, splits: Value) -> Value:
    count = b.sub(b.dim(splits, 0), 1)
    return b.sub(*(b.op("Slice", splits, [start], [count]) for start in (1, 0)))


def _splits(b: Builder, lengths: Value) -> Value:
    return b.op("Cumsum", b.concat([b.constant([0], lengths.dtype), lengths]), 0)
