"""Ordinary ops, where they are given lists or optionals."""

from __future__ import annotations

from dataclasses import replace
from functools import partial, reduce

from tfrewrite.ir.builder import Builder
from tfrewrite.ir.graph import Value
from tfrewrite.passes.lists import buffers
from tfrewrite.passes.lists.rules.registry import RULES, Op
from tfrewrite.passes.lists.values import Batch, ListValue, Lowered, OptionalValue


@RULES.add("Identity", "IdentityN", "StopGradient", "PreventGradient", "Snapshot", "EnsureShape")
def identity(b: Builder, op: Op, *values: Lowered) -> list[Lowered]:
    return list(values)


@RULES.add("Shape", "ShapeN")
def shape(b: Builder, op: Op, *values: Lowered) -> list[Value]:
    return [b.constant(_handle_shape(value), op.result_dtypes[0]) for value in values]


@RULES.add("Size")
def size(b: Builder, op: Op, value: Lowered) -> Value:
    return b.constant(sum(_handle_shape(value) or [1]), op.result_dtypes[0])


@RULES.add("Rank")
def rank(b: Builder, op: Op, value: Lowered) -> Value:
    return b.constant(len(_handle_shape(value)))


def _handle_shape(value: Lowered) -> list[int]:
    """A list is a scalar, whatever it holds."""
    return [len(value)] if isinstance(value, tuple) else []


@RULES.add("Pack")
def pack(b: Builder, op: Op, *lists: Lowered) -> Batch:
    return lists


@RULES.add("Unpack")
def unpack(b: Builder, op: Op, lists: Batch) -> list[Lowered]:
    return list(lists)


@RULES.add("StridedSlice", "GatherV2")
def pick(b: Builder, op: Op, lists: Batch, index: Value, *_: Value) -> list[Lowered]:
    return [lists[index.fact.scalar]]  # type: ignore[index]  # the plan admits only one constant index


@RULES.add("ZerosLike")
def zeros_like(b: Builder, op: Op, value: Lowered) -> Lowered:
    if isinstance(value, ListValue):  # only the data: each row keeps its shape, and an unset one stays unset
        ((data, *shapes),) = value.held
        return replace(value, limit=b.constant(-1), held=((buffers.blank(b, data, b.dim(data, 0)), *shapes),))
    if isinstance(value, OptionalValue):
        return replace(value, components=tuple(zeros_like(b, op, each) for each in value.components))
    return b.op("ZerosLike", value) if isinstance(value, Value) else tuple(zeros_like(b, op, each) for each in value)


@RULES.add("AddN")
def add_n(b: Builder, op: Op, *terms: Lowered) -> list[Lowered]:
    return [reduce(partial(_add, b), terms)]


def _add(b: Builder, first: Lowered, second: Lowered) -> Lowered:
    if isinstance(first, ListValue) and isinstance(second, ListValue):
        length = b.guarded(first.length, b.op("NotEqual", first.length, second.length))
        (head,), (tail,) = first.rows(b, 0, length), second.rows(b, 0, length)
        held = (first.layout.columns[0].add(b, head, tail),)
        return ListValue(
            first.layout, length, b.maximum(first.declared, second.declared), b.constant(-1), held
        ).never_empty(b)
    if isinstance(first, OptionalValue) and isinstance(second, OptionalValue):
        is_set = b.guarded(first.is_set, b.op("NotEqual", first.is_set, second.is_set))
        return OptionalValue(is_set, tuple(map(partial(_add, b), first.components, second.components)))
    if isinstance(first, tuple) and isinstance(second, tuple):
        return tuple(map(partial(_add, b), first, second))
    return b.add(first, second)
