"""Files as people have them give the clean file's result, and broken ones a message that names the cause."""

import gzip
import io
import shutil
import tarfile
import zipfile

import pytest
import tensorflow as tf
from google.protobuf import text_format
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from tensorflow.core.protobuf import saved_model_pb2

from tests.helpers import TESTDATA, floats, run_saved_model
from tests.helpers.command import assert_refused, run_cli

TEXT = (TESTDATA / "running_sum.pbtxt").read_text()
BINARY = text_format.Parse(TEXT, tf.compat.v1.GraphDef()).SerializeToString(deterministic=True)
LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 12345\n"
DATA = "variables/variables.data-00000-of-00001"


def rewritten(model, output, *flags):
    outcome = run_cli(model, "--target=lists", f"--output={output}", *flags)
    assert outcome.code == 0, outcome
    files = sorted(filter(lambda path: path.is_file(), output.rglob("*"))) if output.is_dir() else [output]
    return [(str(file.relative_to(output)), file.read_bytes()) for file in files]


@pytest.fixture(scope="module")
def clean_graph(tmp_path_factory):
    return rewritten(TESTDATA / "running_sum.pbtxt", tmp_path_factory.mktemp("clean") / "out.pb")


@pytest.fixture(scope="module")
def clean_model(tmp_path_factory):
    return rewritten(TESTDATA / "lstm", tmp_path_factory.mktemp("clean") / "out")


GRAPH_FILES = {
    "bom.pbtxt": TEXT.encode("utf-8-sig"),
    "crlf.pbtxt": TEXT.replace("\n", "\r\n").encode(),
    "cr.pbtxt": f"# old\n{TEXT}".replace("\n", "\r").encode(),
    "comments.pbtxt": f"# meta_graphs, café\n\n{TEXT}# end".encode("cp1252"),
    "powershell.pbtxt": TEXT.replace("\n", "\r\n").encode("utf-16"),
    "big_endian.pbtxt": TEXT.encode("utf-16-be"),
    "text.pb": TEXT.encode(),
    "binary.pbtxt": BINARY,
    "MODEL.PB": BINARY,
    "modèle 模型 (1).h5": BINARY,
    "saved_model.pb": BINARY,
}


@pytest.mark.parametrize("name", GRAPH_FILES)
def test_graph_def_in_any_form(tmp_path, clean_graph, name):
    (tmp_path / name).write_bytes(GRAPH_FILES[name])
    assert rewritten(tmp_path / name, tmp_path / "out put.PB") == clean_graph


def as_text(folder):
    proto = saved_model_pb2.SavedModel.FromString((folder / "saved_model.pb").read_bytes())
    (folder / "saved_model.pbtxt").write_text(text_format.MessageToString(proto), "utf-8-sig")
    (folder / "saved_model.pb").unlink()
    return folder


def renamed_among_other_files(folder):
    (folder / "holiday.jpg").write_text("private")
    return (folder / "saved_model.pb").rename(folder / "model (1).pb")


def served(folder):
    shutil.copytree(TESTDATA / "keras2_lstm", folder.parent / "serving" / "9")
    folder.rename(folder.parent / "serving" / "10")
    return folder.parent / "serving"


def read_only(folder):
    for path in [*folder.rglob("*"), folder]:
        path.chmod(0o555 if path.is_dir() else 0o444)
    return folder


def linked(folder):
    (folder / DATA).symlink_to((folder / DATA).rename(folder.parent / "blob"))
    return folder


@pytest.mark.parametrize(
    "change",
    [
        *(as_text, renamed_among_other_files, served, read_only, linked),
        lambda folder: folder / "saved_model.pb",
        lambda folder: folder.rename(folder.parent / "mon modèle [v2]*"),
        lambda folder: (folder / "saved_model.pb").rename(folder / "SAVED_MODEL.PB").parent,
    ],
)
@pytest.mark.slow
def test_saved_model_in_any_form(tmp_path, clean_model, change):
    model = change(shutil.copytree(TESTDATA / "lstm", tmp_path / "m"))
    assert rewritten(model, tmp_path / "out", "--verify") == clean_model
    assert all(not path.is_symlink() and path.stat().st_mode & 0o200 for path in (tmp_path / "out").rglob("*"))


def test_result_needs_no_file_of_the_input(tmp_path):
    model = linked(shutil.copytree(TESTDATA / "lstm", tmp_path / "m"))
    rewritten(model, tmp_path / "out")
    shutil.rmtree(model), (tmp_path / "blob").unlink()
    assert run_saved_model(tmp_path / "out", [{"x": floats(1, 2, 3)}])[0]["output_0"].shape == (1, 2, 2)


def test_a_choice_is_told_and_an_ambiguous_one_lists_the_options(tmp_path):
    serving = served(shutil.copytree(TESTDATA / "lstm", tmp_path / "m"))
    assert "versions 9, 10" in run_cli(serving, "--target=lists").err
    assert_refused(run_cli(tmp_path), "serving/10", "serving/9")


def test_unknown_fields_pass_through(tmp_path):
    unknown = b"\xfa\x3e\x04mine"  # field 1007
    graph_def = tf.compat.v1.GraphDef.FromString(BINARY + unknown)
    next(node for node in graph_def.node if node.name == "y").MergeFromString(unknown)
    (tmp_path / "m.pb").write_bytes(graph_def.SerializeToString())
    assert rewritten(tmp_path / "m.pb", tmp_path / "out.pb")[0][1].count(unknown) == 2


