import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from hypothesis import given, settings
from hypothesis import strategies as st
from keras import layers

import tfrewrite
from tests.helpers import ints, ops_in, trace
from tests.helpers.devices import assert_streams, fixed, frozen, normal
from tests.helpers.tf1 import build

X = {"x": normal(1, 12, 3)}
W = normal(3, 3)


def streams(program, frames=4, feed=X, shapes=None, **options):
    return assert_streams(*trace(program, feed, shapes or fixed(feed)), feed, frames, **options)


def cell(state, frame):
    return tf.tanh(state @ W + frame)


def rnn(x, initial=None, **keywords):
    initial = tf.zeros([tf.shape(x)[0], 3]) if initial is None else initial
    return tf.transpose(tf.scan(cell, tf.transpose(x, [1, 0, 2]), initial, **keywords), [1, 0, 2])


def causal(x, size, dilation=1, stride=1):
    x = tf.pad(x, [[0, 0], [(size - 1) * dilation, 0], [0, 0]])
    return tf.nn.conv1d(x, normal(size, 3, 3), stride, "VALID", dilations=dilation)


@pytest.mark.parametrize(("library", "length", "frames"), [(keras, None, 4), (tf_keras, 12, 1)], ids=["3", "2"])
@pytest.mark.slow
def test_keras_layers(library, length, frames):
    k = library.layers
    x = library.Input((length, 3), name="x")
    masked = k.LSTM(4, return_sequences=True)(k.Masking()(x))
    y = k.Conv1D(4, 3, padding="causal", dilation_rate=2, activation="relu")(x)
    y = k.GRU(5, return_sequences=True)(k.LayerNormalization()(k.BatchNormalization()(y)))
    outputs = [k.GRU(2)(masked), k.Dense(2, activation="softmax")(y), k.GlobalAveragePooling1D()(y), masked]
    feed = {"x": X["x"] * (np.arange(12) % 5 != 3)[:, None].astype("f")}
    assert_streams(*frozen(library.Model(x, outputs)), feed, frames)


def test_states_are_only_what_the_model_carries():
    model = keras.Sequential([keras.Input((12, 3), name="x"), layers.Conv1D(4, 3, padding="causal"), layers.LSTM(5)])
    assert assert_streams(*frozen(model), X, 3) == [(1, 2, 3), (1, 5), (1, 5)]


def test_layer_that_keras_wrote_out_for_each_frame():
    each = layers.TimeDistributed(keras.Sequential([layers.Dense(4, "tanh"), layers.Reshape((2, 2)), layers.Flatten()]))
    assert assert_streams(*frozen(keras.Sequential([keras.Input((12, 3), name="x"), each, layers.GRU(2)])), X, 3) == [
        (1, 2)
    ]


@pytest.mark.parametrize("row", [lambda x, t: x[t] * t, lambda x, t: x[t] + x[0] * 2, lambda x, t: x[11 - t]])
def test_frames_that_get_other_work_are_no_loop(row):
    def program(x):
        return tf.scan(tf.add, tf.stack([row(x, t) for t in range(12)]), tf.zeros(3))

    with pytest.raises(tfrewrite.Error):
        tfrewrite.rewrite(*trace(program, {"x": normal(12, 3)}, {"x": (12, 3)}), stream_frames=2)


def test_one_frame_needs_no_loop():
    result = tfrewrite.rewrite(*trace(rnn, X, fixed(X)), stream_frames=1)
    assert not [op for op in ops_in(result.graph_def) if "While" in op or "Gather" in op or "Xla" in op]


@pytest.mark.parametrize("frames", [1, 4, 12])
def test_initial_states_that_are_not_zero(frames):
    def program(x, h):
        lead = tf.concat([tf.ones([2, 2, 3]), x], 1)
        padded = tf.pad(x, [[0, 0], [1, 0], [0, 0]], constant_values=7.0)
        return rnn(x, tf.ones([2, 3])), rnn(x, h), rnn(x, x[:, 0] * 2)[:, -1], lead[:, :-2] - x, padded[:, :-1]

    streams(program, frames, {"x": normal(2, 12, 3), "h": normal(2, 3)})


@pytest.mark.parametrize("frames", [1, 3])
@pytest.mark.parametrize("shape", [(12, 3), (None, 3)])
def test_time_first_and_scan_without_an_initializer(shape, frames):
    def program(x):
        return tf.scan(lambda a, b: a * 0.5 + b, x), tf.map_fn(tf.sin, x), tf.foldl(tf.add, x, tf.ones(3))

    streams(program, frames, {"x": normal(12, 3)}, {"x": shape}, times={"x": 0})


