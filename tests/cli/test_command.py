import shlex
import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.helpers import ROOT, TESTDATA, floats, run_cli, trace


@pytest.mark.parametrize(("args", "code"), [(["--help"], 0), (["m", "--input_shapes=x"], 2), (["--inptu_arrays=x"], 2)])
def test_flags_are_read_without_tensorflow(args, code):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "tfrewrite", *args], capture_output=True, text=True, cwd=ROOT
    )
    assert done.returncode == code
    assert "| tensorflow" not in done.stderr and "Traceback" not in done.stderr


@pytest.mark.parametrize("flagfile", sorted((ROOT / "flags").iterdir()), ids=lambda path: path.name)
@pytest.mark.slow
def test_flagfile_runs_as_its_comment_shows(flagfile, tmp_path, monkeypatch):
    for name in ("flags", "testdata"):
        (tmp_path / name).symlink_to(ROOT / name)
    monkeypatch.chdir(tmp_path)
    if flagfile.name == "keyword_spotter":
        keras.Sequential([keras.Input((6, 3), name="x"), keras.layers.GRU(4)]).save("spotter.keras")
        np.savez("clips.npz", x=np.random.default_rng(0).normal(size=(20, 6, 3)).astype("float32"))
    example = next(line for line in flagfile.read_text().splitlines() if line.startswith("# tfrewrite "))
    outcome = run_cli(*shlex.split(example)[2:])
    assert outcome.code == 0, outcome


def test_json_report():
    model = TESTDATA / "running_sum.pbtxt"
    report = run_cli(f"--graph_def_file={model}", "--output_arrays=y", "--target=lists", "--report=json").report
    assert (report["status"], report["target"], report["verification"], report["warnings"]) == ("ok", "lists", None, [])
    assert report["outputs"] == [{"name": "y", "dtype": "float32", "shape": [None, None]}]
    assert report["rewritten"]["TensorListStack"] == 1


@pytest.mark.slow
def test_what_remains_is_listed_and_the_model_is_still_written(tmp_path):
    def program(x):
        spence = tf.math.special.spence
        return tf.map_fn(spence, x), spence(x), tf.raw_ops.IgammaGradA(a=x, x=x)

    (tmp_path / "m.pb").write_bytes(trace(program, {"x": floats(2, 2)})[0].SerializeToString())
    outcome = run_cli(tmp_path / "m.pb", f"--output={tmp_path / 'out.pb'}")
    first = f"{tmp_path / 'm.pb'}: 3 operations are unsupported for tflite: IgammaGradA (count: 1); Spence (count: 2)"
    assert (outcome.code, outcome.out.splitlines()[0]) == (1, first)
    assert (tmp_path / "out.pb").exists()


def test_highest_code_wins():
    outcome = run_cli("--check", "--target=lists", TESTDATA / "lstm", "no/such/model")
    assert outcome.code == 2
    assert "unsupported for lists" in outcome.out and "no/such/model" in outcome.out
