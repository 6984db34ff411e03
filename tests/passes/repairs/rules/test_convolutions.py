import pytest
import tensorflow as tf

import tfrewrite
from tests.helpers import LiteRunner, convert, floats, trace
from tests.helpers.repairs import assert_left_alone, assert_repairs


def program(x):
    filters = floats(2, 3, 3, 2)
    return tf.nn.conv2d(x, filters, 2, "SAME"), tf.nn.depthwise_conv2d(x, filters, [1] * 4, "VALID")


@pytest.mark.parametrize("shape", [[None] * 4, [1, None, None, None], None])
def test_unknown_channels(shape):
    feeds = {"x": floats(1, 5, 4, 3)}, {"x": floats(1, 3, 7, 3)}
    assert_repairs("Conv2D DepthwiseConv2dNative", program, *feeds, shapes={"x": shape}, error=1e-5)


def test_channels_stay_known_behind_a_branch_that_states_no_shape():
    def branching(x):
        spec = tf.TensorSpec(None)
        sides = [tf.function(each).get_concrete_function(spec) for each in (tf.abs, tf.square)]
        (y,) = tf.raw_ops.StatelessIf(
            cond=tf.reduce_sum(x) > 0, input=[x], Tout=[tf.float32], then_branch=sides[0], else_branch=sides[1]
        )
        return tf.nn.conv2d(y, floats(1, 1, 3, 2), 1, "VALID")

    feeds = [{"x": floats(2, 4, 4, 3) + shift} for shift in (1, -1)]
    assert_repairs("Conv2D", branching, *feeds, shapes={"x": [None, 4, 4, 3]}, error=1e-5)


def test_other_channel_count_fails():
    run = LiteRunner(convert(tfrewrite.rewrite(*trace(program, {"x": floats(1, 4, 4, 3)}))))
    with pytest.raises(RuntimeError):
        run(x=floats(1, 4, 4, 6))


def test_known_channels_stay():
    assert_left_alone(program, {"x": floats(1, 5, 4, 3)}, {"x": [None, None, None, 3]})
