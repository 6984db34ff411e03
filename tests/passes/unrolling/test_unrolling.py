import numpy as np
import pytest
import tensorflow as tf

import tfrewrite
from tests.helpers import assert_rewrites, assert_same, convert, ints, ops_in, run_saved_model, trace
from tests.helpers.command import save_program
from tests.helpers.devices import fixed, normal, program_of
from tfrewrite.passes.unrolling import unroller

W = normal(4, 12)


def gated(state, frame):
    gates = (state + frame) @ W
    return tf.sigmoid(gates[:, :4]) * state + tf.tanh(gates[:, 4:8]) * gates[:, 8:]


def assert_unrolls(program, *feeds, shapes=None, **options):
    graph_def, config = trace(program, feeds[0], shapes or fixed(feeds[0]))
    result = assert_rewrites(graph_def, config, feeds, unroll=True, **options)
    assert not [op for op in ops_in(result.graph_def) if op.endswith(("While", "If", "Case")) or op == "Unpack"]
    return result


def test_steps_share_their_weights_and_suit_a_gpu():
    def program(x):
        rows = tf.scan(gated, x, tf.ones([1, 4]))
        return rows, tf.scan(gated, rows, tf.ones([1, 4]), reverse=True)[-1], tf.add_n(tf.unstack(x, axis=2))

    program = program_of(convert(assert_unrolls(program, {"x": normal(12, 1, 4)})))
    names = {op.name for op in program.ops()}
    assert not names & {"WHILE", "UNPACK", "GATHER", "SLICE", "STRIDED_SLICE", "DYNAMIC_UPDATE_SLICE"}
    assert len({op.inputs[1] for op in program.ops() if op.name == "FULLY_CONNECTED"}) == 1


@pytest.mark.parametrize("writes_in_place", [True, False])
def test_batch_may_stay_unknown(writes_in_place):
    def program(x):
        return tf.scan(gated, x, tf.zeros_like(x[0]))

    feeds = [{"x": normal(3, batch, 4)} for batch in (2, 1, 5)]
    assert_unrolls(program, *feeds, shapes={"x": (3, None, 4)}, enable_dynamic_update_slice=writes_in_place)


def test_nested_loops_branches_and_no_steps():
    def program(x, n):
        def outer(i, y):
            y = tf.while_loop(lambda j, _: j < i, lambda j, y: (j + 1, y * 0.5 + x), (0, y))[1]
            y = tf.cond(i % 2 == 0, lambda: y + 1, lambda: tf.gather(y, [i, 0, 1, 2]))
            return i + 1, tf.cond(tf.reduce_sum(y) > 0, lambda: tf.math.log(tf.reduce_sum(y)) + y, lambda: -y)

        never = tf.while_loop(lambda i, _: i < 0, lambda i, y: (i + 1, -y), (0, x))[1]
        chosen = tf.switch_case(n, [lambda: x, lambda: x * 2, lambda: x - tf.cast(n, tf.float32)])
        return tf.while_loop(lambda i, _: i < 4, outer, (0, x))[1], never, chosen, tf.gather(x, n % 4)

    feeds = [{"x": normal(4) * 9 + shift, "n": ints(n)} for shift, n in ((-30, 0), (30, 1), (0, 2), (0, 7))]
    result = assert_unrolls(program, *feeds)
    assert all(op.inputs[1].shape for op in program_of(convert(result)).ops() if op.name == "GATHER")


def test_writes_of_a_variable_keep_their_order(tmp_path):
    root = tf.Module()
    root.total = tf.Variable(1.0)

    def program(x):
        def step(i, y):
            before = root.total.read_value()
            root.total.assign(before * 2 + x[i])
            return i + 1, y + before

        return tf.while_loop(lambda i, _: i < 3, step, (0, 0.0))[1]

    source, feeds = save_program(tmp_path / "in", program, root, x=[3]), [{"x": normal(3)}] * 2
    result = tfrewrite.rewrite(source, unroll=True, verify=False)
    result.save(tmp_path / "out")
    assert "While" not in [node.op for node in result._candidate.module.walk()]
    for got, wanted in zip(run_saved_model(tmp_path / "out", feeds), run_saved_model(source, feeds)):
        assert_same(got, wanted)


@pytest.mark.parametrize(
    ("program", "reason"),
    [
        (lambda x, n: tf.while_loop(lambda i, _: i < n, lambda i, y: (i + 1, -y), (0, x))[1], "only at run time"),
        (lambda x, n: tf.cond(n < 4, lambda: tf.gather(x, n), lambda: 0.0), "GatherV2 .* may fail"),
        (lambda x, n: tf.cond(n > 0, lambda: 8 // n, lambda: 0), "FloorDiv .* may fail"),
        (lambda x, n: tf.cond(n > 0, lambda: x + tf.random.normal([4]), lambda: x), "have an effect"),
        (lambda x, n: tf.cond(n > 0, lambda: x[:2], lambda: x), "no select can join"),
    ],
)
def test_refusal(program, reason):
    feed = {"x": normal(4), "n": ints(1)}
    with pytest.raises(tfrewrite.UnsupportedError, match=reason):
        tfrewrite.rewrite(*trace(program, feed, fixed(feed)), unroll=True, repair_ops=False)


@pytest.mark.parametrize("step", [tf.sin, tf.identity])
def test_limit_ends_a_loop_without_end(step, monkeypatch):
    def program(x):
        return tf.while_loop(lambda _: True, lambda y: [step(y)], [x])[0]

    monkeypatch.setattr(unroller, "MAX_OPS", 50)
    with pytest.raises(tfrewrite.ModelError, match="limit of 50 ops"):
        tfrewrite.rewrite(*trace(program, {"x": np.float32(1)}), unroll=True)


def test_branch_on_float_arithmetic_of_fixed_sizes_is_decided():
    def program(x):
        side = tf.cast(tf.math.ceil(tf.shape(x)[1] / 2) * 2, tf.int32)
        return tf.cond(side != tf.shape(x)[1], lambda: tf.image.resize(x, [side, side]), lambda: x) * 2

    for size in (3, 4):
        assert_unrolls(program, {"x": normal(1, size, size, 2)})
