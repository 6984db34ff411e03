"""Sorting, grouping and searching in plain TensorFlow, from ops that LiteRT has. Nothing costs more than n log n.

Places in a tensor are int32. Keys and the coordinates of a sparse tensor are int64, since its shape may be vast.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, NamedTuple

import tensorflow as tf

from tfrewrite.passes.repairs.plain import failing_if
from tfrewrite.passes.rule import Declined, RuleSet

_UNMOVED = (tf.string, tf.float64, tf.complex64, tf.complex128, tf.variant, tf.resource)
_INT32_MAX = 2**31 - 1
_LARGEST_DIVIDED = 2**63 - 2**41  # so that no rounded quotient overflows
_UNSORTED = {
    "Sum": tf.math.unsorted_segment_sum,
    "Prod": tf.math.unsorted_segment_prod,
    "Max": tf.math.unsorted_segment_max,
    "Min": tf.math.unsorted_segment_min,
}


class IndexingRules(RuleSet):
    def plain(self, *ops: str, action: str, when: str = "", error: float = 0.0) -> Callable[[Any], Any]:
        """Adds a traced rule that leaves alone the types which Gather and Concat lack."""

        def enter(function: Any) -> Any:
            @wraps(function)
            def on_numbers(*operands: Any, **attrs: Any) -> Any:
                is_movable = not any(each.dtype in _UNMOVED for each in tf.nest.flatten(operands))
                return function(*operands, **attrs) if is_movable else None

            self.add(*ops, action=action, when=when, error=error, traced=True)(on_numbers)
            return function

        return enter


# Shapes and types


def int32(x: Any) -> Any:
    """Larger numbers saturate, so that they stay out of range."""
    if x.dtype == tf.int64:
        x = tf.maximum(tf.minimum(x, _INT32_MAX), -_INT32_MAX)
    return tf.cast(x, tf.int32)


def int64(x: Any) -> Any:
    return tf.cast(x, tf.int64)


def flat(x: Any) -> Any:
    return x if x.shape.rank == 1 else tf.reshape(x, [-1])


def size(x: Any, axis: int = 0) -> Any:
    """A Python number where it is static."""
    known = None if x.shape.rank is None else x.shape[axis]
    return tf.shape(x)[axis] if known is None else known


def scalar(x: Any) -> Any:
    """A size that is given as a tensor: a Python number where it is constant, and else an int32 scalar."""
    known = tf.get_static_value(x)
    return tf.reshape(int32(x), []) if known is None else int(known.item())


def rank_of(x: Any, name: str) -> int:
    if x.shape.rank is None:
        raise Declined(f"the rank of its {name} is unknown")
    return int(x.shape.rank)


def reshape_leading(x: Any, count: Any, leading: Sequence[Any]) -> Any:
    """Reshapes the first `count` axes, and keeps the others."""
    if x.shape.rank is None or not isinstance(count, int):
        return tf.reshape(x, tf.concat([tf.stack(leading), tf.shape(x)[count:]], 0))
    return tf.reshape(x, [*leading, *(size(x, axis) for axis in range(count, x.shape.rank))])


def rows_for(ids: Any, x: Any) -> Any:
    """`x`, whose shape starts with that of `ids`, as one row for each id."""
    return reshape_leading(x, tf.rank(ids) if ids.shape.rank is None else ids.shape.rank, [size(flat(ids))])


def per_row(vector: Any, rows: Any) -> Any:
    """One number for each row, shaped to broadcast against the rows."""
    if rows.shape.rank is None:
        return tf.reshape(vector, tf.concat([tf.shape(vector), tf.fill([tf.rank(rows) - 1], 1)], 0))
    return tf.reshape(vector, [-1] + [1] * (rows.shape.rank - 1))


def with_spare_row(rows: Any, filler: Any = 0) -> Any:
    """Gathering from the place past the last row then gives the filler."""
    shape = tf.concat([[1], tf.shape(rows)[1:]], 0)
    if rows.shape.rank is not None:
        shape = [1, *(size(rows, axis) for axis in range(1, rows.shape.rank))]
    filler = tf.cast(filler, rows.dtype)
    return tf.concat([rows, tf.fill(shape, filler) if filler.shape.rank == 0 else tf.broadcast_to(filler, shape)], 0)


def largest(x: Any, floor: int = 0) -> Any:
    return tf.maximum(tf.reduce_max(flat(x), 0), floor)


def within(x: Any, limit: Any) -> Any:
    """`x`, or an error at run time unless all of it is from 0 to below the limit."""
    return failing_if((x < 0) | (x >= tf.cast(limit, x.dtype)), x)


def quotient(x: Any, divisor: Any) -> Any:
    """Exact floor division of int64, which LiteRT lacks. Each round in float32 settles some 21 more bits."""
    # Not a constant, which `--quantize=float16` would round.
    size = tf.cast(tf.maximum(x, divisor) + tf.minimum(x, divisor) - x, tf.float32)
    first = int64(tf.cast(tf.maximum(tf.minimum(x, _LARGEST_DIVIDED), -_LARGEST_DIVIDED), tf.float32) / size)
    rest = x - first * divisor
    second = int64(tf.cast(rest, tf.float32) / size)
    rest -= second * divisor
    return first + second + int64(tf.round((tf.cast(rest, tf.float32) - tf.cast(rest % divisor, tf.float32)) / size))


def repeat_while(condition: Callable[[Any], Any], step: Callable[..., Any], counter: Any, *state: Any) -> list[Any]:
    """The state after a loop over a counter and vectors. It is unrolled if the counter is a Python number."""
    if isinstance(counter, int):
        while condition(counter):
            counter, *state = step(counter, *state)
        return list(state)
    shapes = [tf.TensorShape([]), *(tf.TensorShape([None]).concatenate(each.shape[1:]) for each in state)]
    return list(tf.while_loop(lambda now, *_: condition(now), step, (counter, *state), tuple(shapes))[1:])


# Rows


def places(mask: Any) -> Any:
    """Where a vector is true."""
    return tf.cast(tf.reshape(tf.where(mask), [-1]), tf.int32)


def combined(kind: str, data: Any, ids: Any, count: Any) -> Any:
    """The Sum, Prod, Max or Min of the rows with each id. Rows with a negative id are left out."""
    return _UNSORTED[kind](data, ids, count)


def counts(ids: Any, count: Any) -> Any:
    return combined("Sum", tf.fill([size(ids)], 1), ids, count)


def first_places(ids: Any, count: Any) -> Any:
    """Where each id first occurs, or the place past the end."""
    return tf.minimum(combined("Min", tf.range(size(ids)), ids, count), size(ids))


def extremes(kind: str, data: Any, ids: Any, count: Any) -> Any:
    """Like `combined` for Max and Min, but no rows give 0, and rows that are all infinite give infinity.

    Any NaN gives NaN.
    """
    first = tf.gather(with_spare_row(data), first_places(ids, count))
    rank = tf.fill(tf.shape(data), 1)  # 0 for what the builtin starts below, and 2 for NaN
    if data.dtype.is_floating:
        is_counted = data >= data.dtype.min if kind == "Max" else data <= data.dtype.max
        rank = tf.where(tf.equal(data, data), tf.cast(is_counted, tf.int32), 2)
    highest = combined("Max", rank, ids, count)
    result = tf.where(highest > 0, combined(kind, data, ids, count), first)
    return tf.where(highest > 1, tf.constant(math.nan, data.dtype), result) if data.dtype.is_floating else result


def splits_of(lengths: Any) -> Any:
    return tf.cumsum(tf.concat([[0], lengths], 0))


def lengths_of(splits: Any) -> Any:
    return splits[1:] - splits[:-1]


def rows_of(splits: Any) -> tuple[Any, Any]:
    """For each value of a ragged tensor: its row, and its place in that row."""
    total = splits[-1]
    rows = tf.cumsum(counts(splits[1:], total + 1))[:-1]
    return rows, tf.range(total) - tf.gather(splits, rows)


# Order and equality


def ascending(keys: Any) -> Any:
    """The places that sort integers. Equal ones keep their order."""
    return tf.math.top_k(-1 - keys, size(keys)).indices


def inverse(order: Any) -> Any:
    return combined("Sum", tf.range(size(order)), order, size(order))


def starts_run(keys: Any) -> Any:
    """Whether each integer differs from the one before."""
    return tf.not_equal(keys, tf.concat([keys[:1] - 1, keys], 0)[:-1])


class Runs(NamedTuple):
    ids: Any
    """For each entry, the number of its run."""
    starts: Any
    """For each run, its first entry."""


def runs(is_start: Any) -> Runs:
    return Runs(tf.cumsum(tf.cast(is_start, tf.int32)) - 1, places(is_start))


def sorted_groups(keys: Any) -> Runs:
    """Numbers the distinct integers in ascending order."""
    order = ascending(keys)
    ids, starts = runs(starts_run(tf.gather(keys, order)))
    return Runs(tf.gather(ids, inverse(order)), tf.gather(order, starts))


def groups(x: Any) -> Runs:
    """Numbers the distinct values of a vector as they first occur. Both zeros are one value, and each NaN is new."""
    if x.dtype.is_floating:
        x = tf.cast(x, tf.float32)
        bits = int64(tf.where(tf.equal(x, 0), 0, tf.bitcast(x, tf.int32)))
        x = tf.where(tf.equal(x, x), bits, int64(tf.range(size(x))) + 2**32)
    distinct, ids = tf.unique(x if x.dtype == tf.int32 else int64(x))
    return Runs(ids, first_places(ids, size(distinct)))


def positions(wanted: Any, among: Any) -> Any:
    """Where each wanted value first stands, or the place past the end."""
    ids, starts = groups(tf.concat([among, wanted], 0))
    return tf.minimum(tf.gather(starts, ids[size(among) :]), size(among))


def search(rows: Any, values: Any, is_after_equals: bool = False) -> Any:
    """Bisects: where each of `values[i]` would go in the sorted `rows[i]`."""
    batch, length, count = size(rows), size(rows, 1), size(values, 1)
    table, wanted = with_spare_row(flat(rows)), flat(values)
    origins = tf.range(batch * count) // tf.maximum(count, 1) * length

    def choose(place: Any, before: Any, after: Any) -> Any:
        """`after` for the values that go after the entry at this place. A NaN goes where TensorFlow puts it."""
        entry = tf.gather(table, place)
        return tf.where(wanted < entry, before, after) if is_after_equals else tf.where(entry < wanted, after, before)

    def halve(span: Any, low: Any) -> tuple[Any, Any]:
        middle = low + span // 2
        return span - span // 2, choose(middle, low, middle)

    (low,) = repeat_while(lambda span: span > 1, halve, length, origins)
    return tf.reshape(tf.minimum(choose(low, low, low + 1) - origins, length), [batch, count])


# Coordinates


def strides_of(shape: Any) -> Any:
    axes = tf.range(size(shape))
    is_later = tf.expand_dims(axes, 1) < tf.expand_dims(axes, 0)
    return tf.reduce_prod(tf.where(is_later, tf.expand_dims(shape, 0), 1), 1)


def raveled(indices: Any, shape: Any) -> Any:
    """Each row of coordinates as one number, in row-major order."""
    return tf.reduce_sum(indices * strides_of(shape), 1)


def unraveled(keys: Any, shape: Any) -> Any:
    shape = tf.maximum(shape, 1)
    return quotient(tf.expand_dims(keys, 1), strides_of(shape)) % shape
