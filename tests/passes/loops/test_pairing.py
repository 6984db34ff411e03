"""Two steps at a time, on lengths that leave the last chunk odd, even and whole."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import tfrewrite
from tests.helpers import LiteRunner, assert_lowers, assert_same, convert, floats, ops_in
from tests.helpers import lists as L
from tests.helpers.repairs import examples
from tfrewrite.passes.loops import chunking

SQUARE = floats(3, 3) / 2
LENGTHS = (1, 2, 3, 6, 7, 8, 9, 19)
CELLS = [  # each takes the two states, the input row and the step
    lambda h, c, x, i: (tf.tanh(h @ SQUARE + x), c),
    lambda h, c, x, i: (c, h - x),
    lambda h, c, x, i: (tf.where(x > 0, h, c), tf.sigmoid(c) * tf.cast(i, tf.float32)),
    lambda h, c, x, i: (tf.maximum(h, x), tf.concat([c[:, 1:], h[:, :1]], 1)),
    lambda h, c, x, i: (h + c, x - c),
]


@pytest.fixture(autouse=True)
def short_chunks(monkeypatch):
    monkeypatch.setattr(chunking, "MIN_CHUNK", 2)


def is_paired(cells, lengths=LENGTHS, grows=False):
    def program(x):
        def step(i, state):
            h, c, first, second = state
            for cell in cells:
                h, c = cell(h, c, x[i], i)
            c = tf.tanh(c + h) @ SQUARE
            return h, c, L.set_item(first, i, h, grows), L.push_back(second, c)

        count, start = tf.shape(x)[0], tf.ones([2, 3])
        h, c, *lists = L.repeat(count, step, (start, -start, L.reserve(0 if grows else count, [2, 3]), L.empty([2, 3])))
        return h, c, *map(L.stack, lists)

    feeds = [{"x": floats(n, 2, 3)} for n in lengths]
    result = assert_lowers(program, *feeds, shapes={"x": [None, 2, 3]}, enable_dynamic_update_slice=False, atol=1e-4)
    return ops_in(result.graph_def)["FloorMod"] > 0  # only paired steps ask whether a chunk is odd


@examples(4)
@given(st.lists(st.sampled_from(CELLS), min_size=1, max_size=3), st.booleans())
def test_random_cells_end_in_the_state_of_the_last_real_step(cells, grows):
    assert is_paired(cells, (*LENGTHS, 0), grows)


def test_step_that_may_fail_on_its_state_is_not_taken_once_too_often():
    def lookup(h, c, x, i):
        return h + tf.gather(np.ones(3, np.float32), tf.cast(h[0, 0], tf.int32) - 1), c

    assert not is_paired([lookup], [3])


def test_masked_bidirectional_layer_with_its_states():
    keras.utils.set_random_seed(0)
    tokens = keras.Input((None,), dtype="int32", name="x")
    layer = keras.layers.Bidirectional(keras.layers.LSTM(2, return_sequences=True, return_state=True))
    model = keras.Model(tokens, layer(keras.layers.Embedding(5, 3, mask_zero=True)(tokens)))
    result = tfrewrite.rewrite(model, verify=False)
    runner = LiteRunner(convert(result))
    for length in LENGTHS:
        x = np.random.default_rng(length).integers(0, 5, (1 + length % 3, length), np.int32)
        assert_same(runner(x=x), {f"output_{index}": each for index, each in enumerate(model(x))})
    assert ops_in(result.graph_def)["FloorMod"]
