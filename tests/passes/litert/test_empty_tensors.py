"""Selections, texts and sequences that come out empty, or shorter than a window."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from hypothesis import given
from hypothesis import strategies as st

import tfrewrite
from tests.helpers import GraphRunner, LiteRunner, assert_same, convert, floats, ops_in, trace
from tests.helpers.repairs import examples
from tfrewrite.ir.analysis import formulas

W, FILTER = floats(4, 4), floats(3, 4, 4)


def attend(x):
    return tf.nn.softmax(x @ tf.linalg.matrix_transpose(x)) @ x


# Each takes [batch, n, 4], where n may be 0, and keeps that form.
STEPS = {
    "dense": lambda x: tf.tanh(tf.tensordot(x, W, 1)),
    "attention": attend,
    "einsum": lambda x: tf.einsum("bnc,bmc,bmd->bnd", x, x, x) / 50,
    "softmax_over_time": lambda x: tf.nn.softmax(x, 1),
    "same_convolution": lambda x: tf.nn.conv1d(x, FILTER, 1, "SAME"),
    "strided_convolution": lambda x: tf.nn.conv1d(x, FILTER, 2, "SAME"),
    "valid_convolution": lambda x: tf.nn.conv1d(x, FILTER, 1, "VALID"),
    "max_pool": lambda x: tf.nn.max_pool1d(x, 2, 2, "VALID"),
    "average_pool": lambda x: tf.nn.avg_pool1d(x, 3, 3, "VALID"),
    "upsample": lambda x: tf.nn.conv1d_transpose(x, FILTER, tf.shape(x) * [1, 2, 1], 2),
    "unstack": lambda x: tf.stack(tf.unstack(x, 4, 2)[::-1], 2),
    "select": lambda x: tf.boolean_mask(x, x[0, :, 0] > 0, axis=1),
    "rest": lambda x: x[:, 1:],
    "cumsum": lambda x: tf.cumsum(x, 1),
    "pad": lambda x: tf.pad(x, [[0, 0], [1, 0], [0, 0]]),
    "rows": lambda x: tf.reshape(tf.reshape(attend(x), [-1, 4]) @ W, [-1, tf.shape(x)[1], 4]),
    "delay": lambda x: attend(tf.slice(tf.pad(x, [[0, 0], [2, 0], [0, 0]]), [0, 2, 0], tf.shape(x))),
}
ENDS = {
    "all": lambda x: x,
    "sum": lambda x: tf.reduce_sum(x, 1),
    "max": lambda x: tf.reduce_max(x, 1),
    "gram": lambda x: tf.matmul(x, x, transpose_a=True),
    "first": lambda x: x[:, 0],
}


def assert_alike_at_each_length(program, lengths=(5, 0, 1, 2, 3, 0, 12), batch=2):
    """With and without XNNPACK. Where TensorFlow raises an error, the file makes nothing up."""
    graph_def, config = trace(program, {"x": floats(batch, 5, 4)}, {"x": [None, None, 4]})
    result = tfrewrite.rewrite(graph_def, config)
    flatbuffer, original = convert(result), GraphRunner(graph_def, config.output_arrays)
    for kernels in (OpResolverType.AUTO, OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES):
        run = None
        for length in lengths:
            run = (
                run
                or Interpreter(model_content=flatbuffer, experimental_op_resolver_type=kernels).get_signature_runner()
            )
            x = floats(batch, length, 4)
            try:
                wanted = original(x=x)
            except tf.errors.OpError:
                with pytest.raises((RuntimeError, ValueError)):
                    run(x=x)
                run = None
            else:
                assert_same(run(x=x), wanted, 1e-4, 1e-4)
    return result


def chain(names, end):
    def program(x):
        for name in names:
            x = STEPS[name](x)
        return ENDS[end](x)

    return program


@pytest.mark.parametrize("name", STEPS)
def test_each_step_on_short_sequences(name):
    assert_alike_at_each_length(chain([name], "all"))


@pytest.mark.parametrize("end", ["max", "gram", "first"])
def test_each_end_on_an_empty_selection(end):
    assert_alike_at_each_length(chain(["select"], end))


@examples(12)
@given(st.lists(st.sampled_from(sorted(STEPS)), min_size=2, max_size=4), st.sampled_from(sorted(ENDS)))
@pytest.mark.slow
def test_random_networks_on_short_sequences(names, end):
    assert_alike_at_each_length(chain(names, end))


def test_fixed_sizes_get_no_guard():
    graph_def, config = trace(chain(["attention", "max_pool"], "sum"), {"x": floats(2, 6, 4)}, {"x": [None, 6, 4]})
    assert not tfrewrite.rewrite(graph_def, config).report.repairs


def test_a_part_of_no_width_is_dropped():
    def rotary(x):
        return tf.concat([x[..., :0] * tf.cos(x[..., :0]), x], -1) @ W

    assert "Cos" not in ops_in(assert_alike_at_each_length(rotary).graph_def)


def test_upsampling_at_any_size_and_the_smallest_picture():
    layers = [
        keras.layers.Conv2D(2, 3),
        keras.layers.MaxPool2D(),
        keras.layers.UpSampling2D(),
        keras.layers.Conv2D(1, 1),
    ]
    model = keras.Sequential([keras.Input((None, None, 3), name="x"), *layers])
    result = tfrewrite.rewrite(model)
    assert result.report.ok and result.report.smallest_pictures == {"x": [1, 4, 4, 3]}
    assert "smallest picture: x [1,4,4,3]" in str(result.report)
    run = LiteRunner(tfrewrite.to_tflite(result))
    for x in (floats(1, 4, 4, 3), floats(2, 9, 12, 3)):
        np.testing.assert_allclose(*run(x=x).values(), model(x), atol=1e-5)


@pytest.mark.quick
@examples(200)
@given(st.lists(st.tuples(st.sampled_from("+*/<>"), st.integers(1, 5)), max_size=5), st.integers(0, 40))
def test_a_formula_is_never_below_its_bound(steps, size):
    formula, number = formulas.unknown("n", size), size
    for op, k in steps:
        formula, number = {
            "+": (formula + (k - 3), number + k - 3),
            "*": (formula * k, number * k),
            "/": (formula // k, number // k),
            "<": (formulas.minimum(formula, formulas.of(k)), min(number, k)),
            ">": (formulas.maximum(formula, formulas.of(k)), max(number, k)),
        }[op]
    assert formula.least() == number


def test_product_with_weights_that_a_loop_hands_to_a_branch():
    def program(x):
        weights = tf.constant(W)
        return tf.map_fn(lambda rows: tf.cond(tf.reduce_sum(rows) >= 0, lambda: rows @ weights, lambda: -rows), x)

    runner = LiteRunner(convert(tfrewrite.rewrite(*trace(program, {"x": floats(2, 3, 4)}, {"x": [None, None, 4]}))))
    assert runner(x=floats(2, 0, 4))["Identity"].shape == (2, 0, 4)
