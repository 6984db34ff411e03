import re
from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf

import tfrewrite
from tests.helpers import TESTDATA, floats, trace
from tests.helpers.command import assert_refused, run_cli, run_json, save_program
from tfrewrite.driver import passes
from tfrewrite.runtimes import litert_runner
from tfrewrite.targets import tflite

INTS = tf.TensorSpec([None], tf.int32)


def graph_of(program):
    return trace(program, {"x": floats(2, 2)})[0]


BREAKS = {
    "value": (lambda x: x + 1e-2, "is "),
    "shape": (lambda x: x[None], "has shape [1,2,3], not [2,3]"),
    "type": (lambda x: tf.cast(x, tf.float64), "is float64, not float32"),
    "nan": (lambda x: x + 0 * tf.sqrt(x), "is nan"),
    "infinity": (lambda x: tf.where(x > 1, np.inf, x), "is inf"),
    "only_at_size_one": (lambda x: x + tf.cast(tf.size(x) == 1, tf.float32), "x [1,1]"),
    "only_above_one": (lambda x: x[::-1], "x ["),
    "only_in_long_loops": (lambda x: x[:, :64], "x [1,70]"),
    "failure": (lambda x: tf.reshape(x, [2, 3]), "fails where the original answers"),
}


@pytest.mark.parametrize("name", BREAKS)
def test_broken_result_is_caught(name):
    program, phrase = BREAKS[name]
    report = tfrewrite.verify(graph_of(lambda x: x * 1.0), tfrewrite.rewrite(graph_of(program), target="lists"))
    assert (report.ok, report.status, report.exit_code) == (False, "mismatch", 3)
    assert phrase in report.message


@pytest.mark.parametrize("name", ["out.tflite", "out.pb", "out"])
@pytest.mark.slow
def test_mismatch_writes_nothing(tmp_path, monkeypatch, name):
    def rewrite_wrongly(*args, rewrite=passes.rewrite):
        module = rewrite(*args)
        for node in module.walk():
            node.op = "Sub" if node.op == "AddV2" and node.outputs[0].dtype == tf.float32 else node.op
        return module

    monkeypatch.setattr(passes, "rewrite", rewrite_wrongly)
    code, report = run_json(TESTDATA / "running_sum.pbtxt", f"--output={tmp_path / name}")
    assert (code, report["status"], list(tmp_path.iterdir())) == (3, "mismatch", [])
    assert report["verification"]["max_abs_error"] > 0.1 and "x" in report["verification"]["worst"]["inputs"]
    with pytest.raises(tfrewrite.MismatchError):
        tfrewrite.rewrite(TESTDATA / "running_sum.pbtxt").save(tmp_path / name)


@pytest.mark.slow
def test_state_that_leaks_between_calls_is_caught(tmp_path):
    np.savez(tmp_path / "one.npz", x=floats(1, 5, 3))
    code, report = run_json(TESTDATA / "keras2_lstm", "--keep_lstm_fusion", f"--verify_inputs={tmp_path / 'one.npz'}")
    worst = report["verification"]["worst"]
    assert (code, worst["runtime"], worst["run"]) == (3, "LiteRT", report["verification"]["runs"])


@pytest.mark.slow
def test_wrong_conversion_is_caught(tmp_path):
    model = save_program(tmp_path / "m", lambda x: tf.nn.softplus(x), x=[None])
    np.savez(tmp_path / "large.npz", x=np.array([100.0, 1.0]))
    code, report = run_json("--check", model, f"--verify_inputs={tmp_path / 'large.npz'}")
    assert code == 3 and "large.npz" in report["message"] and "not 100" in report["message"]


@pytest.mark.slow
def test_tolerance_can_be_set():
    original, result = graph_of(lambda x: x * 1.0), tfrewrite.rewrite(graph_of(lambda x: x * 1.1), target="lists")
    settings = {}, {"rtol": 0.2}, {"atol": 20}, {"atol": 5}
    real = {"verify_inputs": {"x": [[100, 1]]}, "generate_inputs": False}
    verdicts = [tfrewrite.verify(original, result, **real, **each).ok for each in settings]
    assert verdicts == [False, True, True, False]


@pytest.mark.slow
def test_every_signature_is_run_and_state_carries_over(tmp_path):
    def save(folder, step):
        root = tf.Module()
        root.total = tf.Variable(0.0)
        add = tf.function(lambda x: {"y": root.total.assign_add(tf.reduce_sum(x))}, autograph=False)
        read = tf.function(lambda x: {"y": root.total * step + x}, autograph=False)
        spec = tf.TensorSpec([None])
        signatures = {"add": add.get_concrete_function(spec), "read": read.get_concrete_function(spec)}
        tf.saved_model.save(root, str(folder), signatures)
        return folder

    model = save(tmp_path / "m", 1.0)
    report = tfrewrite.verify(model, tfrewrite.rewrite(model))
    assert report.ok and report.verification["runtimes"] == ["TensorFlow", "LiteRT", "CompiledModel"]
    assert "of 'read'" in tfrewrite.verify(model, tfrewrite.rewrite(save(tmp_path / "other", 2.0))).message


