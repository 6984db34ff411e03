"""Inverses, determinants and linear systems, by elimination over a whole batch at once.

Each step takes one column. It subtracts one outer product, whose factors are masked, so no shape changes.
"""

from __future__ import annotations

import math
from typing import Any

import tensorflow as tf

from tfrewrite.ops import Tensor, matrices
from tfrewrite.ops.control import choose, failing_if, repeat
from tfrewrite.ops.floats import as_float, is_finite
from tfrewrite.ops.matrices import Batch, column, column_numbers, last_sizes, row, row_numbers, transposed
from tfrewrite.ops.shapes import sizes
from tfrewrite.passes.rule import FLOAT32, RuleSet
from tfrewrite.support.diagnostics import Declined

RULES = RuleSet()

_ERROR = 1e-5
_PIVOTED = "replaced by elimination with partial pivoting"
_FAILS = "A singular matrix fails at run time."


def _pivoted(k: Tensor, stack: Tensor, *others: Tensor) -> list[Tensor]:
    """Swaps the row with the largest entry of column k into row k, in all of them."""
    count, n, _ = sizes(stack)
    if isinstance(k, int) and k == n - 1:
        return [stack, *others]
    order = matrices.swapping(k, tf.abs(tf.reshape(column(stack, k), [count, n])))
    return [matrices.reordered(each, order) for each in (stack, *others)]


def _solved(stack: Tensor, right: Tensor) -> Tensor:
    """Gauss-Jordan elimination. It meets the same pivots as TensorFlow's LU decomposition."""
    count, n, _ = sizes(stack)
    rows = row_numbers(n)

    def step(k: Tensor, both: Tensor, pivots: Tensor) -> list[Tensor]:
        (both,) = _pivoted(k, both)
        entries, is_pivot = column(both, k), tf.equal(rows, k)
        factors = tf.where(is_pivot, 0.0, entries / row(entries, k))
        return [both - factors * row(both, k), tf.where(is_pivot, entries, pivots)]

    both, pivots = repeat(n, step, tf.concat([stack, right], 2), tf.ones([count, n, 1]))
    return failing_if(tf.equal(pivots, 0), both[:, :, n:] / pivots)


@RULES.add("MatrixInverse", action=_PIVOTED, when=_FAILS, error=_ERROR, types=FLOAT32, traced=True)
def matrix_inverse(x: Any, *, adjoint: bool) -> Any:
    batch, (n,) = Batch(x), last_sizes(x, 1)
    stack = transposed(batch.stack(x)) if adjoint else batch.stack(x)
    return batch.unstack(_solved(stack, matrices.identities(batch.count, n, n)), n, n)


@RULES.add("MatrixSolve", action=_PIVOTED, when=_FAILS, error=_ERROR, types=FLOAT32, traced=True)
def matrix_solve(x: Any, right: Any, *, adjoint: bool) -> Any:
    batch = Batch(x)
    stack = transposed(batch.stack(x)) if adjoint else batch.stack(x)
    return batch.unstack(_solved(stack, batch.stack(right)), *last_sizes(right, 2))


