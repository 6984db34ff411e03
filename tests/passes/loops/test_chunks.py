import keras
import numpy as np
import pytest
import tensorflow as tf

import tfrewrite
from tests.helpers import (
    LiteRunner,
    assert_fails_alike,
    assert_lowers,
    assert_same,
    convert,
    floats,
    ints,
    ops_in,
)
from tests.helpers import lists as L

LENGTHS = [1, 31, 32, 33, 70]
WEIGHTS = floats(2, 2) / 2


def loops_in(result):
    ops = ops_in(result.graph_def)
    return ops["While"] + ops["StatelessWhile"]


def rnn(x, reverse=False):
    def cell(state, row):
        return tf.tanh(tf.nn.bias_add(row @ WEIGHTS, WEIGHTS[0]) + state @ WEIGHTS)

    return tf.scan(cell, x, tf.zeros_like(x[0]), reverse=reverse)


def two_lists(x):
    return tf.map_fn(lambda row: (row[1:] * 2, row[0, 0] > 0), x, fn_output_signature=(tf.float32, tf.bool))


def until(x, start, step):
    """Stops when a running sum says so, which for a long input is inside its second chunk."""

    def body(i, total, items):
        return i + step, total + 1 + 0.01 * x[i, 0, 0], L.set_item(items, i, x[i] + total)

    count = tf.shape(x)[0]
    state = (start(count), 0.0, L.reserve(count, [-1, 2]))
    return L.stack(tf.while_loop(lambda i, total, _: (i >= 0) & (i < count) & (total < 40), body, state)[2])


def appended(x):
    return L.stack(L.repeat(tf.shape(x)[0], lambda i, items: L.push_back(items, x[-i]), L.from_tensor(x[:1])))


def filtered(x):
    def step(i, items):
        return tf.cond(x[i, 0, 0] > 0, lambda: L.set_item(items, L.length(items), x[i], grow=True), lambda: items)

    return L.stack(L.repeat(tf.shape(x)[0], step, L.from_tensor(x[:1])))


def growing_with_a_gap(x):
    return L.stack(L.repeat(tf.shape(x)[0], lambda i, items: L.set_item(items, i + 2, x[-i], grow=True), L.reserve(0)))


def ragged(x):
    return L.concat(L.repeat(tf.shape(x)[0], lambda i, items: L.push_back(items, x[: i % 3, 0]), L.empty([-1, 2])))


def with_fixed_work(x):
    return tf.map_fn(lambda row: row + tf.tanh(x[0] @ WEIGHTS), x)


CHUNKED = {
    "forward": rnn,
    "backward": lambda x: rnn(x, reverse=True),
    "early_exit": lambda x: until(x, lambda count: 0, 1),
    "early_exit_backward": lambda x: until(x, lambda count: count - 1, -1),
    "appended": appended,
    "filtered": filtered,
    "growing_with_a_gap": growing_with_a_gap,
    "ragged": ragged,
    "with_fixed_work": with_fixed_work,
    "two_lists": two_lists,
}


@pytest.mark.parametrize("name", CHUNKED)
def test_chunked_loop_answers_alike_on_both_sides_of_a_chunk(name):
    feeds = [{"x": floats(length, 1 + length % 2, 2)} for length in LENGTHS]
    assert loops_in(assert_lowers(CHUNKED[name], *feeds, shapes={"x": [None, None, 2]})) == 2


def reads_far_back(x):
    def step(i, items):
        return L.set_item(items, i + 1, L.get_item(items, i // 2) + x[i])

    return L.stack(L.repeat(tf.shape(x)[0] - 1, step, L.from_tensor(x)))


def strides_by_two(x):
    count = tf.shape(x)[0]
    return L.stack(L.repeat(count, lambda i, items: L.set_item(items, 2 * i, x[i]), L.reserve(2 * count)))


def looks_at_its_length(x):
    def step(i, items):
        return L.push_back(items, x[i] + tf.cast(L.length(items), tf.float32))

    return L.stack(L.repeat(tf.shape(x)[0], step, L.empty()))


def starts_over(x):
    def step(i, items):
        return L.push_back(tf.cond(i == 35, lambda: L.from_tensor(x[:1]), lambda: items), x[i])

    return L.stack(L.repeat(tf.shape(x)[0], step, L.empty()))


@pytest.mark.parametrize("program", [reads_far_back, strides_by_two, looks_at_its_length, starts_over])
def test_loop_keeps_its_plain_form_where_the_conditions_fail(program):
    assert loops_in(assert_lowers(program, {"x": floats(40, 2)}, {"x": floats(2, 1)})) == 1


def test_list_of_known_length_that_only_passes_through_an_inner_loop():
    def program(x, n):
        return L.stack(
            L.repeat(n, lambda _, items: L.repeat(n, lambda _, held: held, items), L.push_back(L.empty(), x))
        )

    assert_lowers(program, {"x": floats(2), "n": ints(2)})


def test_switch_turns_it_off():
    assert loops_in(assert_lowers(rnn, {"x": floats(3, 1, 2)}, optimize_loops=False)) == 1


@pytest.mark.parametrize("length", [12, 96, 97])
def test_static_length(length):
    result = assert_lowers(rnn, {"x": floats(length, 1, 2)}, shapes={"x": [length, 1, 2]})
    details = LiteRunner(convert(result)).interpreter.get_output_details()
    assert details[0]["shape_signature"].tolist() == [length, 1, 2]


@pytest.mark.parametrize("short", ["read", "written"])
def test_chunk_that_runs_past_a_list_fails(short):
    def program(x, n):
        rows = L.from_tensor(x if short == "read" else tf.concat([x, x], 0))
        items = L.reserve(tf.shape(x)[0] * (2 if short == "read" else 1))
        return L.stack(L.repeat(n, lambda i, held: L.set_item(held, i, L.get_item(rows, i) @ WEIGHTS), items))

    feeds = [{"x": floats(40, 1, 2), "n": ints(n)} for n in (40, 41)]
    assert_fails_alike(program, *feeds, shapes={"x": [None, None, 2]})


def test_variable_that_the_loop_writes_is_read_in_each_step():
    weights = tf.Variable(WEIGHTS)

    def step(row):
        product = row @ weights
        weights.assign(weights * 0.9)
        return product

    function = tf.function(lambda x: {"y": tf.map_fn(step, x)}).get_concrete_function(tf.TensorSpec([None, 1, 2]))
    runner, x = LiteRunner(convert(tfrewrite.rewrite(function))), floats(40, 1, 2)
    assert_same(runner(x=x), function(tf.constant(x)))


@pytest.mark.slow
def test_masked_bidirectional_lstm():
    keras.utils.set_random_seed(0)
    tokens = keras.Input((None,), dtype="int32", name="x")
    embedded = keras.layers.Embedding(5, 3, mask_zero=True)(tokens)
    model = keras.Model(tokens, keras.layers.Bidirectional(keras.layers.LSTM(2, return_sequences=True))(embedded))
    result = tfrewrite.rewrite(model)
    runner = LiteRunner(convert(result))
    for length in LENGTHS:
        x = np.random.default_rng(length).integers(0, 5, (2, length), np.int32)
        assert_same(runner(x=x), {"output_0": model(x)})
    assert loops_in(result) == 2  # both directions share them


def test_zeros_are_not_folded_into_the_file():
    shape = [200, 500, 2]
    result = assert_lowers(rnn, {"x": floats(*shape)}, shapes={"x": shape})
    assert len(convert(result)) < 30_000
