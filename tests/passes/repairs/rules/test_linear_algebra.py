import numpy as np
import pytest
import tensorflow as tf

import tfrewrite
from tests.helpers import GraphRunner, LiteRunner, convert, floats, ops_in, trace
from tests.helpers.repairs import assert_repairs, f32, notes_of

la = tf.linalg


def needing_pivots(*shape):
    """Well conditioned, with its large entries off the diagonal and a zero in the corner."""
    n = shape[-1]
    matrices = floats(*shape, n) / (2 * n**0.5) + np.roll(np.eye(n, dtype="f"), 1, 0) * 2
    matrices[..., :1, :1] *= n == 1
    return matrices


def systems(m, right):
    positive = tf.matmul(m, m, transpose_b=True)
    factor = la.cholesky(la.band_part(positive, -1, 0) + 9 * (m - la.band_part(m, -1, 0)))
    triangular = [la.triangular_solve(positive, right, *flags) for flags in ((True, False), (True, True))]
    return la.inv(m, True), la.solve(m, right), la.det(m), *la.slogdet(m), *la.lu(m), factor, *triangular


@pytest.mark.parametrize("size", [1, 3, None])
@pytest.mark.slow
def test_systems(size):
    shapes = [(2, size), (1, size), (0, size)] if size else [(2, 5), (1, 1), (3, 2), (1, 24), (0, 3)]
    feeds = [{"m": needing_pivots(*shape), "right": floats(*shape, 2)} for shape in shapes]
    ops = "MatrixInverse MatrixSolve MatrixDeterminant LogMatrixDeterminant Lu Cholesky MatrixTriangularSolve"
    result = assert_repairs(ops, systems, *feeds, shapes={"m": [None, size, size], "right": [None, size, 2]})
    assert any("While" in op for op in ops_in(result.graph_def)) == (size is None)


@pytest.mark.slow
def test_batches_of_any_rank():
    def program(m, right):
        return la.inv(m[0, 0]), la.det(m[0, 0]), la.det(m), la.triangular_solve(m + 5 * tf.eye(2), right, lower=False)

    feeds = [{"m": needing_pivots(2, a, 2), "right": floats(b, 2, 3)} for a, b in ((1, 3), (3, 1), (2, 2))]
    assert_repairs("MatrixTriangularSolve", program, *feeds, shapes={"m": [2, None, 2, 2]})


@pytest.mark.parametrize("function", [la.inv, lambda m: la.lu(m).p])
def test_singular_matrix_fails(function):
    good, bad = needing_pivots(2, 2), f32([[1, 0], [0, 1]], [[1, 2], [2, 4]])
    graph_def, config = trace(lambda m: function(m), {"m": good}, {"m": [None, 2, 2]})
    runner = LiteRunner(convert(tfrewrite.rewrite(graph_def, config)))
    runner(m=good)
    with pytest.raises(tf.errors.InvalidArgumentError):
        GraphRunner(graph_def, config.output_arrays)(m=bad)
    with pytest.raises(RuntimeError):
        runner(m=bad)


def test_singular_matrices_that_have_an_answer():
    m = f32([[1, 2], [2, 4]], [[0, 0], [0, 0]], [[1, 2], [2, 1]], [[1e30, 0], [0, 1e-30]], [[4, 1], [1, 3]])

    def program(m):
        # Where it has no factor, TensorFlow leaves the upper triangle uninitialised.
        return la.det(m), *la.slogdet(m), la.band_part(la.cholesky(m), -1, 0)

    assert_repairs("Cholesky", program, {"m": m}, shapes={"m": [None, 2, 2]})


@pytest.mark.slow
def test_least_squares():
    def program(m, right):
        return [tf.raw_ops.MatrixSolveLs(matrix=m, rhs=right, l2_regularizer=0.5, fast=fast) for fast in (True, False)]

    feeds = [{"m": floats(2, m, n), "right": floats(2, m, 2)} for m, n in ((7, 3), (2, 5))]
    assert_repairs("MatrixSolveLs", program, *feeds)


@pytest.mark.slow
def test_tridiagonal():
    def program(bands, right):
        heavy = bands + f32([0], [6], [0])
        exact = la.tridiagonal_solve(heavy, right, partial_pivoting=False)
        return exact, la.tridiagonal_solve(bands, right), la.tridiagonal_matmul(bands, right)

    swapped = f32([[1, 2, 1, 9], [0, 0.5, 0, 1], [9, 3, 1, 2]], [[1, 0, 0, 0], [1, 1, 1, 1], [0, 1, 0, 0]])
    feeds = [{"bands": floats(3, 3, n) + f32([0], [4], [0]), "right": floats(3, n, 2)} for n in (1, 2, 70)]
    feeds.append({"bands": swapped, "right": floats(2, 4, 1)})
    assert_repairs("TridiagonalSolve TridiagonalMatMul", program, *feeds, shapes={"bands": [None, 3, None]})


@pytest.mark.parametrize(("shape", "is_full"), [((None, None), False), ((4, 2), True), ((3, 3), False)])
@pytest.mark.slow
def test_qr_and_svd_have_tensorflows_signs(shape, is_full):
    shapes = [(3, *shape), (0, *shape)] if shape[0] else [(2, 5, 5), (2, 9, 4), (3, 2, 6), (1, 1, 1), (1, 1, 3)]
    feeds = [{"m": floats(*each)} for each in shapes] + [{"m": np.eye(*shapes[0][1:], dtype="f")[None]}]
    program = lambda m: (*la.qr(m, is_full), *la.svd(m, is_full))  # noqa: E731
    assert_repairs("Qr Svd", program, *feeds, shapes={"m": [None, *shape]})


@pytest.mark.slow
def test_spectra_of_large_and_degenerate_matrices():
    def program(m):
        (values, vectors), (s, u, v) = la.eigh(m), la.svd(m)
        rebuilt = tf.matmul(vectors * values[:, None], vectors, transpose_b=True)
        size = tf.maximum(tf.reduce_max(s), 1e-30)
        products = tf.matmul(u * s[:, None], v, transpose_b=True), rebuilt, values, s
        return *(each / size for each in products), tf.matmul(u, u, transpose_a=True)

    stacks = floats(1, 30, 30), floats(3, 4, 4) * 1e20, floats(2, 3, 3) * 1e-20, np.ones((1, 5, 5), "f")
    assert_repairs("SelfAdjointEigV2 Svd", program, *({"m": m} for m in (*stacks, np.zeros((1, 2, 2), "f"))))


@pytest.mark.slow
def test_output_that_depends_on_open_signs_is_a_mismatch():
    def rewritten(program, n, **options):
        return tfrewrite.rewrite(*trace(program, {"m": floats(n, n)}, {"m": [n, n]}), **options).report

    def rebuilt(m):
        values, left, right = la.svd(m)
        return tf.matmul(left * values, right, transpose_b=True), tf.abs(la.eigh(m)[1][:, 0])

    # With one row, the signs do agree.
    assert "depends on the signs" in rewritten(lambda m: la.eigh(m)[1], 1).message
    assert rewritten(rebuilt, 16).ok
    assert "other signs" in rewritten(lambda m: la.svd(m), 16, verify=False).warnings[0]
    assert not notes_of(*trace(lambda m: (la.eigh(m)[0], la.svd(m)), {"m": floats(15, 15)}, {"m": [15, 15]})).open_signs
