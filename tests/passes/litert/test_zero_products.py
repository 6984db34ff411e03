import numpy as np
import pytest
import tensorflow as tf

import tfrewrite
from tests.helpers import LiteRunner, assert_rewrites, assert_same, convert, floats, trace
from tests.helpers.repairs import assert_left_alone, assert_repairs, f32


@pytest.mark.parametrize("zero", [0.0, np.zeros((2, 1, 3), np.float32)], ids=["scalar", "broadcast"])
def test_product_with_zero_keeps_its_shape(zero):
    feeds = [{"x": floats(2, 3)}, {"x": np.array([[1, np.inf, np.nan]], np.float32)}]
    assert_rewrites(*trace(lambda x: tf.concat([x * zero, zero * x + 1], 0), feeds[0]), feeds)


def test_zero_that_is_computed_from_constants():
    def program(x):
        return x * tf.reshape(1 - tf.cos(tf.constant([0.0])), [1, 1]), tf.math.multiply_no_nan(x, 0.0)

    assert_repairs("Mul MulNoNan", program, {"x": floats(2, 3)})


def test_zero_that_a_signature_captures(tmp_path):
    model, zeros = tf.Module(), tf.constant(np.zeros(300, np.float32))
    model.call = tf.function(lambda x: {"y": x * zeros + 1}, input_signature=[tf.TensorSpec([None, 300], name="x")])
    tf.saved_model.save(model, str(tmp_path), model.call)
    answer = LiteRunner(convert(tfrewrite.rewrite(tmp_path)))(x=floats(2, 300))
    assert_same(answer, {"y": np.ones((2, 300))})


def test_static_and_nonzero_products_stay():
    def program(x, y):
        return tf.cast(x, tf.float32) * 0.0, y * f32(0, 0, 1)

    assert_left_alone(program, {"x": np.int32([1, 2]), "y": floats(2, 3)}, {"x": [2]})


def test_sum_with_zeros_still_broadcasts():
    feed = {"x": floats(4, 1), "y": floats(1, 2)}
    assert_repairs("AddV2 Sub", lambda x, y: (tf.zeros_like(y) + x, x - tf.zeros_like(y)), feed)
