import tensorflow as tf

from tests.helpers import floats
from tests.helpers.repairs import assert_repairs


def test_pad():
    def program(x):
        paddings = [[0, 0], [1, 2], [0, 0], [0, 1], [0, 0], [2, 0]]
        return tf.pad(x, paddings), tf.pad(x, paddings, constant_values=3)

    assert_repairs("Pad PadV2", program, {"x": floats(2, 1, 3, 2, 1, 2)}, {"x": floats(1, 2, 1, 1, 3, 1)})


def test_batch_matmul():
    def program(x, y):
        return tf.matmul(x, x, adjoint_a=True), x @ y

    feeds = [{"x": floats(2, 1, 3, n, 2, 3), "y": floats(2, 1, 2, 3, 4)} for n in (1, 2)]
    assert_repairs("BatchMatMulV2", program, *feeds)