def _factored(stack: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """L and U in one matrix, the order of its rows, and the sign of that order."""
    count, n, _ = sizes(stack)
    rows, columns = row_numbers(n), column_numbers(n)

    def step(k: Tensor, lu: Tensor, order: Tensor, sign: Tensor) -> list[Tensor]:
        lu, swapped = _pivoted(k, lu, order)
        entries = column(lu, k)
        pivot = row(entries, k)
        factors = tf.where(rows > k, entries / tf.where(tf.equal(pivot, 0), 1.0, pivot), 0.0)
        lu = tf.where((rows > k) & tf.equal(columns, k), factors, lu - factors * tf.where(columns > k, row(lu, k), 0.0))
        return [lu, swapped, tf.where(tf.equal(row(swapped, k), row(order, k)), sign, -sign)]

    steps = max(n - 1, 0) if isinstance(n, int) else n - 1
    lu, order, sign = repeat(steps, step, stack, tf.tile(rows, [count, 1, 1]), tf.ones([count, 1, 1]))
    return lu, order, tf.reshape(sign, [count])


@RULES.add("Lu", action=_PIVOTED, when=_FAILS, error=_ERROR, types=FLOAT32, traced=True)
def lu(x: Tensor, *, output_idx_type: tf.DType) -> Tensor:
    batch, (n,) = Batch(x), last_sizes(x, 1)
    factors, order, _ = _factored(batch.stack(x))
    is_singular = tf.equal(matrices.diagonal(factors), 0)
    order = tf.cast(failing_if(is_singular, order), output_idx_type)
    return batch.unstack(failing_if(is_singular, factors), n, n), batch.unstack(order, n)


@RULES.add("LogMatrixDeterminant", action=_PIVOTED, error=_ERROR, types=FLOAT32, traced=True, guarded=True)
def log_matrix_determinant(x: Tensor) -> Tensor:
    batch = Batch(x)
    factors, _, sign = _factored(batch.stack(x))
    pivots = matrices.diagonal(factors)
    is_singular = tf.reduce_sum(as_float(tf.equal(pivots, 0)), 1) > 0
    flips = tf.reduce_sum(as_float(pivots < 0), 1) % 2
    size = tf.where(is_singular, -math.inf, tf.reduce_sum(tf.math.log(tf.abs(pivots)), 1))
    return batch.unstack(tf.where(is_singular, 0.0, sign * (1 - 2 * flips))), batch.unstack(size)


@RULES.add("MatrixDeterminant", action=_PIVOTED, error=_ERROR, types=FLOAT32, traced=True, guarded=True)
def matrix_determinant(x: Tensor) -> Tensor:
    """Through the logarithm, as in TensorFlow: a product of pivots may overflow on the way."""
    sign, size = log_matrix_determinant(x)
    return sign * tf.where(is_finite(size) | (size < 0), tf.exp(size), size)


def _cholesky(stack: Tensor) -> tuple[Tensor, Tensor]:
    """The factor of each lower triangle, and which matrices have none."""
    count, n, _ = sizes(stack)
    rows = row_numbers(n)

    def step(k: Tensor, rest: Tensor) -> list[Tensor]:
        entries = column(rest, k)
        below = tf.where(rows > k, entries, 0.0)
        return [rest - below / row(entries, k) * tf.reshape(below, [count, 1, n])]

    (rest,) = repeat(max(n - 1, 0) if isinstance(n, int) else n - 1, step, stack)
    pivots = matrices.diagonal(rest)[:, None]
    return rest / tf.sqrt(pivots), tf.reduce_sum(as_float(pivots <= 0), 2, keepdims=True) > 0


@RULES.add(
    "Cholesky",
    action="replaced by elimination",
    when="A matrix that is not positive definite gives NaN.",
    error=_ERROR,
    types=FLOAT32,
    traced=True,
)
def cholesky(x: Tensor) -> Tensor:
    batch, (n,) = Batch(x), last_sizes(x, 1)
    factor, is_bad = _cholesky(batch.stack(x))
    return batch.unstack(tf.where(row_numbers(n) >= column_numbers(n), tf.where(is_bad, math.nan, factor), 0.0), n, n)


def _substituted(stack: Tensor, right: Tensor, is_lower: bool) -> Tensor:
    n = sizes(stack)[1]
    rows, columns, pivots = row_numbers(n), column_numbers(n), matrices.diagonal(stack)
    factors = tf.where(rows > columns if is_lower else rows < columns, stack / pivots[:, None], 0.0)

    def step(k: Tensor, right: Tensor) -> list[Tensor]:
        k = k if is_lower else n - 1 - k
        return [right - column(factors, k) * row(right, k)]

    (right,) = repeat(max(n - 1, 0) if isinstance(n, int) else n - 1, step, right)
    return right / pivots[:, :, None]


@RULES.add("MatrixTriangularSolve", action="replaced by substitution", error=_ERROR, types=FLOAT32, traced=True)
def matrix_triangular_solve(x: Tensor, right: Tensor, *, lower: bool, adjoint: bool) -> Tensor:
    if x.shape.rank is None or right.shape.rank is None:
        raise Declined("the rank of its input is unknown")
    if not (x.shape[:-2].is_fully_defined() and x.shape[:-2] == right.shape[:-2]):
        rank = max(x.shape.rank, right.shape.rank)
        first, second = ([1] * (rank - each.shape.rank) + sizes(each)[:-2] for each in (x, right))
        common = [_broadcast_size(*pair) for pair in zip(first, second)]
        x, right = (tf.broadcast_to(each, [*common, *last_sizes(each, 2)]) for each in (x, right))
    batch = Batch(right)
    stack = transposed(batch.stack(x)) if adjoint else batch.stack(x)
    return batch.unstack(_substituted(stack, batch.stack(right), lower != adjoint), *last_sizes(right, 2))


def _broadcast_size(a: Tensor, b: Tensor) -> Tensor:
    if isinstance(a, int):
        return b if a == 1 else a
    return _broadcast_size(b, a) if isinstance(b, int) else tf.where(tf.equal(a, 1), b, a)


def _solved_by_cholesky(stack: Any, ridge: Any, right: Any) -> Any:
    n = sizes(stack)[1]
    factor, is_bad = _cholesky(stack + ridge * matrices.identities(1, n, n))
    return failing_if(is_bad, _substituted(transposed(factor), _substituted(factor, right, True), False))


@RULES.add(
    "MatrixSolveLs",
    action="replaced by the normal equations, or by an SVD",
    when="With `fast`, a matrix without full rank fails at run time.",
    error=1e-4,
    types=FLOAT32,
    traced=True,
)
def matrix_solve_ls(x: Tensor, right: Tensor, ridge: Tensor, *, fast: bool) -> Tensor:
    batch, (m, n), ridge = Batch(x), last_sizes(x, 2), as_float(ridge)
    a, b = batch.stack(x), batch.stack(right)
    if fast:
        result = choose(
            m >= n,
            lambda: _solved_by_cholesky(transposed(a) @ a, ridge, transposed(a) @ b),
            lambda: transposed(a) @ _solved_by_cholesky(a @ transposed(a), ridge, b),
        )
    else:
        values, u, v = tf.linalg.svd(a)
        is_kept = values > values[:, :1] * as_float(tf.minimum(m, n)) * 2.0**-23
        result = v @ (tf.where(is_kept, 1 / values, 0.0)[:, :, None] * (transposed(u) @ b))
    return batch.unstack(result, n, last_sizes(right, 1)[0])
