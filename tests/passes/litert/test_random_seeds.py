import numpy as np
import pytest
import tensorflow as tf

import tfrewrite
from tests.helpers import GraphRunner, LiteRunner, convert, floats, trace


def lite(program, feed, shapes=None):
    return LiteRunner(convert(tfrewrite.rewrite(*trace(program, feed, shapes))))


def test_steps_and_calls_draw_new_numbers():
    def program(x):
        def step(drawn):
            ids = tf.random.categorical(tf.zeros([tf.shape(x)[0], 1000]) + x[:, :1], 1, seed=1)
            whole = tf.random.uniform([tf.shape(x)[0], 1], 0, 1000, tf.int64, seed=2)
            return [tf.concat([drawn, tf.stack([ids, whole], -1)], 1)]

        start, shapes = [tf.zeros([tf.shape(x)[0], 1, 2], tf.int64)], [tf.TensorShape([None, None, 2])]
        drawn = tf.while_loop(lambda drawn: tf.shape(drawn)[1] < 13, step, start, shapes)[0]
        return drawn[0, 1:, 0], drawn[0, 1:, 1], tf.random.normal(tf.shape(x), seed=3)[0]

    run = lite(program, {"x": floats(1, 12)})
    first, _, again = (run(x=floats(rows, 12)) for rows in (1, 2, 1))
    for name in first:
        assert len(set(first[name])) > 6 and (first[name] != again[name]).sum() > 6


@pytest.mark.slow
def test_ops_with_one_seed_draw_alike():
    @tf.function
    def noisy(x):
        return x + tf.random.uniform(tf.shape(x), seed=5)

    def program(x):
        shuffled = [tf.random.shuffle(each, seed=4) for each in (x, 2 * x)]
        drawn = [tf.random.categorical(x[None] * 0.01, 30, seed=6)[0] for _ in range(2)]
        return 2 * shuffled[0], shuffled[1], noisy(x), noisy(x + 0), *drawn

    feed = {"x": floats(30)}
    run = lite(program, feed)
    first, second = ([answer[name] for name in sorted(answer)] for answer in (run(**feed), run(**feed)))
    for place in (0, 2, 4):
        assert np.array_equal(first[place], first[place + 1]) and not np.array_equal(first[place], second[place])


def test_model_of_fixed_sizes_keeps_its_seed():
    feed = {"x": floats(8)}
    graph_def, config = trace(lambda x: x + tf.random.uniform([8], seed=1), feed, {"x": [8]})
    run = LiteRunner(convert(tfrewrite.rewrite(graph_def, config)))
    first, second = (run(**feed)["Identity"] for _ in range(2))
    assert np.array_equal(first, GraphRunner(graph_def, ["Identity"])(**feed)["Identity"])
    assert (first != second).all()
