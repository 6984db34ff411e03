"""Ops that make a list."""

from __future__ import annotations

from dataclasses import replace

import tensorflow as tf

from tfrewrite.ir.builder import Builder
from tfrewrite.ir.graph import Value
from tfrewrite.passes.lists import buffers
from tfrewrite.passes.lists.rules.registry import RULES, Op
from tfrewrite.passes.lists.rules.writes import scatter_rows
from tfrewrite.passes.lists.values import ListValue


@RULES.add("TensorListReserve")
def reserve(b: Builder, op: Op, element_shape: Value, count: Value) -> ListValue:
    count = count if op.is_in_range else b.guarded(count, count < 0)
    return op.layout.allocate(b, count, element_shape, op.evaluate)


@RULES.add("EmptyTensorList")
def empty(b: Builder, op: Op, element_shape: Value, limit: Value) -> ListValue:
    return replace(op.layout.allocate(b, 0, element_shape, op.evaluate), limit=limit)


@RULES.add("TensorListFromTensor")
def from_tensor(b: Builder, op: Op, tensor: Value, element_shape: Value) -> ListValue:
    held = op.layout.columns[0].from_rows(b, tensor)
    items = op.layout.holding(b, [held], b.dim(tensor, 0), element_shape)
    return items if op.is_in_range else items.never_empty(b)


@RULES.add("TensorListScatter", "TensorListScatterV2")
def scatter(b: Builder, op: Op, tensor: Value, indices: Value, shape: Value, count: Value | None = None) -> ListValue:
    rows = op.layout.columns[0].from_rows(b, tensor)
    items = op.layout.holding(b, [tuple(buffers.blank(b, buffer, 1) for buffer in rows)], 0, shape)
    if count is not None:
        is_beyond = b.op("GreaterEqual", count, 0) & b.any(indices >= count)
        count = b.guarded(count, is_beyond | b.op("Less", count, -1))
        items = items.grown_to(b, b.maximum(count, 0))
    return scatter_rows(b, items, rows, indices)


@RULES.add("TensorListSplit")
def split(b: Builder, op: Op, tensor: Value, element_shape: Value, lengths: Value) -> ListValue:
    lengths = b.cast(lengths if lengths.rank == 1 else b.reshape(lengths, [-1]), tf.int32)
    leaves_some = b.op("NotEqual", b.op("Sum", lengths, 0), b.dim(tensor, 0))
    lengths = b.guarded(lengths, leaves_some | b.any(lengths < 0))
    held = op.layout.columns[0].split(b, tensor, lengths)
    return op.layout.holding(b, [held], b.dim(lengths, 0), element_shape).never_empty(b)
