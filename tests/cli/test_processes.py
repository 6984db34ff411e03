"""The command as a process of its own. Each of these pays for an import of TensorFlow."""

import contextlib
import json
import os
import pty
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import tensorflow as tf

from tests.helpers import ROOT, TESTDATA
from tests.helpers.command import run_cli, save_program

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def start(scratch, *args, **streams):
    scratch.mkdir()
    env = {**os.environ, "TMPDIR": str(scratch), "PYTHONHASHSEED": "random", "TERM": "xterm", "NO_COLOR": ""}
    del env["TF_CPP_MIN_LOG_LEVEL"]
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **streams}
    return subprocess.Popen([sys.executable, "-m", "tfrewrite", *map(str, args)], cwd=ROOT, env=env, **streams)


def processes_in(scratch):
    """The command that was started with this folder, and all that it has started."""
    found = []
    for folder in Path("/proc").glob("[0-9]*"):
        try:
            found += [folder.name] * (f"TMPDIR={scratch}\0".encode() in (folder / "environ").read_bytes())
        except OSError:
            continue
    return found


def wait_until(condition):
    for _ in range(6000):
        if condition():
            return
        time.sleep(0.05)
    pytest.fail("it never happened")


@pytest.mark.slow
def test_folder_with_a_bad_model_and_two_jobs(tmp_path):
    models = tmp_path / "models"
    shutil.copytree(TESTDATA / "keras2_lstm", models / "a" / "1")
    shutil.copy(TESTDATA / "frozen_gru.pb", models / "c.PB")
    (models / "b.pb").write_bytes(b"\x0a\xff")
    (models / "notes.txt").write_text("not a model")
    process = start(tmp_path / "scratch", "--check", models, "--jobs=2", "--report=json")
    out, err = process.communicate()
    found = [(Path(each["path"]).name, each["status"]) for each in json.loads(out)["models"]]
    assert (process.returncode, found) == (2, [("1", "ok"), ("b.pb", "error"), ("c.PB", "unsupported")])
    assert [err.count("] checking "), len(err.splitlines())] == [3, 4] and "\x1b" not in out + err
    assert not processes_in(tmp_path / "scratch") and not list((tmp_path / "scratch").iterdir())


@pytest.mark.slow
def test_terminal_gets_colour_and_progress_and_the_bytes_are_those_of_any_run(tmp_path):
    ours, theirs = pty.openpty()
    model, shown = TESTDATA / "frozen_gru.pb", ""
    process = start(tmp_path / "scratch", model, f"--output={tmp_path / 'a.tflite'}", stdout=theirs, stderr=theirs)
    os.close(theirs)
    with open(ours, "rb", 0) as terminal, contextlib.suppress(OSError):  # raised once all writers have gone
        while data := terminal.read(10_000):
            shown += data.decode(errors="replace")
    assert process.wait() == 0
    assert "converting" in shown and "\x1b[1;32m" in shown and "WARNING" not in shown
    assert run_cli(model, f"--output={tmp_path / 'b.tflite'}", "--noverify").code == 0
    assert (tmp_path / "a.tflite").read_bytes() == (tmp_path / "b.tflite").read_bytes()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.slow
def test_signal_leaves_no_process_and_no_file_and_the_earlier_output(tmp_path, number):
    def forever(x):
        return tf.while_loop(lambda y: tf.size(y) > 0, lambda y: (tf.sin(y),), (x,))[0]

    scratch, output = tmp_path / "scratch", tmp_path / "m.pb"
    output.write_text("earlier")
    model = save_program(tmp_path / "m", forever, x=[None])
    restore = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    process = start(scratch, model, f"--output={output}", "--target=lists", "--verify")
    signal.signal(signal.SIGINT, restore)
    try:
        wait_until(
            lambda: len(processes_in(scratch)) == 4
        )  # the command, its server, its job, and the one that never ends
    finally:
        process.send_signal(number)
    _, err = process.communicate()
    if number == signal.SIGINT:
        told = [line for line in err.splitlines() if not line.startswith("tfrewrite: [")]  # a slow run logs its stages
        assert (process.returncode, told, processes_in(scratch)) == (130, ["tfrewrite: interrupted"], [])
    wait_until(lambda: not processes_in(scratch))
    assert not list(scratch.iterdir()) and output.read_text() == "earlier"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m", "m.pb", "scratch"]
