import numpy as np
import pytest
import tensorflow as tf

from tests.helpers import trace
from tests.helpers.command import counts, run_json, save_program
from tfrewrite.frontend.importer.importer import import_model
from tfrewrite.ir import traits
from tfrewrite.ir.model import Model
from tfrewrite.ir.module import Signature
from tfrewrite.runtimes import safety


class WritesWhenLoaded(tf.saved_model.experimental.TrackableResource):
    def __init__(self, path):
        super().__init__()
        self._path = path

    def _create_resource(self):
        return tf.raw_ops.VarHandleOp(dtype=tf.float32, shape=[], shared_name="unused")

    def _initialize(self):
        tf.io.write_file(self._path, "loaded")
        return tf.constant(0)


@pytest.mark.parametrize("how", ["write_file", "print"])
def test_verifying_writes_no_file_unless_allowed(tmp_path, how):
    mark = tmp_path / "mark"

    def program(x):
        tf.io.write_file(str(mark), "ran") if how == "write_file" else tf.print(x, output_stream=f"file://{mark}")
        return x + 1

    command = (save_program(tmp_path / "m", program, x=[2]), "--target=lists", "--verify")
    code, report = run_json(*command)
    assert (code, report["status"], mark.exists()) == (1, "incomplete", False)
    assert "--allow_unsafe_ops" in report["message"]
    assert run_json(*command, "--allow_unsafe_ops")[0] == 0 and mark.exists()


def test_python_is_not_called(tmp_path):
    model = save_program(tmp_path / "m", lambda x: tf.numpy_function(abs, [x], tf.float32), x=[2])
    assert "would run PyFunc" in run_json(model, "--target=lists", "--verify")[1]["message"]


@pytest.mark.parametrize("flag", ["--target=tflite", "--target=xla", "--target=stablehlo", "--verify"])
def test_no_target_runs_an_initializer_that_writes(tmp_path, flag):
    root, mark = tf.Module(), tmp_path / "mark"
    root.resource = WritesWhenLoaded(str(mark))
    model = save_program(tmp_path / "m", lambda x: x + 1, root, x=[2])
    code, report = run_json("--check", model, flag)
    assert (code, report["status"], mark.exists()) == (1, "incomplete", False)
    assert "loading the model would run WriteFile" in report["message"]


@pytest.mark.parametrize("op", ["DumpTensor", "CalibrationStatisticsSaver", "Send", "FileSystemSetConfiguration"])
def test_stateful_op_that_is_not_known_to_be_harmless_does_not_run(op):
    graph_def = tf.compat.v1.GraphDef(node=[{"name": "effect", "op": op}])
    model = Model(graph_def, {"serving_default": Signature({}, {}, ("effect",))})
    assert f"would run {op} 'effect'" in safety.objection(model, runs_signatures=True)


@pytest.mark.slow
def test_no_file_of_the_machine_is_folded_into_the_result(tmp_path):
    (tmp_path / "secret").write_text("1")

    def program(x):
        return tf.linalg.diag(x, k=tf.strings.to_number(tf.io.read_file(str(tmp_path / "secret")), tf.int32))

    code, report = run_json(save_program(tmp_path / "m", program, x=[None]), "--noverify", "--time_limit=5")
    assert code == 1 and "ReadFile" in counts(report)


@pytest.mark.quick
def test_only_ops_that_are_known_to_be_pure_are_folded():
    impure = (
        "ReadFile MatchingFiles GenerateVocabRemapping DebugIdentity DebugNanCount DecodeProtoV2 PyFuncStateless Abort"
    )
    assert not any(map(traits.is_pure, [*impure.split(), "RandomUniform", "NoSuchOp"]))
    assert all(map(traits.is_pure, ["AddV2", "Conv2D", "Einsum", "GatherNd", "StringLower", "Reshape"]))


REMOTE = "gs://no-such-bucket/file"


@pytest.mark.quick
@pytest.mark.parametrize(
    ("program", "is_safe"),
    [
        (lambda path: tf.io.read_file("local"), True),
        (lambda path: tf.function(tf.io.read_file)(tf.constant("/tmp/local")), True),
        (lambda path: tf.io.read_file(REMOTE), False),
        (lambda path: tf.io.read_file(r"\\host\share"), False),
        (lambda path: tf.io.read_file(path), False),
        (lambda path: tf.io.read_file(tf.strings.join([REMOTE[:3], REMOTE[3:]])), False),
        (lambda path: tf.function(tf.io.matching_files)(tf.constant(REMOTE)), False),
        (lambda path: tf.raw_ops.ImmutableConst(dtype=tf.float32, shape=[], memory_region_name=REMOTE), False),
        (lambda path: tf.raw_ops.Restore(file_pattern=REMOTE, tensor_name="a", dt=tf.int32), False),
        (lambda path: tf.io.decode_proto(path, "a", ["b"], [tf.int32], descriptor_source=REMOTE)[0], False),
    ],
)
def test_path_that_may_be_remote_is_not_opened(program, is_safe):
    """Only the scan runs here, and never the graph."""
    graph_def, config = trace(program, {"path": np.array("", object)})
    model = Model(graph_def)
    model.signatures = import_model(model, config).signatures
    assert (safety.objection(model, runs_signatures=True) is None) == is_safe
