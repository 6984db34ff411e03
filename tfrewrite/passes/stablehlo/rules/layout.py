"""Ops that only move data: shapes, broadcasts, slices and padding."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfrewrite.ir.analysis.formulas import Formula, of
from tfrewrite.ops import Tensor
from tfrewrite.passes.stablehlo.arrays import ONE, Array
from tfrewrite.passes.stablehlo.interpreter import Interpreter, rule
from tfrewrite.passes.stablehlo.vhlo import Op
from tfrewrite.support.diagnostics import Declined
from tfrewrite.support.tf_private import xla_call


def stated(op: Op, names: Sequence[str], operands: Sequence[Array]) -> list[list[Formula]]:
    """Numbers that an op has as attributes, and that its dynamic twin has as operands."""
    return [each.entries() for each in operands] or [[of(int(n)) for n in np.ravel(op[name])] for name in names]


def numbers(entries: Sequence[Formula], name: str) -> list[int]:
    if any(each.terms for each in entries):
        raise Declined(f"its {name} is known only at run time")
    return [each.constant for each in entries]


def _result_dims(op: Op, shape: Sequence[Array]) -> list[Formula]:
    given = shape[0].entries() if shape else ()
    return [given[axis] if size is None else of(size) for axis, size in enumerate(op.results[0].shape or ())]


@rule("constant")
def _constant(run: Interpreter, op: Op) -> Array:
    value = op.attrs["value"]
    if value.size > 64 and not any(value.strides):  # one number, repeated
        return Array.constant(run.sizes, np.array(value.flat[0])).placed((), _result_dims(op, ()))
    return Array.constant(run.sizes, value)


@rule("@AllocateBuffer")
def _uninitialised(run: Interpreter, op: Op, *shape: Array) -> Array:
    zero = np.zeros((), op.results[0].dtype.as_numpy_dtype)
    return Array.constant(run.sizes, zero).placed((), _result_dims(op, shape))


@rule("get_dimension_size")
def _size(run: Interpreter, op: Op, x: Array) -> Array:
    return Array.of_items(run.sizes, x.dims[op["dimension"]], tf.int32)


@rule("iota", "dynamic_iota")
def _iota(run: Interpreter, op: Op, *shape: Array) -> Array:
    dims, axis = _result_dims(op, shape), op["iota_dimension"]
    counted = tf.cast(tf.range(run.sizes.number(dims[axis])), op.results[0].dtype)
    return Array.of(run.sizes, counted, [dims[axis]]).placed([axis], dims)


@rule("reshape", "dynamic_reshape")
def _reshape(run: Interpreter, op: Op, x: Array, *shape: Array) -> Array:
    return x.reshaped(_result_dims(op, shape))


@rule("broadcast_in_dim", "dynamic_broadcast_in_dim", "broadcast")
def _broadcast(run: Interpreter, op: Op, x: Array, *shape: Array) -> Array:
    dims = _result_dims(op, shape)
    places = range(len(dims) - x.rank, len(dims)) if op.name == "broadcast" else op["broadcast_dimensions"]
    if x.rank <= 1 and set(dims) <= {ONE} and x.formulas() is not None:
        return x.reshaped(dims)
    # JAX stretches only a size that is 1 whatever the inputs are.
    if not run.program.is_from_jax and any(dim.terms and dim != dims[place] for dim, place in zip(x.dims, places)):
        raise Declined("it may stretch a size that is known only at run time")
    return x.placed([None if dim == ONE != dims[place] else place for dim, place in zip(x.dims, places)], dims)


@rule("transpose")
def _transpose(run: Interpreter, op: Op, x: Array) -> Array:
    return x.placed(np.argsort(op["permutation"]).tolist(), [x.dims[axis] for axis in op["permutation"]])


@rule("reverse")
def _reverse(run: Interpreter, op: Op, x: Array) -> Array:
    axes = [axis for axis in op["dimensions"] if axis in x.axes]
    return x.like(tf.reverse(x.full, axes)) if axes else x


@rule("concatenate")
def _concatenate(run: Interpreter, op: Op, *parts: Array) -> Array:
    axis, items = op["dimension"], list[Any](each.formulas() for each in parts)
    if all(each is not None for each in items):
        return Array.of_items(run.sizes, np.concatenate(items, axis), parts[0].dtype)
    dims = list(parts[0].dims)
    dims[axis] = sum((each.dims[axis] for each in parts), of(0))
    filled = [each for each in parts if each.dims[axis] != of(0)] or parts[:1]
    return filled[0] if len(filled) == 1 else parts[0].like(tf.concat([each.full for each in filled], axis), dims)


@rule("slice", "real_dynamic_slice")
def _slice(run: Interpreter, op: Op, x: Array, *bounds: Array) -> Array:
    starts, limits, strides = stated(op, ("start_indices", "limit_indices", "strides"), bounds)
    return sliced(x, starts, [limit - start for start, limit in zip(starts, limits)], numbers(strides, "stride"))


@rule("dynamic_slice")
def _dynamic_slice(run: Interpreter, op: Op, x: Array, *starts: Array) -> Array:
    lengths = list(map(of, op["slice_sizes"]))
    return sliced(x, clamped(x, [each.entries()[0] for each in starts], lengths), lengths)


def clamped(x: Array, starts: Sequence[Formula], lengths: Sequence[Formula]) -> list[Formula]:
    """XLA moves a window until it lies inside."""
    return [
        of(0) if start == of(0) or x.sizes.are_equal(dim, length) else x.sizes.clamp(0, start, dim - length)
        for start, length, dim in zip(starts, lengths, x.dims)
    ]


def sliced(x: Array, starts: Sequence[Formula], lengths: Sequence[Formula], strides: Sequence[int] = ()) -> Array:
    """The window must lie inside."""
    sizes, strides = x.sizes, strides or [1] * x.rank
    dims = [(length + stride - 1) // stride for length, stride in zip(lengths, strides)]
    if x.items is not None and not any(each.terms for each in (*starts, *lengths)):
        window = (slice(a.constant, (a + n).constant, step) for a, n, step in zip(starts, lengths, strides))
        return Array.of_items(sizes, x.items[tuple(window)], x.dtype)
    cut = [axis for axis in x.axes if strides[axis] > 1 or not sizes.are_equal(lengths[axis], x.dims[axis])]
    if not cut:
        return x.placed(range(x.rank), dims)
    if len(cut) == 1 and lengths[cut[0]] == ONE:  # one row, in the form that the loop passes know
        row = tf.gather(x.core, sizes.number(starts[cut[0]]), axis=x.axes.index(cut[0]))
        return Array(sizes, x.dtype, tuple(dims), tuple(axis for axis in x.axes if axis != cut[0]), row)
    begin = [sizes.number(starts[axis]) if axis in cut else 0 for axis in x.axes]
    if max(strides) > 1 or not any(starts[axis].terms or lengths[axis].terms for axis in cut):
        ends = [sizes.number(starts[axis] + lengths[axis]) if axis in cut else 0 for axis in x.axes]
        whole = sum(1 << place for place, axis in enumerate(x.axes) if axis not in cut)
        core = tf.strided_slice(x.core, begin, ends, [strides[axis] for axis in x.axes], whole, whole)
    else:
        counts = [sizes.number(lengths[axis]) if axis in cut or not lengths[axis].terms else -1 for axis in x.axes]
        core = tf.slice(x.core, begin, counts)
    return x.like(core, [dims[axis] for axis in x.axes]).placed(x.axes, dims)


def updated(run: Interpreter, x: Array, update: Array, starts: Sequence[Formula]) -> Array:
    if all(map(run.sizes.are_equal, x.dims, update.dims)):
        return update
    if run.may_update_slices:
        return x.like(xla_call.dynamic_update_slice(x.full, update.full, run.sizes.numbers(starts)))
    starts = clamped(x, starts, update.dims)
    around = [run.sizes.numbers([start, dim - start - n]) for start, dim, n in zip(starts, x.dims, update.dims)]
    return x.like(tf.where(tf.pad(tf.ones(update.shape), around) > 0, tf.pad(update.full, around), x.full))


@rule("pad", "dynamic_pad")
def _pad(run: Interpreter, op: Op, x: Array, filler: Array, *amounts: Array) -> Array:
    lows, highs, gaps = stated(op, ("edge_padding_low", "edge_padding_high", "interior_padding"), amounts)
    return padded(x, filler.core, lows, highs, numbers(gaps, "interior padding"))


def padded(x: Array, filler: Tensor, lows: Sequence[Formula], highs: Sequence[Formula], gaps: Sequence[int]) -> Array:
    """`gaps` go between the entries, and a negative amount cuts."""
    sizes, highs = x.sizes, list(highs)
    for axis, gap in ((axis, gap) for axis, gap in enumerate(gaps) if gap):
        spread = _filled(
            tf.expand_dims(x.full, axis + 1), [[0, gap * (n == axis + 1)] for n in range(x.rank + 1)], filler
        )
        dims = [dim * (gap + 1) if n == axis else dim for n, dim in enumerate(x.dims)]
        highs[axis] -= sizes.minimum(x.dims[axis], 1) * gap
        x = x.like(tf.reshape(spread, sizes.numbers(dims)), dims)
    lengths = [sizes.maximum(dim + low + high, 0) for dim, low, high in zip(x.dims, lows, highs)]
    added = [(sizes.maximum(low, 0), sizes.maximum(high, 0)) for low, high in zip(lows, highs)]
    if any(each != (of(0), of(0)) for each in added):
        dims = [dim + low + high for dim, (low, high) in zip(x.dims, added)]
        x = x.like(_filled(x.full, list(map(sizes.numbers, added)), filler), dims)
    if all(pair == (low, high) for pair, low, high in zip(added, lows, highs)):
        return x
    return sliced(x, [sizes.minimum(more - low, dim) for low, (more, _), dim in zip(lows, added, x.dims)], lengths)


def _filled(x: Tensor, amounts: Any, filler: Tensor) -> Tensor:
    known = tf.get_static_value(filler)
    return tf.pad(x, amounts) if known is not None and not known else tf.pad(x, amounts, constant_values=filler)
