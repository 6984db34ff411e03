"""Sorting, grouping and searching in plain TensorFlow, from ops that LiteRT has. Nothing costs more than n log n.

Places in a tensor are int32. Keys and the coordinates of a sparse tensor are int64, since its shape may be vast.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from tfrewrite.ops import Tensor
from tfrewrite.ops.control import failing_if, repeat_while
from tfrewrite.ops.shapes import size_of

_INT32_MAX = 2**31 - 1
_LARGEST_DIVIDED = 2**63 - 2**41  # so that no rounded quotient overflows
_UNSORTED = {
    "Sum": tf.math.unsorted_segment_sum,
    "Prod": tf.math.unsorted_segment_prod,
    "Max": tf.math.unsorted_segment_max,
    "Min": tf.math.unsorted_segment_min,
}


# Shapes and types


def int32(x: Tensor) -> Tensor:
    """Larger numbers saturate, so that they stay out of range."""
    if x.dtype == tf.int64:
        x = tf.maximum(tf.minimum(x, _INT32_MAX), -_INT32_MAX)
    return tf.cast(x, tf.int32)


def int64(x: Tensor) -> Tensor:
    return tf.cast(x, tf.int64)


def flat(x: Tensor) -> Tensor:
    return x if x.shape.rank == 1 else tf.reshape(x, [-1])


def scalar(x: Tensor) -> Tensor:
    """A size that is given as a tensor: a Python number where it is constant, and else an int32 scalar."""
    known = tf.get_static_value(x)
    return tf.reshape(int32(x), []) if known is None else int(known.item())


def reshape_leading(x: Tensor, count: Tensor, leading: Sequence[Tensor]) -> Tensor:
    """Reshapes the first `count` axes, and keeps the others."""
    if x.shape.rank is None or not isinstance(count, int):
        return tf.reshape(x, tf.concat([tf.stack(leading), tf.shape(x)[count:]], 0))
    return tf.reshape(x, [*leading, *(size_of(x, axis) for axis in range(count, x.shape.rank))])


def rows_for(ids: Tensor, x: Tensor) -> Tensor:
    """`x`, whose shape starts with that of `ids`, as one row for each id."""
    return reshape_leading(x, tf.rank(ids) if ids.shape.rank is None else ids.shape.rank, [size_of(flat(ids))])


def per_row(vector: Tensor, rows: Tensor) -> Tensor:
    """One number for each row, shaped to broadcast against the rows."""
    if rows.shape.rank is None:
        return tf.reshape(vector, tf.concat([tf.shape(vector), tf.fill([tf.rank(rows) - 1], 1)], 0))
    return tf.reshape(vector, [-1] + [1] * (rows.shape.rank - 1))


def with_spare_row(rows: Tensor, filler: Tensor = 0) -> Tensor:
    """Gathering from the place past the last row then gives the filler."""
    shape = tf.concat([[1], tf.shape(rows)[1:]], 0)
    if rows.shape.rank is not None:
        shape = [1, *(size_of(rows, axis) for axis in range(1, rows.shape.rank))]
    filler = tf.cast(filler, rows.dtype)
    return tf.concat([rows, tf.fill(shape, filler) if filler.shape.rank == 0 else tf.broadcast_to(filler, shape)], 0)


def largest(x: Tensor, floor: int = 0) -> Tensor:
    return tf.maximum(tf.reduce_max(flat(x), 0), floor)


def within(x: Tensor, limit: Tensor) -> Tensor:
    """`x`, or an error at run time unless all of it is from 0 to below the limit."""
    return failing_if((x < 0) | (x >= tf.cast(limit, x.dtype)), x)


def xor(a: Tensor, b: Tensor) -> Tensor:
    """Bitwise XOR of int64. LiteRT has it only for the 32-bit halves."""
    return tf.bitcast(tf.bitwise.bitwise_xor(tf.bitcast(a, tf.int32), tf.bitcast(b, tf.int32)), tf.int64)


def quotient(x: Tensor, divisor: Tensor) -> Tensor:
    """Exact floor division of int64, which LiteRT lacks. Each round in float32 settles some 21 more bits."""
    # Not a constant, which `--quantize=float16` would round.
    size = tf.cast(tf.maximum(x, divisor) + tf.minimum(x, divisor) - x, tf.float32)
    first = int64(tf.cast(tf.maximum(tf.minimum(x, _LARGEST_DIVIDED), -_LARGEST_DIVIDED), tf.float32) / size)
    rest = x - first * divisor
    second = int64(tf.cast(rest, tf.float32) / size)
    rest -= second * divisor
    return first + second + int64(tf.round((tf.cast(rest, tf.float32) - tf.cast(rest % divisor, tf.float32)) / size))


# Rows


def places(mask: Tensor) -> Tensor:
    """Where a vector is true."""
    return tf.cast(tf.reshape(tf.where(mask), [-1]), tf.int32)


def combined(kind: str, data: Any, ids: Any, count: Any) -> Any:
    """The Sum, Prod, Max or Min of the rows with each id. Rows with a negative id are left out."""
    return _UNSORTED[kind](data, ids, count)


def counts(ids: Tensor, count: Tensor) -> Tensor:
    return combined("Sum", tf.fill([size_of(ids)], 1), ids, count)


def first_places(ids: Tensor, count: Tensor) -> Tensor:
    """Where each id first occurs, or the place past the end."""
    return tf.minimum(combined("Min", tf.range(size_of(ids)), ids, count), size_of(ids))


def extremes(kind: str, data: Tensor, ids: Tensor, count: Tensor) -> Tensor:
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


def splits_of(lengths: Tensor) -> Tensor:
    return tf.cumsum(tf.concat([[0], lengths], 0))


def lengths_of(splits: Any) -> Any:
    return splits[1:] - splits[:-1]


def rows_of(splits: Tensor) -> tuple[Tensor, Tensor]:
    """For each value of a ragged tensor: its row, and its place in that row."""
    total = splits[-1]
    rows = tf.cumsum(counts(splits[1:], total + 1))[:-1]
    return rows, tf.range(total) - tf.gather(splits, rows)


# Order and equality


def ascending(keys: Tensor) -> Tensor:
    """The places that sort integers. Equal ones keep their order."""
    return tf.math.top_k(-1 - keys, size_of(keys)).indices


def inverse(order: Tensor) -> Tensor:
    return combined("Sum", tf.range(size_of(order)), order, size_of(order))


def starts_run(keys: Tensor) -> Tensor:
    """Whether each integer differs from the one before."""
    return tf.not_equal(keys, tf.concat([keys[:1] - 1, keys], 0)[:-1])


class Runs(NamedTuple):
    ids: Any
    """For each entry, the number of its run."""
    starts: Any
    """For each run, its first entry."""


def runs(is_start: Tensor) -> Runs:
    return Runs(tf.cumsum(tf.cast(is_start, tf.int32)) - 1, places(is_start))


def sorted_groups(keys: Tensor) -> Runs:
    """Numbers the distinct integers in ascending order."""
    order = ascending(keys)
    ids, starts = runs(starts_run(tf.gather(keys, order)))
    return Runs(tf.gather(ids, inverse(order)), tf.gather(order, starts))


def groups(x: Tensor) -> Runs:
    """Numbers the distinct values of a vector as they first occur. Both zeros are one value, and each NaN is new."""
    if x.dtype.is_floating:
        x = tf.cast(x, tf.float32)
        bits = int64(tf.where(tf.equal(x, 0), 0, tf.bitcast(x, tf.int32)))
        x = tf.where(tf.equal(x, x), bits, int64(tf.range(size_of(x))) + 2**32)
    distinct, ids = tf.unique(x if x.dtype == tf.int32 else int64(x))
    return Runs(ids, first_places(ids, size_of(distinct)))


def positions(wanted: Tensor, among: Tensor) -> Tensor:
    """Where each wanted value first stands, or the place past the end."""
    ids, starts = groups(tf.concat([among, wanted], 0))
    return tf.minimum(tf.gather(starts, ids[size_of(among) :]), size_of(among))


def search(rows: Tensor, values: Tensor, is_after_equals: bool = False) -> Tensor:
    """Bisects: where each of `values[i]` would go in the sorted `rows[i]`."""
    batch, length, count = size_of(rows), size_of(rows, 1), size_of(values, 1)
    table, wanted = with_spare_row(flat(rows)), flat(values)
    origins = tf.range(batch * count) // tf.maximum(count, 1) * length

    def choose(place: Tensor, before: Tensor, after: Tensor) -> Tensor:
        """`after` for the values that go after the entry at this place. A NaN goes where TensorFlow puts it."""
        entry = tf.gather(table, place)
        return tf.where(wanted < entry, before, after) if is_after_equals else tf.where(entry < wanted, after, before)

    def halve(span: Tensor, low: Tensor) -> tuple[Tensor, Tensor]:
        middle = low + span // 2
        return span - span // 2, choose(middle, low, middle)

    (low,) = repeat_while(lambda span: span > 1, halve, length, origins)
    return tf.reshape(tf.minimum(choose(low, low, low + 1) - origins, length), [batch, count])


# Coordinates


def strides_of(shape: Tensor) -> Tensor:
    axes = tf.range(size_of(shape))
    is_later = tf.expand_dims(axes, 1) < tf.expand_dims(axes, 0)
    return tf.reduce_prod(tf.where(is_later, tf.expand_dims(shape, 0), 1), 1)


def raveled(indices: Tensor, shape: Tensor) -> Tensor:
    """Each row of coordinates as one number, in row-major order."""
    return tf.reduce_sum(indices * strides_of(shape), 1)


def unraveled(keys: Tensor, shape: Tensor) -> Tensor:
    shape = tf.maximum(shape, 1)
    return quotient(tf.expand_dims(keys, 1), strides_of(shape)) % shape
