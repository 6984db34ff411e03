import numpy as np
import pytest
import tensorflow as tf

from tests.helpers import LiteRunner, convert, ints, ops_in
from tests.helpers.repairs import assert_repairs

LIMITS = [-(2**31), 2**31 - 1, 0, 1, -1, 2, -2, 7, -7, 2**30, 0x55555555]
NUMBERS = ints([*LIMITS, *np.random.default_rng(0).integers(-(2**31), 2**31, 20)])


def test_bitwise():
    def program(x, y):
        bitwise = tf.bitwise
        return bitwise.bitwise_and(x, y), bitwise.bitwise_or(x, y), bitwise.invert(x), bitwise.left_shift(x, y % 32)

    assert_repairs("BitwiseAnd BitwiseOr Invert LeftShift", program, {"x": NUMBERS[:, None], "y": NUMBERS})


@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.float32])
def test_remainder_has_the_sign_of_the_dividend(dtype):
    feed = {"x": np.array([[7.5], [-7.5], [6], [-6], [0]]).astype(dtype), "y": np.array([2, -2, 3, -9], dtype)}
    assert_repairs("Mod TruncateMod", lambda x, y: (tf.raw_ops.Mod(x=x, y=y), tf.truncatemod(x, y)), feed)


def test_true_division():
    def program(x, y):
        exact = [tf.cast(q, tf.int32) for q in (x / y, tf.floor(x / y), tf.math.ceil(x / y), tf.math.ceil(x / 3))]
        return exact, tf.cast(x / y, tf.float32), tf.cast(tf.cast(x, tf.int64) / 5, tf.float32)

    result = assert_repairs("Cast", program, {"x": NUMBERS[1:, None], "y": NUMBERS[NUMBERS != 0]})
    assert "FloorDiv" in ops_in(result.graph_def)


def test_int64_division_and_power_fail_as_in_tensorflow():
    good = {"x": np.int64([1767225600000, -7]), "y": np.int64([86400000, 2])}
    run = LiteRunner(convert(assert_repairs("FloorDiv Pow", lambda x, y: (x // y, x**y), good)))
    for bad in (0, -1):
        with pytest.raises(RuntimeError):
            run(x=good["x"], y=np.int64([2, bad]))
