import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import tfrewrite
from tests.helpers import LiteRunner, convert, floats, trace
from tests.helpers.repairs import assert_declines, assert_repairs, examples, f32

PADDINGS = st.sampled_from(["SAME", "VALID"])


def sizes(count, most=3):
    return st.tuples(*[st.integers(1, most)] * count).map(lambda inner: [1, *inner, 1])


@examples(10)
@given(sizes(2), sizes(2, 4), sizes(2, 2), PADDINGS, st.sampled_from([np.float32, np.uint8, np.int32]), st.booleans())
@pytest.mark.slow
def test_patches(window, strides, rates, padding, dtype, is_static):
    def program(x):
        return tf.image.extract_patches(x, window, strides, rates, padding)

    shapes = [(2, 7, 6, 3)] if is_static else [(2, 7, 6, 3), (1, 5, 8, 1)]
    feeds = [{"x": np.abs(floats(*shape) * 50).astype(dtype)} for shape in shapes]
    assert_repairs("ExtractImagePatches", program, *feeds, shapes={"x": shapes[0]} if is_static else None)


def test_patches_keep_nan_in_its_place():
    image = f32(1, np.nan, np.inf, 4).reshape(1, 2, 2, 1)
    assert_repairs(
        "ExtractImagePatches",
        lambda x: tf.image.extract_patches(x, [1, 2, 2, 1], [1] * 4, [1] * 4, "SAME"),
        {"x": image},
    )


@examples(10)
@given(sizes(3), sizes(3), PADDINGS, st.sampled_from([[None] * 5, [None, None, 5, 4, 2]]))
@pytest.mark.slow
def test_3d_pools(window, strides, padding, shape):
    if padding == "SAME":
        strides = [min(stride, size + 1) for stride, size in zip(strides, window)]

    def program(x):
        return tf.nn.max_pool3d(x, window, strides, padding), tf.nn.avg_pool3d(x, window, strides, padding)

    feeds = {"x": floats(2, 6, 5, 4, 2)}, {"x": floats(1, 3, 5, 4, 2) - 3}
    assert_repairs("MaxPool3D AvgPool3D", program, *feeds, shapes={"x": shape})


def test_3d_pool_with_channels_first():
    x = floats(2, 3, 4, 5, 6)
    graph_def, config = trace(lambda x: tf.nn.max_pool3d(x, [3, 2, 1], [2, 1, 2], "SAME", "NCDHW"), {"x": x})
    (answer,) = LiteRunner(convert(tfrewrite.rewrite(graph_def, config)))(x=x).values()
    wanted = tf.nn.max_pool3d(np.moveaxis(x, 1, -1), [3, 2, 1], [2, 1, 2], "SAME")
    np.testing.assert_array_equal(answer, np.moveaxis(wanted, -1, 1))


def test_unusual_2d_pools():
    def program(x):
        explicit = tf.nn.max_pool2d(x, 3, 2, [[0, 0], [1, 2], [0, 1], [0, 0]])
        channels = tf.nn.max_pool2d(x, [1, 1, 1, 2], [1, 1, 1, 2], "VALID")
        return explicit, channels, tf.raw_ops.MaxPoolV2(input=x, ksize=[1, 2, 3, 1], strides=[1] * 4, padding="SAME")

    assert_repairs("MaxPool MaxPoolV2", program, {"x": floats(2, 5, 6, 4) - 3}, {"x": floats(1, 4, 3, 2)})


def test_3d_pool_that_tensorflow_shifts_is_declined():
    assert_declines("AvgPool3D", "SAME", lambda x: tf.nn.avg_pool3d(x, 1, 3, "SAME"), {"x": floats(1, 6, 6, 6, 1)})


def test_pool_over_the_batch_is_declined():
    def program(x):
        return tf.nn.max_pool3d(x, [2, 1, 1, 1, 1], [1] * 5, "VALID")

    assert_declines("MaxPool3D", "over the batch", program, {"x": floats(2, 2, 2, 2, 2)})


@examples(3)
@given(sizes(2), sizes(2, 2), sizes(2, 2), PADDINGS, st.booleans())
@pytest.mark.slow
def test_argmax_dilation_and_gradients(window, strides, rates, padding, has_batch):
    def program(x):
        pool = {"ksize": window, "strides": strides, "padding": padding}
        y, places = tf.raw_ops.MaxPoolWithArgmax(input=x, include_batch_in_index=has_batch, **pool)
        return [
            (y, places, tf.nn.dilation2d(x, floats(*window[1:3], 2), strides, padding, "NHWC", rates)),
            tf.raw_ops.MaxPoolGrad(orig_input=x, orig_output=y, grad=y + 0.25, **pool),
            tf.raw_ops.AvgPoolGrad(orig_input_shape=tf.shape(x), grad=y, **pool),
            tf.raw_ops.Conv2DBackpropFilter(
                input=x, filter_sizes=[*window[1:3], 2, 2], out_backprop=y, strides=strides, padding=padding
            ),
        ]

    feeds = {"x": np.round(floats(2, 6, 5, 2))}, {"x": np.round(floats(1, 5, 7, 2)) - 3}  # with ties
    assert_repairs("MaxPoolWithArgmax Dilation2D MaxPoolGrad AvgPoolGrad Conv2DBackpropFilter", program, *feeds)
