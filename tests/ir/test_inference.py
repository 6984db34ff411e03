import pytest
import tensorflow as tf

import tfrewrite
from tests.helpers import GraphRunner, assert_lowers, floats, ints, ops_in, trace
from tests.helpers import lists as L
from tests.helpers.passes import module_of

pytestmark = pytest.mark.quick


def rewrite_pinned(program, feed, shapes):
    graph_def, config = trace(program, feed)
    config = tfrewrite.GraphImportConfig.from_flags(input_shapes=shapes, output_arrays=",".join(config.output_arrays))
    return tfrewrite.rewrite(graph_def, config, target="lists")


def test_shapes_pass_through_calls_loops_and_branches():
    @tf.function
    def inner(x):
        doubled = tf.cond(x[0, 0] > 0, lambda: tf.concat([x, x], 1), lambda: tf.tile(x, [1, 2]))
        return tf.map_fn(lambda row: tf.zeros(tf.shape(row)[0] + 1), doubled)

    result = rewrite_pinned(lambda x: inner(x), {"x": floats(1, 1)}, "5,3")
    assert result.report.outputs[0]["shape"] == [5, 7]


def test_broadcast_does_not_keep_a_size_that_may_be_1():
    module = module_of(lambda x, shape: tf.broadcast_to(x, shape), x=[None, 4], shape=tf.TensorSpec([2], tf.int32))
    (node,) = (each for each in module.walk() if each.op == "BroadcastTo")
    assert node.outputs[0].fact.dims[0] != node.inputs[0].fact.dims[0] and node.outputs[0].shape == (None, 4)


def test_variable_that_grows_is_unknown_after_the_loop():
    def program(x, n):
        return tf.while_loop(
            lambda i, a, b: i < n,
            lambda i, a, b: (i + 1, tf.concat([a, x], 0), a),
            (0, x, x),
        )[1:]

    result = rewrite_pinned(program, {"x": floats(1, 1), "n": ints(2)}, "2,3:")
    assert [port["shape"] for port in result.report.outputs] == [[None, 3], [None, 3]]


def test_branch_that_pinned_shapes_rule_out_goes():
    def program(x):
        return tf.cond(tf.shape(x)[0] == 1, lambda: tf.squeeze(x, 0), lambda: tf.reduce_sum(x, 0))

    result = rewrite_pinned(program, {"x": floats(1, 1)}, "2,3")
    assert "Squeeze" not in ops_in(result.graph_def)
    assert GraphRunner(result.graph_def, ["Identity"])(x=[[1, 2, 3], [1, 1, 1]])["Identity"].tolist() == [2, 3, 4]


@pytest.mark.parametrize(
    "resized",
    [lambda row, n: row[:20], lambda row, n: row[::2], lambda row, n: tf.reshape(row, [n]), lambda row, n: row[-30:]],
    ids=["clamped", "strided", "minus_one", "tail"],
)
def test_size_that_only_looks_unchanged_is_not_trusted(resized):
    def program(x, n):
        return L.stack(L.repeat(2, lambda i, items: L.set_item(items, i, resized(x[i], n)), L.reserve(2)))

    assert_lowers(program, {"x": floats(2, 40), "n": ints(-1)}, {"x": floats(2, 3), "n": ints(3)})
