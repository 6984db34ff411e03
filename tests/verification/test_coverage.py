"""Faults that hide where a plain random input does not go."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf

import tfrewrite
from tests.helpers import floats, ints, runtimes, trace
from tfrewrite.ir.feed import Feed
from tfrewrite.runtimes.runner import Runner
from tfrewrite.targets import tflite
from tfrewrite.verification.reference import Original


def counted(count, x):
    return tf.while_loop(lambda i, y: i < count, lambda i, y: (i + 1, tf.sin(y) + 1), (0, x))


def when(condition, x, error):
    return tf.cond(condition, lambda: x + error, lambda: x)


X, N = floats(2, 2), ints(1)
HIDDEN = {
    "flag off": (lambda e, x, is_training: when(~is_training, x, e), {"x": X, "is_training": True}),
    "flag on": (lambda e, x, is_training: when(is_training, x, e), {"x": X, "is_training": True}),
    "zero count": (lambda e, x, n: x + e * tf.cast(n < 1, "float32"), {"x": X, "n": N}),
    "magic number": (lambda e, x, n: when(tf.equal(n, 1234), x, e), {"x": X, "n": N}),
    "float threshold": (lambda e, x, t: tf.where(t > 50.0, x + e, x), {"x": X, "t": np.float32(0)}),
    "large data": (lambda e, x: when(tf.reduce_max(x) > 200.0, x, e), {"x": X}),
    "large size": (lambda e, x: when(tf.shape(x)[0] > 300, x, e), {"x": X}),
    "nested": (
        lambda e, x, a, n: tf.cond(a, lambda: x, lambda: when(tf.equal(n, 9), x, e)),
        {"x": X, "a": True, "n": N},
    ),
    "case": (
        lambda e, x, n: tf.switch_case(n, [lambda: x, lambda: -x, lambda: x * x, lambda: x + e]),
        {"x": X, "n": N},
    ),
    "time major": (lambda e, x: tf.scan(tf.add, x)[64:] + e, {"x": floats(2, 2, 2)}),
    "third chunk": (lambda e, x: tf.scan(tf.add, x)[128:] + e, {"x": X}),
    "last axis": (lambda e, x: tf.scan(tf.add, tf.transpose(x))[64:] + e, {"x": floats(2, 2, 2)}),
    "strided": (lambda e, x: tf.scan(tf.add, x[::10])[64:] + e, {"x": X}),
    "long count": (lambda e, x, n: x + e * tf.cast(counted(n, x)[0] // 64, "float32"), {"x": X, "n": N}),
    "empty batch": (lambda e, x: tf.reduce_sum(x) + 1 + e * tf.cast(1 - tf.sign(tf.shape(x)[0]), "float32"), {"x": X}),
    "mask": (lambda e, x: x + e * tf.cast(tf.equal(x, -7.0), "float32"), {"x": X}),
    "tiny": (lambda e, x: 1e-7 * (x + e), {"x": X}),
    "beside a mask": (lambda e, x: tf.where(x > -0.5, -1e9, x + e), {"x": X}),
}


@pytest.mark.parametrize("name", HIDDEN)
@pytest.mark.slow
def test_hidden_fault_is_found(name):
    program, feed = HIDDEN[name]
    original, wrong = (trace(lambda e=e, **inputs: program(e, **inputs), feed) for e in (0.0, 0.5))
    assert (
        tfrewrite.verify(
            original[0],
            tfrewrite.rewrite(*wrong, target="lists", optimize_loops=False, enable_dynamic_update_slice=False),
        ).status
        == "mismatch"
    )


def verified(program, feed, lowered=False, **options):
    return tfrewrite.check(*trace(program, feed, lowered=lowered), target="lists", verify=True, **options)


@pytest.mark.parametrize("lowered", [False, True])
def test_what_is_not_reached_is_reported(lowered):
    report = verified(
        lambda x, n: when(tf.reduce_sum(tf.sin(x) ** 2) < -1, counted(n, x)[1], 1), {"x": X, "n": N}, lowered
    )
    assert report.ok and report.verification["reached"] == 4
    (missed,) = report.verification["unreached"]
    assert missed.startswith("the true side of") and missed in report.warnings[0] and missed in str(report)


def test_input_that_makes_a_loop_endless_is_left_out():
    report = verified(lambda n: tf.while_loop(lambda k: k != 1, lambda k: ((k + 1) // 2,), (n,))[0], {"n": N})
    assert report.ok and report.verification["runs"] > 2


def test_silent_output_is_named_even_beside_a_good_one():
    report = verified(lambda x: (x, x * 0, x[:0], tf.sqrt(-1 - x * x)), {"x": X})
    assert report.ok and [each.split("always ")[1].split(".")[0] for each in report.warnings] == [
        "zero",
        "empty",
        "NaN",
    ]
    assert verified(lambda x: x * 0, {"x": X}).status == "incomplete"


def test_input_on_which_the_original_crashes_is_left_out(monkeypatch):
    runner = Runner("TensorFlow", runtimes.aborting_on_one_row, is_tensorflow=True)
    monkeypatch.setattr(Original, "in_tensorflow", lambda self, model, as_served=False: runner)
    report = verified(lambda x: x, {"x": X})
    assert report.ok and report.verification["runs"] >= 4


def report_with(load, monkeypatch):
    monkeypatch.setattr(tflite, "TARGET", replace(tflite.TARGET, runner=lambda _: Runner("LiteRT", load)))
    return tfrewrite.rewrite(*trace(lambda x: x + 0.0, {"x": X})).report


@pytest.mark.slow
def test_some_inputs_come_first_on_a_fresh_interpreter(monkeypatch):
    assert "as the first call: x [1,70]" in report_with(runtimes.wrong_when_first_call_is_long, monkeypatch).message


@pytest.mark.slow
def test_crash_is_a_mismatch_and_so_is_failing_on_an_empty_input(monkeypatch):
    assert "crashed" in report_with(runtimes.aborting_on_one_row, monkeypatch).message
    report = report_with(runtimes.failing_without_elements, monkeypatch)
    assert report.status == "mismatch" and "fails where the original answers" in report.message


def test_large_input_travels_as_a_file_and_a_changed_one_as_itself(tmp_path):
    x = floats(2048, 1024)
    stored = Feed("serve", {"x": x, "n": N}).stored_in(tmp_path)
    assert len(pickle.dumps(stored)) < 1000
    for feed, wanted in [(stored, x), (replace(stored, arrays={"x": stored.arrays["x"][1:]}), x[1:])]:
        np.testing.assert_array_equal(pickle.loads(pickle.dumps(feed)).arrays["x"], wanted)


@pytest.mark.slow
def test_fault_in_a_fixed_loop_over_a_large_input_is_found():
    def program(error):
        return trace(lambda x: tf.scan(tf.add, x)[-1] + error, {"x": floats(4, 2**19)}, {"x": [4, 2**19]})

    assert tfrewrite.rewrite(*program(0.0)).report.verification["runs"] > 2
    assert tfrewrite.verify(program(0.0)[0], tfrewrite.rewrite(*program(0.5))).status == "mismatch"


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.uint32])
def test_narrow_integers_are_aimed_at_a_branch_that_they_cannot_reach(dtype):
    def program(x):
        total = tf.cast(x, tf.float32)
        return when(tf.reduce_min(total) < -1000.0, total, 1)

    report = verified(program, {"x": np.ones((2, 2), dtype)})
    assert report.ok and report.verification["reached"] == 1
