"""Forms of the operators that LiteRT's GPU accelerator refuses, or takes and gets wrong."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tfrewrite.lite.builder import BINARY, COMPARISONS, UNARY, Builder, with_size
from tfrewrite.lite.forms.registry import form
from tfrewrite.lite.gpu_faults import answers_wrongly, misreads_its_constant
from tfrewrite.lite.program import Op, Tensor, constant

_MAX_COMPARED = 2**22
_MIRRORED = {"LESS": "GREATER", "GREATER": "LESS", "LESS_EQUAL": "GREATER_EQUAL", "GREATER_EQUAL": "LESS_EQUAL"}
_SEGMENTS = {"SUM": ("SUM", 0), "PROD": ("REDUCE_PROD", 1), "MAX": ("REDUCE_MAX", "min"), "MIN": ("REDUCE_MIN", "max")}


def lifted(shape: tuple[int, ...]) -> tuple[int, ...]:
    return (1,) * (4 - len(shape)) + shape


@form("DYNAMIC_UPDATE_SLICE", static=True)
def _update_of_four_axes(e: Builder, op: Op, buffer: Tensor, update: Tensor, starts: Tensor) -> Any:
    if len(buffer.shape) >= 4:
        return None
    starts = e.concat([constant([0] * (4 - len(buffer.shape)), starts.dtype), starts], 0)
    return e.again(op, [*(e.reshape(x, lifted(x.shape)) for x in (buffer, update)), starts], lifted(buffer.shape))


@form("SOFTMAX", static=True)
def _softmax_of_a_row(e: Builder, op: Op, x: Tensor) -> Any:
    return e.again(op, [e.reshape(x, [1, x.size])], [1, x.size]) if len(x.shape) == 1 else None


def _in_groups_of_four(e: Builder, x: Tensor) -> Tensor:
    """As rows. The padding loses every tie, since the first of equal values wins."""
    rows, lowest = e.reshape(x, [math.prod(x.shape[:-1]), x.shape[-1]]), -np.inf if x.dtype == "float32" else -(2**31)
    missing = -x.shape[-1] % 4
    return e.concat([rows, constant(np.full((rows.shape[0], missing), lowest), x.dtype)], 1) if missing else rows


@form("ARG_MAX", static=True)
def _best_of_padded_rows(e: Builder, op: Op, x: Tensor, _: Tensor) -> Any:
    if not answers_wrongly(op) or x.dtype not in ("float32", "int32"):
        return None
    return e.again(op, [rows := _in_groups_of_four(e, x), constant(1)], rows.shape[:1])


@form("TOPK_V2", static=True, types=("float32",))
def _top_of_padded_rows(e: Builder, op: Op, x: Tensor, count: Tensor) -> Any:
    if not answers_wrongly(op):
        return None
    rows = _in_groups_of_four(e, x)
    results = [each.like([rows.shape[0], each.shape[-1]]) for each in op.outputs]
    e.ops.append(Op(op.name, [rows, count], results, op.options, op.version))
    return results


@form("REVERSE_V2", static=True)
def _reversed_by_gather(e: Builder, op: Op, x: Tensor, _: Tensor) -> Any:
    return e.gather(x, constant(np.arange(x.shape[-1])[::-1]), len(x.shape) - 1) if answers_wrongly(op) else None


@form("PAD", "PADV2", "MIRROR_PAD")
def _pad_of_four_axes(e: Builder, op: Op, x: Tensor, widths: Tensor, *filler: Tensor) -> Any:
    has_one_open_axis = all(each.shape.count(-1) < 2 for each in (x, *op.outputs))
    if len(x.shape) >= 4 or widths.data is None or not has_one_open_axis or x.dtype == "int32":
        return None
    widths = constant([[0, 0]] * (4 - len(x.shape)) + widths.array.tolist())
    return e.again(op, [e.reshape(x, lifted(x.shape)), widths, *filler], lifted(op.outputs[0].shape))


@form("PAD", "PADV2", static=True, types=("int32",))
def _as_concatenation(e: Builder, op: Op, x: Tensor, widths: Tensor, filler: Tensor | None = None) -> Any:
    if widths.data is None or (filler and filler.data is None):
        return None
    for axis, amounts in enumerate(widths.array.tolist()):
        sides = [constant(np.full(with_size(x.shape, axis, n), filler.array if filler else 0)) for n in amounts]
        x = e.concat([each for each in (sides[0], x, sides[1]) if each.size], axis)
    return x


@form("CUMSUM", static=True, types=("int32",))
def _by_doubling(e: Builder, op: Op, x: Tensor, place: Tensor) -> Any:
    if place.data is None or answers_wrongly(op):
        return None
    size = x.shape[axis := place.array.item() % len(x.shape)]
    for shift in (2**power for power in range((size - 1).bit_length())):
        zeros = constant(np.zeros(with_size(x.shape, axis, shift)))
        x = e.each("ADD", x, e.concat([zeros, e.slice(x, axis, 0, size - shift)], axis))
    return x


def _spread(e: Builder, x: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Along the last axis, as in a layer norm, by a product with ones. BROADCAST_TO is slow on the CPU."""
    if x.data is not None or x.dtype != "float32" or x.shape != (*shape[:-1], 1):
        return e.broadcast(x, shape, folds=True)
    return _dense(e, x, np.ones((shape[-1], 1)))


