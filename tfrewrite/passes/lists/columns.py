"""How the rows of one tensor type are stored: dense where they are known to agree, padded where they may differ."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import tensorflow as tf

from tfrewrite.ir.builder import Builder, Operand
from tfrewrite.ir.facts import Dim, Dims, static
from tfrewrite.ir.graph import Value
from tfrewrite.passes.lists import buffers, carriers, shape_codes
from tfrewrite.passes.lists.shape_codes import ShapeCodes
from tfrewrite.support.shapes import Shape

Buffers = tuple[Value, ...]
Evaluate = Callable[[Dim], Operand]


class PartType(NamedTuple):
    dtype: tf.DType
    shape: Shape


@dataclass(frozen=True)
class Column:
    dtype: tf.DType
    dims: Dims
    """Of one row."""

    @property
    def carrier(self) -> tf.DType:
        return carriers.carrier(self.dtype)

    @property
    def shape(self) -> Shape:
        return static(self.dims)

    def _with_known_sizes(self, b: Builder, value: Value, leading: int) -> Value:
        """TensorFlow rejects a row that breaks the declared shape, and what reads the list relies on that."""
        wanted = None if self.shape is None else (*[None] * leading, *self.shape)
        if wanted is None or (value.shape is not None and all(w in (None, s) for w, s in zip(wanted, value.shape))):
            return value
        return shape_codes.conform(b, value, list(wanted))


@dataclass(frozen=True)
class DenseColumn(Column):
    """One buffer, [capacity, *row]."""

    def part_types(self) -> list[PartType]:
        return [PartType(self.carrier, None if self.shape is None else (None, *self.shape))]

    def allocate(self, b: Builder, capacity: Operand, evaluate: Evaluate) -> Buffers:
        assert self.dims is not None
        return (b.zeros([capacity, *map(evaluate, self.dims)], self.carrier),)

    def from_rows(self, b: Builder, tensor: Value) -> Buffers:
        return (carriers.encode(b, self._with_known_sizes(b, tensor, 1)),)

    def fit_rows(self, b: Builder, held: Buffers, tensor: Value) -> Buffers:
        """Like `from_rows`, for rows that will join those `held`."""
        if tensor.fact.dims is None or tensor.fact.dims[1:] != self.dims:
            tensor = shape_codes.conform(b, tensor, [None, *b.dims(held[0])[1:]])
        return (carriers.encode(b, tensor),)

    def align(self, b: Builder, first: Buffers, second: Buffers, both: bool = True) -> tuple[Buffers, Buffers]:
        return first, second

    def read(self, b: Builder, held: Buffers, index: Value, unset_code: Value | None, known: Shape) -> Value:
        return carriers.decode(b, buffers.pick(b, held[0], index), self.dtype)

    def stack(self, b: Builder, rows: Buffers, promised: Value, known: Shape) -> Value:
        return carriers.decode(b, rows[0], self.dtype)

    def concat(self, b: Builder, rows: Buffers, promised: Value, leading: Value, known: Shape) -> list[Value]:
        shape = b.shape(rows[0])
        count, size = b.gather(shape, 0), b.gather(shape, 1)
        sizes = b.concat([[b.mul(count, size)], b.op("Slice", shape, [2], [-1])])
        joined = b.reshape(rows[0], shape_codes.with_known(b, sizes, known))
        return [carriers.decode(b, joined, self.dtype), b.op("Fill", [count], b.cast(size, tf.int64))]

    def split(self, b: Builder, tensor: Value, lengths: Value) -> Buffers:
        """Only for lengths that are known to be equal."""
        sizes = [b.dim(lengths, 0), b.gather(lengths, 0), *b.dims(tensor)[1:]]
        return (carriers.encode(b, b.reshape(tensor, sizes)),)

    def add(self, b: Builder, first: Buffers, second: Buffers) -> Buffers:
        rows = first[0]
        if rows.fact.dims is None or rows.fact.dims[1:] != (second[0].fact.dims or ())[1:]:  # the sum would broadcast
            shape = b.shape(rows)
            rows = b.reshape(rows, b.guarded(shape, b.op("NotEqual", shape, b.shape(second[0]))))
            rows = b.reshape(rows, b.dims(first[0]))
        return (_add_carried(b, rows, second[0], self.dtype),)


@dataclass(frozen=True)
class PaddedColumn(Column):
    """Two buffers: flattened rows, [capacity, width], and the shape code of each. An unset row is zeros in both."""

    @property
    def codes(self) -> ShapeCodes:
        return ShapeCodes(None if self.dims is None else len(self.dims))

    def part_types(self) -> list[PartType]:
        return [PartType(self.carrier, (None, None)), PartType(tf.int32, (None, self.codes.width))]

    def allocate(self, b: Builder, capacity: Operand, evaluate: Evaluate) -> Buffers:
        return b.zeros([capacity, 1], self.carrier), b.zeros([capacity, self.codes.width], tf.int32)

    def from_rows(self, b: Builder, tensor: Value) -> Buffers:
        tensor = self._with_known_sizes(b, tensor, 1)
        shape = b.shape(tensor)
        count, row = b.gather(shape, 0), b.op("Slice", shape, [1], [-1])
        codes = b.expand(self.codes.encode(b, row))
        if count.fact.scalar == 1:
            return b.reshape(carriers.encode(b, tensor), [1, -1]), codes
        data = b.reshape(carriers.encode(b, tensor), [count, _product(b, row)])
        return data, b.gather(codes, b.zeros([count], tf.int32))

    def fit_rows(self, b: Builder, held: Buffers, tensor: Value) -> Buffers:
        return self.from_rows(b, tensor)

    def align(self, b: Builder, first: Buffers, second: Buffers, both: bool = True) -> tuple[Buffers, Buffers]:
        """Widens `first` to hold the rows of `second`, and with `both` brings them to one width."""
        data = _widen(b, first[0], b.dim(second[0], 1))
        return (data, first[1]), (_widen(b, second[0], b.dim(data, 1)), second[1]) if both else second

    def read(self, b: Builder, held: Buffers, index: Value, unset_code: Value | None, known: Shape) -> Value:
        """`unset_code` is the shape for a row that is not set, or None if all are."""
        row, code = b.gather(held[0], b.expand(index)), b.gather(held[1], index)
        if unset_code is not None:
            from_others = b.select(b.op("Equal", unset_code, 0), b.op("Max", held[1], 0), unset_code)
            code = b.select(b.op("Equal", b.gather(code, 0), 0), from_others, code)
        sizes = self.codes.sizes(b, code)
        count = _product(b, sizes)
        if unset_code is not None:
            count = b.guarded(count, b.op("Less", sizes, 0))
            row = _widen(b, row, count)
        return self._shaped(b, b.slice_axis(row, 1, 0, count), sizes, known)

    def stack(self, b: Builder, rows: Buffers, promised: Value, known: Shape) -> Value:
        count = b.dim(rows[1], 0)
        code, disagree = _merge(b, b.concat([rows[1], b.expand(promised)]))
        sizes = self.codes.sizes(b, code)
        is_unknown = b.op("LogicalAnd", b.any(b.op("Less", sizes, 0)), b.op("Greater", count, 0))
        sizes = b.maximum(sizes, 0)
        width = b.guarded(_product(b, sizes), b.op("LogicalOr", b.any(disagree), is_unknown))
        data = b.slice_axis(_widen(b, rows[0], width), 1, 0, width)
        return self._shaped(b, data, b.concat([[count], sizes]), known)

    def concat(self, b: Builder, rows: Buffers, promised: Value, leading: Value, known: Shape) -> list[Value]:
        count = b.dim(rows[1], 0)
        code, disagree = _merge(b, b.concat([rows[1], b.expand(promised)]))
        others = b.constant([axis != 1 for axis in range(self.codes.width)])
        sizes = self.codes.sizes(b, code)
        rest = b.maximum(b.op("Slice", sizes, [1], [-1]), 0)
        # An unset row takes its length from `leading`, or else from the set rows if those agree.
        common = b.select(b.any(b.gather(disagree, 1, axis=1)), -1, b.gather(sizes, 0))
        spare = b.op("Slice", b.concat([b.cast(leading, tf.int32), b.op("Fill", [count], common)]), [0], [count])
        own = b.sub(b.gather(rows[1], 1, axis=1), 1)
        lengths = b.select(b.op("Less", own, 0), spare, own)
        is_bad = b.op("LogicalOr", b.any(b.op("LogicalAnd", disagree, others)), b.any(b.op("Less", lengths, 0)))
        used = b.mul(lengths, b.guarded(_product(b, rest), is_bad))
        data = _widen(b, rows[0], largest(b, used, 0))
        is_used = b.op("Less", b.expand(b.range(b.dim(data, 1)), 0), b.expand(used, 1))
        places = b.reshape(b.op("Where", b.reshape(is_used, [-1])), [-1])
        joined = b.gather(b.reshape(data, [-1]), places)
        total = b.op("Sum", lengths, 0)
        return [self._shaped(b, joined, b.concat([[total], rest]), known), b.cast(lengths, tf.int64)]

    def split(self, b: Builder, tensor: Value, lengths: Value) -> Buffers:
        shape = b.shape(tensor)
        used = b.mul(lengths, _product(b, b.op("Slice", shape, [1], [-1])))
        starts = b.op("Cumsum", used, 0, exclusive=True)
        flat = b.concat([b.reshape(carriers.encode(b, tensor), [-1]), b.constant([0], self.carrier)])
        places = b.add(b.expand(starts, 1), b.expand(b.range(largest(b, used, 1)), 0))
        data = b.gather(flat, b.minimum(places, b.sub(b.dim(flat, 0), 1)))
        is_first = b.constant([[axis == 1 for axis in range(self.codes.width)]])
        return data, b.select(is_first, b.expand(b.add(lengths, 1), 1), b.expand(self.codes.encode(b, shape)))

    def add(self, b: Builder, first: Buffers, second: Buffers) -> Buffers:
        first, second = self.align(b, first, second)
        code = b.maximum(first[1], second[1])
        disagree = b.op("LogicalOr", _differs(b, first[1], code), _differs(b, second[1], code))
        return _add_carried(b, first[0], second[0], self.dtype), b.guarded(code, disagree)

    def _shaped(self, b: Builder, data: Value, sizes: Value, known: Shape) -> Value:
        return carriers.decode(b, b.reshape(data, shape_codes.with_known(b, sizes, known)), self.dtype)


def largest(b: Builder, values: Value, at_least: Operand) -> Value:
    return b.op("Max", b.concat([values, [at_least]]), 0)


def _product(b: Builder, sizes: Value) -> Value:
    return b.op("Prod", sizes, 0)


def _widen(b: Builder, data: Value, width: Value) -> Value:
    missing = b.maximum(b.sub(width, b.dim(data, 1)), 0)
    if missing.fact.scalar == 0:
        return data
    return b.concat([data, b.zeros([b.dim(data, 0), missing], data.dtype)], axis=1)


def _merge(b: Builder, codes: Value) -> tuple[Value, Value]:
    """The shape that all the codes describe, and which of their entries say otherwise."""
    merged = b.op("Max", codes, 0)
    return merged, _differs(b, codes, merged)


def _differs(b: Builder, codes: Value, merged: Value) -> Value:
    return b.op("LogicalAnd", b.op("NotEqual", codes, 0), b.op("NotEqual", codes, merged))


def _add_carried(b: Builder, first: Value, second: Value, dtype: tf.DType) -> Value:
    return carriers.encode(b, b.add(carriers.decode(b, first, dtype), carriers.decode(b, second, dtype)))
