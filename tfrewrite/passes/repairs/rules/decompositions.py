"""QR, singular values and symmetric eigenvalues.

The signs of the vectors are a matter of the algorithm. QR makes the same reflections as TensorFlow, and the SVD the
same rotations as TensorFlow does for small matrices, so their signs agree. Elsewhere they may not, and the
verification refuses a model whose outputs depend on them.
"""

from __future__ import annotations

import math
from typing import Any

import tensorflow as tf

from tfrewrite.ir.graph import Node, Value
from tfrewrite.ops import Tensor, matrices
from tfrewrite.ops.control import choose, iterate, repeat
from tfrewrite.ops.floats import as_float, is_finite
from tfrewrite.ops.matrices import Batch, column, column_numbers, last_sizes, row, row_numbers, transposed
from tfrewrite.ops.shapes import sizes, smaller
from tfrewrite.passes.repairs.repair_builder import RepairBuilder
from tfrewrite.passes.rule import FLOAT32, RuleSet

RULES = RuleSet()

_ERROR = 2e-5
_TINY = 1.2e-38
_NEGLIGIBLE = 2.0**-22
"""Beside the largest entry of the diagonal."""
_MAX_SWEEPS = 40
_MAX_COLUMNS_WITH_SAME_SIGNS = 15


def _largest(stack: Tensor) -> Tensor:
    """The largest size of an entry, or the smallest float: [batch, 1, 1]."""
    return tf.maximum(tf.reduce_max(tf.abs(stack), [1, 2], keepdims=True), _TINY)


def _reflected(stack: Tensor, mirror: Tensor) -> Tensor:
    """`mirror` is a column of squared length 2, or of zeros."""
    return stack - mirror * tf.reduce_sum(mirror * stack, 1, keepdims=True)


def _householder(stack: Tensor, width: Tensor, pivots: bool) -> tuple[Tensor, Tensor, Tensor]:
    """The first `width` columns of Q, as many rows of R, and the order of R's columns."""
    count, m, n = sizes(stack)
    steps, rows = smaller(m, n), row_numbers(m)

    def reflect(k: Tensor, r: Tensor, mirrors: Tensor, order: Tensor) -> list[Tensor]:
        if pivots:
            swap = matrices.swapping(k, tf.reduce_sum(tf.square(tf.where(rows >= k, r, 0.0)), 1))
            r, order = tf.gather(r, swap, axis=2, batch_dims=1), matrices.reordered(order, swap)
        entries = column(r, k)
        head, tail = row(entries, k), tf.where(rows > k, entries, 0.0)
        rest = tf.reduce_sum(tf.square(tail), 1, keepdims=True)
        length = tf.sqrt(tf.square(head) + rest)
        mirror = tf.where(tf.equal(rows, k), head + tf.where(head >= 0, length, -length), tail)
        mirror = tf.where(rest > _TINY, mirror / tf.sqrt(length * (length + tf.abs(head))), 0.0)
        return [_reflected(r, mirror), mirrors + mirror * as_float(tf.equal(column_numbers(steps), k)), order]

    unmoved = tf.tile(row_numbers(n), [count, 1, 1])
    r, mirrors, order = repeat(steps, reflect, stack, tf.zeros([count, m, steps]), unmoved)
    unit = matrices.identities(count, m, width)
    (q,) = repeat(steps, lambda k, q: [_reflected(q, column(mirrors, steps - 1 - k))], unit)
    r = tf.where(row_numbers(width) <= column_numbers(n), r[:, :width], 0.0)
    return q, tf.reshape(r, [count, width, n]), order


@RULES.add("Qr", action="replaced by Householder reflections", error=_ERROR, types=FLOAT32, traced=True)
def qr(x: Any, *, full_matrices: bool) -> Any:
    batch, (m, n) = Batch(x), last_sizes(x, 2)
    width = m if full_matrices else smaller(m, n)
    q, r, _ = _householder(batch.stack(x), width, pivots=False)
    return batch.unstack(q, m, width), batch.unstack(r, width, n)


