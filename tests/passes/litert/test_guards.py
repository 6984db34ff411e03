"""Where guards stand, and where they do not. `test_whole_range.py` holds what they compute."""

import numpy as np
import pytest
import tensorflow as tf

import tfrewrite
from tests.helpers import LiteRunner, assert_rewrites, assert_same, convert, floats, ints, trace
from tests.helpers.devices import op_names
from tests.helpers.repairs import f32, notes_of

W = floats(4, 4)
X = {"x": floats(2, 4)}


def guarded(program, feed=X, **options):
    repairs = notes_of(*trace(program, feed, {"x": [None, 4]}), **options).repairs
    return sorted(each.op for each in repairs if (each.rule or "").startswith(("approximations", "special_values")))


def by_hand_softmax(x):
    powers = tf.exp(x - tf.reduce_max(x, -1, keepdims=True))
    return powers / tf.reduce_sum(powers, -1, keepdims=True)


def cell(x):
    def step(state, row):
        gate = tf.sigmoid(row[None] @ W + state @ W)
        return gate * state + (1 - gate) * tf.tanh(state @ W)

    return tf.scan(step, x, x[:1])


@pytest.mark.parametrize(
    "program, wanted",
    [
        (lambda x: tf.nn.silu(x @ W) @ W, []),
        (lambda x: by_hand_softmax(x @ W) @ W, []),
        (lambda x: tf.sigmoid(tf.nn.relu(x @ W) @ W), []),
        (lambda x: tf.sin(30 * (tf.tanh(x @ W) @ W)) @ W, []),
        (lambda x: tf.clip_by_value(x, 0, 255) @ W, []),
        (lambda x: (tf.maximum(x, 0), tf.math.l2_normalize(x, -1), tf.sqrt(tf.sigmoid(tf.tanh(x)))), []),
        (cell, []),
        (lambda x: tf.sigmoid(x @ W + tf.tanh(x @ W) @ W), []),
        (lambda x: tf.math.log(tf.cast(tf.shape(x), tf.float32)), []),
        (lambda x: tf.sigmoid(x @ W), ["Sigmoid"]),
        (lambda x: tf.math.log(x) @ W @ W, ["Log"]),
        (lambda x: tf.sin(x @ W) @ W, ["Sin"]),
        (lambda x: tf.sin(tf.cast(tf.shape(x), tf.float32)), ["Sin"]),
        (lambda x: tf.exp(tf.tanh(x @ W) @ W), ["Exp"]),
        (lambda x: tf.where(tf.math.is_nan(tf.exp(x @ W)), 0.0, x @ W) @ W, ["Exp"]),
        (lambda x: tf.sin(tf.while_loop(lambda y: y < x[0, 0], lambda y: [y + 1], [0.0])[0]), ["Sin"]),
    ],
)
def test_guards_stand_only_where_they_may_be_needed(program, wanted):
    assert guarded(program) == wanted


def test_integer_model_has_none_and_micro_none_for_xnnpack():
    def program(x):
        return tf.sin(x), tf.maximum(x, x[::-1]), tf.math.log1p(x)

    assert guarded(program) == ["Maximum", "Sin"]
    assert guarded(program, target="micro") == ["Maximum"]
    assert not notes_of(*trace(program, X), quantize="int8", calibration_inputs="clips.npz").repairs


@pytest.mark.slow
def test_infinite_constants_stay_infinite():
    def program(x):
        is_positive, table = x > 0, np.triu(np.full((4, 4), -np.inf, "f"), 1)
        pooled = tf.reduce_max(tf.where(is_positive, x, -np.inf), 1)
        return (
            (pooled, tf.where(tf.math.is_finite(pooled), pooled, 0), tf.equal(pooled, -np.inf)),
            (x[:, None] + table, x + tf.math.log(f32(0, 1, 2, 0)), tf.constant(np.inf)),
            (tf.fill(tf.shape(x), np.inf), tf.pad(x, [[1, 0], [0, 0]], constant_values=-np.inf)),
            tf.cast(tf.where(is_positive, tf.cast(x, tf.float16), np.float16(np.inf)), tf.float32),
            tf.scan(tf.maximum, x[:, 0], -np.inf),
            tf.cond(x[0, 0] > 0, lambda: x[0, 0], lambda: tf.constant(-np.inf)),
            tf.function(lambda y, low: tf.maximum(y, low))(x, tf.constant(-np.inf)),
        )

    feeds = [{"x": f32([1, -2, 3, 0], [-1, -2, -3, -4])}, {"x": np.full((1, 4), -np.inf, "f")}]
    for options in ({}, {"enable_dynamic_update_slice": False}):
        assert_rewrites(*trace(program, feeds[0], {"x": [None, 4]}), feeds, **options)


def test_infinite_variable_stays_infinite(tmp_path):
    model = tf.Module()
    model.moves = tf.Variable([[0, -np.inf], [-np.inf, -1]])

    def best_paths(x):
        return {"y": tf.foldl(lambda best, row: tf.reduce_max(best[:, None] + model.moves, 0) + row, x, x[0])}

    tf.saved_model.save(
        model, tmp_path, tf.function(best_paths).get_concrete_function(tf.TensorSpec([None, 2], name="x"))
    )
    answer = LiteRunner(convert(tfrewrite.rewrite(tmp_path)))(x=f32([1e38, -np.inf]))
    assert_same(answer, {"y": f32(2e38, -np.inf)})


def test_mask_of_attention_costs_nothing():
    def program(x, mask):
        return tf.nn.softmax(x @ W + tf.where(mask > 0, 0.0, -np.inf)) @ W

    feed = {**X, "mask": ints([1, 0, 1, 1])}
    assert "BITCAST" not in op_names(convert(assert_rewrites(*trace(program, feed), [feed])))


@pytest.mark.slow
def test_largest_float_is_no_infinity_to_the_verifier():
    def masked(low):
        return trace(lambda x: tf.where(x > 0, x, low), X)

    assert tfrewrite.rewrite(*masked(-np.inf)).report.ok
    assert tfrewrite.verify(masked(-np.inf)[0], tfrewrite.rewrite(*masked(tf.float32.min))).status == "mismatch"


def test_micro_keeps_infinity_and_small_values():
    def program(x):
        return tf.where(x > 0, x, -np.inf), tf.math.expm1(x * 1e-9), tf.math.log1p(x * 1e-9), tf.math.is_inf(1 / x)

    result = tfrewrite.rewrite(*trace(program, X, {"x": [2, 4]}), target="micro")
    assert result.report.ok and len(result.report.verification["runtimes"]) == 2


def test_guards_hold_with_constants_in_float16(tmp_path):
    def program(x, ms):
        return tf.math.log(x), tf.sqrt(x), tf.sin(x), tf.cast(ms // 86_400_000, tf.float32)

    feed = {"x": f32(3, 7e4, 1.7672256e9), "ms": np.int64([1767225599999])}
    tfrewrite.rewrite(*trace(program, feed), quantize="float16", verify=False).save(tmp_path / "m.tflite")
    answers = LiteRunner((tmp_path / "m.tflite").read_bytes())(**feed)
    for name, wanted in zip(sorted(answers), program(*map(tf.constant, feed.values())), strict=True):
        np.testing.assert_allclose(answers[name], wanted, rtol=1e-6, atol=2e-3)
