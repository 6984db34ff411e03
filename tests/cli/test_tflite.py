import pickle
import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

import tfrewrite
from tests.helpers import TESTDATA, LiteRunner, assert_same, floats, run_saved_model, trace
from tests.helpers.command import assert_refused, run_cli, run_json, save_program
from tfrewrite.cli import work
from tfrewrite.cli.flags import parse
from tfrewrite.support import progress


def keys_of(flatbuffer):
    return sorted(Interpreter(model_content=flatbuffer).get_signature_list())


@pytest.fixture(scope="module")
def recurrent():
    keras.utils.set_random_seed(0)
    x = keras.Input((None, 32), name="x")
    return keras.Model(x, keras.layers.Dense(40)(keras.layers.GRU(32)(x)))


def test_one_command_gives_a_verified_file(tmp_path):
    code, report = run_json(f"--saved_model_dir={TESTDATA / 'lstm'}", f"--output_file={tmp_path / 'm.TFLITE'}")
    assert (code, report["verification"]["runtimes"]) == (0, ["TensorFlow", "LiteRT", "CompiledModel"])
    assert report["verification"]["runs"] > 5 and report["verification"]["max_abs_error"] < 1e-5
    flatbuffer, feed = (tmp_path / "m.TFLITE").read_bytes(), {"x": floats(4, 9, 3)}
    assert keys_of(flatbuffer) == ["serving_default"]
    assert_same(LiteRunner(flatbuffer)(**feed), run_saved_model(TESTDATA / "lstm", [feed])[0])
    assert tfrewrite.to_tflite(TESTDATA / "lstm", verify=False) == flatbuffer


@pytest.mark.slow
def test_every_endpoint_of_a_keras_export_is_kept(tmp_path):
    archive = keras.export.ExportArchive()
    archive.add_endpoint("serve", lambda x: x + 1, [tf.TensorSpec([None])])
    archive.add_endpoint("total", lambda x: tf.scan(tf.add, x), [tf.TensorSpec([None, None])])
    archive.write_out(str(tmp_path / "m"), verbose=False)
    assert keys_of(tfrewrite.to_tflite(tmp_path / "m")) == ["serving_default", "total"]


def test_graph_def_gets_its_signature(tmp_path):
    command = (
        TESTDATA / "running_sum.pbtxt",
        "--graph_func_name=sum",
        "--output_arrays=y",
        "--noverify",
        f"--output={tmp_path / 'm.tflite'}",
    )
    code, report = run_json(*command)
    assert (code, report["verification"]) == (0, None)
    assert_same(LiteRunner((tmp_path / "m.tflite").read_bytes(), "sum")(x=np.ones((2, 1), "f")), {"y": [[1.0], [2.0]]})


def test_unsupported_model_is_not_written(tmp_path):
    model = save_program(tmp_path / "m", lambda x: tf.math.special.spence(x), x=[2])
    assert run_cli(model, f"--output={tmp_path / 'm.tflite'}").code == 1
    assert not (tmp_path / "m.tflite").exists()
    with pytest.raises(tfrewrite.UnsupportedError, match="Spence") as caught:
        tfrewrite.to_tflite(model)
    assert caught.value.report.unsupported[0]["count"] == 1


def test_flex_file_is_verified_in_tensorflow_alone(tmp_path):
    model = save_program(tmp_path / "m", lambda x: tf.strings.as_string(x), x=[2])
    code, report = run_json(model, "--target=flex", f"--output={tmp_path / 'm.tflite'}")
    assert (code, report["verification"]["runtimes"]) == (0, ["TensorFlow"])
    assert b"FlexAsString" in (tmp_path / "m.tflite").read_bytes()