def _dense(e: Builder, x: Tensor, matrix: np.ndarray) -> Tensor:
    """The product of the last axis with each row of the matrix."""
    rows = e.reshape(x, [x.size // x.shape[-1], x.shape[-1]])
    made = rows.like([rows.shape[0], len(matrix)])
    e.op("FULLY_CONNECTED", [rows, constant(matrix, "float32"), None], made, schema.FullyConnectedOptionsT())
    return e.reshape(made, [*x.shape[:-1], len(matrix)])


@form(*BINARY, static=True)
def _with_a_readable_constant(e: Builder, op: Op, *operands: Tensor) -> Any:
    """It stands on the right, starts with an axis of 1, and needs no broadcast of the other operand."""
    if not misreads_its_constant(op):
        return None
    shape = (1,) * (2 - len(op.outputs[0].shape)) + op.outputs[0].shape
    shape = (1, *shape) if len(shape) < 4 and shape[0] > 1 else shape
    a, b = (e.reshape(x, (1,) * (len(shape) - len(x.shape)) + x.shape) for x in operands)
    a, b = (_spread(e, x, shape) if x.shape != shape and (x.data is None or x.size == 1) else x for x in (a, b))
    if a.dtype == "bool":
        fixed, varying = (a, b) if a.data is not None else (b, a)
        numbers = e.cast(varying, "int32"), constant(fixed.array)
        if op.name in COMPARISONS:
            return e.each(op.name, *numbers)
        return e.each("GREATER", e.each("ADD", *numbers), op.name == "LOGICAL_AND")
    if op.name in COMPARISONS and a.data is not None:
        return e.each(_MIRRORED.get(op.name, op.name), b, a)
    return e.again(op, [a, b], shape)


@form(*BINARY, *UNARY, "SELECT_V2", static=True)
def _without_scalars(e: Builder, op: Op, *inputs: Tensor) -> Any:
    if not has_scalars(op):
        return None
    shape = op.outputs[0].shape or (1,)
    return e.again(op, [e.reshape(x, [1] * len(shape)) if _is_refused_scalar(op, x) else x for x in inputs], shape)


def _is_refused_scalar(op: Op, x: Tensor) -> bool:
    return not x.shape and (x.data is None or (op.name == "SUB" and x is op.inputs[0]))


def has_scalars(op: Op) -> bool:
    return any(_is_refused_scalar(op, each) for each in op.tensors)


_WITH_DISTINCT_OPERANDS = tuple(name for name in (*BINARY, "BATCH_MATMUL", "SELECT_V2") if name not in ("ADD", "MUL"))


@form(*_WITH_DISTINCT_OPERANDS)
def _with_distinct_operands(e: Builder, op: Op, *inputs: Tensor) -> Any:
    if not reads_one_tensor_twice(op):
        return None
    if op.name in ("MAXIMUM", "MINIMUM", "LOGICAL_AND", "LOGICAL_OR"):
        return inputs[-1]
    return None if inputs[-1].dtype == "bool" else e.again(op, [*inputs[:-1], e.each("MUL", inputs[-1], 1)])


def reads_one_tensor_twice(op: Op) -> bool:
    """The accelerator then aborts."""
    return op.name in _WITH_DISTINCT_OPERANDS and op.inputs[-1] is op.inputs[-2]


@form("SELECT_V2", static=True)
def _with_whole_choices(e: Builder, op: Op, condition: Tensor, *choices: Tensor) -> Any:
    shape = op.outputs[0].shape
    if condition.data is not None and len(np.unique(condition.array)) == 1:
        chosen = choices[not condition.array.all()]
        return chosen if chosen.shape == shape else e.broadcast(chosen, shape)
    if not broadcasts_a_choice(op):
        return None
    if condition.data is not None:
        condition = e.broadcast(condition, shape, folds=True)
    spread = (
        x if x.shape == shape or (x.data is not None and not x.shape) else e.broadcast(x, shape, True) for x in choices
    )
    return e.again(op, [e.reshape(condition, (1,) * (len(shape) - len(condition.shape)) + condition.shape), *spread])


def broadcasts_a_choice(select: Op) -> bool:
    """Only a constant scalar may be. The condition may, if it has all axes and is no constant."""
    (condition, *choices), shape = select.inputs, select.outputs[0].shape
    if condition.data is not None and condition.shape != shape:
        return True
    return len(condition.shape) != len(shape) or any(x.shape != shape and (x.data is None or x.shape) for x in choices)


@form("CUMSUM", static=True)
def _plain_sums(e: Builder, op: Op, x: Tensor, place: Tensor) -> Any:
    if place.data is None or not answers_wrongly(op) or not x.size:
        return None
    if (axis := place.array.item() % len(x.shape)) == 0 and len(x.shape) < 4:
        x, axis = e.reshape(x, (1, *x.shape)), 1
    x = e.reverse(x, axis) if op.options.reverse else x
    if op.options.exclusive:
        zeros = constant(np.zeros(with_size(x.shape, axis, 1)), x.dtype)
        x = e.slice(e.concat([zeros, x], axis), axis, 0, x.shape[axis])
    x = e.op("CUMSUM", [x, constant(axis)], x.like(), schema.CumsumOptionsT())
    return e.reverse(x, axis) if op.options.reverse else x


@form("GATHER", static=True)
def _with_a_vector_of_indices(e: Builder, op: Op, x: Tensor, indices: Tensor) -> Any:
    axis, batch = op.options.axis % len(x.shape), op.options.batchDims % max(len(indices.shape), 1)
    if batch and batch == axis and indices.dtype == "int32":
        count = math.prod(x.shape[:batch])
        offsets = np.arange(count).reshape(x.shape[:batch] + (1,) * (len(indices.shape) - batch)) * x.shape[axis]
        x, indices = e.reshape(x, [count * x.shape[axis], *x.shape[axis + 1 :]]), e.each("ADD", indices, offsets)
        axis = 0
    elif batch or len(indices.shape) == 1:
        return None
    return e.reshape(e.gather(x, e.reshape(indices, [indices.size]), axis), op.outputs[0].shape)


@form("GATHER_ND", static=True)
def _as_gather(e: Builder, op: Op, x: Tensor, indices: Tensor) -> Any:
    rows = e.reshape(x, [math.prod(x.shape[: indices.shape[-1]]), math.prod(x.shape[indices.shape[-1] :])])
    return e.reshape(e.gather(rows, _raveled(e, indices, x.shape), 0), op.outputs[0].shape)


def _raveled(e: Builder, indices: Tensor, shape: tuple[int, ...]) -> Tensor:
    depth = indices.shape[-1]
    rows = e.reshape(indices, [indices.size // depth, depth])
    strides = [math.prod(shape[axis + 1 : depth]) for axis in range(depth)]
    if rows.data is not None:
        return constant(rows.array @ strides)
    return e.reshape(e.reduce("SUM", e.each("MUL", rows, strides), 1) if depth > 1 else rows, rows.shape[:1])


@form("STRIDED_SLICE", static=True)
def _as_slice_or_gather(e: Builder, op: Op, x: Tensor, *bounds: Tensor) -> Any:
    masks = op.options
    if any(each.data is None for each in bounds) or masks.ellipsisMask or masks.newAxisMask or masks.offset:
        return None
    for axis, (begin, end, step) in enumerate(zip(*(each.array.tolist() for each in bounds))):
        begin, end = (None if mask >> axis & 1 else at for at, mask in ((begin, masks.beginMask), (end, masks.endMask)))
        kept = (
            range(x.shape[axis])[begin:][:1]
            if masks.shrinkAxisMask >> axis & 1
            else range(x.shape[axis])[begin:end:step]
        )
        if kept.step != 1 and len(kept) > 1:
            x = e.gather(x, constant(kept), axis)
        elif len(kept) != x.shape[axis]:
            x = e.slice(x, axis, kept.start, len(kept))
    return e.reshape(x, op.outputs[0].shape)


@form("SLICE", static=True)
def _at_run_time(e: Builder, op: Op, x: Tensor, begin: Tensor, _: Tensor) -> Any:
    if begin.data is not None:
        return None
    for axis, size in enumerate(op.outputs[0].shape):
        if size != x.shape[axis]:
            x = e.gather(x, e.each("ADD", e.slice(begin, 0, axis, 1), np.arange(size)), axis)
    return x


@form("BROADCAST_TO", static=True)
def _as_tile(e: Builder, op: Op, x: Tensor, _: Tensor) -> Any:
    shape = op.outputs[0].shape
    if x.data is not None:
        return e.broadcast(x, shape, folds=True)
    x = e.reshape(x, (1,) * (len(shape) - len(x.shape)) + x.shape)
    if x.dtype == "bool" and x.shape != shape:
        return e.each("GREATER", e.broadcast(e.cast(x, "int32"), shape), 0)
    return x if x.shape == shape else e.op("TILE", [x, constant(np.floor_divide(shape, x.shape))], x.like(shape))


@form("BATCH_MATMUL", static=True, types=("float32",))
def _with_the_constant_as_weights(e: Builder, op: Op, left: Tensor, right: Tensor) -> Any:
    """C @ x is the transpose of x' @ C'."""
    weights, x = (left, right) if left.data is not None else (right, left)
    if weights.data is None or weights.size != math.prod(weights.shape[-2:]) or weights.dtype != "float32":
        return None
    swap = [*range(len(x.shape) - 2), len(x.shape) - 1, len(x.shape) - 2]
    matrix = weights.array.reshape(weights.shape[-2:])
    if weights is left:
        matrix, x = matrix.T if op.options.adjX else matrix, x if op.options.adjY else e.transpose(x, swap)
    else:
        matrix, x = matrix if op.options.adjY else matrix.T, e.transpose(x, swap) if op.options.adjX else x
    made = _dense(e, x, matrix)
    return e.reshape(e.transpose(made, swap) if weights is left else made, op.outputs[0].shape)


@form("LOG_SOFTMAX", static=True, types=("float32",))
def _log_softmax(e: Builder, op: Op, x: Tensor) -> Any:
    shifted = e.each("SUB", x, e.reduce("REDUCE_MAX", x, -1))
    return e.each("SUB", shifted, e.each("LOG", e.reduce("SUM", e.each("EXP", shifted), -1)))


@form("L2_NORMALIZATION", static=True, types=("float32",))
def _l2_normalization(e: Builder, op: Op, x: Tensor) -> Any:
    return e.each("DIV", x, e.each("MAXIMUM", e.each("SQRT", e.reduce("SUM", e.each("MUL", x, x), -1)), 1e-6))


@form("ARG_MIN")
def _as_arg_max(e: Builder, op: Op, x: Tensor, axis: Tensor) -> Any:
    if x.dtype not in ("float32", "int32"):
        return None
    options = schema.ArgMaxOptionsT(op.options.outputType)
    return e.op("ARG_MAX", [e.each("SUB", -(x.dtype == "int32"), x), axis], op.outputs[0].like(), options)


@form("REDUCE_ALL", static=True)
def _all(e: Builder, op: Op, x: Tensor, axes: Tensor) -> Any:
    return e.each("LOGICAL_NOT", e.op("REDUCE_ANY", [e.each("LOGICAL_NOT", x), axes], op.outputs[0].like(), op.options))


@form(*(f"UNSORTED_SEGMENT_{kind}" for kind in _SEGMENTS), "SCATTER_ND", static=True, types=("float32", "int32"))
def _by_comparing_each_pair(e: Builder, op: Op, *inputs: Tensor) -> Any:
    shape, is_scatter = op.outputs[0].shape, op.name == "SCATTER_ND"
    data, ids = (inputs[1], _raveled(e, inputs[0], shape)) if is_scatter else inputs[:2]
    count = math.prod(shape[: inputs[0].shape[-1] if is_scatter else 1])
    if not data.size or count * data.size > _MAX_COMPARED:
        return None
    name, filler = _SEGMENTS["SUM" if is_scatter else op.name.rpartition("_")[2]]
    limits: Any = np.finfo(data.dtype) if data.dtype == "float32" else np.iinfo(data.dtype)
    is_own = e.each("EQUAL", e.reshape(ids, [1, ids.size, 1]), np.arange(count).reshape(-1, 1, 1))
    rows = e.reshape(data, [1, ids.size, data.size // ids.size])
    chosen = e.each("SELECT_V2", is_own, rows, getattr(limits, filler) if isinstance(filler, str) else filler)
    return e.reshape(e.reduce(name, chosen, 1), shape)


@form("DYNAMIC_UPDATE_SLICE", static=True, types=("int32",))
def _as_select(e: Builder, op: Op, buffer: Tensor, update: Tensor, starts: Tensor) -> Any:
    """Each place looks up the entry of the update that would land on it."""
    is_covered = None
    for axis in (axis for axis, size in enumerate(buffer.shape) if size != update.shape[axis]):
        size, own = buffer.shape[axis], update.shape[axis]
        start = e.each("MINIMUM", e.each("MAXIMUM", e.slice(starts, 0, axis, 1), 0), size - own)
        places = e.each("ADD", e.each("MUL", start, -1), np.arange(size))
        nearest = e.each("MINIMUM", e.each("MAXIMUM", places, 0), own - 1)
        update = e.gather(update, nearest, axis)
        is_inside = e.reshape(e.each("EQUAL", places, nearest), with_size([1] * len(buffer.shape), axis, size))
        is_covered = e.each("LOGICAL_AND", is_covered, is_inside) if is_covered else is_inside
    return e.each("SELECT_V2", is_covered, update, buffer) if is_covered else update
