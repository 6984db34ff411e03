import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

import tfrewrite
from tests.helpers import LiteRunner, convert, floats, ops_in, trace
from tests.helpers.command import assert_refused, run_cli, run_json, save_program

X = floats(2, 3)


def rename(graph_def, old, new):
    for nodes in (graph_def.node, *(function.node_def for function in graph_def.library.function)):
        for node in nodes:
            node.op = new if node.op == old else node.op


def with_custom_op(program=lambda x: tf.nn.leaky_relu(x, 0.25) @ floats(3, 2), old="LeakyRelu", has_shapes=True):
    graph_def, config = trace(program, {"x": X}, {"x": [None, 3]})
    rename(graph_def, old, "MyOp")
    for node in () if has_shapes else graph_def.node:
        node.attr.pop("_output_shapes", None)
    return graph_def, config


def leaky(x, alpha):
    return tf.maximum(x, alpha * x)


def answer(result):
    return list(LiteRunner(convert(result))(x=X).values())


@pytest.mark.slow
def test_command_finds_the_module_in_the_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.pb").write_bytes(with_custom_op()[0].SerializeToString())
    (tmp_path / "own_ops.py").write_text(
        "import tensorflow as tf\nOPS = {'MyOp': lambda x, **a: tf.maximum(x, a['alpha'] * x)}"
    )
    code, report = run_json("model.pb", "--replacements=own_ops:OPS", "--output=model.tflite")
    assert (code, report["rewritten"]) == (0, {"MyOp": 1}) and report["verification"]["runs"]
    assert any("cannot run MyOp" in warning for warning in report["warnings"])
    (got,) = LiteRunner((tmp_path / "model.tflite").read_bytes())(x=X).values()
    np.testing.assert_allclose(got, np.maximum(X, X / 4) @ floats(3, 2), 1e-5)
    for given, cause in [
        ("own_ops", "MODULE:NAME"),
        ("absent:OPS", "'absent'"),
        ("own_ops.py:OP", "Did you mean 'OPS'"),
        ("own_ops:tf", "no mapping"),
    ]:
        assert_refused(run_cli("model.pb", f"--replacements={given}"), cause)


def test_saved_model_gives_the_defaults_of_its_custom_op(tmp_path):
    save_program(tmp_path, lambda x: tf.nn.leaky_relu(x, 0.2), x=[None, 3])
    proto = SavedModel.FromString((file := tmp_path / "saved_model.pb").read_bytes())
    rename(proto.meta_graphs[0].graph_def, "LeakyRelu", "MyOp")
    next(
        each for each in proto.meta_graphs[0].meta_info_def.stripped_op_list.op if each.name == "LeakyRelu"
    ).name = "MyOp"
    file.write_bytes(proto.SerializeToString())
    (got,) = LiteRunner(tfrewrite.to_tflite(tmp_path, replacements={"MyOp": leaky}))(x=X).values()
    np.testing.assert_allclose(got, np.maximum(X, X / 5), 1e-5)


@pytest.mark.slow
def test_known_op_is_verified_against_its_kernel():
    graph_def, config = trace(lambda x: tf.nn.leaky_relu(x, 0.25), {"x": X})
    report = tfrewrite.rewrite(graph_def, config, replacements={"LeakyRelu": tf.nn.relu, "Leaky": leaky}).report
    assert report.status == "mismatch" and "Did you mean 'LeakyRelu'" in str(report.warnings)


def test_function_may_loop_capture_and_use_repaired_ops():
    weights = tf.constant(floats(3, 100))

    def function(x):
        for _ in tf.range(tf.shape(x)[0]):
            x = tf.atan(x)
        return tf.map_fn(lambda row: row + tf.reduce_sum(weights * row[:, None], 1), x)

    result = tfrewrite.rewrite(
        *with_custom_op(lambda x: tf.nn.leaky_relu(tf.nn.leaky_relu(x)), has_shapes=False),
        replacements={"MyOp": function},
    )
    assert not {"MyOp", "Atan", "TensorListStack"} & set(ops_in(result.graph_def))
    np.testing.assert_allclose(answer(result)[0], function(function(X)), 1e-4)


def test_outputs_inside_a_function_go_by_name():
    model = with_custom_op(
        tf.function(lambda x: tf.cast((best := tf.math.top_k(x, 2)).indices, tf.float32) * best.values), "TopKV2"
    )
    with pytest.raises(tfrewrite.UsageError, match="a dict of indices, values"):
        tfrewrite.rewrite(*model, replacements={"MyOp": lambda x, k: tuple(tf.math.top_k(x, k))})
    result = tfrewrite.rewrite(*model, replacements={"MyOp": lambda x, k: tf.math.top_k(x, k)._asdict()})
    np.testing.assert_allclose(answer(result)[0], (np.argsort(-X) * -np.sort(-X))[:, :2])


@pytest.mark.parametrize(
    "function, has_shapes, cause",
    [
        (lambda x: (x, x), True, "2 results"),
        (lambda x: None, False, "0 results"),
        (lambda x: x > 0, False, "returns bool"),
        (lambda x: x[:, :2], True, r"returns float32\[\?, ?2\]"),
        (lambda x: x[:, :2], False, "does not fit"),
        (lambda x, gamma: x, True, "gamma"),
        (lambda x: {}["key"], True, "KeyError"),
    ],
)
def test_wrong_function_is_an_error_that_names_the_op(function, has_shapes, cause):
    with pytest.raises(tfrewrite.UsageError, match=f"MyOp.*{cause}"):
        tfrewrite.rewrite(*with_custom_op(has_shapes=has_shapes), replacements={"MyOp": function})
