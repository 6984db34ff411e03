import numpy as np
import pytest
import tensorflow as tf

from tests.helpers import floats, ints
from tests.helpers.repairs import assert_repairs


def gradients(function, *inputs):
    with tf.GradientTape() as tape:
        tape.watch(inputs)
        loss = tf.add_n([tf.reduce_sum(tf.sin(each)) for each in tf.nest.flatten(function(*inputs))])
    return [tf.convert_to_tensor(each) for each in tape.gradient(loss, inputs)]


def test_broadcast_axes():
    def program(x, y):
        op = tf.raw_ops.BroadcastGradientArgs
        return op(s0=x, s1=y), op(s0=ints([]), s1=y), op(s0=tf.cast(x, tf.int64), s1=np.int64([1]))

    pairs = ([2, 1, 3], [1, 3]), ([1, 3], [1, 3]), ([4, 1], [1, 5]), ([0, 2], [2]), ([1], [1, 1])
    assert_repairs("BroadcastGradientArgs", program, *({"x": ints(x), "y": ints(y)} for x, y in pairs))


@pytest.mark.slow
def test_gradients_with_unknown_shapes():
    def function(x, y):
        joined = tf.concat([x * y, x / (2 + y * y), x + 1], -1)
        return joined[:, ::-2], joined[0, None, 1:], tf.reduce_mean(joined, 0), tf.math.reciprocal(3 + x * x)

    feeds = [{"x": floats(*x), "y": floats(*y)} for x, y in [((2, 3), (1, 3)), ((1, 2), (1, 2)), ((4, 2), (4, 1))]]
    ops = "BroadcastGradientArgs ShapeN ConcatOffset StridedSliceGrad ReciprocalGrad"
    assert_repairs(ops, lambda x, y: gradients(function, x, y), *feeds, error=1e-5)


def test_activations():
    names = ["Relu", "Relu6", "LeakyRelu", "Elu", "Selu", "Softplus", "Softsign"]

    def program(x, g):
        ops = {name: getattr(tf.raw_ops, f"{name}Grad") for name in names}
        return [
            op(gradients=g, **{"outputs" if name in ("Elu", "Selu") else "features": x}) for name, op in ops.items()
        ]

    feed = {"x": np.arange(-8, 8, 0.5, dtype=np.float32), "g": floats(32)}
    assert_repairs(" ".join(f"{name}Grad" for name in names), program, feed)


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_cross_entropy_and_permutation(dtype):
    def program(x, labels):
        entropy = tf.raw_ops.SparseSoftmaxCrossEntropyWithLogits(features=x, labels=labels)
        return entropy, tf.math.invert_permutation(labels)

    feeds = [{"x": floats(len(labels), 4), "labels": np.array(labels, dtype)} for labels in ([2, 0, 1], [0])]
    assert_repairs("SparseSoftmaxCrossEntropyWithLogits InvertPermutation", program, *feeds)


def test_stitch():
    def program(x, at):
        return tf.dynamic_stitch([tf.range(tf.shape(x)[0]), at], [x, tf.gather(-x, at)])

    feeds = {"x": floats(4, 2), "at": ints([[3, 1], [1, 1]])}, {"x": floats(2, 3), "at": ints([[0]])}
    assert_repairs("DynamicStitch", program, *feeds)
