import pytest
import tensorflow as tf

import tfrewrite
from tests.helpers import LiteRunner, assert_lowers, assert_same, convert, floats
from tests.helpers import lists as L


def rnn(x):
    return tf.scan(lambda state, row: tf.sigmoid(row * state + row), x, tf.ones_like(x[0]))


def branch(x):
    return tf.cond(x[0, 0] > 0, lambda: tf.exp(x) * x, lambda: tf.sin(x * x))


def branch_in_loop(x):
    return tf.map_fn(lambda row: tf.cond(tf.reduce_sum(row) > 0, lambda: tf.exp(row) * row, lambda: row * row), x)


def loop_in_branch(x):
    return tf.cond(x[0, 0] > 0, lambda: tf.map_fn(lambda row: tf.exp(row) * row, x), lambda: x * x)


def loop_in_loop(x):
    return tf.map_fn(lambda row: tf.map_fn(lambda item: tf.exp(item) * item, row), x)


def ragged(x):
    return L.concat(L.split(x, [1, tf.shape(x)[0] - 1], [-1, 2]), [-1, 2])[0] * x


@pytest.mark.parametrize("forward", [rnn, branch, branch_in_loop, loop_in_branch, loop_in_loop, ragged])
@pytest.mark.slow
def test_gradient_converts(forward):
    def program(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            loss = tf.reduce_sum(tf.square(forward(x)))
        return loss, tape.gradient(loss, x)

    feeds = [{"x": floats(3, 2)}, {"x": -floats(3, 2)}, {"x": floats(1, 2)}]
    assert_lowers(program, *feeds, shapes={"x": [None, 2]}, rtol=1e-4)


def test_training_step_through_a_loop_with_a_variable():
    weights = tf.Variable(floats(2, 2))

    @tf.function(autograph=False)
    def train(x):
        with tf.GradientTape() as tape:
            states = tf.scan(lambda state, row: tf.tanh(tf.add_n([state @ weights, row])), x, tf.zeros(tf.shape(x)[1:]))
            loss = tf.reduce_sum(states * states)
        weights.assign(weights - 0.01 * tape.gradient(loss, weights))
        return {"loss": loss}

    function = train.get_concrete_function(tf.TensorSpec([None, None, 2]))
    runner = LiteRunner(convert(tfrewrite.rewrite(function)))
    for x in (floats(3, 2, 2), floats(40, 1, 2), floats(3, 2, 2)):
        assert_same(runner(x=x), function(tf.constant(x)), rtol=1e-4)


def test_state_whose_shape_the_converter_loses_in_a_nested_loop():
    weights = tf.Variable(floats(2, 2))

    @tf.function(autograph=False)
    def saliency(x):
        def step(i, state):
            return tf.sin(tf.add_n([state @ weights, L.get_item(rows, i, [-1, 2]), L.get_item(rows, 0, [-1, 2])]))

        with tf.GradientTape() as tape:
            tape.watch(x)
            rows = L.from_tensor(x, [-1, 2])
            y = L.repeat(tf.shape(x)[0], step, tf.zeros(tf.shape(x)[1:]))
        return {"y": y, "dx": tape.gradient(y, x)}

    function, x = saliency.get_concrete_function(tf.TensorSpec([None, None, 2])), floats(5, 3, 2)
    assert_same(LiteRunner(convert(tfrewrite.rewrite(function)))(x=x), function(tf.constant(x)), rtol=1e-4)
