"""--check and --verify_file on a .tflite file that anyone made, and --benchmark."""

import numpy as np
import pytest
import tensorflow as tf

from tests.helpers import convert_saved_model, floats, run_cli
from tests.helpers.command import assert_refused, counts, run_json, save_program


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    for name, scale in (("model", 1.0), ("other", 1.1)):
        save_program(folder / name, lambda x, scale=scale: tf.sign(x) + tf.tanh(x @ floats(4, 4) * scale), x=[None, 4])
        (folder / f"{name}.tflite").write_bytes(convert_saved_model(folder / name))
    return folder


def test_file_is_held_against_a_target_and_a_runtime(folder):
    code, report = run_json("--check", folder / "model.tflite")
    assert (code, report["min_runtime"], report["inputs"][0]["shape"]) == (0, "2.11", [None, 4])
    assert counts(run_json("--check", folder / "model.tflite", "--min_runtime=2.9")[1]) == {"tfl.sign": 1}
    assert "tfl.sign" in counts(run_json("--check", folder / "model.tflite", "--target=micro")[1])


def test_flex_ops_are_named(tmp_path):
    model = save_program(tmp_path / "m", lambda x: tf.math.cumprod(x), x=[2])
    converter = tf.lite.TFLiteConverter.from_saved_model(str(model))
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS, tf.lite.OpsSet.SELECT_TF_OPS]
    (file := tmp_path / "m.tflite").write_bytes(converter.convert())
    assert (
        counts(run_json("--check", file)[1]) == {"Cumprod": 1} and run_cli("--check", file, "--target=flex").code == 0
    )


def test_file_is_held_against_its_original(folder):
    verdicts = [run_cli(folder / "model", f"--verify_file={folder / name}.tflite").code for name in ("model", "other")]
    assert verdicts == [0, 3]


@pytest.mark.parametrize("seed", range(6))
def test_cut_or_corrupt_file_never_crashes_the_command(folder, tmp_path, seed):
    content, rng = np.frombuffer((folder / "model.tflite").read_bytes(), np.uint8).copy(), np.random.default_rng(seed)
    (file := tmp_path / "m.tflite").write_bytes(content[: rng.integers(9, len(content) * 0.9)].tobytes())
    assert_refused(run_cli("--check", file), "cut or corrupt")
    content[rng.integers(8, len(content), 12)] = rng.integers(0, 256, 12)
    file.write_bytes(content.tobytes())
    assert run_cli("--check", file).code in (0, 1, 2)


@pytest.mark.slow
def test_benchmark_has_its_figures_and_the_costliest_ops(tmp_path):
    model = save_program(tmp_path / "m", lambda x: tf.tanh(x @ floats(256, 256)), x=[64, 256])
    timed = run_json(model, "--benchmark", "--noverify")[1]["benchmark"]
    assert timed["milliseconds"] > 0 and timed["peak_bytes"] > 0 and timed["shapes"] == {"x": [64, 256]}
    assert any("Fully" in op.title() for op in timed["costliest"])
