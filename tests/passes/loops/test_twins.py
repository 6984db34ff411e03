"""Two cells as one: those of the same build are joined, and those that only look alike are not."""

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
from tfrewrite.passes.loops import chunks, twins

SQUARE = floats(4, 4) / 2
SIZES = ((1, 1), (2, 2), (7, 1), (8, 3), (19, 2), (3, 0), (0, 2))  # steps, and batch
CELLS = [  # each takes the two states, the input row and a number that differs between the twins
    lambda h, c, x, k: (tf.tanh(h @ (SQUARE * k) + x @ SQUARE + SQUARE[0] * k), c),
    lambda h, c, x, k: (tf.matmul(c, SQUARE + k, transpose_b=True), tf.sigmoid(h @ SQUARE)),
    lambda h, c, x, k: (c * k, tf.maximum(h, x) - SQUARE[:1]),
    lambda h, c, x, k: (tf.tile(tf.subtract(*tf.split(h, 2, -1)), [1, 2]), tf.nn.relu(c)),
    lambda h, c, x, k: (h * tf.split(c, [1, -1], 1)[0], c[..., ::-1] + h[:, 2:3]),
]


@pytest.fixture
def joined(monkeypatch):
    """The loops whose cells were joined."""
    loops, join = [], twins.Twins.join
    monkeypatch.setattr(chunks, "MIN_CHUNK", 2)
    monkeypatch.setattr(twins.Twins, "join", lambda self, *args: loops.append(self) or join(self, *args))
    return loops


def check(step_of_both, sizes=SIZES, steps=None):
    """`step_of_both` maps the four states and the input row to the new states."""

    def program(x):
        def step(i, state):
            h, c, other_h, other_c = step_of_both(*state[:4], [L.get_item(each, i, row) for each in rows])
            return h, c, other_h, other_c, L.set_item(state[4], i, h), L.set_item(state[5], i, other_h)

        count, row = steps or tf.shape(x)[0], [tf.shape(x)[1], 4]
        rows, starts = [L.from_tensor(each, row) for each in (x, x[::-1])], [tf.fill(row, n / 4) for n in range(4)]
        *states, first, second = L.repeat(count, step, (*starts, L.reserve(count, row), L.reserve(count)))
        return *states, L.stack(first, row), L.stack(second, row)

    feeds = [{"x": floats(*size, 4)} for size in sizes]
    assert_lowers(program, *feeds, shapes={"x": [steps, None, 4]}, enable_dynamic_update_slice=False, atol=1e-4)


def side_by_side(first_cells, second_cells):
    def run(cells, h, c, x, k):
        for cell in cells:
            h, c = cell(h, c, x, k)
        return tf.tanh(h + c + x), tf.tanh(c - h)

    return lambda h, c, h2, c2, rows: (*run(first_cells, h, c, rows[0], 0.5), *run(second_cells, h2, c2, rows[1], -1.5))


@pytest.mark.parametrize("steps", [None, 12, 37])
def test_every_op_of_a_cell_is_joined(joined, steps):
    check(side_by_side(CELLS, CELLS), [(steps, 2), (steps, 1)] if steps else SIZES, steps)
    assert joined


@examples(3)
@given(st.lists(st.sampled_from(CELLS), min_size=1, max_size=3))
@pytest.mark.slow
def test_random_cells(cells):
    check(side_by_side(cells, cells))


@pytest.mark.parametrize(
    "step_of_both",
    [
        side_by_side([lambda h, c, x, k: (h[:, :1] * c, c)], [lambda h, c, x, k: (h[:, 1:2] * c, c)]),
        side_by_side([lambda h, c, x, k: (h @ SQUARE, c)], [lambda h, c, x, k: (tf.matmul(h, SQUARE, False, True), c)]),
        side_by_side(*([lambda h, c, x, k, n=n: (tf.split(h, 4, 1)[n] * c, c)] for n in (0, 1))),
        lambda h, c, h2, c2, rows: (tf.tanh(h2 + c + rows[0]), h, tf.tanh(h + c2 + rows[1]), h2),
    ],
    ids=["other slice", "transposed", "other part", "crossed states"],
)
def test_cells_that_differ_stay_apart(joined, step_of_both):
    check(step_of_both, [(5, 2)])
    assert not joined


def test_state_that_is_reset_to_a_constant(joined):
    def program(x):
        def direction(rows):
            def step(i, state):
                row = tf.tanh(state[0] + L.get_item(rows, i, [1, 4]))
                return tf.constant(SQUARE[:1]), L.set_item(state[1], i, row)

            last, written = L.repeat(count, step, (tf.ones([1, 4]), L.reserve(count, [1, 4])))
            return last, L.stack(written, [1, 4])

        count = tf.shape(x)[0]
        return *direction(L.from_tensor(x, [1, 4])), *direction(L.from_tensor(-x, [1, 4]))

    assert_lowers(program, {"x": floats(5, 1, 4)}, shapes={"x": [None, 1, 4]})


def bidirectional(layer):
    keras.utils.set_random_seed(0)
    tokens = keras.Input((None,), dtype="int32", name="x")
    both = keras.layers.Bidirectional(layer(3, return_sequences=True, return_state=True, bias_initializer="normal"))
    return keras.Model(tokens, both(keras.layers.Embedding(5, 2, "normal", mask_zero=True)(tokens)))


@pytest.mark.parametrize("layer", [keras.layers.LSTM, keras.layers.GRU, keras.layers.SimpleRNN])
@pytest.mark.slow
def test_masked_bidirectional_layer_with_its_states(joined, layer):
    model = bidirectional(layer)
    result = tfrewrite.rewrite(model, verify=False)
    runner = LiteRunner(convert(result))
    for length, batch in SIZES[:-1]:
        x = np.random.default_rng(length).integers(0, 5, (batch, length), np.int32)
        assert_same(runner(x=x), {f"output_{index}": each for index, each in enumerate(model(x))})
    assert joined and not ops_in(result.graph_def)["ZerosLike"]


@pytest.mark.slow
def test_weights_to_be_quantized_keep_their_own_scales(joined):
    model, x = bidirectional(keras.layers.SimpleRNN), np.int32([[1, 4, 0, 2]])
    runner = LiteRunner(tfrewrite.to_tflite(model, quantize="dynamic_range", verify=False))
    np.testing.assert_allclose(runner(x=x)["output_0"], model(x)[0], atol=1e-2)
    assert not joined