def test_loop_that_indexes_and_uses_its_counter():
    def program(x):
        def step(t, h, rows):
            h = cell(h, x[:, t] + tf.gather(x, t, axis=1)) * tf.cast(t % 3, tf.float32)
            return t + 1, h, rows.write(t, h)

        start = (0, tf.zeros([1, 3]), tf.TensorArray(tf.float32, 0, dynamic_size=True, element_shape=[1, 3]))
        _, h, rows = tf.while_loop(lambda t, *_: t < tf.shape(x)[1], step, start)
        return h, rows.stack()

    streams(program, shapes={"x": (1, None, 3)})


@pytest.mark.parametrize("frames", [1, 4])
def test_work_around_the_loops(frames):
    def program(x, mask, ids, style):
        y = rnn(x + tf.gather(normal(9, 3), ids) + tf.one_hot(ids % 3, 3)) * mask[..., None]
        flat = tf.reshape(tf.reshape(y, [-1, 3]) @ W, [2, -1, 3])
        styled = tf.concat([y, tf.tile(style[:, None], [1, tf.shape(x)[1], 1]), tf.ones_like(y)], -1)
        sums = [each(y, 1) for each in (tf.reduce_sum, tf.reduce_max, tf.reduce_min, tf.reduce_mean, tf.reduce_prod)]
        moved = tf.stack(tf.unstack(y, axis=2)[::-1], 0), tf.argmax(y, -1), y[..., ::-2], tf.einsum("btf,fg->gtb", y, W)
        return flat, styled, tf.cumsum(y, 1), tf.cumsum(y, 1, exclusive=True), tf.reduce_any(y > 0.9, 1), *sums, *moved

    feed = {
        "x": normal(2, 12, 3),
        "mask": normal(2, 12),
        "ids": ints(np.arange(24).reshape(2, 12) % 9),
        "style": normal(2, 4),
    }
    shapes = {"x": (2, None, 3), "mask": (2, None), "ids": (2, None), "style": (2, 4)}
    streams(program, frames, feed, shapes, times={"x": 1, "mask": 1, "ids": 1})


@settings(max_examples=6, derandomize=True, database=None, deadline=None)
@given(
    st.lists(st.tuples(st.integers(1, 4), st.integers(1, 4)), min_size=1, max_size=3),
    st.sampled_from([1, 2, 3, 6]),
    st.booleans(),
)
def test_any_stack_of_causal_convolutions(stack, frames, has_length):
    def program(x):
        for size, dilation in stack:
            x += tf.tanh(causal(x, size, dilation))
        return x

    streams(program, frames, shapes={"x": (1, 12 if has_length else None, 3)})


def test_strides_and_pools():
    def program(x):
        return rnn(tf.nn.max_pool1d(causal(x, 3, stride=2), 2, 2, "VALID"))

    streams(program, 4)
    with pytest.raises(tfrewrite.UsageError, match="its stride is 2"):
        streams(program, 3)


@pytest.mark.parametrize("length", [0, 5, 12])
def test_tf1_rnn_that_stops_at_its_length(length):
    def program(x, n):
        x, n = tf.ensure_shape(x, [1, 12, 3]), tf.ensure_shape(n, [1])
        rows = tf.TensorArray(tf.float32, 12).unstack(tf.transpose(x, [1, 0, 2]))
        bound = tf.minimum(12, tf.maximum(1, tf.reduce_max(n)))

        def step(t, h, out):
            new = cell(h, rows.read(t))
            h = tf.where(t < n[:, None], new, h)
            return t + 1, h, out.write(t, h)

        start = (0, tf.zeros([1, 3]), tf.TensorArray(tf.float32, 12, element_shape=[1, 3]))
        _, h, out = tf.while_loop(lambda t, *_: t < bound, step, start, maximum_iterations=12)
        return h, out.stack()

    feed = {**X, "n": ints([length])}
    graph_def, config = build(program, feed, input_shapes="1,12,3:1")
    assert "Enter" in ops_in(graph_def)
    assert_streams(graph_def, config, feed, 4)


def attention(x):
    return tf.nn.softmax(tf.matmul(x, x, transpose_b=True, name="culprit")) @ x


