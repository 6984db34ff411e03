"""The device flags from end to end, with the command's own check and verification."""

import shutil
import subprocess

import keras
import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from keras import layers

import tfrewrite
from tests.helpers import ROOT, LiteRunner, run_cli, run_saved_model, trace
from tests.helpers.command import assert_refused, counts, run_json, save_program
from tests.helpers.devices import fixed, float_ops, needs_micro, normal, op_names
from tfrewrite.lite import c_array
from tfrewrite.runtimes import micro_runner

X = {"x": normal(1, 6, 3)}


def rnn(x):
    step = lambda h, frame: tf.tanh(h @ normal(3, 3) / 2 + frame)  # noqa: E731
    return tf.transpose(tf.scan(step, tf.transpose(x, [1, 0, 2]), tf.ones([tf.shape(x)[0], 3])), [1, 0, 2])


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_program(tmp_path_factory.mktemp("devices") / "rnn", rnn, x=[None, 6, 3])


@pytest.fixture
def calibration(tmp_path):
    np.savez(tmp_path / "examples.npz", x=normal(20, 6, 3))
    return f"--calibration_inputs={tmp_path / 'examples.npz'}"


@needs_micro
@pytest.mark.slow
def test_streaming_integer_c_array_as_an_app_runs_it(model, calibration, tmp_path):
    from tflite_micro import runtime

    file, source = tmp_path / "m.tflite", tmp_path / "c" / "3 words.cc"
    flags = (
        f"--flagfile={ROOT / 'flags' / 'keyword_spotter'}",
        "--stream_frames=2",
        calibration,
        f"--c_array={source}",
    )
    code, report = run_json(model, *flags, f"--output={file}")
    assert code == 0 and report["verification"]["runtimes"][-1] == "TFLite Micro (int8)"
    assert "pinned to 1" in report["warnings"][0] and not float_ops(file.read_bytes())
    assert set(report["ops_to_register"]) == set(op_names(file.read_bytes()))
    assert [each["name"] for each in report["inputs"]] == ["x", *(each["input"] for each in report["states"])]
    assert [each["name"] for each in report["outputs"]] == ["y", *(each["output"] for each in report["states"])]
    assert 0 < report["quantization"]["outputs"][0]["error"] < 0.05 and report["quantization"]["losses"]

    micro, blocks = runtime.Interpreter.from_file(str(file), arena_size=report["arena_bytes"]), []
    states = [np.full(each["shape"], each["zero_point"], each["dtype"]) for each in report["states"]]
    for start in range(0, 6, 2):
        for place, value in enumerate([X["x"][:, start : start + 2], *states]):
            micro.set_input(value, place)
        micro.invoke()
        block, *states = (micro.get_output(place).copy() for place in range(len(states) + 1))
        blocks.append(block)
    np.testing.assert_allclose(np.concatenate(blocks, 1), rnn(X["x"]), atol=0.08)
    assert f"MODEL_3_WORDS_ARENA_SIZE {report['arena_bytes']}" in source.with_suffix(".h").read_text()
    assert source.read_text() == c_array.source(file.read_bytes(), "3 words")


@pytest.mark.parametrize(("compiler", "suffix"), [("cc", "c"), ("c++", "cc")])
def test_c_array_compiles_whatever_the_names(compiler, suffix, tmp_path):
    if not shutil.which(compiler):
        pytest.skip(f"no {compiler}")
    content, notes = bytes(range(256)) + b"odd", ["*/ #error", "/* é ??/", "x\n#error\\"]
    (tmp_path / f"int.{suffix}").write_text(c_array.source(content, "int"))
    (tmp_path / "int.h").write_text(c_array.header(len(content), "int", 64, notes))
    (tmp_path / f"main.{suffix}").write_text(
        '#include <stdio.h>\n#include "int.h"\n'
        "int main(void) { fwrite(int_data, 1, INT_DATA_SIZE, stdout); return (size_t)int_data % 16; }"
    )
    subprocess.run([compiler, "-Wall", "-Werror", f"int.{suffix}", f"main.{suffix}"], cwd=tmp_path, check=True)
    assert subprocess.run([tmp_path / "a.out"], capture_output=True, check=True).stdout == content


@pytest.mark.slow
def test_streaming_saved_model_whose_length_the_blocks_do_not_fill(model, tmp_path):
    code, report = run_json(model, "--stream_frames=4", "--verify", f"--output={tmp_path / 'out'}")
    assert (code, report["verification"]["runtimes"]) == (0, ["TensorFlow", "LiteRT", "CompiledModel"])
    states = {each["input"]: np.zeros(each["shape"], each["dtype"]) for each in report["states"]}
    (answer,) = run_saved_model(tmp_path / "out", [{"x": X["x"][:, :4], **states}])
    np.testing.assert_allclose(answer["y"], rnn(X["x"])[:, :4], atol=1e-5)


def test_without_the_interpreter_the_report_says_so(model, monkeypatch):
    monkeypatch.setattr(micro_runner, "is_installed", lambda: False)
    report = tfrewrite.rewrite(model, target="micro").report
    assert report.ok and report.arena_bytes is None and "WHILE" in report.ops_to_register
    assert report.verification["runtimes"] == ["TensorFlow", "LiteRT"] and "not installed" in report.warnings[-1]


