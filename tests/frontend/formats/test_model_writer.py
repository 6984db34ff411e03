import errno
import itertools
import os
import shutil
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest
import tensorflow as tf

import tfrewrite
from tests.helpers import TESTDATA
from tests.helpers.command import assert_refused, run_cli, save_program
from tfrewrite.frontend.formats import model_writer


def contents(folder):
    return {str(path.relative_to(folder)): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture
def model(tmp_path):
    return shutil.copytree(TESTDATA / "lstm", tmp_path / "m")


@pytest.mark.parametrize("output", ["m", "m/out", "m/saved_model.pb", "m/out.tflite", "link", "link/new", "."])
@pytest.mark.parametrize("source", ["m", "m/saved_model.pb"])
def test_input_is_never_written(tmp_path, model, source, output):
    (tmp_path / "link").symlink_to(model)
    before = contents(tmp_path)
    assert_refused(
        run_cli(tmp_path / source, f"--output={tmp_path / output}", "--noverify"), "would overwrite the input"
    )
    assert contents(tmp_path) == before


def test_model_that_holds_the_inputs_variables_is_not_replaced(tmp_path, model):
    other = shutil.copytree(model, tmp_path / "other")
    shutil.rmtree(model / "variables")
    (model / "variables").symlink_to(other / "variables")
    assert_refused(run_cli(model, "--target=lists", f"--output={other}"), "would overwrite the input")


@pytest.mark.parametrize(
    ("output", "cause"), [("notes", "holds other files"), ("notes/a", "is a file"), ("notes/a/b.pb", "Cannot write")]
)
def test_other_files_are_not_replaced(tmp_path, model, output, cause):
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes/a").write_text("mine")
    assert_refused(run_cli(model, f"--output={tmp_path / output}"), cause)
    assert contents(tmp_path / "notes") == {"a": b"mine"}


MINE = ["README.md", ".git/HEAD", "variables/notes.txt", "assets/mine.txt", "assets.extra/warmup"]


@pytest.fixture
def repository(tmp_path):
    """An older model with an asset, among the user's own files."""
    (tmp_path / "old_words.txt").write_text("a")
    root = tf.Module()
    root.words = tf.saved_model.Asset(str(tmp_path / "old_words.txt"))
    folder = save_program(tmp_path / "repo", lambda x: x + 1, root, x=[2])
    for name in MINE:
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text("mine")
    return folder


def files(folder):
    return {name: data for name, data in contents(folder).items() if data is not False}


def test_only_the_old_model_is_replaced(tmp_path, model, repository):
    for name in ("README.md", ".git/HEAD", ".git/index"):
        (model / name).parent.mkdir(exist_ok=True)
        (model / name).write_text("the input's")
    for output in (repository, tmp_path / "new/folder"):
        assert run_cli(model, "--target=lists", f"--output={output}").code == 0
    new_model = {name: data for name, data in files(tmp_path / "new/folder").items() if data != b"the input's"}
    assert files(repository) == {**new_model, **dict.fromkeys(MINE, b"mine")}


def test_linked_variables_of_the_old_model_stay_with_their_owner(tmp_path, model, repository):
    shutil.move(repository / "variables", tmp_path / "shared")
    (repository / "variables").symlink_to(tmp_path / "shared")
    before = contents(tmp_path / "shared")
    assert run_cli(model, "--target=lists", f"--output={repository}").code == 0
    assert contents(tmp_path / "shared") == before
    assert contents(repository / "variables") == contents(model / "variables")


def test_asset_does_not_replace_a_file_of_the_user(tmp_path, repository):
    (tmp_path / "mine.txt").write_text("b")
    root = tf.Module()
    root.words = tf.saved_model.Asset(str(tmp_path / "mine.txt"))
    source, before = save_program(tmp_path / "m", lambda x: x + 1, root, x=[2]), contents(repository)
    assert_refused(run_cli(source, "--target=lists", f"--output={repository}"), "mine.txt")
    assert contents(repository) == before


@pytest.mark.parametrize("step", range(8))
def test_failure_or_kill_at_any_move_loses_nothing(model, repository, monkeypatch, step):
    before, moves, at_kill = contents(repository), itertools.count(), {}

    def replace(source, destination, replace=Path.replace):
        if next(moves) == step:
            at_kill.update(files(repository))
            raise OSError(errno.EIO, "Input/output error")
        return replace(source, destination)

    monkeypatch.setattr(Path, "replace", replace)
    assert_refused(run_cli(model, "--target=lists", f"--output={repository}"), "Input/output error")
    assert contents(repository) == before
    assert all(at_kill[name] == b"mine" for name in MINE) and set(files(repository).values()) <= set(at_kill.values())
    assert ("saved_model.pb" in at_kill) == (step == 0)


@pytest.mark.parametrize("output", ["out", "out.pb", "new/out.pbtxt"])
@pytest.mark.parametrize("failure", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
def test_earlier_output_survives_a_full_disk_and_ctrl_c(tmp_path, monkeypatch, output, failure):
    def fail(descriptor):
        raise failure

    shutil.copytree(TESTDATA / "keras2_lstm", tmp_path / "out")
    (tmp_path / "out.pb").write_text("earlier")
    before, command = (
        contents(tmp_path),
        (TESTDATA / "frozen_gru.pb", "--target=lists", f"--output={tmp_path / output}"),
    )
    monkeypatch.setattr(os, "fsync", fail)
    if isinstance(failure, OSError):
        assert_refused(run_cli(*command), "No space left")
    else:
        with pytest.raises(KeyboardInterrupt):
            run_cli(*command)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("output", ["out", "out.pb", "out.pbtxt"])
def test_result_over_the_limit_is_refused(tmp_path, monkeypatch, output):
    monkeypatch.setattr(model_writer, "MAX_PROTO_BYTES", 2000)
    assert_refused(run_cli(TESTDATA / "frozen_gru.pb", "--target=lists", f"--output={tmp_path / output}"), "2 GiB")
    assert not contents(tmp_path)


@pytest.mark.parametrize(("flag", "name"), [("--c_array={}/m.cc", "m.h"), ("--dump_ir={}", "00_import.txt")])
def test_file_that_the_user_did_not_name_is_replaced_only_if_tfrewrite_wrote_it(tmp_path, flag, name):
    command = (save_program(tmp_path / "model", lambda x: x + 1, x=[2]), flag.format(tmp_path), "--noverify")
    (tmp_path / name).write_text("mine")
    before = contents(tmp_path)
    assert_refused(run_cli(*command), name, "did not write")
    assert contents(tmp_path) == before
    (tmp_path / name).unlink()
    assert run_cli(*command).code == run_cli(*command).code == 0


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("x.npz", "--verify_inputs={} --save_failing_inputs={}"),
        ("x.npz", "--quantize=int8 --calibration_inputs={} --save_failing_inputs={}"),
        ("x.tflite", "--verify_inputs={} --output={}"),
        ("x.pb", "--supported_ops_file={} --output={}"),
        ("x.cc", "--flagfile={} --c_array={}"),
    ],
)
def test_no_file_that_the_run_reads_is_replaced(tmp_path, name, flags):
    (file := tmp_path / name).write_text("--verbose")
    assert_refused(run_cli(TESTDATA / "lstm", *flags.format(file, file).split()), "would overwrite the input")
    assert file.read_text() == "--verbose"


def test_writers_of_one_folder_take_turns(tmp_path, monkeypatch):
    def slow_replace(source, destination, replace=Path.replace):
        time.sleep(0.002)  # lets the other thread in between any two moves
        return replace(source, destination)

    results = [tfrewrite.rewrite(TESTDATA / name, target="lists") for name in ("lstm", "keras2_lstm")]
    for number, result in enumerate(results):
        result.save(tmp_path / str(number))
    monkeypatch.setattr(Path, "replace", slow_replace)
    for _ in range(4):
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda result: result.save(tmp_path / "both"), results))
        assert files(tmp_path / "both") in (files(tmp_path / "0"), files(tmp_path / "1"))


def test_full_temporary_folder_is_named(monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=0))
    assert_refused(run_cli(TESTDATA / "running_sum.pbtxt"), f"'{tempfile.gettempdir()}' is full", "TMPDIR")
