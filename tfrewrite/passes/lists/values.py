"""Lists and optionals as groups of plain tensors, their parts."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import tensorflow as tf

from tfrewrite.ir.builder import Builder, Operand
from tfrewrite.ir.graph import Value
from tfrewrite.passes.lists import buffers
from tfrewrite.passes.lists.columns import Buffers, DenseColumn, Evaluate, PaddedColumn, PartType
from tfrewrite.passes.lists.shape_codes import ShapeCodes
from tfrewrite.support.shapes import Shape

_INT = PartType(tf.int32, ())


@dataclass(frozen=True)
class TensorLayout:
    dtype: tf.DType
    shape: Shape

    def part_types(self) -> list[PartType]:
        return [PartType(self.dtype, self.shape)]

    def assemble(self, parts: Iterator[Value]) -> Value:
        return next(parts)


@dataclass(frozen=True)
class ListLayout:
    element: Layout
    columns: tuple[DenseColumn | PaddedColumn, ...]
    """One for each part of an element."""
    codes: ShapeCodes
    is_exact: bool
    """Never changed, so its buffers hold its rows and nothing else."""
    clears_slack: bool
    """Rows past the length may come back unset, so they must be zeros."""
    has_limit: bool
    dynamic_update_slice: bool

    def part_types(self) -> list[PartType]:
        held = [part for column in self.columns for part in column.part_types()]
        return [_INT, PartType(tf.int32, (self.codes.width,)), _INT, *held]

    def assemble(self, parts: Iterator[Value]) -> ListValue:
        length, declared, limit = next(parts), next(parts), next(parts)
        held = tuple(tuple(next(parts) for _ in column.part_types()) for column in self.columns)
        return ListValue(self, length, declared, limit, held)

    def holding(self, b: Builder, held: Sequence[Buffers], length: Operand, element_shape: Value) -> ListValue:
        """A new list with these buffers."""
        return ListValue(self, b.tensor(length), self.codes.encode(b, element_shape), b.constant(-1), tuple(held))

    def allocate(self, b: Builder, length: Operand, element_shape: Value, evaluate: Evaluate) -> ListValue:
        # LiteRT checks an update against a buffer of no rows even where the write never runs.
        capacity = b.maximum(length, 1)
        held = [column.allocate(b, capacity, evaluate) for column in self.columns]
        return self.holding(b, held, length, element_shape)


@dataclass(frozen=True)
class OptionalLayout:
    components: tuple[Layout, ...]

    def part_types(self) -> list[PartType]:
        return [_INT, *(part for component in self.components for part in component.part_types())]

    def assemble(self, parts: Iterator[Value]) -> OptionalValue:
        return OptionalValue(next(parts), tuple(component.assemble(parts) for component in self.components))


@dataclass(frozen=True)
class BatchLayout:
    """A vector of lists."""

    each: Layout
    count: int

    def part_types(self) -> list[PartType]:
        return self.each.part_types() * self.count

    def assemble(self, parts: Iterator[Value]) -> Batch:
        return tuple(self.each.assemble(parts) for _ in range(self.count))


@dataclass(frozen=True)
class OptionalValue:
    is_set: Value
    """An int32 0 or 1."""
    components: tuple[Lowered, ...]


@dataclass(frozen=True)
class ListValue:
    """Parts that nothing reads, as `declared` and `limit` mostly are, go with the dead code."""

    layout: ListLayout
    length: Value
    declared: Value
    """The shape code of the list's element_shape."""
    limit: Value
    """max_num_elements, or -1."""
    held: tuple[Buffers, ...]
    """The buffers of each column. Rows at or past `length` are slack."""

    def capacity(self, b: Builder) -> Value:
        return b.dim(self.held[0][0], 0)

    def _map(self, change: object) -> tuple[Buffers, ...]:
        return tuple(tuple(map(change, column)) for column in self.held)  # type: ignore[call-overload]

    def rows(self, b: Builder, start: Operand = 0, count: Operand = None) -> tuple[Buffers, ...]:
        """The buffers without their slack, or a run of their rows."""
        if count is None and self.layout.is_exact:
            return self.held
        return self._map(lambda buffer: buffers.rows(b, buffer, start, self.length if count is None else count))

    def picked(self, b: Builder, indices: Value) -> tuple[Buffers, ...]:
        return self._map(lambda buffer: buffers.pick(b, buffer, indices))

    def extended(self, b: Builder, count: Operand) -> ListValue:
        return replace(self, held=self._map(lambda buffer: buffers.extend(b, buffer, count)))

    def never_empty(self, b: Builder) -> ListValue:
        """For a list whose buffers were just made to hold its rows only."""
        if self.layout.is_exact:
            return self
        return self.extended(b, b.sub(1, b.minimum(self.capacity(b), 1)))

    def grown_to(self, b: Builder, length: Value) -> ListValue:
        """At least doubles a buffer that is too small, without a branch."""
        capacity = self.capacity(b)
        missing = b.sub(length, capacity)
        extra = b.select(b.op("Greater", missing, 0), b.maximum(missing, capacity), 0)
        if isinstance(missing.fact.scalar, int):
            extra = b.maximum(missing, 0)
        return replace(self.extended(b, extra), length=length)

    def shrunk_to(self, b: Builder, length: Value) -> ListValue:
        shorter = replace(self, length=length)
        return replace(shorter, held=shorter.rows(b)).extended(b, 1) if self.layout.clears_slack else shorter

    def within_limit(self, b: Builder, length: Value) -> Value:
        if not self.layout.has_limit:
            return length
        return b.guarded(
            length, b.op("LogicalAnd", b.op("GreaterEqual", self.limit, 0), b.op("Greater", length, self.limit))
        )

    def checked(self, b: Builder, index: Value) -> Value:
        """Indices that fail at run time, as in TensorFlow, unless they name a row."""
        return b.guarded(index, b.op("LogicalOr", b.op("Less", index, 0), b.op("GreaterEqual", index, self.length)))

    def promised(self, b: Builder, element_shape: Value) -> Value:
        """The shape code for an unset row."""
        return b.maximum(self.declared, self.layout.codes.encode(b, element_shape))

    def read(self, b: Builder, index: Value, element_shape: Value | None, known: Shape) -> Lowered:
        """`element_shape` is None where no row is unset."""
        is_tensor = isinstance(self.layout.element, TensorLayout)
        unset_code = self.promised(b, element_shape) if element_shape and is_tensor else None
        parts = (
            column.read(b, held, index, unset_code, known if is_tensor else column.shape)
            for column, held in zip(self.layout.columns, self.held)
        )
        return self.layout.element.assemble(parts)

    def write(self, b: Builder, index: Value, item: Lowered) -> ListValue:
        columns = zip(self.layout.columns, self.held, parts_of(item), strict=True)
        return self.write_rows(b, index, [column.fit_rows(b, held, b.expand(part)) for column, held, part in columns])

    def write_rows(self, b: Builder, start: Value, new_rows: Sequence[Buffers]) -> ListValue:
        in_place, written = self.layout.dynamic_update_slice, []
        for column, held, rows in zip(self.layout.columns, self.held, new_rows):
            pairs = zip(*column.align(b, held, rows, both=not in_place))
            written.append(tuple(buffers.update(b, buffer, start, new, in_place) for buffer, new in pairs))
        return replace(self, held=tuple(written))


Layout = TensorLayout | ListLayout | OptionalLayout | BatchLayout
Batch = tuple
Lowered = Value | ListValue | OptionalValue | Batch


def parts_of(lowered: Lowered) -> list[Value]:
    """In the order of its layout's `part_types`."""
    if isinstance(lowered, Value):
        return [lowered]
    if isinstance(lowered, ListValue):
        return [lowered.length, lowered.declared, lowered.limit, *(part for held in lowered.held for part in held)]
    if isinstance(lowered, OptionalValue):
        return [lowered.is_set, *parts_of(lowered.components)]
    return [part for each in lowered for part in parts_of(each)]