SUITED = {
    "embedding ids": (lambda ids: tf.gather(floats(3, 2), ids), {"ids": tf.TensorSpec([None, None], tf.int64)}),
    "ids as floats": (lambda ids: tf.gather(floats(3, 2), tf.cast(ids, tf.int32)), {"ids": [None, None]}),
    "lengths": (lambda x, n: tf.reverse_sequence(x, n, 1, 0), {"x": [None, None, 2], "n": INTS}),
    "parts": (lambda x, n: tf.repeat(tf.cast(n, tf.float32), n) + x[:, 0], {"x": [None, None], "n": INTS}),
    "shared": (lambda a, b: tf.matmul(a, b), {"a": [None, None], "b": [None, None]}),
    "channels": (lambda x: tf.nn.conv2d(x, floats(9, 9, 5, 2), 1, "VALID"), {"x": [None] * 4}),
    "unknown rank": (lambda x: tf.transpose(x, [2, 1, 0]), {"x": None}),
    "positive": (lambda x: tf.math.log(x), {"x": [None, 4]}),
    "fixed batch": (lambda x: tf.reshape(x, [11, 13]), {"x": [None, None]}),
    "multiple": (lambda x: tf.reshape(x, [-1, 37]), {"x": [None]}),
    "joined": (lambda x: tf.concat([x, floats(1, 17, 19)], 0), {"x": [None] * 3}),
    "transposed": (lambda x: tf.nn.conv2d_transpose(x, floats(3, 3, 1, 2), [5, 22, 18, 1], 2), {"x": [None] * 4}),
    "frames": (lambda x: tf.signal.frame(x, 400, 160), {"x": [None]}),
    "receptive field": (
        lambda x: (
            tf.reduce_sum(
                tf.nn.conv1d(tf.nn.conv1d(x[..., None], floats(40, 1, 2), 20, "VALID"), floats(9, 2, 1), 1, "VALID"), 1
            )
            + 1
        ),
        {"x": [None, None]},
    ),
    "numerals": (lambda x: tf.strings.to_number(x), {"x": tf.TensorSpec([None], tf.string)}),
}


@pytest.mark.parametrize("name", SUITED)
def test_generated_inputs_suit_the_graph(tmp_path, name):
    program, specs = SUITED[name]
    code, report = run_json(save_program(tmp_path / "m", program, **specs), "--target=lists", "--verify")
    assert code == 0 and all("only one size" in warning for warning in report["warnings"]), report
    assert report["verification"]["runs"] >= 4


@pytest.mark.slow
def test_inputs_are_seeded():
    first, second = (run_json(TESTDATA / "frozen_gru.pb", "--verify")[1]["verification"] for _ in range(2))
    assert first == second and first["max_abs_error"] > 0


@pytest.mark.slow
def test_original_that_rejects_everything_is_incomplete_until_inputs_are_given(tmp_path):
    model = save_program(tmp_path / "m", lambda x: tf.gather([1.0], tf.cast(x[0] != 0.123, tf.int32)), x=[None])
    code, report = run_json(model, f"--output={tmp_path / 'm.tflite'}")
    assert (code, report["status"]) == (1, "incomplete") and "rejects every input" in report["message"]
    assert "--noverify" in report["warnings"][-1]
    code, report = run_json(model, f"--output={tmp_path / 'out'}")
    assert code == 0 and report["warnings"][0].startswith("The result is not verified: the original rejects")
    np.savez(tmp_path / "good.npz", x=np.float32([0.123]))
    np.savez(tmp_path / "bad.npz", x=floats(3))
    code, report = run_json(model, *(f"--verify_inputs={tmp_path / name}.npz" for name in ("bad", "good")))
    assert code == 0 and "bad.npz" in report["warnings"][0]


def test_amplified_rounding_is_incomplete():
    def chaos(step):
        return graph_of(
            lambda x: tf.while_loop(lambda i, y: i < 60, lambda i, y: (i + 1, step(y)), (0, tf.sigmoid(x)))[1]
        )

    same_in_exact_arithmetic = tfrewrite.rewrite(chaos(lambda y: 3.9 * y - 3.9 * y * y), target="lists")
    report = tfrewrite.verify(chaos(lambda y: 3.9 * y * (1 - y)), same_in_exact_arithmetic)
    assert report.status == "incomplete" and "amplifies rounding" in report.message


def test_nan_and_infinity_in_the_same_places_agree_and_empty_outputs_are_read():
    graph_def = graph_of(lambda x: (tf.reverse(x, [0]), tf.where(x > 1e9)))
    feeds = [{"x": [[np.nan, -np.inf, 1]]}, {"x": [[0, 1]]}]
    assert tfrewrite.verify(graph_def, tfrewrite.rewrite(graph_def), verify_inputs=feeds).ok


