import errno
import itertools
import os
import shutil
from pathlib import Path

import pytest
import tensorflow as tf

from tests.helpers import TESTDATA
from tests.helpers.command import assert_refused, run_cli, save_program
from tfrewrite.frontend.formats import saving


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
    monkeypatch.setattr(saving, "MAX_PROTO_BYTES", 2000)
    assert_refused(run_cli(TESTDATA / "frozen_gru.pb", "--target=lists", f"--output={tmp_path / output}"), "2 GiB")
    assert not contents(tmp_path)
