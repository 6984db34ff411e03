"""Reductions over axes and over windows: sums, pools and running totals."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfrewrite.ir.analysis.formulas import Formula, of
from tfrewrite.ops import Tensor, control
from tfrewrite.passes.stablehlo.arrays import ONE, Array, transposed
from tfrewrite.passes.stablehlo.interpreter import Interpreter, rule
from tfrewrite.passes.stablehlo.rules import elementwise, layout, orders
from tfrewrite.passes.stablehlo.vhlo import Op, Region
from tfrewrite.support.diagnostics import Declined

_REDUCTIONS = {"add": tf.reduce_sum, "multiply": tf.reduce_prod, "maximum": tf.reduce_max, "minimum": tf.reduce_min}
_ON_BOOL = {"or": "or", "add": "or", "maximum": "or", "and": "and", "multiply": "and", "minimum": "and"}
_MAX_TAPS = 64


def kind_of(region: Region) -> str | None:
    """The one op that a region applies to its two arguments."""
    maker = region.results[0].maker
    if len(region.args) != 2 or maker is None or sorted(map(id, maker.operands)) != sorted(map(id, region.args)):
        return None
    return _ON_BOOL.get(maker.name) if region.args[0].dtype == tf.bool else maker.name


def _checked_kind(region: Region, x: Array) -> str:
    if (kind := kind_of(region)) in (("or", "and") if x.dtype == tf.bool else _REDUCTIONS):
        return str(kind)
    raise Declined("it combines by something other than a sum, a product or an extreme")


def _is_neutral(kind: str, start: Array) -> bool:
    if kind in ("maximum", "minimum"):
        ends = (-math.inf, math.inf) if start.dtype.is_floating else (start.dtype.min, start.dtype.max)
        return bool(start.scalar == ends[kind == "minimum"])
    return bool(start.scalar == (kind in ("multiply", "and")))


def _from(kind: str, start: Array, result: Array) -> Array:
    if _is_neutral(kind, start):
        return result
    return elementwise.each_element(elementwise.form(kind, result.dtype), result, start)


@rule("reduce")
def _reduce(run: Interpreter, op: Op, x: Array, *others: Array) -> Array | list[Array]:
    axes = sorted(op["dimensions"])
    if len(others) > 1:
        return orders.extreme_and_place(run, op, x, *others)
    kind = _checked_kind(op.regions[0], x)
    reduce = {**_REDUCTIONS, "or": tf.reduce_any, "and": tf.reduce_all}[kind]
    dims = [dim for axis, dim in enumerate(x.dims) if axis not in axes]
    is_nothing = all(x.dims[axis] == ONE for axis in axes)
    return _from(kind, others[0], x.reshaped(dims) if is_nothing else x.like(reduce(x.full, axes), dims))


@rule("reduce_window", "@stablehlo.dynamic_reduce_window")
def _reduce_window(run: Interpreter, op: Op, x: Array, start: Array, *stated: Array) -> Array:
    region = op.regions[0] if op.regions else run.program.functions[op["called_computations"][0]]
    kind, sizes = _checked_kind(region, x), run.sizes
    names = "window_dimensions", "window_strides", "base_dilations", "window_dilations", "padding"
    windows, *spacings, padding = layout.stated(op, names, stated)
    strides, spreads, dilations = (layout.numbers(each, "stride") for each in spacings)
    lows, highs = padding[::2], padding[1::2]
    moving = [n for n in range(x.rank) if (windows[n], strides[n], lows[n], highs[n]) != (ONE, 1, of(0), of(0))]
    is_dense = max(spreads + dilations, default=1) == 1

    if len(moving) == 1 and is_dense and strides[axis := moving[0]] == 1 and x.dtype != tf.bool:
        window, is_whole = windows[axis], sizes.at_most(x.dims[axis], windows[axis])
        if {lows[axis], highs[axis]} == {of(0), window - 1} and (is_whole or window.terms) and _is_neutral(kind, start):
            total = _running(kind, x, axis, is_backward=lows[axis] == of(0))
            return x.like(total if is_whole else control.failing_if(sizes.number(x.dims[axis] - window) > 0, total))

    if not _is_neutral(kind, start) and kind in ("add", "multiply"):
        raise Declined("its start value changes the result")
    spans = layout.numbers(windows, "window")
    is_pool = is_dense and x.dtype == tf.float32 and kind != "multiply" and 0 < len(moving) <= 2
    if is_pool and kind != "add" and _is_neutral(kind, start) and is_same(x.dims, spans, strides, lows, highs):
        return _pooled(kind, x, moving, spans, strides, "SAME")
    x = layout.padded(x, start.core, lows, highs, [each - 1 for each in spreads])
    if is_pool:
        return _from(kind, start, _pooled(kind, x, moving, spans, strides, "VALID"))
    for axis in moving:
        x = _by_taps(kind, x, axis, spans[axis], strides[axis], dilations[axis])
    return _from(kind, start, x)


def is_same(
    dims: Sequence[Formula],
    spans: Sequence[int],
    strides: Sequence[int],
    lows: Sequence[Formula],
    highs: Sequence[Formula],
) -> bool:
    """Whether that is the padding which TensorFlow calls SAME."""
    for dim, span, stride, low, high in zip(dims, spans, strides, lows, highs):
        total = (dim + stride - 1) // stride * stride - stride + span - dim
        total = total if total.terms else of(max(total.constant, 0))
        if (low, high) != (total // 2, total - total // 2) or (total.terms and span < stride):
            return False
    return True


def _running(kind: str, x: Array, axis: int, is_backward: bool) -> Tensor:
    if kind in ("add", "multiply"):
        return (tf.cumsum if kind == "add" else tf.math.cumprod)(x.full, axis, reverse=is_backward)
    count = x.shape[axis]

    def doubled(reach: Any, best: Tensor) -> tuple[Any, Tensor]:
        places = (
            tf.minimum(tf.range(count) + reach, count - 1) if is_backward else tf.maximum(tf.range(count) - reach, 0)
        )
        return 2 * reach, elementwise.form(kind, x.dtype)(best, tf.gather(best, places, axis=axis))

    if isinstance(count, int):
        return functools.reduce(lambda best, k: doubled(2**k, best)[1], range((count - 1).bit_length()), x.full)
    return control.iterate(lambda _, reach, __: reach < count, lambda _, *now: doubled(*now), tf.constant(1), x.full)[1]


def _pooled(kind: str, x: Array, moving: list[int], spans: list[int], strides: list[int], padding: str) -> Array:
    """As pictures: what lies before the moving axes is the batch, and what lies behind them the channels."""
    rest = [axis for axis in range(x.rank) if axis not in moving]
    before = [axis for axis in rest if axis < moving[0]]
    before = before[:1] if len(before) == len(rest) == 2 else before
    behind, flat = [axis for axis in rest if axis not in before], [1] * (2 - len(moving))
    order = [*before, *moving, *behind]
    outer = [math.prod((x.dims[axis] for axis in each), start=ONE) for each in (before, behind)]
    moved = x.like(transposed(x.full, order), [x.dims[axis] for axis in order])
    pictures = moved.reshaped([outer[0], *map(of, flat), *(x.dims[axis] for axis in moving), outer[1]]).full
    window, steps = ([1, *flat, *(each[axis] for axis in moving), 1] for each in (spans, strides))
    if kind == "add":
        pooled = tf.nn.avg_pool2d(pictures, window, steps, padding) * float(math.prod(window))
    elif kind == "maximum":
        pooled = tf.nn.max_pool2d(pictures, window, steps, padding)
    else:
        pooled = -tf.nn.max_pool2d(-pictures, window, steps, padding)
    result = x.like(pooled, [outer[0], None, None, outer[1]])
    dims = [*moved.dims[: len(before)], *result.dims[1 + len(flat) : 3], *moved.dims[x.rank - len(behind) :]]
    return result.reshaped(dims).placed(order, [dims[place] for place in np.argsort(order)])


def _by_taps(kind: str, x: Array, axis: int, span: int, stride: int, dilation: int) -> Array:
    if span > _MAX_TAPS:
        raise Declined(f"it is no pool of floats, and its window is longer than {_MAX_TAPS}")
    reach = x.sizes.maximum(x.dims[axis] - (span - 1) * dilation, 0)

    def along(entry: Any, others: Sequence[Any]) -> list[Any]:
        return [entry if place == axis else other for place, other in enumerate(others)]

    firsts = (x.sizes.minimum(tap * dilation, x.dims[axis]) for tap in range(span))
    taps = (
        layout.sliced(x, along(n, [of(0)] * x.rank), along(reach, x.dims), along(stride, [1] * x.rank)) for n in firsts
    )
    return functools.reduce(functools.partial(elementwise.each_element, elementwise.form(kind, x.dtype)), taps)
