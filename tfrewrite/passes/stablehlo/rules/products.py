"""Matrix products, convolutions, transforms and triangular matrices."""

from __future__ import annotations

import string
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tfrewrite.ir.analysis.formulas import Formula, of
from tfrewrite.ops import Tensor
from tfrewrite.passes.stablehlo.arrays import Array, transposed
from tfrewrite.passes.stablehlo.interpreter import Interpreter, rule
from tfrewrite.passes.stablehlo.rules import layout
from tfrewrite.passes.stablehlo.rules.reductions import is_same
from tfrewrite.passes.stablehlo.vhlo import Op
from tfrewrite.support.diagnostics import Declined


@rule("dot_general", "dot")
def _dot(run: Interpreter, op: Op, x: Array, y: Array) -> Array:
    batches: list[list[int]] = [[], []]
    sums = [[x.rank - 1], [0]]
    if op.name == "dot_general":
        batches = [op["lhs_batching_dimensions"], op["rhs_batching_dimensions"]]
        sums = [op["lhs_contracting_dimensions"], op["rhs_contracting_dimensions"]]
    left, right = list(string.ascii_letters[: x.rank]), list(string.ascii_letters[x.rank : x.rank + y.rank])
    for a, b in (*zip(*batches), *zip(*sums)):
        right[b] = left[a]
    free = [[n for n in range(each.rank) if n not in (*batches[k], *sums[k])] for k, each in enumerate((x, y))]
    result = [*(left[axis] for axis in (*batches[0], *free[0])), *(right[axis] for axis in free[1])]
    dims = [*(x.dims[axis] for axis in (*batches[0], *free[0])), *(y.dims[axis] for axis in free[1])]
    dtype = op.results[0].dtype
    a, b = (tf.cast(each.full, tf.int32 if dtype == tf.bool else dtype) for each in (x, y))
    if (x.rank, y.rank, len(sums[0]), len(batches[0])) == (2, 2, 1, 0):
        product = tf.matmul(a, b, transpose_a=sums[0] == [0], transpose_b=sums[1] == [1])
    else:
        product = tf.einsum(f"{''.join(left)},{''.join(right)}->{''.join(result)}", a, b)
    return x.like(tf.cast(product, dtype), dims)


@rule("convolution", "dynamic_conv")
def _convolution(run: Interpreter, op: Op, x: Array, kernel: Array, *padding: Array) -> Array:
    count = x.rank - 2
    if op["batch_group_count"] != 1 or not 1 <= count <= 3:
        raise Declined("it has groups in its batch, as a gradient has, or moves over more than three axes")
    order = [op["input_batch_dimension"], *op["input_spatial_dimensions"], op["input_feature_dimension"]]
    x = x.like(tf.cast(transposed(x.full, order), op.results[0].dtype), [x.dims[axis] for axis in order])
    order = [
        *op["kernel_spatial_dimensions"],
        op["kernel_input_feature_dimension"],
        op["kernel_output_feature_dimension"],
    ]
    weights = tf.cast(transposed(kernel.full, order), x.dtype)
    layout.numbers(kernel.dims, "kernel's size")
    if flipped := np.flatnonzero(op["window_reversal"]).tolist():
        weights = tf.reverse(weights, flipped)
    (amounts,) = layout.stated(op, ["padding"], padding)
    lows, highs = ([of(0), *amounts[side::2], of(0)] for side in (0, 1))
    strides, spreads, dilations = op["window_strides"], op["lhs_dilation"], op["rhs_dilation"]
    spans = [1, *((size - 1) * step + 1 for size, step in zip(weights.shape, dilations)), 1]
    groups, zero = op["feature_group_count"], tf.zeros([], x.dtype)

    if max(spreads) > 1 and max(*strides, *dilations, groups) == 1:
        lows, highs = ([n - (span - 1) for n, span in zip(side, spans)] for side in (lows, highs))
        made = layout.padded(_transposed_convolution(x, weights, spreads), zero, lows, highs, [0] * x.rank)
    else:
        fits = max(spreads) == 1 and is_same(x.dims, spans, [1, *strides, 1], lows, highs)
        padded = x if fits else layout.padded(x, zero, lows, highs, [0, *(each - 1 for each in spreads), 0])
        tensor = _convolved(padded.full, weights, strides, dilations, groups, "SAME" if fits else "VALID")
        lengths = [dim if fits and step == 1 else None for dim, step in zip(x.dims[1:], strides)]
        made = x.like(tensor, [x.dims[0], *lengths, None])
    places = [op["output_batch_dimension"], *op["output_spatial_dimensions"], op["output_feature_dimension"]]
    return made.placed(places, [made.dims[axis] for axis in np.argsort(places)])