def archived(kind):
    stream = io.BytesIO()
    if kind == "zip":
        with zipfile.ZipFile(stream, "w") as archive:
            archive.writestr("saved_model.pb", BINARY)
    else:
        with tarfile.open(fileobj=stream, mode="w") as archive:
            archive.add(TESTDATA / "frozen_gru.pb", "m.pb")
    return stream.getvalue()


def nodes(*specs):
    attr = "attr { key: 'T' value { type: DT_FLOAT } }"
    return "".join(
        f"node {{ name: '{name}' op: '{op}' input: '{source}' {attr} }}\n" for name, op, source in specs
    ).encode()


def calling(callee):
    call = f"node {{ name: 'y' op: 'PartitionedCall' attr {{ key: 'f' value {{ func {{ name: '{callee}' }} }} }}"
    call += " attr { key: 'Tin' value { list {} } } attr { key: 'Tout' value { list { type: DT_FLOAT } } } }"
    signature = "signature { name: 'f' output_arg { name: 'out' type: DT_FLOAT } }"
    body = call.replace("node", "node_def", 1) + " ret { key: 'out' value: 'y:output:0' }"
    return f"{call} library {{ function {{ {signature} {body} }} }}".encode()


BROKEN = {
    "is empty": b"",
    "holds no graph": b"# nothing yet\n",
    "truncated": BINARY[: len(BINARY) // 2],
    "git lfs pull": LFS,
    "Unpack it": archived("tar"),
    "compressed": gzip.compress(BINARY),
    ".keras file that is truncated": archived("zip")[:100],
    "Keras cannot load": b"\x89HDF\r\n\x1a\n" + bytes(50),
    "TFLite model": b"\x1c\0\0\0TFL3" + bytes(20),
    "ONNX": b"\x08\x08\x12\x07pytorch\x3a\x06\x12\x04main",
    "web page": b"<!DOCTYPE html><title>404</title>",
    "line 3": b"node {\n  name: 'x'\n  op 'Placeholder'\n}",
    "more than 100 deep": b"node { name: 'x' op: 'A' "
    + b"attr { key: 'f' value { func { " * 3000
    + b"}}}" * 3000
    + b"}",
    "'gone', which is not in the graph": nodes(("y", "Neg", "gone")),
    "Duplicate node name": nodes(("y", "Neg", "y"), ("y", "Neg", "y")),
    "cycle": nodes(("a", "Neg", "b"), ("b", "Neg", "a"), ("y", "Neg", "b")),
    "function 'g'": calling("g"),
    "recursive": calling("f"),
}


@pytest.mark.parametrize("cause", BROKEN)
def test_broken_file(tmp_path, cause):
    (tmp_path / "m.pb").write_bytes(BROKEN[cause])
    assert_refused(run_cli(tmp_path / "m.pb", f"--output={tmp_path / 'out.pb'}"), cause)
    assert [path.name for path in tmp_path.iterdir()] == ["m.pb"]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda folder: shutil.rmtree(folder / "variables"), "lacks its variables"),
        (lambda folder: (folder / DATA).unlink(), "missing, truncated or damaged"),
        (lambda folder: (folder / DATA).write_bytes((folder / DATA).read_bytes()[:100]), "truncated or damaged"),
        (lambda folder: (folder / DATA).write_bytes((folder / DATA).read_bytes()[::-1]), "truncated or damaged"),
        (lambda folder: (folder / "variables/variables.index").write_bytes(b"x"), "truncated or damaged"),
        (lambda folder: (folder / DATA).write_bytes(LFS), "Git LFS pointer"),
    ],
)
def test_broken_variables(tmp_path, damage, cause):
    damage(shutil.copytree(TESTDATA / "lstm", tmp_path / "m"))
    assert_refused(run_cli(tmp_path / "m", "--target=lists"), cause)


@pytest.mark.parametrize(
    "name", ["", "checkpoint", "m.ckpt", "m.ckpt.index", "m.ckpt.data-00000-of-00001", "m.ckpt.meta"]
)
def test_checkpoint_is_named_with_what_to_do(tmp_path, name):
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        session.run(tf.Variable([1.0, 2.0]).initializer)
        tf.compat.v1.train.Saver().save(session, str(tmp_path / "m.ckpt"))
    assert_refused(run_cli(tmp_path / name), "--output_arrays" if name in ("m.ckpt", "m.ckpt.meta") else ".meta")


def test_file_over_2_gib_is_refused_unread(tmp_path):
    with (tmp_path / "m.pb").open("wb") as stream:
        stream.truncate(2**31)
    assert_refused(run_cli(tmp_path / "m.pb"), "2 GiB")


@settings(max_examples=80, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
@given(original=st.sampled_from([BINARY, TEXT.encode()]), random=st.randoms(use_true_random=True))
@pytest.mark.slow
def test_mutated_file_never_shows_a_bug(tmp_path, original, random):
    data = bytearray(original)
    for _ in range(random.randint(1, 3)):
        start = random.randrange(len(data))
        data[start : start + random.choice([1, 1, 1, 0, 40])] = random.choice([random.randbytes(1), b"0", b"7", b""])
    (tmp_path / "m").write_bytes(data)
    outcome = run_cli(tmp_path / "m", "--target=lists")
    assert outcome.code in (0, 1, 2), outcome.err