@pytest.mark.parametrize(("name", "quantize", "share"), [("m.keras", "float16", 0.8), ("m.h5", "dynamic_range", 0.7)])
@pytest.mark.slow
def test_keras_file_is_quantized(recurrent, tmp_path, name, quantize, share):
    recurrent.save(tmp_path / name)
    model = shutil.move(tmp_path / name, tmp_path / "download.bin")
    code, report = run_json(
        f"--keras_model_file={model}", f"--quantize={quantize}", f"--output={tmp_path / 'm.tflite'}"
    )
    assert code == 0, report
    assert report["verification"]["max_abs_error"] > 1e-5
    flatbuffer, x = (tmp_path / "m.tflite").read_bytes(), floats(2, 5, 32)
    assert len(flatbuffer) < share * len(tfrewrite.to_tflite(recurrent, verify=False))
    assert_same(LiteRunner(flatbuffer)(x=x), {"output_0": recurrent(x)}, atol=0.05)


def test_quantization_that_ruins_the_answers_is_a_mismatch(tmp_path):
    weights = floats(64, 64)
    weights[0] = 1e4  # sets each column's scale, and meets only zeros
    model = save_program(tmp_path / "m", lambda x: tf.matmul(tf.pad(x, [[0, 0], [1, 0]]), weights), x=[None, 63])
    code, report = run_json(model, "--quantize=dynamic_range", f"--output={tmp_path / 'm.tflite'}")
    assert code == 3 and "LiteRT (dynamic_range)" in report["message"]


@pytest.mark.parametrize("name", ["m.keras", "m.h5"])
def test_code_in_a_keras_file_is_not_run(tmp_path, name):
    keras.Sequential([keras.Input((2,)), keras.layers.Lambda(lambda x: x + 1)]).save(tmp_path / name)
    assert_refused(run_cli(tmp_path / name), "--trust_keras_code")


def test_keras_files_that_are_not_whole_models(recurrent, tmp_path):
    class Mine(keras.layers.Layer):
        def call(self, x):
            return x

    keras.Sequential([keras.Input((2,)), Mine()]).save(tmp_path / "custom.keras")
    assert_refused(run_cli(tmp_path / "custom.keras"), "custom object 'Mine'")
    recurrent.save_weights(tmp_path / "m.weights.h5")
    assert_refused(run_cli(tmp_path / "m.weights.h5"), "holds weights and no model")


@pytest.mark.parametrize("reads_report_first", [True, False])
@pytest.mark.slow
def test_report_and_file_share_one_conversion(tmp_path, reads_report_first):
    steps, result = [], tfrewrite.rewrite(TESTDATA / "running_sum.pbtxt")
    with progress.listening(steps.append, None):
        assert not reads_report_first or result.report.ok
        result.save(tmp_path / "m.tflite")
        assert tfrewrite.to_tflite(result) == (tmp_path / "m.tflite").read_bytes()
        assert result.report.verification["runtimes"] == ["TensorFlow", "LiteRT", "CompiledModel"]
    texts = [step.text for step in steps]
    assert texts.count("converting") == texts.count("running the original") == 1


@pytest.mark.slow
def test_verdict_is_the_same_with_and_without_an_output(tmp_path):
    def program(x):
        return tf.nn.max_pool_with_argmax(x, 2, 2, "VALID", include_batch_in_index=True)

    x = floats(2, 4, 4, 3)
    (tmp_path / "m.pb").write_bytes(trace(program, {"x": x}, {"x": x.shape})[0].SerializeToString())
    for flags in ([], ["--norepair_ops"]):
        outputs = ([], [f"--output={tmp_path / 'm.tflite'}"], [f"--output={tmp_path / 'out.pb'}"])
        reports = [run_json(tmp_path / "m.pb", *flags, *output)[1] for output in outputs]
        assert {report["status"] for report in reports} == {"unsupported" if flags else "ok"}


def test_findings_hold_no_input_whose_file_is_gone_by_the_time_they_are_read(tmp_path):
    model = save_program(tmp_path / "m", lambda x: tf.reduce_sum(x, 1), x=[2, 2**20])
    findings = pickle.loads(pickle.dumps(work.findings_for(str(model), parse([str(model)]))))
    assert findings.ok and findings.verification.runs and len(pickle.dumps(findings)) < 10_000
