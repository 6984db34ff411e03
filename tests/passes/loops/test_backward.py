"""The loops of gradients, and loops that only look like them."""

import keras
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import tfrewrite
from tests.helpers import LiteRunner, assert_fails_alike, assert_lowers, assert_same, convert, floats, ints, ops_in
from tests.helpers import lists as L
from tests.helpers.passes import module_of, ops_of, run
from tests.helpers.repairs import examples
from tfrewrite.passes.loops import chunks
from tfrewrite.passes.loops.backward import trim_backward_steps
from tfrewrite.passes.loops.tapes import replay_tapes

SQUARE = floats(3, 3) / 2
FEEDS = [{"x": floats(length, batch, 3)} for length, batch in ((1, 1), (2, 3), (3, 1), (4, 2), (9, 2))]
CELLS = [  # each takes the state, the step, and the sequence as a tensor and as a list
    lambda h, i, x, rows: tf.tanh(h @ SQUARE + L.get_item(rows, i)),
    lambda h, i, x, rows: h * tf.sigmoid(x[i]),
    lambda h, i, x, rows: h + x[i - 1],
    lambda h, i, x, rows: h + L.get_item(rows, i // 2),
    lambda h, i, x, rows: h - tf.reduce_mean(h, 0, keepdims=True) * tf.cast(i, tf.float32),
    lambda h, i, x, rows: h * x[0, 0] + tf.reduce_mean(h),
]


@pytest.fixture(autouse=True)
def short_chunks(monkeypatch):
    monkeypatch.setattr(chunks, "MIN_CHUNK", 2)


def saliency(cells, first=0, direction=1):
    def program(x):
        def step(i, h, states):
            for cell in cells:
                h = cell(h, i, x, rows)
            return i + direction, h, L.set_item(states, i, h)

        with tf.GradientTape() as tape:
            tape.watch(x)
            rows, count = L.from_tensor(x, [-1, 3]), tf.shape(x)[0]
            start = (first if direction > 0 else count - 1, tf.ones(tf.shape(x)[1:]), L.reserve(count, [-1, 3]))
            _, last, states = tf.while_loop(lambda i, *_: (i < count) & (i >= first), step, start)
            loss = tf.reduce_sum(tf.sin(L.stack(states, tf.shape(x)[1:]))) + tf.reduce_sum(last)
        return tape.gradient(loss, x)

    return program


def assert_right(program, *feeds):
    options = {"shapes": {"x": [None, None, 3]}, "enable_dynamic_update_slice": False, "rtol": 1e-4, "atol": 1e-4}
    return ops_in(assert_lowers(program, *(feeds or FEEDS), **options).graph_def)


@examples(4)
@given(st.lists(st.sampled_from(CELLS), min_size=1, max_size=2), st.integers(0, 1), st.sampled_from([1, -1]))
@pytest.mark.slow
def test_random_gradients(cells, first, direction):
    assert_right(saliency([CELLS[0], *cells], first, direction))


@pytest.mark.parametrize("cell", CELLS[:2])
def test_backward_loop_writes_one_row_and_is_nested(cell):
    module = module_of(saliency([cell]), x=[None, None, 3])
    assert run(module, replay_tapes, trim_backward_steps) == [True, True]
    assert not {"TensorListPopBack", "StridedSliceGrad", "BroadcastGradientArgs"}.intersection(ops_of(module))
    ops = assert_right(saliency([cell]), *FEEDS, {"x": floats(0, 2, 3)})
    assert ops["While"] + ops["StatelessWhile"] == 4


@pytest.mark.slow
def test_index_that_wraps_around_keeps_its_slice():
    assert_right(saliency([CELLS[2]]))


@pytest.mark.slow
def test_lstm_does_not_tape_its_weights():
    layer = keras.layers.LSTM(2, return_sequences=True)
    layer.build((None, None, 3))

    @tf.function(autograph=False)
    def gradients(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            loss = tf.reduce_sum(tf.square(layer(x)))
        return dict(zip("xwub", tape.gradient(loss, [x, *layer.trainable_variables])))

    function = gradients.get_concrete_function(tf.TensorSpec([None, None, 3]))
    result = tfrewrite.rewrite(function)
    runner = LiteRunner(convert(result))
    for x in (floats(1, 1, 3), floats(2, 7, 3)):
        assert_same(runner(x=x), function(tf.constant(x)), rtol=1e-4)
    plain = tfrewrite.rewrite(function, optimize_loops=False)
    assert ops_in(result.graph_def)["Fill"] < ops_in(plain.graph_def)["Fill"]


def test_variable_that_the_forward_loop_changes_stays_on_its_tape():
    scale = tf.Variable(1.0)

    @tf.function(autograph=False)
    def program(x):
        def step(_, h):
            scale.assign_add(1.0)
            return h * scale

        scale.assign(1.0)
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = L.repeat(tf.shape(x)[0], step, x)
        return {"y": tape.gradient(y, x)}

    runner = LiteRunner(convert(tfrewrite.rewrite(program.get_concrete_function(tf.TensorSpec([None])))))
    assert runner(x=floats(3))["y"].tolist() == [24, 24, 24]


def test_variable_is_read_between_the_assignments_around_the_forward_loop():
    scale = tf.Variable(1.0)

    @tf.function(autograph=False)
    def program(x):
        scale.assign(2.0)
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = L.repeat(tf.shape(x)[0], lambda _, h: h * scale, x)
        scale.assign(5.0)
        return {"y": tape.gradient(y, x)}

    runner = LiteRunner(convert(tfrewrite.rewrite(program.get_concrete_function(tf.TensorSpec([None])))))
    assert [runner(x=floats(3))["y"].tolist() for _ in range(2)] == [[8, 8, 8]] * 2


def test_loop_that_may_pop_more_than_was_pushed_still_fails():
    def program(x, extra):
        def push(i, items):
            return i + 1, L.push_back(items, tf.cast(i, tf.float32))

        def pop(_, state):
            items, item = L.pop_back(state[0], [])
            return items, state[1] * 2 + item

        count, items = tf.while_loop(lambda i, _: i < tf.shape(x)[0], push, (0, L.empty([])))
        return L.repeat(count + extra, pop, (items, 0.0))[1]

    assert_fails_alike(program, {"x": floats(3), "extra": ints(-1)}, {"x": floats(3), "extra": ints(1)})
