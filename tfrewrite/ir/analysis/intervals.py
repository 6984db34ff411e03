"""The least and the largest number that each integer tensor can hold, whatever the inputs are."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfrewrite.ir import traits
from tfrewrite.ir.analysis import arithmetic
from tfrewrite.ir.facts import is_static
from tfrewrite.ir.graph import Value
from tfrewrite.ir.loop import Loop
from tfrewrite.support.words import words

_SAME_ORDER = words("Cast Reshape ExpandDims Squeeze") | set(traits.PASS_THROUGH)
_FROM_FIRST = words("GatherV2 GatherNd Slice StridedSlice Transpose Tile BroadcastTo ReverseV2 Unpack SplitV Max Min")
_DATA = {
    **dict.fromkeys(_FROM_FIRST, slice(1)),
    **{"Pack": slice(None), "ConcatV2": slice(-1), "XlaDynamicUpdateSlice": slice(2), "OneHot": slice(2, None)},
    **dict.fromkeys(("Select", "SelectV2", "Fill", "Split"), slice(1, None)),
}
"""The operands whose elements an op only moves."""
_MONOTONIC = {"Add": np.add, "AddV2": np.add, "Sub": np.subtract, "Mul": np.multiply, "Neg": np.negative}
_MONOTONIC |= {"Maximum": np.maximum, "Minimum": np.minimum}


class Interval(NamedTuple):
    """Each end is one float, or for a small tensor an array with one for each element."""

    low: Any
    high: Any

    def fits(self, dtype: tf.DType) -> bool:
        return bool(np.all(self.low >= dtype.min) and np.all(self.high <= dtype.max))


class Intervals:
    """For the values of one body. The facts must be current."""

    def __init__(self) -> None:
        self._known: dict[Value, Interval] = {}

    def restrict(self, value: Value, low: float, high: float) -> None:
        """Notes what the caller knows of a value that it has made."""
        known = self.of(value)
        self._known[value] = Interval(np.maximum(known.low, low), np.minimum(known.high, high))

    def of(self, value: Value) -> Interval:
        pending = [value]
        while pending:  # an unrolled loop is too deep for recursion
            node = pending[-1].node
            needed = [each for each in node.inputs if each not in self._known and _is_integer(each) and not node.bodies]
            if needed and pending[-1] not in self._known:
                pending += needed
            elif (current := pending.pop()) not in self._known:
                whole = _whole(current.dtype)
                found = self._computed(current) if current.dtype.is_integer else None
                self._known[current] = found if found and found.fits(current.dtype) else whole
        return self._known[value]

    def _computed(self, value: Value) -> Interval | None:
        node, op = value.node, value.node.op
        if value.fact.is_constant:
            return Interval(*[np.reshape(np.array(value.fact.items, float), _shape(value))] * 2)
        if loop := Loop.of(node):
            counter, trips = loop.counter(loop.body.args[value.index]), loop.most_trips
            if not counter or trips is None or not isinstance(counter.first, int):
                return None
            return _hull([counter.first, counter.first + counter.step * max(trips, 0)])
        if op == "Const":
            return _hull([tf.make_ndarray(node.attr("value"))])
        if op in ("ArgMax", "ArgMin") or (op == "TopKV2" and value.index):
            return Interval(0, max(node.inputs[0].shape)) if is_static(node.inputs[0].shape) else None  # type: ignore[arg-type,type-var]
        operands: list[Any] = [self._known.get(each) for each in node.inputs]
        if not operands or node.bodies or not all(operands[_DATA.get(op, slice(None))]):
            return None
        if op in _SAME_ORDER:
            ends = operands[value.index]
            return Interval(*(np.reshape(e, _shape(value)) if np.ndim(e) else e for e in ends))
        if op in _DATA:
            return self._moved(value) or _hull(end for each in operands[_DATA[op]] for end in each)
        return _arithmetic(value, *operands)

    def _moved(self, value: Value) -> Interval | None:
        """Element by element, so that each size in a shape keeps its own bound."""

        def end(side: int) -> np.ndarray:
            moved = arithmetic.rearranged(
                value.node, value.index, lambda each: np.broadcast_to(self._known[each][side], _shape(each))
            )
            return np.reshape(moved, _shape(value)).astype(float)

        if all(arithmetic.is_tracked(each.dtype, each.shape) for each in (value, *value.node.inputs)):
            with contextlib.suppress(arithmetic.Unknown, IndexError, ValueError):
                return Interval(end(0), end(1))
        return None


def _arithmetic(value: Value, x: Interval, *others: Interval) -> Interval | None:
    op, shape = value.node.op, value.node.inputs[0].shape
    if op in _MONOTONIC or (op == "FloorDiv" and np.all(others[0].low > 0)):
        corners = [_MONOTONIC.get(op, np.floor_divide)(*ends) for ends in itertools.product(x, *others)]
        return Interval(np.min(np.broadcast_arrays(*corners), 0), np.max(np.broadcast_arrays(*corners), 0))
    if op == "FloorMod" and np.all(others[0].low > 0):
        return Interval(0, np.max(others[0].high) - 1)
    if op in ("Abs", "Pad"):
        return _hull([0, *x, *(np.abs(end) for end in x)])
    if op in ("Sum", "Cumsum", "UnsortedSegmentSum") and is_static(shape):
        count = math.prod(shape) // (max(math.prod(value.shape), 1) if op == "Sum" and is_static(value.shape) else 1)  # type: ignore[arg-type]
        return _hull([0, *(end * count for end in x)])
    if op == "Prod" and value.shape == () and np.all(x.low >= 0) and is_static(shape):
        return Interval(0, np.prod(np.broadcast_to(x.high, shape)))  # type: ignore[arg-type]
    return None


def _shape(value: Value) -> Any:
    return value.shape


def _is_integer(value: Value) -> bool:
    return value.dtype is not None and (value.dtype.is_integer or value.dtype == tf.bool)


def _whole(dtype: tf.DType) -> Interval:
    return Interval(float(dtype.min), float(dtype.max)) if dtype.is_integer else Interval(0.0, 1.0)


def _hull(ends: Iterable[Any]) -> Interval:
    numbers = np.concatenate([np.ravel(each).astype(float) for each in ends])
    return Interval(numbers.min(), numbers.max()) if numbers.size else Interval(0.0, 0.0)
