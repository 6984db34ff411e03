"""Sorts, top-k and argmax.

Their regions only compare and select. So what a region does follows from its answers on every kind of pair.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfrewrite.ops import Tensor
from tfrewrite.passes.stablehlo.arrays import Array, transposed
from tfrewrite.passes.stablehlo.interpreter import Interpreter, rule
from tfrewrite.passes.stablehlo.rules.elementwise import ordinal
from tfrewrite.passes.stablehlo.vhlo import Op, Region, Slot
from tfrewrite.support.diagnostics import Declined

_COMPARING = ("compare", "select", "and", "or", "not", "constant", "convert")
_MAX_KEYS = 3


def _samples(slot: Slot) -> np.ndarray:
    if slot.dtype.is_floating:
        return np.array([-np.inf, -1, -0.0, 0, 1, np.inf, np.nan], slot.dtype.as_numpy_dtype)
    return np.array([0, 1] if slot.dtype == tf.bool else [slot.dtype.min, 1, slot.dtype.max], slot.dtype.as_numpy_dtype)


def _probed(run: Interpreter, region: Region, reason: str) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """All combinations of samples for the arguments that the region reads, and its answers."""
    is_read = [each.uses > 0 for each in region.args]
    if any(op.name not in _COMPARING for op in region.ops) or sum(is_read) > 2 * _MAX_KEYS:
        raise Declined(reason)
    choices = [_samples(each)[: None if read else 1] for each, read in zip(region.args, is_read)]
    samples = [each.ravel() for each in np.meshgrid(*choices)]
    return samples, run.probe(region, samples)


def extreme_and_place(run: Interpreter, op: Op, x: Array, places: Array, *starts: Array) -> list[Array]:
    """The first largest or smallest entry wins, and NaN before all."""
    reason = "it reduces several operands, and is no argmax or argmin"
    maker, axes = op.operands[1].maker, op["dimensions"]
    if len(starts) != 2 or not maker or [maker.attrs.get("iota_dimension")] != axes:
        raise Declined(reason)
    (a, i, b, j), (_, chosen) = _probed(run, op.regions[0], reason)
    for sign, extreme, place in ((1, tf.reduce_max, tf.argmax), (-1, tf.reduce_min, tf.argmin)):
        ends = (-np.inf, np.inf) if x.dtype.is_floating else (_samples(op.operands[0])[0], _samples(op.operands[0])[-1])
        first_wins = (a > b if sign > 0 else a < b) | (a != a) | ((a == b) & (i < j))
        if np.array_equal(chosen, np.where(first_wins, i, j)) and (starts[0].scalar, starts[1].scalar) == (
            ends[sign < 0],
            0,
        ):
            values = tf.cast(x.full, tf.int32) if x.dtype == tf.bool else x.full
            minds_nan = x.dtype.is_floating and run.minds_float_edges
            keys = tf.where(tf.math.is_nan(values), tf.cast(sign * np.inf, x.dtype), values) if minds_nan else values
            dims = [dim for axis, dim in enumerate(x.dims) if axis != axes[0]]
            found = tf.cast(extreme(values, axes), x.dtype), tf.cast(place(keys, axes[0], tf.int32), places.dtype)
            return [x.like(each, dims) for each in found]
    raise Declined(reason)


def _canonical(x: Tensor) -> Tensor:
    """As NumPy orders floats: both zeros are equal, and every NaN is last."""
    if not x.dtype.is_floating:
        return ordinal(x)
    key = ordinal(x)
    return tf.where(tf.math.is_nan(x), key.dtype.max, tf.where(key == -1, tf.zeros([], key.dtype), key))


def _sort_keys(run: Interpreter, region: Region) -> tuple[int, Callable[[Tensor], Tensor], bool]:
    """How many operands are keys, each one's order as integers, and whether that is descending."""
    reason = "it sorts by something other than its first operands, in order"
    samples, (is_before,) = _probed(run, region, reason)
    count = sum(each.uses > 0 for each in region.args[::2])
    for key, descends in itertools.product((_canonical, ordinal), (False, True)):
        with tf.init_scope():
            numbers = [key(tf.constant(each)).numpy() for each in samples[: 2 * count]]
        wanted: Any = False
        for a, b in reversed(list(zip(numbers[::2], numbers[1::2]))):
            wanted = (a > b if descends else a < b) | ((a == b) & wanted)
        if np.array_equal(is_before, wanted):
            return count, key, descends
    raise Declined(reason)


@rule("sort")
def _sort(run: Interpreter, op: Op, *operands: Array) -> list[Array]:
    """TopKV2 keeps equal entries in order, so it sorts by the last key first."""
    count, key, descends = _sort_keys(run, op.regions[0])
    rank, axis = operands[0].rank, op["dimension"] % operands[0].rank
    swap = [rank - 1 if each == axis else axis if each == rank - 1 else each for each in range(rank)]
    rows, order = [transposed(each.full, swap) for each in operands], None

    def in_order(x: Tensor) -> Tensor:
        return x if order is None else tf.gather(x, order, axis=rank - 1, batch_dims=rank - 1)

    for each in reversed(rows[:count]):
        keys = in_order(key(each) if descends else -1 - key(each))
        step = tf.math.top_k(keys, operands[0].shape[axis]).indices
        order = step if order is None else tf.gather(order, step, axis=rank - 1, batch_dims=rank - 1)
    return [x.like(transposed(in_order(row), swap)) for x, row in zip(operands, rows)]


@rule("@chlo.top_k", "@mhlo.topk", "@stablehlo.dynamic_top_k")
def _top_k(run: Interpreter, op: Op, x: Array, *count: Array) -> list[Array]:
    k = count[0].entries()[0] if count else (op.attrs.get("composite_attributes") or op["mhlo.attributes"])["k"]
    found = tf.math.top_k(x.full, run.sizes.number(k))
    return [x.like(each, [*x.dims[:-1], k if count else None]) for each in (found.values, found.indices)]
