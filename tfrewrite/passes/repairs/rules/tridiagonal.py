"""Tridiagonal systems and products, in time that is linear in their size."""

from __future__ import annotations

import math
from typing import Any

import tensorflow as tf

from tfrewrite.ops import Tensor
from tfrewrite.ops.floats import as_float
from tfrewrite.ops.matrices import Batch, last_sizes, transposed
from tfrewrite.passes.rule import FLOAT32, RuleSet
from tfrewrite.support.diagnostics import Declined

RULES = RuleSet()


def _padded(stack: Tensor, before: int, after: int) -> Tensor:
    return tf.pad(stack, [[0, 0], [before, after], [0, 0]])


@RULES.add("TridiagonalMatMul", action="replaced by three shifted products", error=1e-6, types=FLOAT32, traced=True)
def tridiagonal_matmul(above: Any, main: Any, below: Any, right: Any) -> Any:
    batch = Batch(right)
    above, main, below = (transposed(batch.stack(each)) for each in (above, main, below))
    x = batch.stack(right)
    result = main * x + _padded(above[:, :-1] * x[:, 1:], 0, 1) + _padded(below[:, 1:] * x[:, :-1], 1, 0)
    return batch.unstack(result, *last_sizes(right, 2))


@RULES.add(
    "TridiagonalSolve",
    action="replaced by a loop that eliminates, and one that substitutes",
    when="A singular matrix gives NaN. Not with `perturb_singular`.",
    error=1e-5,
    types=FLOAT32,
    traced=True,
)
def tridiagonal_solve(diagonals: Tensor, right: Tensor, *, partial_pivoting: bool, perturb_singular: bool) -> Tensor:
    if perturb_singular:
        raise Declined("it perturbs singular matrices")
    batch, (n, width) = Batch(right), last_sizes(right, 2)
    bands, steps = transposed(batch.stack(diagonals)), tf.range(n)[None, :, None]
    above = tf.where(steps < n - 1, bands[:, :, :1], 0.0)
    # An equation is its three coefficients, from the first unknown that is left, and then its right side.
    equations = tf.concat([bands[:, :, 2:], bands[:, :, 1:2], above, batch.stack(right)], 2)
    equations = tf.transpose(_padded(equations, 0, 1), [1, 0, 2])

    def advanced(equation: Tensor) -> Tensor:
        moved = tf.concat([equation[:, 1:3], tf.zeros([batch.count, 1]), equation[:, 3:]], 1)
        return tf.reshape(moved, [batch.count, 3 + width])

    def eliminate(state: Tensor, following: Tensor) -> Tensor:
        top, other = state[1], following
        if partial_pivoting:
            swaps = tf.abs(top[:, :1]) < tf.abs(other[:, :1])
            top, other = tf.where(swaps, other, top), tf.where(swaps, top, other)
        return tf.reshape(top, [batch.count, 3 + width]), advanced(other - other[:, :1] / top[:, :1] * top)

    def substitute(later: Tensor, equation: Tensor) -> Tensor:
        unknown = (equation[:, 3:] - equation[:, 1:2] * later[0] - equation[:, 2:3] * later[1]) / equation[:, :1]
        return tf.reshape(unknown, [batch.count, width]), later[0]

    first, zeros = advanced(equations[0]), tf.zeros([batch.count, width])
    upper = tf.scan(eliminate, equations[1:], (first, first))[0]
    solution = tf.scan(substitute, upper, (zeros, zeros), reverse=True)[0]
    is_singular = tf.reduce_sum(as_float(tf.equal(upper[:, :, :1], 0)), 0, keepdims=True) > 0
    return batch.unstack(tf.transpose(tf.where(is_singular, math.nan, solution), [1, 0, 2]), n, width)
