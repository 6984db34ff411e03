"""The rewrites for transformers with open sizes change the rounding, and nothing else."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfrewrite
from tests.helpers import GraphRunner, LiteRunner, assert_same, convert, floats, ops_in
from tests.helpers.devices import frozen, op_names
from tests.helpers.rewriting import assert_rewrites, trace


@pytest.fixture(scope="module")
def encoder():
    keras.utils.set_random_seed(0)
    y, mask = x, _ = keras.Input((None, 8), name="x"), keras.Input((None, None), dtype="bool", name="mask")
    for _ in range(2):
        y = keras.layers.LayerNormalization()(y + keras.layers.MultiHeadAttention(2, 4)(y, y, attention_mask=mask))
        y = keras.layers.LayerNormalization()(y + keras.layers.Dense(8)(keras.layers.Dense(16, "gelu")(y)))
    model = keras.Model([x, mask], y)
    model.set_weights([each + floats(*each.shape) / 4 for each in model.get_weights()])  # biases start as zeros
    graph_def, config = frozen(model)
    return graph_def, config, tfrewrite.rewrite(graph_def, config)


@pytest.mark.slow
def test_random_shapes_and_fully_masked_rows(encoder):
    graph_def, config, result = encoder
    original, rng = GraphRunner(graph_def, config.output_arrays), np.random.default_rng(0)
    runners = GraphRunner(result.graph_def, config.output_arrays), LiteRunner(convert(result))
    for batch, length in [(1, 1), (2, 0), (3, 1), *rng.integers(1, 9, (6, 2))]:
        feed = {"x": floats(batch, length, 8), "mask": rng.random((batch, length, length)) < 0.6}
        feed["mask"][0, :1] = False
        for runner in runners:
            assert_same(runner(**feed), original(**feed), atol=1e-4)


def test_rows_stay_flat_and_a_norm_has_two_means(encoder):
    graph_def, config, result = encoder
    plain = tfrewrite.rewrite(graph_def, config, optimize_loops=False)
    quick, slow = (op_names(convert(each)) for each in (result, plain))
    assert len(quick) < 0.9 * len(slow) and quick.count("RESHAPE") < slow.count("RESHAPE")
    assert ops_in(result.graph_def)["Mean"] == 2 * 4


def test_a_shape_is_never_read_from_the_tensor_that_it_makes():
    def program(x):
        rows = tf.tensordot(x, floats(3, 3), 1)
        return rows, tf.fill([tf.maximum(tf.shape(rows)[1], 2), tf.shape(rows)[0]], 1.0)

    feeds = [{"x": floats(2, 4, 3)}, {"x": floats(3, 1, 3)}]
    assert_rewrites(*trace(program, feeds[0], {"x": [None, None, 3]}), feeds, twice=False)
