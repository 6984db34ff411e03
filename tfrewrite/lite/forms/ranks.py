"""Forms with fewer axes. Neighbouring axes that an operator treats alike become one."""

from __future__ import annotations

import copy
import itertools
import math
from collections.abc import Hashable, Sequence
from typing import Any

from tfrewrite.lite.builder import BINARY, UNARY, Builder, with_size
from tfrewrite.lite.forms.registry import form
from tfrewrite.lite.program import Op, Tensor, constant

MAX_RANK = 4
REDUCTIONS = ("SUM", "MEAN", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD", "REDUCE_ANY", "REDUCE_ALL")


def _is_high(op: Op) -> bool:
    return any(len(each.shape) > MAX_RANK for each in op.tensors)


def _groups(shape: Sequence[int], kinds: Sequence[Hashable]) -> list[list[int]]:
    """Runs of axes of one kind. Axes of one entry are left out."""
    axes = [axis for axis, size in enumerate(shape) if size != 1] or [0]
    return [list(run) for _, run in itertools.groupby(axes, kinds.__getitem__)]


def _merged(shape: Sequence[int], groups: list[list[int]]) -> list[int]:
    return [math.prod(shape[axis] for axis in group) for group in groups]


def _around(shape: Sequence[int], axis: int) -> list[int]:
    return [math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])]


@form(*UNARY, *BINARY, "SELECT_V2", "BROADCAST_TO", static=True)
def _elementwise(e: Builder, op: Op, *inputs: Tensor) -> Any:
    shape, inputs = op.outputs[0].shape, inputs[:1] if op.name == "BROADCAST_TO" else inputs
    shapes = [(1,) * (len(shape) - len(each.shape)) + each.shape for each in inputs]
    groups = _groups(shape, [tuple(each[axis] == 1 for each in shapes) for axis in range(len(shape))])
    if not _is_high(op) or (len(groups) > MAX_RANK and op.name == "BROADCAST_TO"):
        return None
    if len(groups) > MAX_RANK:
        return e.again(op, [x if x.shape == shape or x.size == 1 else e.broadcast(x, shape) for x in inputs])
    operands = [e.reshape(x, _merged(own, groups)) for x, own in zip(inputs, shapes)]
    operands += [constant(_merged(shape, groups))] * (op.name == "BROADCAST_TO")
    return e.again(op, operands, _merged(shape, groups))


