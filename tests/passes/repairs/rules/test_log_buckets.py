import math

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import tfrewrite
from tests.helpers import trace
from tests.helpers.repairs import assert_repairs, examples


def feeds(dtype, least):
    powers = 2 ** np.arange(1, np.iinfo(dtype).bits - 1, 3)
    rows = np.arange(least, 1200), np.r_[powers - 1, powers, powers + 1, np.iinfo(dtype).max], []
    return [{"n": np.array([row], dtype)} for row in rows]


def truncated(n):
    return 8 + tf.cast(tf.math.log(n / 8) / math.log(16) * 8, n.dtype)


def rounded_up_in_float32(n):
    return tf.math.ceil(tf.cast(tf.math.log(n / 128), tf.float32) / math.log(511 / 128) * 127)


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_each_integer_gets_its_own_bucket(dtype):
    assert_repairs("Cast", truncated, *feeds(dtype, 1))


def test_zero_and_negative_integers_keep_infinity_and_nan():
    assert_repairs("Ceil", rounded_up_in_float32, *feeds(np.int32, -3))


@examples(4)
@given(
    st.floats(-20, 20).filter(lambda scale: abs(scale) > 0.1), st.integers(0, 40), st.sampled_from([tf.floor, tf.round])
)
@pytest.mark.slow
def test_any_scale_and_shift(scale, shift, rounding):
    def program(n):
        bucket = rounding(3 - scale * tf.math.log1p(tf.cast(n, tf.float64) + shift))
        return tf.cast(tf.minimum(bucket, 50), tf.float32)

    assert_repairs("Cast", program, *feeds(np.int32, 0))


@pytest.mark.parametrize(
    "program",
    [
        lambda n: tf.cast(tf.math.log(n / 8), tf.float32),
        lambda n: tf.cast(100 / tf.math.log(n / 8), tf.int32),
        lambda n: tf.cast(tf.math.log(9 - tf.math.log(n / 8)), tf.int32),
        lambda n: tf.cast(tf.math.log(n / 8) * (n / 8), tf.int32),
    ],
    ids=["not rounded", "a divisor", "two logarithms", "no constant"],
)
def test_other_functions_stay_blocked(program):
    graph_def, config = trace(program, feeds(np.int32, 1)[0])
    assert "Log" in {each["op"] for each in tfrewrite.rewrite(graph_def, config).report.to_dict()["unsupported"]}