def test_micro_names_all_that_it_lacks(tmp_path):
    def program(x):
        return tf.reduce_sum(tf.math.top_k(x, 2).values) + tf.reduce_sum(tf.atan2(x, x[::-1]))

    code, report = run_json(save_program(tmp_path / "m", program, x=[4]), "--target=micro", "--noverify")
    assert code == 1 and {"TopKV2", "Atan2"} <= counts(report).keys()


def test_unknown_length_is_an_error_for_micro(tmp_path):
    assert_refused(
        run_cli(save_program(tmp_path / "m", rnn, x=[1, None, 3]), "--target=micro"), "--input_shapes", "'x'"
    )


def test_later_frames_are_exit_1(tmp_path):
    folder = save_program(tmp_path / "m", lambda x: rnn(x[:, ::-1]), x=[1, 6, 3])
    code, report = run_json(
        folder, "--stream_frames=2", f"--output={tmp_path / 'm.tflite'}", "--allow_ops=StridedSlice"
    )
    assert (code, report["status"], counts(report)) == (1, "unsupported", {"StridedSlice": 1})
    assert not (tmp_path / "m.tflite").exists()


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"y": normal(4, 6, 3)}, "the model's inputs are x"),
        ({"x": normal(4, 5, 3)}, "the model takes"),
        ({"x": normal(0, 6, 3)}, "no whole example"),
        ({"x": normal(4, 6, 3) * np.inf}, "NaN or an infinity"),
    ],
)
def test_bad_calibration_inputs(model, arrays, cause):
    with pytest.raises(tfrewrite.UsageError, match=cause):
        tfrewrite.to_tflite(model, quantize="int8", calibration_inputs=arrays)


def test_frames_are_not_taken_for_examples():
    graph = trace(lambda x: tf.scan(tf.add, x), {"x": normal(6, 3)}, {"x": (None, 3)})
    with pytest.raises(tfrewrite.UsageError, match="first axis of 'x' is time"):
        tfrewrite.to_tflite(*graph, stream_frames=1, quantize="int8", calibration_inputs={"x": normal(6, 3)})


def test_list_that_grows_in_a_counted_loop_suits_micro():
    def program(x):
        empty = tf.TensorArray(tf.float32, 0, dynamic_size=True, element_shape=[3])
        return tf.while_loop(lambda t, _: t < 6, lambda t, rows: (t + 1, rows.write(t, x[0, t])), (0, empty))[1].stack()

    assert tfrewrite.rewrite(*trace(program, X, fixed(X)), target="micro").report.ok


@pytest.mark.slow
def test_float_op_is_named_and_may_be_allowed():
    graph = trace(lambda x: tf.tanh(tf.floor(x * 40, "step") / 40), X, fixed(X))
    options = {"quantize": "int16x8", "calibration_inputs": {"x": normal(9, 1, 6, 3)}}
    (entry,) = tfrewrite.rewrite(*graph, verify=False, **options).report.unsupported
    assert (entry["op"], entry["nodes"][0]["name"]) == ("Floor", "step") and "--allow_ops=Floor" in entry["hint"]
    assert "FLOOR" in float_ops(tfrewrite.to_tflite(*graph, allow_ops="Floor", **options))


def test_calibration_that_does_not_fit_the_real_inputs_is_a_mismatch():
    graph = trace(lambda x: x * x, X, fixed(X))
    with pytest.raises(tfrewrite.MismatchError, match="is off by"):
        tfrewrite.to_tflite(*graph, quantize="int8", calibration_inputs={"x": X["x"] / 9}, verify_inputs=X)


@pytest.mark.slow
def test_stateful_keras_file(tmp_path):
    model = keras.Sequential([keras.Input((2, 3), 2, name="x"), layers.GRU(4, stateful=True)])
    model.save(tmp_path / "m.keras")
    assert run_cli(tmp_path / "m.keras", f"--output={tmp_path / 'm.tflite'}", "--noverify").code == 0
    run = LiteRunner((tmp_path / "m.tflite").read_bytes())
    for seed in range(3):
        x = normal(2, 2, 3, seed=seed)
        np.testing.assert_allclose(next(iter(run(x=x).values())), model(x), atol=1e-5)


@pytest.mark.parametrize("order", ["abc", "cab"])
def test_tensors_stand_in_the_order_of_the_flags(order):
    feed = {name: normal(size) for size, name in enumerate("abc", 1)}
    graph_def, _ = trace(lambda **inputs: [tf.sin(x, f"sin_{name}") for name, x in inputs.items()], feed, fixed(feed))
    outputs = ",".join(f"sin_{name}" for name in reversed(order))
    config = tfrewrite.GraphImportConfig.from_flags(input_arrays=",".join(order), output_arrays=outputs)
    lite, sizes = (
        Interpreter(model_content=tfrewrite.to_tflite(graph_def, config, verify=False)),
        [len(feed[n]) for n in order],
    )
    assert [each["shape"][0] for each in lite.get_input_details()] == sizes
    assert [each["shape"][0] for each in lite.get_output_details()] == sizes[::-1]


def test_flags_order_a_saved_models_tensors_too(tmp_path):
    folder = save_program(tmp_path / "m", lambda a, b: tf.concat([a, b], 0), a=[1], b=[2])
    for order, sizes in (("a,b", [1, 2]), ("b,a", [2, 1])):
        content = tfrewrite.to_tflite(folder, tfrewrite.GraphImportConfig.from_flags(input_arrays=order), verify=False)
        assert [each["shape"][0] for each in Interpreter(model_content=content).get_input_details()] == sizes
