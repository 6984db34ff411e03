"""Ops that read a list."""

from __future__ import annotations

import numpy as np
import tensorflow as tf

from tfrewrite.ir.builder import Builder
from tfrewrite.ir.facts import is_static
from tfrewrite.ir.graph import Value
from tfrewrite.passes.lists.rules.registry import RULES, Op
from tfrewrite.passes.lists.values import ListValue, Lowered


@RULES.add("TensorListGetItem")
def get_item(b: Builder, op: Op, items: ListValue, index: Value, element_shape: Value) -> Lowered:
    row = op.result_shapes[0]
    gather_checks_it = items.layout.is_exact and is_static(row) and 0 not in (row or ())  # it skips empty rows
    index = index if op.is_in_range or gather_checks_it else items.checked(b, index)
    return items.read(b, index, element_shape if op.content.has_unset else None, row)


@RULES.add("TensorListPopBack")
def pop_back(b: Builder, op: Op, items: ListValue, element_shape: Value) -> list[Lowered]:
    last = b.guarded(b.sub(items.length, 1), b.op("Less", items.length, 1))
    item = items.read(b, last, element_shape if op.content.has_unset else None, op.result_shapes[1])
    return [items.shrunk_to(b, last), item]


@RULES.add("TensorListStack")
def stack(b: Builder, op: Op, items: ListValue, element_shape: Value) -> Value:
    wanted, count = op.attr("num_elements"), None
    if wanted not in (-1, op.content.length):
        count = b.guarded(wanted, b.op("NotEqual", items.length, wanted))
    known, (rows,) = op.result_shapes[0], items.rows(b, 0, count)
    stacked = items.layout.columns[0].stack(b, rows, items.promised(b, element_shape), known)
    if known and known[0] is not None and stacked.rank is not None and stacked.shape[0] is None:  # type: ignore[index]
        return b.reshape(stacked, [known[0], *b.dims(stacked)[1:]])
    return stacked


@RULES.add("TensorListGather")
def gather(b: Builder, op: Op, items: ListValue, indices: Value, element_shape: Value) -> Value:
    indices = indices if indices.rank == 1 else b.reshape(indices, [-1])
    (rows,) = items.picked(b, indices if op.is_in_range else items.checked(b, indices))
    return items.layout.columns[0].stack(b, rows, items.promised(b, element_shape), op.result_shapes[0])


@RULES.add("TensorListConcatV2")
def concat(b: Builder, op: Op, items: ListValue, element_shape: Value, leading: Value) -> list[Value]:
    (rows,) = items.rows(b)
    return items.layout.columns[0].concat(b, rows, items.promised(b, element_shape), leading, op.result_shapes[0])


@RULES.add("TensorListConcat")
def concat_v1(b: Builder, op: Op, items: ListValue) -> list[Value]:
    shape = op.attr("element_shape")
    sizes = -1 if shape is None else [-1, *(-1 if size is None else size for size in shape[1:])]
    return concat(b, op, items, b.constant(sizes), b.constant([], tf.int64))


@RULES.add("TensorListLength")
def length(b: Builder, op: Op, items: ListValue) -> Value:
    return b.constant(op.content.length) if isinstance(op.content.length, int) else items.length


@RULES.add("TensorListElementShape")
def element_shape(b: Builder, op: Op, items: ListValue) -> Value:
    declared, dtype = op.content.declared, op.result_dtypes[0]
    if declared.is_constant:
        return b.constant(np.reshape(declared.items, declared.shape), dtype)  # type: ignore[arg-type]
    is_vector = declared.shape is not None and len(declared.shape) == 1
    return b.cast(items.layout.codes.decode(b, items.declared, is_vector), dtype)