def _rotations(
    stack: Tensor, partners: Tensor, limit: Tensor, is_symmetric: bool
) -> tuple[tuple[Tensor, Tensor], tuple[Tensor, Tensor]]:
    """Cosines and sines, for the rows and for the columns, that make the block of each index and its partner diagonal.

    Both of a pair compute the same cosine and opposite sines.
    """
    own = tf.range(sizes(stack)[1])
    a, b = matrices.entries(stack, own, own), matrices.entries(stack, own, partners)
    d, c = tf.gather(a, partners, axis=1), tf.gather(b, partners, axis=1)
    is_needed = (tf.maximum(tf.abs(b), tf.abs(c)) > limit) & tf.not_equal(own, partners)[None]
    both, gap = b + c, a - d
    if not is_symmetric:  # first the rows alone turn, until the block is symmetric
        trace, skew = tf.abs(a + d) + 1e-18, tf.where(a + d < 0, b - c, c - b)
        length = tf.sqrt(trace * trace + skew * skew)
        first_cos, first_sin = tf.where(is_needed, trace / length, 1.0), tf.where(is_needed, skew / length, 0.0)
        both, gap = first_cos * both - first_sin * gap, first_cos * gap + first_sin * both
    is_ahead = (gap > 0) | (tf.equal(gap, 0) & (own < partners)[None])
    tangent = tf.where(is_ahead, both, -both) / (tf.abs(gap) + tf.sqrt(gap * gap + both * both) + 1e-18)
    cos = tf.where(is_needed, tf.math.rsqrt(1 + tangent * tangent), 1.0)
    sin = tf.where(is_needed, tangent * cos, 0.0)
    if is_symmetric:
        return (cos, sin), (cos, sin)
    return (cos * first_cos - sin * first_sin, cos * first_sin + sin * first_cos), (cos, sin)