def _convolved(
    x: Tensor, weights: Tensor, strides: list[int], dilations: list[int], groups: int, padding: str
) -> Tensor:
    if len(strides) == 1:
        x, weights = tf.expand_dims(x, 1), tf.expand_dims(weights, 0)
        return tf.squeeze(_convolved(x, weights, strides * 2, [1, *dilations], groups, padding), 1)
    if max(dilations) > 1:  # TensorFlow's own kernels for a CPU do not all dilate
        for axis, step in enumerate(dilations):
            size = weights.shape[axis]
            places = np.where(np.arange((size - 1) * step + 1) % step, size, np.arange((size - 1) * step + 1) // step)
            if groups > 1 or len(strides) > 2:
                spare = tf.pad(weights, [[0, int(n == axis)] for n in range(weights.shape.rank)])
                weights = tf.gather(spare, places.astype(np.int32), axis=axis)
        dilations = [1] * len(strides) if groups > 1 or len(strides) > 2 else dilations
    if len(strides) == 3:
        parts = zip(tf.split(x, groups, -1), tf.split(weights, groups, -1)) if groups > 1 else [(x, weights)]
        return tf.concat([tf.nn.conv3d(a, b, [1, *strides, 1], padding) for a, b in parts], -1)
    if groups > 1 and weights.shape[2] == 1 and strides[0] == strides[1]:
        weights = tf.reshape(weights, [*weights.shape[:2], groups, -1])
        return tf.raw_ops.DepthwiseConv2dNative(input=x, filter=weights, strides=[1, *strides, 1], padding=padding)
    return tf.nn.conv2d(x, weights, [1, *strides, 1], padding, dilations=[1, *dilations, 1])


def _transposed_convolution(x: Array, weights: Tensor, spreads: Sequence[int]) -> Array:
    """Every place at which the kernel touches the spread input."""
    count = len(spreads)
    lengths: list[Formula] = [(dim - 1) * step + size for dim, step, size in zip(x.dims[1:], spreads, weights.shape)]
    dims = [x.dims[0], *lengths, of(weights.shape[-1])]
    weights = tf.transpose(tf.reverse(weights, list(range(count))), [*range(count), count + 1, count])
    source, shape = x.full, x.sizes.numbers(dims)
    if count == 1:
        source, weights, shape = tf.expand_dims(source, 1), tf.expand_dims(weights, 0), [shape[0], 1, *shape[1:]]
    spread = tf.nn.conv3d_transpose if count == 3 else tf.nn.conv2d_transpose
    made = spread(source, weights, tf.stack(shape), [1] * (1 + (count == 1)) + [*spreads, 1], "VALID")
    return x.like(tf.squeeze(made, 1) if count == 1 else made, dims)


@rule("fft")
def _fft(run: Interpreter, op: Op, x: Array) -> Array:
    kind, lengths = op["fft_type"].lower(), op["fft_length"]
    transform = getattr(tf.signal, kind + (f"{len(lengths)}d" if len(lengths) > 1 else ""))
    made = transform(x.full, lengths) if "rfft" in kind else transform(x.full)
    return x.like(made, [*x.dims[: -len(lengths)], *[None] * len(lengths)])


@rule("cholesky")
def _cholesky(run: Interpreter, op: Op, x: Array) -> Array:
    flip = tf.identity if op["lower"] else tf.linalg.adjoint
    return x.like(flip(tf.linalg.cholesky(flip(x.full))))


@rule("triangular_solve")
def _triangular_solve(run: Interpreter, op: Op, matrix: Array, b: Array) -> Array:
    if b.dtype.is_complex:
        raise Declined("its matrix is complex")
    is_left, is_transposed = bool(op["left_side"]), op["transpose_a"] != "NO_TRANSPOSE"
    a, flip = matrix.full, tf.identity if is_left else tf.linalg.matrix_transpose
    a = tf.linalg.set_diag(a, tf.ones(matrix.shape[:-1], a.dtype)) if op["unit_diagonal"] else a
    return b.like(flip(tf.linalg.triangular_solve(a, flip(b.full), bool(op["lower"]), is_transposed == is_left)))
