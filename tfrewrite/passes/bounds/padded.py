"""A tensor of run-time size as one of fixed size with a count for each axis, and the basic operations on that."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfrewrite.ir.analysis.intervals import Intervals
from tfrewrite.ir.builder import Operand
from tfrewrite.ir.graph import Value
from tfrewrite.passes.repairs.repair_builder import RepairBuilder
from tfrewrite.support.diagnostics import Declined

MAX_ELEMENTS = 2**24
_MAX_COMPARED = 2**10
"""Up to this many entries are brought to the front by comparing each pair, which needs no TOPK_V2."""

Count = int | Value


class Unbounded(Declined):
    """Nothing in the graph limits a size."""


class Padded(NamedTuple):
    """The entries beyond the counts hold anything, so each op that mixes entries must mask them."""

    value: Value
    counts: tuple[Count, ...]

    @property
    def bounds(self) -> tuple[int, ...]:
        return self.value.shape  # type: ignore[return-value]

    @property
    def open_axes(self) -> list[int]:
        return [axis for axis, count in enumerate(self.counts) if isinstance(count, Value)]

    def with_count(self, value: Value, axis: int, *counts: Count) -> Padded:
        """Another tensor, in which these axes take the place of one."""
        return Padded(value, (*self.counts[:axis], *counts, *self.counts[axis + 1 :]))


def whole(value: Value) -> Padded:
    return Padded(value, value.shape)  # type: ignore[arg-type]


def require_small(bounds: Sequence[int]) -> None:
    if math.prod(bounds) > MAX_ELEMENTS:
        raise Unbounded(f"padded to its bound it has {math.prod(bounds):,} elements, and the limit is {MAX_ELEMENTS:,}")


class Padder:
    def __init__(self, b: RepairBuilder, intervals: Intervals) -> None:
        self.b, self._intervals = b, intervals

    def count(self, number: Operand, bound: int | None = None) -> Count:
        """A Python number if it is constant, and else an int32 scalar."""
        if not isinstance(number, Value):
            return int(number)
        if (known := self.b.known(number)) is not None:
            return int(known.item())
        number = self.b.cast(number if number.rank == 0 else self.b.reshape(number, []), tf.int32)
        if bound is not None:
            self._intervals.restrict(number, 0, bound)
        return number

    def counts(self, vector: Padded) -> list[Count]:
        """The entries of an operand that holds sizes or places."""
        value = vector.value if vector.value.rank == 1 else self.b.reshape(vector.value, [-1])
        items = value.fact.items or (None,) * math.prod(vector.bounds)
        entries = value.node.inputs if value.node.op == "Pack" else None
        return [
            item if isinstance(item, int) else self.count(entries[place] if entries else self.b.gather(value, place))
            for place, item in enumerate(items)
        ]

    def bound(self, count: Count, at_most: float = MAX_ELEMENTS + 1) -> int:
        """At least 1 for a count that varies, since many kernels refuse an empty tensor."""
        if isinstance(count, int):
            return count
        if (high := min(float(np.max(self._intervals.of(count).high)), at_most)) > MAX_ELEMENTS:
            raise Unbounded("its size depends on values, and nothing in the graph bounds it")
        return max(int(high), 1)

    def is_natural(self, count: Count) -> bool:
        return bool(np.all(self._intervals.of(count).low >= 0)) if isinstance(count, Value) else count >= 0

    def made(self, value: Value, counts: Iterable[Operand]) -> Padded:
        return Padded(value, tuple(map(self.count, counts, value.shape or ())))

    def mask(self, x: Padded, axes: Iterable[int]) -> Value:
        """True for the real entries. It broadcasts against the tensor."""
        places = ((np.arange(x.bounds[a]).reshape([-1] + [1] * (len(x.bounds) - a - 1)), x.counts[a]) for a in axes)
        return functools.reduce(lambda a, b: a & b, (self.b.op("Less", place.tolist(), n) for place, n in places))

    def filled(self, x: Padded, filler: Any, axes: Iterable[int] | None = None) -> Value:
        """With the padding along these axes, or all, set to one number."""
        chosen = [axis for axis in x.open_axes if axes is None or axis in axes]
        if not chosen:
            return x.value
        mask = self.mask(x, chosen)
        if x.value.dtype == tf.bool:
            return ~mask | x.value if filler else mask & x.value
        return self.b.select(mask, x.value, filler)

    def taken(self, value: Value, axis: int, places: Operand) -> Value:
        """A Gather whose places may lie outside."""
        return self.b.gather(value, self.b.clip(places, 0, value.shape[axis] - 1), axis)  # type: ignore[index,operator]

    def resized(self, value: Value, axis: int, bound: int) -> Value:
        """Cut or padded to this size."""
        size: Any = value.shape[axis]  # type: ignore[index]
        if size >= bound:
            return value if size == bound else self.b.slice_axis(value, axis, 0, bound)
        return self.b.concat([value, self.zeros(_with(value.shape, axis, bound - size), value.dtype)], axis)

    def zeros(self, shape: Sequence[int], dtype: tf.DType) -> Value:
        require_small(shape)
        return self.b.zeros(list(shape), dtype)

    def sliced(self, x: Padded, axis: int, start: Count, count: Operand, step: int = 1) -> Padded:
        count = self.count(count)
        bound = self.bound(count, -(-x.bounds[axis] // abs(step)))
        if isinstance(start, int) and step == 1 and start + bound <= x.bounds[axis]:
            value = self.b.slice_axis(x.value, axis, start, bound) if bound < x.bounds[axis] else x.value
        else:
            value = self.taken(x.value, axis, self.b.add(start, list(range(0, bound * step, step))))
        return x.with_count(value, axis, self.count(count, bound))

    def joined(self, parts: Sequence[Padded], axis: int) -> Padded:
        b, parts = self.b, self.alike(parts, but=axis)
        value = b.concat([part.value for part in parts], axis)
        places = shifted = b.range(sum(part.bounds[axis] for part in parts))
        total: Operand = 0
        for part in parts:
            total = b.add(total, part.counts[axis])
            if part is not parts[-1] and axis in part.open_axes:  # what follows moves up by this part's padding
                shifted = shifted + b.cast(places >= total, tf.int32) * b.sub(part.bounds[axis], part.counts[axis])
        value = value if shifted is places else self.taken(value, axis, shifted)
        return parts[0].with_count(value, axis, self.count(total, value.shape[axis]))  # type: ignore[index]

    def alike(self, parts: Sequence[Padded], but: int | None = None) -> list[Padded]:
        """Tensors whose true sizes are equal, with equal bounds too. The smallest bound holds for all."""
        parts = list(parts)
        for axis in (axis for axis in range(len(parts[0].bounds)) if axis != but):
            least = min(parts, key=lambda part: (axis in part.open_axes, part.bounds[axis]))
            bound, count = least.bounds[axis], least.counts[axis]
            parts = [part.with_count(self.resized(part.value, axis, bound), axis, count) for part in parts]
        return parts

    def broadcast(self, operands: Sequence[Padded]) -> tuple[list[Value], list[Count]]:
        """The values with bounds that broadcast, and the counts of the result. A count may be 1 at run time."""
        b, values, counts = self.b, [each.value for each in operands], list[Count]()
        for axis in range(-max(len(each.bounds) for each in operands), 0):
            own = {n: x for n, x in enumerate(operands) if len(x.bounds) >= -axis and x.counts[axis] != 1}
            distinct = list(dict.fromkeys(x.counts[axis] for x in own.values())) or [1]
            fixed = [each for each in distinct if isinstance(each, int)]
            bound = fixed[0] if fixed else max(x.bounds[axis] for x in own.values())
            for n, x in own.items():
                if len(distinct) > 1 and isinstance(x.counts[axis], Value):
                    places = b.minimum(b.range(bound), b.sub(x.counts[axis], 1))
                    values[n] = self.taken(values[n], axis % len(x.bounds), places)
                values[n] = self.resized(values[n], axis % len(x.bounds), bound)
            chosen = functools.reduce(lambda a, c: b.select(b.op("Equal", a, 1), c, a), fixed[:1] or distinct)
            counts.append(self.count(chosen, bound))
        return values, counts

    def places(self, is_chosen: Value) -> Padded:
        """Where a vector is true. The padding is a valid place too."""
        b, (size,) = self.b, is_chosen.shape  # type: ignore[misc]
        chosen = b.cast(is_chosen, tf.int32)
        if size <= _MAX_COMPARED:  # type: ignore[operator]
            before = b.op("Cumsum", chosen, 0) <= b.expand(b.range(size), 1)
            places = b.minimum(b.op("Sum", b.cast(before, tf.int32), 1), size - 1)  # type: ignore[operator]
        else:
            places = b.node("TopKV2", b.float(chosen * (size - b.range(size))), size).outputs[1]
        return self.made(places, [b.op("Sum", chosen, 0)])


def _with(shape: Any, axis: int, size: int) -> list[int]:
    return [*shape[:axis], size, *shape[axis + 1 :]]
