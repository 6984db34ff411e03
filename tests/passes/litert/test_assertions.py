import keras
import numpy as np
import pytest
import tensorflow as tf

import tfrewrite
from tests.helpers import LiteRunner, assert_rewrites, convert, floats, trace
from tests.helpers.passes import module_of, run
from tfrewrite.passes.litert.assertions import keep_assertions

TABLE = floats(9, 2)
IDS = tf.TensorSpec([None], tf.int32)


def ids(*values):
    return np.array(values, np.int32)


def looked_up(ids):
    with tf.control_dependencies([tf.debugging.assert_less(ids, 5), tf.debugging.assert_positive(ids)]):
        return tf.gather(TABLE, ids)


def in_a_loop(ids):
    return tf.while_loop(lambda i, _: i < 2, lambda i, y: (i + 1, y + tf.reduce_sum(looked_up(ids - i + i))), (0, 0.0))[
        1
    ]


@pytest.mark.parametrize("program", [looked_up, tf.function(looked_up), in_a_loop], ids=["plain", "called", "loop"])
def test_file_fails_on_the_ids_that_the_model_rejects(program):
    good = [{"ids": ids(1, 4, 2)}, {"ids": ids(3)}, {"ids": ids()}]
    lite = convert(assert_rewrites(*trace(program, good[0]), good))
    for bad in (ids(1, 5), ids(0)):
        with pytest.raises(RuntimeError, match="out of bounds"):
            LiteRunner(lite)(ids=bad)


def test_lookup_without_a_place_for_unknown_ids_fails_on_one():
    inputs = keras.Input((None,), dtype="int64", name="ids")
    model = keras.Model(inputs, keras.layers.IntegerLookup(vocabulary=[7, 30, 12], num_oov_indices=0)(inputs) * 2)
    lite = LiteRunner(tfrewrite.to_tflite(model, verify=False))
    assert [each.tolist() for each in lite(ids=np.array([[12, 7]])).values()] == [[[4, 0]]]
    with pytest.raises(RuntimeError, match="out of bounds"):
        lite(ids=np.array([[12, 8]]))


@pytest.mark.parametrize(
    "test",
    [
        lambda ids, y: tf.debugging.assert_less(y, 9.0),
        lambda ids, y: tf.debugging.assert_less(tf.shape(ids)[0], 9),
        lambda ids, y: tf.debugging.assert_less(tf.raw_ops.PopulationCount(x=ids), np.uint8(9)),
    ],
    ids=["floats", "sizes", "no builtin"],
)
def test_other_assertions_are_left_to_the_converter(test):
    def program(ids):
        with tf.control_dependencies([test(ids, y := tf.gather(TABLE, ids))]):
            return -y

    assert run(module_of(program, ids=IDS), keep_assertions) == [False]
    assert run(module_of(looked_up, ids=IDS), keep_assertions, keep_assertions) == [True, False]


def test_lookup_of_words_fails_on_an_unknown_one():
    lookup = keras.layers.StringLookup(vocabulary=["ab", "c"], num_oov_indices=0)
    model = tf.function(lambda word: {"id": lookup(word) + 1}).get_concrete_function(tf.TensorSpec([None], tf.string))
    lite = LiteRunner(tfrewrite.to_tflite(model, text_as_bytes=True, verify=False))
    assert lite(word=np.array([[99, 0], [97, 98]], np.uint8))["id"].tolist() == [2, 1]
    with pytest.raises(RuntimeError, match="out of bounds"):
        lite(word=np.array([[99, 0], [97, 99]], np.uint8))