@pytest.mark.parametrize(
    ("program", "node", "reason"),
    [
        (lambda x: rnn(x, reverse=True, name="culprit"), "culprit", "later frames"),
        (lambda x: rnn(tf.reverse(x, [1], name="culprit")), "culprit", "later frames"),
        (lambda x: rnn(attention(x)), "culprit", "later frames"),
        (lambda x: attention(rnn(x)), "culprit", "later frames"),
        (lambda x: tf.subtract(rnn(x), tf.reduce_mean(x, 1), "culprit"), "culprit", "later frames"),
        (lambda x: rnn(x, rnn(x)[:, -1], name="culprit"), "culprit", "later frames"),
        (lambda x: rnn(tf.nn.conv1d(x, normal(3, 3, 3), 1, "SAME", name="culprit")), "culprit", "later frames"),
        (lambda x: rnn(tf.nn.conv1d(x, normal(3, 3, 3), 1, "VALID", name="culprit")), "culprit", "later frames"),
        (lambda x: tf.nn.conv1d(rnn(x), normal(3, 3, 3), 1, "SAME", dilations=2, name="culprit"), "culprit", "later"),
        (lambda x: rnn(x)[:, 1:], "strided_slice", "later frames"),
        (lambda x: tf.cumsum(rnn(x), 1, reverse=True, name="culprit"), "culprit", "later frames"),
        (lambda x: rnn(x) / tf.cast(tf.shape(x)[1], tf.float32), "strided_slice", "length of the sequence"),
        (
            lambda x: tf.add(rnn(x), tf.cast(tf.range(tf.shape(x)[1]), "float32")[:, None], "culprit"),
            "culprit",
            "differs",
        ),
    ],
)
def test_refusal_names_the_node(program, node, reason):
    with pytest.raises(tfrewrite.UnsupportedError, match=f"'{node}.*{reason}"):
        tfrewrite.rewrite(*trace(program, X, {"x": (1, None, 3)}), stream_frames=2)


@pytest.mark.parametrize(
    ("program", "shape", "cause"),
    [(rnn, (1, 3, 3), "more than the model's 3 frames"), (tf.sin, (1, 3), "no loop"), (rnn, None, "--input_shapes")],
)
def test_model_at_odds_with_the_flag(program, shape, cause):
    with pytest.raises(tfrewrite.UsageError, match=cause):
        tfrewrite.rewrite(*trace(program, X, {"x": shape}), stream_frames=4)


def length(x):
    return tf.shape(x)[1]


def steps_up_to(x, limit):
    def step(t, state):
        return t + 1, cell(state, x[:, t])

    return tf.while_loop(lambda t, _: t < length(x), step, (0, tf.zeros([1, 3])), maximum_iterations=limit)[1]


def row_of_list(x, index):
    return tf.TensorArray(tf.float32, length(x), clear_after_read=False).unstack(tf.transpose(x, [1, 0, 2])).read(index)


# The rewrite assumes 1216 frames, so each of these agrees there with a model that has no bound.
@pytest.mark.parametrize(
    ("program", "op"),
    [
        (lambda x: tf.reduce_mean(x[:, -1500:], 1), "StridedSlice"),
        (lambda x: tf.reduce_mean(x[:, -1216:], 1), "StridedSlice"),
        (lambda x: tf.reduce_sum(x[:, :100_000], 1), "StridedSlice"),
        (lambda x: x[:, 1215], "StridedSlice"),
        (lambda x: x[:, -1216], "StridedSlice"),
        (lambda x: tf.reduce_max(x[:, tf.maximum(length(x) - 5000, 0) :], 1), "Maximum"),
        (lambda x: tf.reduce_max(x[:, : tf.minimum(length(x), 5000)], 1), "Minimum"),
        (lambda x: x[:, -1] / tf.cast(tf.minimum(length(x), 100), tf.float32), "Minimum"),
        (lambda x: x[:, -1] * tf.where(length(x) > 3000, 2.0, 1.0), "Greater"),
        (lambda x: x[:, -1] * tf.where(tf.equal(length(x), 1), 2.0, 1.0), "Equal"),
        (lambda x: tf.reduce_sum(x[:, length(x) % 2 :], 1), "FloorMod"),
        (lambda x: steps_up_to(x, 2000), "While"),
        (lambda x: row_of_list(x, 1215), "TensorListGetItem"),
    ],
)
def test_bound_beyond_the_assumed_length_is_refused(program, op):
    with pytest.raises(tfrewrite.UnsupportedError, match=f"At (Stateless)?{op} .* cannot be streamed"):
        streams(lambda x: program(rnn(x)), 1, shapes={"x": (1, None, 3)})


def test_bounds_that_hold_for_every_length():
    def program(x):
        y = rnn(x)
        whole = y[:, : tf.maximum(length(x), 1)][:, : 2**31 - 1]
        return tf.reduce_sum(whole, 1), y[:, length(x) - 1], y[:, 0], steps_up_to(x, 2**31 - 1)

    streams(program, 1, shapes={"x": (1, None, 3)})
