"""Sizes that depend on values, for a target that has fixed ones only."""

import numpy as np
import pytest
import tensorflow as tf

import tfrewrite
from tests.helpers import GraphRunner, LiteRunner, assert_same, convert, floats, ints, trace
from tests.helpers.devices import normal, program_of
from tfrewrite.ir.feed import Feed
from tfrewrite.runtimes.runner import Runner
from tfrewrite.verification.adapter import Adapter


def assert_bounded(program, *feeds, target="web"):
    """Every tensor of the file has a fixed size, and the padded outputs hold the original's."""
    graph_def, config = trace(program, feeds[0], {name: np.shape(value) for name, value in feeds[0].items()})
    result = tfrewrite.rewrite(graph_def, config, target=target)
    assert all(each.is_static for op in program_of(convert(result)).ops() for each in op.tensors)
    converted = LiteRunner(convert(result))
    run = Adapter(result._candidate.module).runner(Runner("", lambda: lambda feed: converted(**feed.arrays))).load()
    for feed in feeds:
        assert_same(run(Feed("", feed)), GraphRunner(graph_def, config.output_arrays)(**feed))
    return converted


def chosen(x):
    return tf.boolean_mask(x, x[:, 0] > 0)


def random_program(rng):
    """A selection of rows, and then ops that must respect its count."""
    steps = [
        lambda y, x: tf.concat([y, x[:2], y], 0),
        lambda y, x: y[1:],
        lambda y, x: y[::-1][:-1:2],
        lambda y, x: tf.cumsum(y, reverse=True),
        lambda y, x: y - tf.reduce_sum(y, 0) + tf.minimum(tf.maximum(tf.reduce_max(y, 0), -9), 9),
        lambda y, x: tf.nn.softmax(y @ tf.transpose(y)) @ y,
        lambda y, x: tf.reshape(tf.transpose(y), [-1, 3]),
        lambda y, x: tf.pad(y, [[1, 2], [0, 0]]),
        lambda y, x: tf.gather(y, tf.math.top_k(y[:, 1], tf.minimum(tf.shape(y)[0], 3)).indices),
        lambda y, x: y * tf.cast(tf.range(tf.shape(y)[0]), tf.float32)[:, None],
        lambda y, x: tf.tile(tf.stack(tf.unstack(y, 3, 1)[::-1], 1), [2, 1]),
        lambda y, x: chosen(-y + 0.5),
    ]
    picked = [steps[index] for index in rng.permutation(len(steps))[:4]]

    def program(x):
        y = chosen(x)
        for step in picked:
            y = step(y, x)
        return y

    return program


ROWS = [{"x": each} for each in (normal(6, 3), normal(6, 3, seed=1), -np.abs(normal(6, 3)), np.abs(normal(6, 3)))]


@pytest.mark.parametrize("seed", range(8))
def test_ops_respect_the_count(seed):
    assert_bounded(random_program(np.random.default_rng(seed)), *ROWS)


def test_output_is_padded_with_zeros_and_has_its_shape_beside_it():
    answer = assert_bounded(lambda x: chosen(x) + 1, *ROWS)(x=np.float32([[1, 2, 3], *[[-1] * 3] * 5]))
    assert answer["Identity"].tolist() == [[2, 3, 4], *[[0] * 3] * 5] and answer["Identity_shape"].tolist() == [1, 3]


def test_where_unique_and_int64():
    def program(ids):
        return tf.where(ids > 1), *tf.unique(tf.reshape(ids, [-1])), tf.reduce_mean(tf.boolean_mask(ids, ids > -1))

    assert_bounded(program, *({"ids": np.int64(each)} for each in ([[0, 3], [3, 2]], [[0, 0], [0, 0]])))


def test_selection_among_many():
    assert_bounded(lambda x: tf.where(x > 2), {"x": floats(3000)}, {"x": floats(3000) - 9})


@pytest.mark.parametrize("target", ["web", "gpu"])
def test_loop_that_stops_early(target):
    def program(x):
        def step(i, total, rows):
            return i + 1, total + x[i, 0], rows.write(i, x[i] * total)

        start = 0, 1.0, tf.TensorArray(tf.float32, 0, dynamic_size=True, element_shape=[3])
        _, total, rows = tf.while_loop(lambda i, total, _: (i < 6) & (total > 0), step, start)
        return total, rows.stack()

    assert_bounded(program, *ROWS, target=target)


def test_unrolled_variable_may_grow():
    def program(x):
        step = lambda i, rows: (i + 1, tf.concat([rows, x[i : i + 1]], 0))  # noqa: E731
        shapes = tf.TensorShape([]), tf.TensorShape([None, 3])
        return tf.while_loop(lambda i, rows: (i < 6) & (rows[-1, 0] > 0), step, (1, x[:1]), shapes)[1]

    assert_bounded(program, *ROWS, target="gpu")


def test_size_without_a_bound_names_its_node_and_the_flag():
    graph = trace(lambda x, n: tf.range(n, name="steps") + x, {"x": ints(1), "n": ints(3)})
    with pytest.raises(tfrewrite.UnsupportedError, match=r"steps.*nothing in the graph bounds.*--constant_inputs=n="):
        tfrewrite.rewrite(*graph, target="web")
    assert_bounded(lambda n: tf.range(tf.minimum(n, 5)), {"n": ints(3)}, {"n": ints(0)}, {"n": ints(9)})
