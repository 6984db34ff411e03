"""Batched steps, carried rows, settled batches and merged loops."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import assert_fails_alike, assert_lowers, floats, ints, ops_in
from tests.helpers import lists as L
from tests.helpers.repairs import examples
from tfrewrite.passes.loops import chunks, independent_trips

SQUARE, TABLE = floats(3, 3) / 2, floats(5, 3)
LENGTHS = [1, 3, 4, 5, 9]


@pytest.fixture(autouse=True)
def short_chunks(monkeypatch):
    monkeypatch.setattr(chunks, "MIN_CHUNK", 4)
    monkeypatch.setattr(independent_trips, "BLOCK_ELEMENTS", 1)


def lowered(program, feeds, shapes, **options):
    """The ops of the result. TensorFlow would compile XlaDynamicUpdateSlice anew for each shape."""
    result = assert_lowers(program, *feeds, shapes=shapes, enable_dynamic_update_slice=False, **options)
    ops = ops_in(result.graph_def)
    ops["loops"] = ops["While"] + ops["StatelessWhile"]
    return ops


ROW_OPS = [  # each takes a [3, 3] row and the step, and gives another
    lambda row, i: tf.tanh(row) * tf.cast(i, tf.float32),
    lambda row, i: row - tf.reduce_mean(row),
    lambda row, i: row * tf.reduce_max(row, -1),
    lambda row, i: row + tf.reduce_sum(row, 1, keepdims=True),
    lambda row, i: tf.nn.bias_add(row @ SQUARE, SQUARE[0]),
    lambda row, i: tf.matmul(SQUARE, row, transpose_b=True),
    lambda row, i: tf.matmul(row, SQUARE, transpose_a=True, transpose_b=True),
    lambda row, i: tf.matmul(row, row, transpose_a=True) / 4,
    lambda row, i: row + tf.linalg.matvec(SQUARE, row[1]),
    lambda row, i: tf.nn.softmax(tf.transpose(row)),
    lambda row, i: tf.concat([row[:, 1:], row[..., None, 0]], -1),
    lambda row, i: tf.stack([row[0], row[-1], row[1]], -1),
    lambda row, i: tf.where(row[0] > 0, row, SQUARE),
    lambda row, i: tf.gather(TABLE, tf.argmax(row, 0, tf.int32) + i % 3),
    lambda row, i: tf.reshape(tf.reshape(row, [-1])[::-1], [3, -1]),
    lambda row, i: row[0, 0] * SQUARE,
]


def mapped(change, x, backward=False):
    rows, count = L.from_tensor(x), tf.shape(x)[0]

    def step(i, items):
        return i + (-1 if backward else 1), L.set_item(items, i, change(L.get_item(rows, i), i))

    start = (count - 1 if backward else 0, L.reserve(count))
    return L.stack(tf.while_loop(lambda i, _: i >= 0 if backward else i < count, step, start)[1], [3, 3])


@pytest.mark.parametrize("backward", [False, True])
def test_every_op_is_batched(backward):
    def program(x):
        return mapped(lambda row, i: sum(op(row, i) * (n + 1) / 16 for n, op in enumerate(ROW_OPS)), x, backward)

    assert lowered(program, [{"x": floats(n, 3, 3)} for n in (*LENGTHS, 0)], {"x": [None, 3, 3]})["loops"] == 1


@examples(3)
@given(st.lists(st.sampled_from(ROW_OPS), min_size=2, max_size=5), st.sampled_from([None, 9, 11]))
def test_random_chains_of_batched_ops(chain, length):
    def change(row, i):
        for op in chain:
            row = op(row, i)
        return row

    feeds = [{"x": floats(n, 3, 3)} for n in ([length] if length else LENGTHS)]
    assert lowered(lambda x: mapped(change, x), feeds, {"x": [length, 3, 3]}, atol=1e-4)["loops"] == 1


def test_rows_of_open_size_are_batched():
    feeds = [{"x": floats(n, 1 + n % 3, 3)} for n in LENGTHS]
    assert lowered(lambda x: tf.map_fn(lambda row: row @ SQUARE + 1, x), feeds, {"x": [None, None, 3]})["loops"] == 1


def test_appended_rows_are_batched():
    def program(x):
        def step(i, lists):
            return L.push_back(lists[0], x[i] * 2), L.set_item(lists[1], i + 2, x[i], grow=True)

        return [L.stack(each) for each in L.repeat(tf.shape(x)[0], step, (L.from_tensor(x[:1]), L.reserve(0, [2])))]

    assert lowered(program, [{"x": floats(n, 2)} for n in LENGTHS], {"x": [None, 2]})["loops"] == 1


def test_steps_that_need_much_memory_stay_apart():
    def program(x):
        return tf.map_fn(lambda row: tf.reduce_sum(row[:, None] * row, 0), x)

    assert lowered(program, [{"x": floats(5, 3)}], None)["loops"] == 2


def recurrence(x, ages, step=1, grow=False):
    """Row `i` comes from the rows that many steps back. An age of 0 or less is a row that is yet to be written."""
    count, lead, trail = tf.shape(x)[0], max(ages), -min(*ages, 0)

    def body(i, items):
        row = tf.tanh(x[i] + sum(L.get_item(items, i - age * step) / (age + 4) for age in ages))
        return i + step, L.set_item(items, i, row, grow)

    start = (lead if step > 0 else count - 1 - lead, L.from_tensor(x[:lead] if grow else x, x.shape[1:]))
    return L.stack(tf.while_loop(lambda i, _: i < count - trail if step > 0 else i >= trail, body, start)[1])


@pytest.mark.slow
def test_near_rows_are_carried():
    def program(x):
        kinds = [((1, 2),), ((3,), -1), ((-1, 0, 2),), ((1, 2), 1, True)]
        return [recurrence(x, *kind) for kind in kinds]

    assert lowered(program, [{"x": floats(n, 2)} for n in (0, 1, 2, 3, 6, 7, 8, 14)], {"x": [None, 2]})["loops"] == 8


@pytest.mark.parametrize(("length", "feeds"), [(None, (0, 1, 2, 3, 6, 7, 11, 12, 13, 25, 70)), (46, (46,))])
def test_light_steps_with_wide_rows_are_nested_twice(length, feeds, monkeypatch):
    def program(x):
        return recurrence(x, (1, 2)), recurrence(x, (-1, 1))

    monkeypatch.setattr(chunks, "LONG_CHUNK", 10)
    assert lowered(program, [{"x": floats(n, 16)} for n in feeds], {"x": [length, 16]})["loops"] == 6


def test_read_before_the_first_row_fails():
    def program(x, n):
        def step(i, items):
            return i + 1, L.set_item(items, i, L.get_item(items, i - 2) + 1)

        return L.stack(tf.while_loop(lambda i, _: i < 6, step, (n, L.from_tensor(x, [2])))[1])

    good, early, short = ({"x": floats(rows, 2), "n": ints(n)} for rows, n in [(6, 2), (6, 1), (5, 2)])
    assert_fails_alike(program, good, early, short, shapes={"x": [None, 2]}, enable_dynamic_update_slice=False)


def with_state(x, state, cell):
    rows = L.from_tensor(x, [-1, 3])

    def step(i, held):
        new = cell(L.get_item(rows, i, [-1, 3]), held[0])
        return new, L.set_item(held[1], i, new)

    last, items = L.repeat(tf.shape(x)[0], step, (state, L.reserve(tf.shape(x)[0], [-1, 3])))
    return last, tf.cond(tf.shape(x)[0] > 0, lambda: L.stack(items, [-1, 3]), lambda: x)


OPEN_BATCHES = {"x": [None, None, 3], "state": [None, 3]}


def batches(*sizes):
    return [{"x": floats(steps, batch, 3), "state": floats(members, 3)} for steps, batch, members in sizes]


def gated(row, state):
    return tf.tanh(row @ SQUARE + state) * tf.sigmoid(state @ SQUARE)[:, :1]


def test_state_and_sequence_get_one_batch():
    feeds = batches((5, 2, 2), (3, 1, 3), (9, 2, 1), (0, 2, 3), (0, 2, 1), (1, 1, 1))
    assert not lowered(lambda x, state: with_state(x, state, gated), feeds, OPEN_BATCHES)["Prod"]  # of padded rows


def test_batches_that_do_not_broadcast_fail():
    feeds = batches((2, 2, 2), (2, 3, 2), (2, 2, 3))
    assert_fails_alike(
        lambda x, state: with_state(x, state, gated), *feeds, shapes=OPEN_BATCHES, enable_dynamic_update_slice=False
    )


@pytest.mark.parametrize("cell", [lambda row, s: row + tf.reduce_sum(s, 0) + s, lambda row, s: s * 2 + 0 * row[:1]])
def test_cell_that_looks_across_the_batch_keeps_its_batches(cell):
    assert lowered(lambda x, state: with_state(x, state, cell), batches((1, 3, 1), (2, 2, 2)), OPEN_BATCHES)["Prod"]


@pytest.mark.slow
def test_only_loops_that_count_alike_and_stand_apart_are_merged():
    def scan(x, count, scale):
        def step(i, held):
            state = tf.tanh(held[0] * scale + x[i])
            return state, L.set_item(held[1], i, state)

        return L.stack(L.repeat(count, step, (tf.zeros([2]), L.reserve(count, [2])))[1])

    def program(x, n):
        count = tf.shape(x)[0]
        first = scan(x, count, 0.5)
        return scan(first, count, 0.7), scan(x, n, 0.9), scan(x * 2, count, -0.5)

    feeds = [{"x": floats(length, 2), "n": ints(length // 2)} for length in (0, *LENGTHS)]
    assert lowered(program, feeds, {"x": [None, 2]})["loops"] == 2 * 3


def test_negative_index_still_counts_from_the_end():
    def program(x):
        return L.stack(L.repeat(tf.shape(x)[0], lambda i, items: L.push_back(items, x[i - 1] + x[i, :]), L.empty([2])))

    lowered(program, [{"x": np.arange(10, dtype=np.float32).reshape(5, 2)}], {"x": [None, 2]})
