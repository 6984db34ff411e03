"""Models as people have them."""

import io
import os
import shutil
import subprocess
import sys
import tarfile
import zipfile

import keras
import pytest
import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2

import tfrewrite
from tests.helpers import ROOT, TESTDATA, LiteRunner, floats
from tests.helpers.command import assert_refused, run_cli, run_json, save_program
from tfrewrite.frontend.formats import archives

QUICK = "--target=lists"


@pytest.mark.parametrize("kind", ["zip", "gztar"])
@pytest.mark.parametrize(("root", "inside"), [("lstm", "."), (".", "lstm"), (".", "frozen_gru.pb")])
def test_archive_gives_what_its_model_gives(tmp_path, kind, root, inside):
    archive = shutil.move(shutil.make_archive(tmp_path / "a", kind, TESTDATA / root, inside), tmp_path / "download")
    packed, plain = (tfrewrite.rewrite(each, target="lists") for each in (archive, TESTDATA / root / inside))
    packed.save(tmp_path / "out.pb")
    assert packed.graph_def == plain.graph_def


def test_model_zoo_archive_with_two_forms(tmp_path):
    shutil.copytree(TESTDATA / "lstm", tmp_path / "zoo/saved_model")
    shutil.copy(TESTDATA / "frozen_gru.pb", tmp_path / "zoo/frozen_inference_graph.pb")
    code, report = run_json(shutil.make_archive(tmp_path / "a", "gztar", tmp_path, "zoo"), QUICK)
    assert code == 0 and "The SavedModel is used" in report["warnings"][0]
    shutil.copytree(TESTDATA / "lstm", tmp_path / "zoo/other")
    assert_refused(run_cli(shutil.make_archive(tmp_path / "b", "zip", tmp_path, "zoo")), "several models: zoo/")


@pytest.mark.parametrize("kind", [tarfile.REGTYPE, tarfile.SYMTYPE])
def test_entry_cannot_leave_the_folder(tmp_path, kind):
    entry = tarfile.TarInfo("../" * 20 + str(tmp_path / "escaped") if kind == tarfile.REGTYPE else "model.pb")
    entry.type, entry.linkname = kind, str(TESTDATA / "frozen_gru.pb")
    with tarfile.open(tmp_path / "a.tar.gz", "w:gz") as archive:
        archive.addfile(entry, io.BytesIO())
    assert_refused(run_cli(tmp_path / "a.tar.gz"), "no sound .zip or .tar.gz")
    assert not (tmp_path / "escaped").exists()


def test_archives_that_are_too_large_broken_or_empty(tmp_path, monkeypatch):
    whole = shutil.make_archive(tmp_path / "a", "gztar", TESTDATA, "lstm")
    (tmp_path / "cut.tar.gz").write_bytes((tmp_path / "a.tar.gz").read_bytes()[:3000])
    assert_refused(run_cli(tmp_path / "cut.tar.gz"), "no sound")
    with zipfile.ZipFile(tmp_path / "bad.zip", "w") as archive:
        archive.writestr("m/saved_model.pb", "")
    assert_refused(run_cli(tmp_path / "bad.zip"), "bad.zip/m/saved_model.pb' is empty")
    monkeypatch.setattr(archives, "MAX_UNPACKED_BYTES", 1000)
    assert_refused(run_cli(whole), "more than the limit")


def test_fingerprint_is_named():
    assert_refused(run_cli(TESTDATA / "lstm/fingerprint.pb"), "fingerprint. Name the folder")


def test_type_spec_of_a_library_that_is_not_here(tmp_path):
    root = tf.Module()
    root.distribution = tf.function(lambda x: tf.RaggedTensor.from_tensor(x), [tf.TensorSpec([2, 2])])
    file = save_program(tmp_path / "m", lambda x: x + 1, root, x=[2]) / "saved_model.pb"
    proto = saved_model_pb2.SavedModel.FromString(file.read_bytes())
    for function in proto.meta_graphs[0].object_graph_def.concrete_functions.values():
        if function.output_signature.HasField("type_spec_value"):
            spec = function.output_signature.type_spec_value
            spec.type_spec_class, spec.type_spec_class_name = spec.REGISTERED_TYPE_SPEC, "tfp.distributions.Normal"
    file.write_bytes(proto.SerializeToString())
    assert LiteRunner(tfrewrite.to_tflite(file))(x=floats(2))["y"].tolist() == (floats(2) + 1).tolist()


@pytest.mark.slow
def test_keras_file_in_the_home_folder_with_a_backend_that_is_not_installed(tmp_path):
    keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)]).save(tmp_path / "m.keras")
    env = {**os.environ, "HOME": str(tmp_path), "USERPROFILE": str(tmp_path), "KERAS_BACKEND": "openvino"}
    command = [sys.executable, "-m", "tfrewrite", "--keras_model_file=~/m.keras", "--output=~/x.onnx", QUICK]
    done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
    assert done.returncode == 0 and "written as a SavedModel folder" in done.stderr
    assert (tmp_path / "x.onnx/saved_model.pb").exists()


def test_estimator_with_a_v1_table(tmp_path):
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        words, table = (
            v1.placeholder(tf.string, [None]),
            tf.raw_ops.HashTable(key_dtype=tf.string, value_dtype=tf.int64),
        )
        fill = tf.raw_ops.InitializeTable(table_handle=table, keys=["a", "b"], values=tf.constant([4, 7], tf.int64))
        ids = tf.raw_ops.LookupTableFind(table_handle=table, keys=words, default_value=tf.constant(-1, tf.int64))
        v1.saved_model.simple_save(session, str(tmp_path / "m"), {"words": words}, {"ids": ids}, legacy_init_op=fill)
    assert LiteRunner(tfrewrite.to_tflite(tmp_path / "m"))(words=[b"b", b"?", b"a"])["ids"].tolist() == [7, -1, 4]