def test_nothing_but_nan_verifies_nothing():
    graph_def = graph_of(lambda x: tf.sqrt(-1 - x * x))
    assert tfrewrite.check(graph_def, target="lists", verify=True).status == "incomplete"


@pytest.mark.slow
def test_cut_graph_is_held_against_the_whole(tmp_path):
    graph_def = graph_of(lambda x: tf.scan(tf.add, tf.unstack(x, 2, name="halves")[1]))
    config = tfrewrite.GraphImportConfig.from_flags(input_arrays="halves:1", output_arrays="Identity")
    assert tfrewrite.rewrite(graph_def, config, verify=True).report.ok


def test_inputs_over_the_limit_are_not_generated():
    graph_def = trace(lambda x: x + 1, {"x": floats(2, 2)}, {"x": [10**6, 10**6]})[0]
    assert "256 MiB" in tfrewrite.check(graph_def, target="lists", verify=True).message


@pytest.mark.parametrize(
    ("write", "phrase"),
    [
        (lambda file: None, "No such file"),
        (lambda file: file.write_text("x,1,2"), "no .npz file"),
        (lambda file: np.savez(file, floats(2, 2)), "it holds arr_0, and the model's inputs are x"),
        (lambda file: np.savez(file, x=floats(2)), "'x' has shape [2], and the model takes [?,?]"),
        (lambda file: np.savez(file, x=[["a"]]), "takes float32"),
        (lambda file: np.savez(file, x=np.array([[{}]])), "Python objects"),
    ],
)
def test_bad_inputs_file(tmp_path, write, phrase):
    write(tmp_path / "in.npz")
    outcome = run_cli(
        TESTDATA / "running_sum.pbtxt", f"--verify_inputs={tmp_path / 'in.npz'}", f"--output={tmp_path / 'o'}"
    )
    assert_refused(outcome, phrase)
    assert not (tmp_path / "o").exists()


@pytest.mark.slow
def test_report_says_when_nothing_was_verified():
    assert "not verified" in run_cli(TESTDATA / "running_sum.pbtxt", "--noverify").out
    assert "verified: " in (out := run_cli(TESTDATA / "running_sum.pbtxt").out) and "not verified" not in out


@pytest.mark.slow
def test_failing_inputs_are_saved_and_show_the_mismatch_again(tmp_path):
    original, result = graph_of(lambda x: x * 1.0), tfrewrite.rewrite(graph_of(lambda x: x[:, :64]), target="lists")
    file = tmp_path / "new" / "failing.npz"
    assert str(file) in tfrewrite.verify(original, result, save_failing_inputs=file).warnings[-1]
    assert np.load(file)["x"].shape == (1, 70) and tfrewrite.verify(original, result, verify_inputs=file).exit_code == 3


def test_mismatch_names_the_tolerance_that_would_pass():
    original, result = graph_of(lambda x: x * 1.0), tfrewrite.rewrite(graph_of(lambda x: x + 0.01), target="lists")
    atol = re.search(r"--verify_inputs.* --atol=(\S+)", tfrewrite.verify(original, result).message).group(1)
    assert float(atol) < 0.012 and tfrewrite.verify(original, result, atol=atol).ok


@pytest.mark.slow
def test_noverify_is_not_advised_for_a_result_that_does_not_load(tmp_path, monkeypatch):
    monkeypatch.setattr(
        tflite, "TARGET", replace(tflite.TARGET, runner=lambda _: litert_runner.runner(tmp_path / "gone"))
    )
    rejecting = save_program(tmp_path / "m", lambda x: tf.gather([1.0], tf.cast(x != 0.123, tf.int32)), x=[])
    for model, code in ((TESTDATA / "running_sum.pbtxt", 3), (rejecting, 1)):
        for outputs in ([], [f"--output={tmp_path / 'm.tflite'}"]):
            outcome = run_cli(model, *outputs)
            assert (
                outcome.code == code
                and "does not load" in outcome.out
                and "--noverify" not in outcome.out + outcome.err
            )


def test_graph_placed_on_a_gpu_is_verified():
    graph_def = graph_of(lambda x: tf.sin(x))
    for node in graph_def.node:
        node.device = "/job:worker/task:3/device:GPU:1"
    assert tfrewrite.rewrite(graph_def, verify=True).report.ok


@pytest.mark.slow
def test_channels_first_model_is_verified_without_onednn(tmp_path):
    def program(x, pooled):
        y = tf.nn.conv2d(x, floats(3, 3, 2, 4), 1, "SAME", "NCHW")
        return tf.cond(pooled, lambda: tf.nn.max_pool2d(y, 2, 1, "SAME", "NCHW"), lambda: y)

    code, report = run_json(
        save_program(tmp_path / "m", program, x=[None, 2, 5, 6], pooled=tf.TensorSpec([], tf.bool)), "--verify"
    )
    assert (code, report["verification"]["reached"]) == (0, 2), report
