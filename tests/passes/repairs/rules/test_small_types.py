import numpy as np
import pytest
import tensorflow as tf

from tests.helpers.repairs import assert_repairs

BINARY = "Equal NotEqual Less LessEqual Greater GreaterEqual Minimum Maximum AddV2 Sub Mul FloorDiv FloorMod"


def everything(x, y):
    binary = [getattr(tf.raw_ops, op)(x=x, y=y) for op in BINARY.split()]
    return binary, tf.pad(x, [[1, 0], [0, 2]])


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int16, np.uint16])
def test_small_integers_wrap_as_before(dtype):
    def program(x, y):
        reduced = [reduction(x) for reduction in (tf.reduce_max, tf.reduce_min, tf.reduce_sum)]
        return everything(x, y), reduced, tf.bitwise.bitwise_and(x, y), tf.bitwise.invert(x)

    limits = np.iinfo(dtype)
    x = np.array([0, 3, 100, 127] if dtype == np.int16 else [limits.min, limits.max, 0, 3, 100], dtype)
    assert_repairs("NotEqual Sub Pad Sum BitwiseAnd", program, {"x": x[:, None], "y": np.array([3, 100, 127], dtype)})


def test_float16():
    def program(x, y):
        return everything(x, y), tf.matmul(x, y[None]), tf.nn.l2_loss(x)

    feed = {"x": np.float16([[1.5], [-2], [8]]), "y": np.float16([1.5, 4, -0.25])}
    assert_repairs("Less MatMul L2Loss", program, feed)


@pytest.mark.parametrize("dtype", [np.float64, np.float16, np.uint16])
def test_cast_stays_before_gather(dtype):
    feed = {"x": np.arange(6).reshape(3, 2).astype(dtype)}
    assert_repairs("GatherV2", lambda x: tf.gather(tf.cast(x, tf.float32), [2, 0]), feed, shapes={"x": [3, 2]})
