import numpy as np
import pytest
import tensorflow as tf

from tests.helpers import assert_rewrites, floats, ints, ops_in, trace
from tests.helpers.repairs import assert_left_alone, assert_repairs, f32


def complexes(*shape):
    return (floats(*shape) + 1j * floats(*shape[::-1], 1).reshape(shape)).astype(np.complex64)


def parts(*values):
    return [(tf.math.real(value), tf.math.imag(value)) for value in values]


FEEDS = [{"x": floats(2, 3), "y": floats(3)}, {"x": floats(4, 1), "y": floats(2)}]


def test_arithmetic():
    def program(x, y):
        z, w = tf.complex(x, y), tf.complex(y, 0.5)
        results = z + w, z - 1j, -z, z * w, 1j * z, z * tf.cast(y, z.dtype), tf.square(z), tf.math.conj(z), z / w
        return parts(*results, z / tf.cast(y, z.dtype), tf.math.reciprocal(z), tf.exp(z), tf.math.log(z))

    assert_repairs("Complex AddV2 Sub Neg Mul Square Conj RealDiv Reciprocal Exp Log", program, *FEEDS)


def test_polar_form_at_the_edges():
    def program(x, y):
        z = tf.complex(x, y)
        return tf.abs(z), tf.math.angle(z), tf.cast(z, tf.float32)

    edges = f32(0, -0.0, 1, -1, 1e-25, 3e25, -1e37)
    feed = {"x": edges[:, None], "y": edges}
    assert_rewrites(*trace(program, feed), [feed], rtol=1e-6, atol=1e-37)


def test_phase_of_the_real_bins_of_a_spectrum():
    def program(x):
        return tf.math.angle(tf.signal.rfft(x, [8])), tf.math.angle(tf.signal.rfft(x[:, :6], [6]))

    assert_repairs("Angle", program, {"x": floats(9, 8)}, error=1e-4)


def test_moving_and_summing():
    def program(x):
        z = tf.complex(x, x * x)
        moved = [tf.transpose(z), z[1:, None], tf.concat([z, z], 1), tf.stack(tf.unstack(z, 3, 1)), *tf.split(z, 3, 1)]
        moved += [tf.gather(z, [1, 0]), tf.pad(z, [[0, 1], [1, 0]]), tf.tile(z, [2, 1]), tf.reshape(z, [-1])]
        moved += [tf.reverse(z, [1]), tf.where(x > 0, z, 2j), tf.signal.fftshift(z), tf.linalg.adjoint(z)]
        return parts(*moved, tf.reduce_sum(z, 0), tf.reduce_mean(z), tf.cumsum(z), tf.add_n([z, z])), tf.shape(z)

    feeds = {"x": floats(2, 3)}, {"x": floats(5, 3)}
    result = assert_repairs("Transpose StridedSlice ConcatV2 Sum Shape", program, *feeds, shapes={"x": [None, 3]})
    assert "Bitcast" not in ops_in(result.graph_def)


@pytest.mark.slow
def test_powers_sign_and_einsum():
    def program(z):
        products = tf.einsum("ij,kj->ki", z, complexes(2, 3)), tf.einsum("ij->ji", z)
        return parts(
            tf.sqrt(z), z**2, z ** (0.3 + 1j), tf.raw_ops.Sign(x=z), tf.raw_ops.DivNoNan(x=z + 1, y=z), *products
        )

    z = complexes(3, 3)
    z[0] = 0, -2, 1j
    assert_repairs("Sqrt Pow Sign DivNoNan Einsum", program, {"z": z}, shapes={"z": [None, 3]})


def test_matrix_products():
    def program(z, batch):
        return parts(tf.matmul(z, z, transpose_a=True), tf.matmul(batch, batch, adjoint_b=True))

    assert_repairs("MatMul BatchMatMulV2", program, {"z": complexes(2, 3), "batch": complexes(2, 4, 3)})


@pytest.mark.parametrize("shape", [[None, None], [2, 3]], ids=["dynamic", "static"])
def test_through_calls_loops_branches_and_outputs(shape):
    def program(z, n):
        turn = tf.function(lambda z: tf.exp(z * 0.1j) + z)
        z = tf.while_loop(lambda i, _: i < n, lambda i, z: (i + 1, turn(z)), [0, tf.math.conj(z)])[1]
        return tf.cond(n > 1, lambda: z + 1, lambda: -z), tf.reduce_sum(z)

    feeds = [{"z": complexes(2, 3), "n": ints(n)} for n in (0, 1, 3)]
    assert_repairs("Exp Conj Neg", program, *feeds, shapes={"z": shape}, error=1e-5)


@pytest.mark.parametrize("shape", [[None, None], [2, 3]], ids=["dynamic", "static"])
def test_in_a_list(shape):
    def program(x):
        return parts(tf.scan(lambda total, z: total * 0.5j + z, tf.complex(x, -x)))

    assert_repairs("Complex", program, {"x": floats(2, 3)}, shapes={"x": shape}, error=1e-5)


def test_what_converts_stays():
    assert_left_alone(lambda x: tf.abs(tf.reshape(tf.signal.rfft(x, [8]) * complexes(5), [-1])), {"x": floats(2, 8)})
