import pytest
import tensorflow as tf

import tfrewrite
from tests.helpers import GraphRunner, LiteRunner, convert, floats, ops_in, trace
from tests.helpers import lists as L
from tests.helpers.repairs import assert_repairs, notes_of


def test_prints_go_with_a_warning():
    def program(x):
        def step(i, x):
            tf.print("step", i, x)
            return i + 1, x * 2

        return tf.raw_ops.Print(input=tf.while_loop(lambda i, _: i < 2, step, [0, x])[1], data=[x])

    feed = {"x": floats(2)}
    result = assert_repairs("PrintV2 Print", program, feed)
    assert not {"Print", "PrintV2", "StringFormat"} & set(ops_in(result.graph_def))
    assert sum("no longer prints" in warning for warning in notes_of(*trace(program, feed)).warnings) == 2


def test_what_a_print_waits_for_still_runs():
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, [], "x")
        with tf.control_dependencies([tf.Assert(x > 0, [x])]):
            printed = tf.print(x)
        with tf.control_dependencies([printed]):
            tf.identity(x, "y")
    config = tfrewrite.GraphImportConfig.from_flags(output_arrays="y")
    with pytest.raises(tf.errors.InvalidArgumentError):
        GraphRunner(tfrewrite.rewrite(graph.as_graph_def(), config).graph_def, ["y"])(x=-1)


def test_ensure_shape_still_checks():
    feed = {"x": floats(2, 3)}
    result = assert_repairs("EnsureShape", lambda x: tf.ensure_shape(x, [2, 3]) + tf.ensure_shape(x, [None, 3]), feed)
    with pytest.raises(RuntimeError):
        LiteRunner(convert(result))(x=floats(3, 2))


def test_ensure_shape_of_a_size_that_a_list_hides_from_the_converter():
    def program(x):
        def step(i, state, rows):
            rows = L.push_back(rows, state + x[i])
            return i + 1, tf.ensure_shape(tf.reduce_sum(L.stack(rows), 0) + state, [None, 1, 3]), rows

        start = (0, tf.zeros(tf.shape(x)[1:]), L.empty([-1, 1, 3]))
        return tf.while_loop(lambda i, *_: i < tf.shape(x)[0], step, start)[1]

    feeds = [{"x": floats(steps, batch, 1, 3)} for steps, batch in [(4, 2), (1, 1), (0, 3)]]
    assert_repairs("EnsureShape", program, *feeds, shapes={"x": [None, None, 1, 3]}, error=1e-5)