def _diagonalised(stack: Tensor, is_symmetric: bool, with_vectors: bool) -> tuple[Tensor, list[Tensor]]:
    """Jacobi's method, for entries of about 1: the diagonal, and the left and right vectors as rows.

    Step t turns all pairs (i, j) with i + j = t modulo n at once. They are disjoint, so the result is that of taking
    the pairs one by one, column after column.
    """
    count, n, _ = sizes(stack)
    own, is_off = tf.range(n), as_float(tf.not_equal(row_numbers(n), column_numbers(n)))

    def limit(work: Tensor) -> Tensor:
        return _largest(matrices.diagonal(work)[:, None]) * _NEGLIGIBLE

    def goes_on(sweep: Tensor, work: Tensor, *_: Tensor) -> Tensor:
        return (sweep < _MAX_SWEEPS) & (tf.reduce_sum(as_float(tf.abs(work) * is_off > limit(work))) > 0)

    def run_sweep(sweep: Tensor, *state: Tensor) -> Tensor:
        small = tf.reshape(limit(state[0]), [count, 1])

        def step(t: Tensor, work: Tensor, *vectors: Tensor) -> list[Tensor]:
            partners = tf.where((sweep > 0) | (own <= t), (t - own) % n, own)
            left, right = _rotations(work, partners, small, is_symmetric)

            def turned(rows: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
                return rows * cos[:, :, None] + tf.gather(rows, partners, axis=1) * sin[:, :, None]

            work = turned(work, *left)
            work = work * right[0][:, None] + tf.gather(work, partners, axis=2) * right[1][:, None]
            return [work, *(turned(rows, *angle) for rows, angle in zip(vectors, (left, right)))]

        return iterate(lambda t, *_: t < n, step, *state)

    units = [matrices.identities(count, n, n)] * (with_vectors * (1 if is_symmetric else 2))
    work, *vectors = iterate(goes_on, run_sweep, stack, *units)
    return matrices.diagonal(work), vectors


def _scaled(stack: Tensor) -> tuple[Tensor, Tensor]:
    """The stack over a scale, and the scale, which is NaN for a matrix with an entry that is not finite."""
    is_bad = tf.reduce_sum(1 - as_float(is_finite(stack)), [1, 2], keepdims=True) > 0
    scale = _largest(stack)
    return tf.where(is_bad, 0.0, stack / scale), tf.where(is_bad, math.nan, scale)


def _unless_bad(vectors: Any, scale: Any) -> Any:
    return vectors * (scale / scale)


def _eigen(x: Tensor, *, with_vectors: bool) -> Tensor:
    batch, (n,) = Batch(x), last_sizes(x, 1)
    stack = batch.stack(x)
    stack, scale = _scaled(tf.where(row_numbers(n) >= column_numbers(n), stack, transposed(stack)))
    values, vectors = _diagonalised(stack, True, with_vectors)
    negated, order = tf.math.top_k(-values, n)
    values = batch.unstack(-negated * scale[:, 0], n)
    if not with_vectors:
        return [values]
    return values, batch.unstack(_unless_bad(transposed(matrices.reordered(vectors[0], order)), scale), n, n)


def _note_open_signs(b: RepairBuilder, node: Node) -> None:
    b.module.notes.open_signs.add(node.origin)
    if b.context.options.verify is False:
        b.module.notes.warn(
            f"{node.op} {node.origin} may give its vectors other signs than TensorFlow does. "
            "With --noverify, nothing finds an output that depends on them."
        )


def _is_read(value: Value) -> bool:
    return bool(value.users)


@RULES.add(
    "SelfAdjointEigV2",
    action="replaced by Jacobi rotations",
    when="No output may depend on the signs of the eigenvectors.",
    error=_ERROR,
    types=FLOAT32,
)
def self_adjoint_eig(b: RepairBuilder, node: Node, x: Value) -> Any:
    if not (node.attr("compute_v") and _is_read(node.outputs[1])):
        return [
            *b.trace(_eigen, x, with_vectors=False),
            b.zeros([0], tf.float32) if _is_read(node.outputs[1]) else None,
        ]
    _note_open_signs(b, node)
    return b.trace(_eigen, x, with_vectors=True)


def _svd(x: Tensor, *, with_vectors: bool, is_full: bool) -> Tensor:
    """The longer side is first cut down by a QR decomposition with pivoting."""
    batch, (m, n) = Batch(x), last_sizes(x, 2)
    stack, scale = _scaled(batch.stack(x))
    count, rank = batch.count, smaller(m, n)
    widths = (m, n) if is_full else (rank, rank)

    def reduced(tall: Tensor, width: Tensor) -> list[Tensor]:
        q, r, order = _householder(tall, width, pivots=True)
        return [r[:, :rank], q, transposed(as_float(tf.equal(order, column_numbers(rank))))]

    def from_wide() -> list[Tensor]:
        r, q, permutation = reduced(transposed(stack), widths[1])
        return [transposed(r), permutation, q]

    def from_square() -> list[Tensor]:
        return [stack, *[matrices.identities(count, rank, rank)] * 2]

    square, *bases = choose(m > n, lambda: reduced(stack, widths[0]), lambda: choose(m < n, from_wide, from_square))
    diagonal, vectors = _diagonalised(tf.reshape(square, [count, rank, rank]), False, with_vectors)
    values, order = tf.math.top_k(tf.abs(diagonal), rank)
    results = [batch.unstack(values * scale[:, 0], rank)]
    if with_vectors:
        vectors[0] *= tf.where(diagonal < 0, -1.0, 1.0)[:, :, None]
    for rows, basis, height, width in zip(vectors, bases, (m, n), widths):
        basis = tf.reshape(basis, [count, height, width])
        turned = basis[:, :, :rank] @ transposed(matrices.reordered(rows, order))
        whole = tf.concat([turned, basis[:, :, rank:]], 2) if is_full and width is not rank else turned
        results.append(batch.unstack(_unless_bad(whole, scale), height, width))
    return results


@RULES.add(
    "Svd",
    action="replaced by Jacobi rotations",
    when=f"With more than {_MAX_COLUMNS_WITH_SAME_SIGNS} columns, no output may depend on the signs of the vectors.",
    error=_ERROR,
    types=FLOAT32,
)
def svd(b: RepairBuilder, node: Node, x: Value) -> Any:
    if not (node.attr("compute_uv") and any(map(_is_read, node.outputs[1:]))):
        unset = (b.zeros([0], tf.float32) if _is_read(each) else None for each in node.outputs[1:])
        return [*b.trace(_svd, x, with_vectors=False, is_full=False), *unset]
    columns = x.shape[-1] if x.shape else None
    if columns is None or columns > _MAX_COLUMNS_WITH_SAME_SIGNS:
        _note_open_signs(b, node)
    return b.trace(_svd, x, with_vectors=True, is_full=node.attr("full_matrices"))
