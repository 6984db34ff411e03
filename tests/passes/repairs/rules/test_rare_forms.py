"""Ops and operand forms that only old or unusual graphs hold."""

import numpy as np
import pytest
import tensorflow as tf

import tfrewrite
from tests.helpers import LiteRunner, assert_same, convert, floats, ints, trace
from tests.helpers.command import save_program
from tests.helpers.repairs import assert_repairs
from tests.helpers.running import run_saved_model

raw, X = tf.raw_ops, {"x": floats(2, 4, 4, 3)}
PROGRAMS = {
    "PlaceholderWithDefault": lambda x: tf.function(lambda y: raw.PlaceholderWithDefault(input=y + 1, shape=None))(x),
    "BatchMatMulV3": lambda x: raw.BatchMatMulV3(x=(y := tf.cast(x * 9, tf.int8)), y=y, Tout=tf.int32, adj_y=True),
    "SpaceToBatch": lambda x: raw.SpaceToBatch(input=x, paddings=[[1, 1], [0, 2]], block_size=2),
    "MulNoNan": lambda x: tf.math.multiply_no_nan(x[None], tf.round(x[None]))[0],
    "SegmentSumV2": tf.function(
        lambda x: raw.SegmentSumV2(data=x, segment_ids=[0, 2], num_segments=4), jit_compile=True
    ),
    "Mul": lambda x: tf.reshape(x, [24, 1, 4]) * floats(5, 4),
    "Less": lambda x: tf.cast(x > 0, tf.float32) < 0,
}


@pytest.mark.parametrize("op", PROGRAMS)
def test_is_repaired(op):
    assert_repairs(op, PROGRAMS[op], X, shapes={"x": [2, 4, 4, 3]} if op in ("Mul", "Less") else None)


def test_first_version_of_top_k():
    graph_def, config = trace(lambda x: tf.math.top_k(x, 2).values, X)
    (node,) = (each for each in graph_def.node if each.op == "TopKV2")
    node.op, node.attr["k"].i, graph_def.versions.producer = "TopK", 2, 6
    del node.input[1], node.attr["Tk"], node.attr["index_type"]
    answer = LiteRunner(convert(tfrewrite.rewrite(graph_def, config)))(**X)["Identity"]
    np.testing.assert_array_equal(answer, np.sort(X["x"])[..., :0:-1])


def test_draws_without_a_seed():
    def program(x):
        return tf.random.truncated_normal(tf.shape(x)), tf.random.shuffle(x)

    x = np.arange(4000, dtype=np.float32)
    answers = LiteRunner(convert(tfrewrite.rewrite(*trace(program, {"x": x}))))(x=x)
    drawn, shuffled = answers["Identity"], answers["Identity_1"]
    assert np.abs(drawn).max() <= 2 and drawn.std() == pytest.approx(0.88, abs=0.05)
    assert sorted(shuffled) == list(x) and np.mean(shuffled == x) < 0.01


def test_rows_of_a_variable_are_multiplied(tmp_path):
    root = tf.Module()
    root.rows = tf.Variable(floats(3, 2))

    def program(x):
        return root.rows.scatter_mul(tf.IndexedSlices(x, ints([2, 0, 2]))) + 0

    model, feeds = save_program(tmp_path, program, root, x=[3, 2]), [{"x": floats(3, 2) + 1}] * 2
    runner = LiteRunner(convert(tfrewrite.rewrite(model)))
    for feed, wanted in zip(feeds, run_saved_model(model, feeds)):
        assert_same(runner(**feed), wanted)
