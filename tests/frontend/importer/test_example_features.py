import numpy as np
import pytest
import tensorflow as tf

import tfrewrite
from tests.helpers import LiteRunner, assert_same
from tests.helpers.command import assert_refused, run_cli, run_json, save_program
from tests.helpers.running import run_saved_model

FEATURES = {
    "age": tf.io.FixedLenFeature([2], tf.float32),
    "user/ids": tf.io.VarLenFeature(tf.int64),
    "prices": tf.io.RaggedFeature(tf.float32),
    "unused": tf.io.FixedLenFeature([], tf.string, ""),
}


def program(examples):
    parsed = tf.io.parse_example(examples, FEATURES)
    sums = tf.reduce_sum(parsed["prices"].to_tensor(), 1, keepdims=True)
    return tf.concat([parsed["age"], tf.cast(tf.sparse.to_dense(parsed["user/ids"]), tf.float32), sums], 1)


def example(age, ids, prices):
    made = tf.train.Example()
    made.features.feature["age"].float_list.value[:] = age
    made.features.feature["user/ids"].int64_list.value[:] = ids
    made.features.feature["prices"].float_list.value[:] = prices
    return made.SerializeToString()


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_program(tmp_path_factory.mktemp("examples"), program, examples=tf.TensorSpec([None], tf.string))


def test_each_feature_is_an_input(model):
    runner = LiteRunner(tfrewrite.to_tflite(model, example_features=True))
    for ids in ([[7, 0], [], [3]], [[], [], []]):
        ages, prices = np.arange(6, dtype=np.float32).reshape(3, 2), [[1.5], [2, -1], []]
        (wanted,) = run_saved_model(model, [{"examples": list(map(example, ages, ids, prices))}])
        padded_ids, padded_prices = (
            [[*row, *[pad] * (3 - len(row))] for row in rows] for rows, pad in ((ids, -1), (prices, np.nan))
        )
        assert_same(runner(**{"age": ages, "user/ids": padded_ids, "prices": np.float32(padded_prices)}), wanted)


@pytest.mark.slow
def test_the_blocked_report_suggests_the_flag(model):
    code, report = run_json(model)
    assert code == 1 and report["suggested_flags"] == ["--example_features"]


def test_model_that_parses_nothing(tmp_path):
    assert_refused(run_cli(save_program(tmp_path, lambda x: x + 1, x=[2]), "--example_features"), "parses no input")
