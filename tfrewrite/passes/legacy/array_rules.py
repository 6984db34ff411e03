"""Each TensorArray op as list ops. A rule gets the list and the operands between the handle and the flow.

An array is stricter than a list: it refuses a second write to a row, and by default a second read. Those errors are
not reproduced. Every run that succeeds gives the same answers.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from tfrewrite.ir.analysis.constants import literal
from tfrewrite.ir.builder import Builder, Operand
from tfrewrite.ir.facts import refine_shape
from tfrewrite.ir.graph import Node, Value
from tfrewrite.passes.legacy.array_idioms import counts_up
from tfrewrite.passes.legacy.array_uses import Array
from tfrewrite.support.shapes import Shape


def create(b: Builder, array: Array) -> Value:
    return _list_op(b, array, "TensorListReserve", _element_shape(array), array.creator.inputs[0])


def _list_op(b: Builder, array: Array, op: str, *operands: Operand, **attrs: object) -> Value:
    return b.node(op, *operands, element_dtype=array.creator.attr("dtype"), **attrs).outputs[0]


def _element_shape(array: Array, asked: Shape = None) -> Operand:
    shape = refine_shape(array.creator.attr("element_shape"), asked)
    return -1 if shape is None else [-1 if size is None else size for size in shape]


def _read(b: Builder, array: Array, node: Node, items: Value, index: Value) -> list[Value]:
    return [_list_op(b, array, "TensorListGetItem", items, index, _element_shape(array))]


def _write(b: Builder, array: Array, node: Node, items: Value, index: Value, item: Value) -> list[Value]:
    attrs = {"resize_if_index_out_of_bounds": True} if array.grows else {}
    return [_list_op(b, array, "TensorListSetItem", items, index, item, **attrs)]


def _gather(b: Builder, array: Array, node: Node, items: Value, indices: Value) -> list[Value]:
    return [_list_op(b, array, "TensorListGather", items, indices, _element_shape(array, node.attr("element_shape")))]


def _pack(b: Builder, array: Array, node: Node, items: Value) -> list[Value]:
    return [_list_op(b, array, "TensorListStack", items, _element_shape(array, node.attr("element_shape")))]


def _scatter(b: Builder, array: Array, node: Node, items: Value, indices: Value, rows: Value) -> list[Value]:
    if items.node.op == "TensorListReserve" and counts_up(indices):
        size = items.node.inputs[1]
        filled = _unpack(b, array, node, items, rows)
        if array.grows and literal(size) == 0:
            return filled
        if array.grows:
            size = b.maximum(size, b.op("Size", indices))
        return b.node("TensorListResize", filled[0], size).outputs
    if not array.grows:  # a list would grow
        indices = b.guarded(indices, b.op("GreaterEqual", indices, b.node("TensorListLength", items).outputs[0]))
    else:  # the gaps that a list's own growth leaves do not read as zeros
        reach = b.op("Max", b.concat([b.add(indices, 1), b.expand(b.node("TensorListLength", items).outputs[0])]), 0)
        items = b.node("TensorListResize", items, reach).outputs[0]
    return [_list_op(b, array, "TensorListScatterIntoExistingList", items, rows, indices)]


def _unpack(b: Builder, array: Array, node: Node, items: Value, rows: Value) -> list[Value]:
    return [_list_op(b, array, "TensorListFromTensor", rows, _element_shape(array))]


def _split(b: Builder, array: Array, node: Node, items: Value, rows: Value, lengths: Value) -> list[Value]:
    """It writes every row, so nothing of the old list is left."""
    return [_list_op(b, array, "TensorListSplit", rows, -1, lengths)]


def _concat(b: Builder, array: Array, node: Node, items: Value) -> list[Value]:
    rest = node.attr("element_shape_except0")
    shape = _element_shape(array, None if rest is None else (None, *rest))
    return _list_op(b, array, "TensorListConcatV2", items, shape, np.zeros(0, np.int64)).node.outputs


def _size(b: Builder, array: Array, node: Node, items: Value) -> list[Value]:
    if array.grows:
        return b.node("TensorListLength", items).outputs
    return b.node("Identity", b.capture(array.creator.inputs[0]), T=tf.int32).outputs


RULES: dict[str, Callable[..., list[Value]]] = {
    "Read": _read,
    "Write": _write,
    "Gather": _gather,
    "Pack": _pack,
    "Scatter": _scatter,
    "Unpack": _unpack,
    "Split": _split,
    "Concat": _concat,
    "Size": _size,
}