@form(*REDUCTIONS, static=True)
def _reduction(e: Builder, op: Op, x: Tensor, axes: Tensor) -> Any:
    if not _is_high(op) or axes.data is None:
        return None
    options = copy.copy(op.options)
    options.keepDims = True
    reduced = {axis % len(x.shape) for axis in axes.array.ravel().tolist()}
    for group in _groups(shape := list(x.shape), [axis in reduced for axis in range(len(x.shape))]):
        if group[0] in reduced:
            before, after = math.prod(shape[: group[0]]), math.prod(shape[group[-1] + 1 :])
            rows = e.reshape(x, [before, x.size // (before * after), after])
            x = e.op(op.name, [rows, constant([1])], op.outputs[0].like([before, 1, after]), options)
            shape = [1 if axis in group else size for axis, size in enumerate(shape)]
    return e.reshape(x, op.outputs[0].shape)


@form("SOFTMAX", static=True)
def _on_rows(e: Builder, op: Op, x: Tensor) -> Any:
    rows = [x.size // x.shape[-1], x.shape[-1]]
    return e.again(op, [e.reshape(x, rows)], rows) if _is_high(op) else None


@form("TRANSPOSE", static=True)
def _transpose(e: Builder, op: Op, x: Tensor, order: Tensor) -> Any:
    """Each step brings one run of axes to its place, by swapping the two middle ones of four."""
    if not _is_high(op) or order.data is None:
        return None
    sizes, wanted = x.shape, [axis for axis in order.array.tolist() if x.shape[axis] != 1]
    now = sorted(wanted)
    for done in range(len(wanted)):
        if (start := now.index(wanted[done])) != done:
            end = start + len(
                list(itertools.takewhile(lambda pair: pair[0] == pair[1], zip(now[start:], wanted[done:])))
            )
            parts = [now[:done], now[done:start], now[start:end], now[end:]]
            x = e.transpose(e.reshape(x, _merged(sizes, parts)), [0, 2, 1, 3])
            now = parts[0] + parts[2] + parts[1] + parts[3]
    return e.reshape(x, op.outputs[0].shape)


@form("CONCATENATION", "PACK", static=True)
def _joined(e: Builder, op: Op, *parts: Tensor) -> Any:
    shape = op.outputs[0].shape
    before, _, after = _around(shape, op.options.axis % len(shape))
    if (op.name != "PACK" and not _is_high(op)) or getattr(op.options, "fusedActivationFunction", False):
        return None
    return e.reshape(e.concat([e.reshape(x, [before, x.size // (before * after), after]) for x in parts], 1), shape)


@form("UNPACK", "SPLIT", "SPLIT_V", static=True)
def _as_slices(e: Builder, op: Op, *inputs: Tensor) -> Any:
    x, place = (inputs[0], None) if op.name == "UNPACK" else inputs[::-1] if op.name == "SPLIT" else inputs[::2]
    if place and place.data is None:
        return None
    axis = (place.array.item() if place else op.options.axis) % len(x.shape)
    sizes = [each.shape[axis] if place else 1 for each in op.outputs]
    starts = itertools.accumulate(sizes, initial=0)
    return [e.reshape(e.slice(x, axis, at, size), y.shape) for at, size, y in zip(starts, sizes, op.outputs)]


@form("SLICE", "PAD", "PADV2", "REVERSE_V2", "TILE", static=True)
def _axis_by_axis(e: Builder, op: Op, x: Tensor, amounts: Tensor, *others: Tensor) -> Any:
    if not _is_high(op) or amounts.data is None:
        return None
    shape, numbers = x.shape, amounts.array.tolist()
    for axis, size in enumerate(op.outputs[0].shape):
        if size == shape[axis] and not (op.name == "REVERSE_V2" and {axis, axis - len(shape)} & set(numbers)):
            continue
        rows, shape = e.reshape(x, [1, *_around(shape, axis)]), with_size(shape, axis, size)
        if op.name == "SLICE":
            x = e.slice(rows, 2, numbers[axis], size)
            continue
        same = 1 if op.name == "TILE" else [0, 0]
        operand = [2] if op.name == "REVERSE_V2" else [same, same, numbers[axis], same]
        x = e.op(op.name, [rows, constant(operand), *others], x.like(with_size(rows.shape, 2, size)), op.options)
    return e.reshape(x, shape)


@form("GATHER", static=True)
def _gather(e: Builder, op: Op, x: Tensor, indices: Tensor) -> Any:
    if len(x.shape) <= MAX_RANK or op.options.batchDims:
        return None
    rows = e.reshape(x, _around(x.shape, op.options.axis % len(x.shape)))
    return e.reshape(e.gather(rows, e.reshape(indices, [indices.size]), 1), op.outputs[0].shape)


@form("FULLY_CONNECTED", static=True)
def _on_a_matrix(e: Builder, op: Op, x: Tensor, weights: Tensor, *bias: Tensor) -> Any:
    if len(x.shape) == 2 == len(op.outputs[0].shape):
        return None
    options, rows = copy.copy(op.options), x.size // weights.shape[1]
    options.keepNumDims = False
    return e.again(op, [e.reshape(x, [rows, weights.shape[1]]), weights, *bias], [rows, weights.shape[0]], options)


@form("BATCH_MATMUL", static=True)
def _with_one_batch(e: Builder, op: Op, *operands: Tensor) -> Any:
    """Both operands get the whole batch, as one axis."""
    batch, matrix = op.outputs[0].shape[:-2], op.outputs[0].shape[-2:]
    if all(each.shape[:-2] == batch for each in operands) and 2 < len(batch) + 2 <= MAX_RANK:
        return None
    spread = (x if x.shape[:-2] == batch else e.broadcast(x, batch + x.shape[-2:]) for x in operands)
    stacks = [e.reshape(x, [math.prod(batch), *x.shape[-2:]]) for x in spread]
    return e.again(op, stacks, [math.prod(batch), *matrix])
