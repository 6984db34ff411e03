"""Files in the runtimes that apps have, with the manual's own code."""

import http.server
import os
import queue
import re
import runpy
import shutil
import subprocess
import threading
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import tfrewrite
from tests.helpers import ROOT, TESTDATA, floats, run_cli, trace
from tests.helpers.command import run_json, save_program
from tests.helpers.devices import program_of
from tfrewrite.lite.gpu_faults import answers_wrongly
from tfrewrite.runtimes import accelerator

needs_driver = pytest.mark.skipif("not accelerator.is_available()", reason=f"no GPU driver: {accelerator.INSTALL}")
PACKAGES = Path(os.environ.get("TFREWRITE_NODE_MODULES", ROOT / "node_modules"))


def test_compiled_model_runs_an_output_of_run_time_size(tmp_path):
    model = save_program(tmp_path / "m", lambda x: tf.boolean_mask(x, x[:, 0] > 0), x=[None, 2])
    code, report = run_json(model, f"--output={tmp_path / 'm.tflite'}")
    assert code == 0 and "CompiledModel" in report["verification"]["runtimes"] and not report["warnings"]
    run = runpy.run_path(str(ROOT / "docs" / "recipes" / "compiled_model.py"))["run"]
    assert run(str(tmp_path / "m.tflite"), {"x": np.float32([[1, 2], [-1, 0], [3, 4]])})["y"].tolist() == [
        [1, 2],
        [3, 4],
    ]


def test_each_output_has_a_tensor_of_its_own():
    program = program_of(tfrewrite.to_tflite(*trace(lambda x: (x, x + 1, x + 1), {"x": floats(2)}), verify=False))
    assert len({*program.inputs.values(), *program.outputs.values()}) == 4


def test_default_file_has_no_op_that_the_gpu_gets_wrong():
    def program(x):
        return tf.cumsum(tf.pad(tf.scan(lambda a, b: tf.tanh(a + b), x), [[1, 0], [0, 0], [0, 0]]), reverse=True)

    content = tfrewrite.to_tflite(*trace(program, {"x": floats(5, 2, 3)}, {"x": [5, 2, 3]}))
    assert not [op.name for op in program_of(content).ops() if answers_wrongly(op)]


@pytest.mark.slow
def test_op_without_a_form_is_named_and_may_stay_on_the_cpu(tmp_path):
    model = save_program(tmp_path / "m", lambda x: tf.tanh(tf.nn.lrn(x)), x=[1, 2, 2, 4])
    code, report = run_json(model, "--target=gpu")
    (op,) = (each["op"] for each in report["unsupported"])
    assert code == 1
    code, report = run_json(model, "--target=gpu", f"--allow_ops={op}", f"--output={tmp_path / 'm.tflite'}")
    assert (code, report["delegation"]["ops"], report["delegation"]["delegated"]) == (0, 2, 1)


def test_without_a_driver_the_report_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr(accelerator, "is_available", lambda: False)
    outcome = run_cli(save_program(tmp_path / "m", lambda x: tf.tanh(x), x=[1, 4]), "--target=gpu")
    assert outcome.code == 0 and "mesa-lavapipe" in outcome.err and "by the table" in outcome.out


@needs_driver
@pytest.mark.slow
def test_masks_survive_fp16_and_an_overflow_is_named(tmp_path):
    masked = lambda x: tf.nn.softmax(x + tf.cast(x < 0.5, tf.float32) * -1e9)  # noqa: E731
    report = run_json(save_program(tmp_path / "a", masked, x=[8, 3]), "--target=gpu")[1]
    assert report["status"] == "ok" and report["verification"]["fp16_error"] < 0.01
    vast = lambda x: tf.sqrt(tf.square(x * 4000, "vast"))  # noqa: E731
    assert "vast" in run_cli(save_program(tmp_path / "b", vast, x=[8, 3]), "--target=gpu").err


@pytest.mark.skipif(
    not shutil.which("chromium") or not (PACKAGES / "@litertjs").exists(),
    reason="needs chromium, and `npm install @litertjs/core@2.5.3`",
)
@pytest.mark.slow
def test_page_of_the_manual_shows_the_answer(tmp_path):
    file, answers = tmp_path / "model.tflite", queue.Queue()
    assert run_cli(TESTDATA / "keras2_lstm", "--target=web", "--input_shapes=1,5,3", f"--output={file}").code == 0
    (tmp_path / "node_modules").symlink_to(PACKAGES)
    spy = "<script>new MutationObserver(() => fetch('/', {method: 'POST', body: answer.textContent}))"
    page = (ROOT / "docs" / "recipes" / "web.html").read_text()
    (tmp_path / "index.html").write_text(f"{page}{spy}.observe(answer, {{childList: true}})</script>")

    class Handler(http.server.SimpleHTTPRequestHandler):
        def do_POST(self):
            answers.put(self.rfile.read(int(self.headers["Content-Length"])).decode())

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        flags = "--headless --no-sandbox --disable-gpu --disable-background-networking --remote-debugging-port=0"
        command = ["chromium", *flags.split(), f"--user-data-dir={tmp_path / 'profile'}"]
        with subprocess.Popen(
            [*command, f"http://127.0.0.1:{server.server_port}/"], stderr=subprocess.DEVNULL
        ) as browser:
            try:
                shown = answers.get(timeout=60)
            finally:
                browser.terminate()
                server.shutdown()
    run = runpy.run_path(str(ROOT / "docs" / "recipes" / "compiled_model.py"))["run"]
    ((name, tensor),) = program_of(file.read_bytes()).inputs.items()
    (wanted,) = run(str(file), {name: np.ones(tensor.shape, "f")}).values()
    np.testing.assert_allclose(np.float32(re.split(",", shown.partition(": ")[2])), wanted.ravel(), atol=1e-5)
