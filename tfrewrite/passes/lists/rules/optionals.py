"""The Optional ops, in which the gradient of a branch keeps what only one side computes."""

from __future__ import annotations

from tfrewrite.ir.builder import Builder
from tfrewrite.ir.graph import Value
from tfrewrite.passes.lists.rules.registry import RULES, Op
from tfrewrite.passes.lists.values import ListValue, Lowered, OptionalValue


@RULES.add("OptionalFromValue")
def from_value(b: Builder, op: Op, *components: Lowered) -> OptionalValue:
    return OptionalValue(b.constant(1), components)


@RULES.add("OptionalNone")
def none(b: Builder, op: Op) -> OptionalValue:
    """All parts are zeros, the flag among them."""
    parts = (
        b.zeros([1 if size is None else size for size in part.shape or ()], part.dtype)
        for part in op.layout.part_types()
    )
    return op.layout.assemble(parts)


@RULES.add("OptionalHasValue")
def has_value(b: Builder, op: Op, optional: OptionalValue) -> Value:
    return b.op("Equal", optional.is_set, 1)


@RULES.add("OptionalGetValue")
def get_value(b: Builder, op: Op, optional: OptionalValue) -> list[Lowered]:
    is_empty = b.op("Equal", optional.is_set, 0)
    return [_unless(b, is_empty, component) for component in optional.components]


def _unless(b: Builder, is_bad: Value, lowered: Lowered) -> Lowered:
    """`lowered`, or an error at run time."""
    if isinstance(lowered, ListValue):
        length = b.guarded(lowered.length, is_bad)
        return ListValue(lowered.layout, length, lowered.declared, lowered.limit, lowered.held)
    if not isinstance(lowered, Value) or is_bad.fact.scalar == 0:
        return lowered
    # A static shape is put back at once, since the guard hides it from the converter.
    flat = b.reshape(lowered, [b.guarded(b.op("Size", lowered), is_bad)])
    checked = b.op("Slice", flat, [0], b.shape(flat)) if lowered.shape != () else flat
    return b.reshape(checked, b.shape(lowered) if lowered.rank is None else b.dims(lowered))
