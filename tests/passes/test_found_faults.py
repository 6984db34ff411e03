"""Faults of the rewrite that outside models have shown."""

import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

import tfrewrite
from tests.helpers import (
    ROOT,
    GraphRunner,
    LiteRunner,
    assert_fails_alike,
    assert_lowers,
    assert_rewrites,
    assert_same,
    floats,
    run_cli,
    run_saved_model,
    trace,
)
from tests.helpers.command import counts, run_json, save_program
from tests.helpers.passes import module_of
from tfrewrite.ir.analysis.inference import Inference

raw = tf.raw_ops


@pytest.mark.quick
@pytest.mark.parametrize(("a", "b", "shape"), [([None], [None], (None,)), ([2], [3], ()), ([None, 3], [3], (None, 3))])
def test_equal_operator_is_a_scalar_only_where_shapes_clash(a, b, shape):
    assert module_of(lambda a, b: a == b, a=a, b=b).tensor("Identity:0").shape == shape


def test_equal_operator_converts():
    feed = {"a": np.float32([1, 2, 3]), "b": np.float32([1, 0, 3])}
    assert_rewrites(*trace(lambda a, b: tf.cast(a == b, tf.float32), feed, lowered=True), [feed])


def test_constant_that_only_the_object_graph_names_is_kept(tmp_path):
    root, table = tf.Module(), tf.constant([1.0, 2.0])
    root.other = tf.function(lambda x: x * table, [tf.TensorSpec([2])])
    model = save_program(tmp_path / "m", lambda x: x + 1, root, x=[2])
    assert run_cli(model, "--target=lists", f"--output={tmp_path / 'out'}").code == 0
    assert tf.saved_model.load(str(tmp_path / "out")).other(tf.ones([2])).numpy().tolist() == [1, 2]


@pytest.mark.parametrize("flags", [[], ["--norepair_ops"]])
def test_cut_keras_3_model_reads_its_restored_weights(tmp_path, flags):
    import keras

    x, model = floats(2, 3), keras.Sequential([keras.Input((3,)), keras.layers.Dense(2)])
    serve = tf.function(lambda x: {"logits": (y := model(x)), "best": tf.argmax(y, 1)})
    tf.saved_model.save(model, str(tmp_path / "m"), serve.get_concrete_function(tf.TensorSpec([None, 3], name="x")))
    output = tmp_path / "m.tflite"
    assert run_cli(tmp_path / "m", "--output_arrays=logits", "--noverify", f"--output={output}", *flags).code == 0
    assert_same(LiteRunner(output.read_bytes())(x=x), {"logits": model(x)})


@pytest.mark.slow
def test_model_without_a_saver_converts_and_freezes(tmp_path):
    root, x = tf.Module(), floats(2, 2)
    root.unused, root.weight = tf.Variable(1.0), tf.Variable([2.0, 3.0])
    serve = tf.function(lambda x: {"y": tf.scan(lambda total, row: total + row * root.weight, x, tf.zeros([2]))})
    options = tf.saved_model.SaveOptions(experimental_skip_saver=True)
    tf.saved_model.save(
        root, str(tmp_path / "m"), serve.get_concrete_function(tf.TensorSpec([None, 2], name="x")), options
    )
    result, (wanted,) = tfrewrite.rewrite(tmp_path / "m"), run_saved_model(tmp_path / "m", [{"x": x}])
    assert_same(LiteRunner(tfrewrite.to_tflite(result))(x=x), wanted)
    result.save(tmp_path / "m.pb")
    assert_same(GraphRunner(tf.compat.v1.GraphDef.FromString((tmp_path / "m.pb").read_bytes()), ["y"])(x=x), wanted)


def test_loop_that_never_runs_may_hold_an_op_that_would_fail():
    def program(x, w):
        def step(i, rows):
            return i + 1, rows.write(i, tf.matmul(x[i][None], tf.reshape(w, [3, 3]))[0])

        count = tf.shape(x)[0]
        return tf.while_loop(lambda i, _: i < count, step, (0, tf.TensorArray(tf.float32, count, element_shape=[3])))[
            1
        ].stack()

    assert_lowers(
        program, {"x": floats(2, 3), "w": floats(9)}, {"x": floats(0, 3), "w": floats(4)}, shapes={"x": [None, 3]}
    )


def test_two_results_load_in_one_process():
    def imported(factor):
        graph = trace(lambda x: tf.math.cumprod(x * factor, axis=int(factor) - 1), {"x": floats(2, 2)})
        graph_def = tfrewrite.rewrite(*graph).graph_def
        return tf.compat.v1.wrap_function(lambda: tf.import_graph_def(graph_def, name=""), []).prune(
            "x:0", "Identity:0"
        )

    x, (first, second) = floats(3, 4), map(imported, (1.0, 2.0))
    assert_same(
        {"a": first(tf.constant(x)), "b": second(tf.constant(x))}, {"a": np.cumprod(x, 0), "b": np.cumprod(2 * x, 1)}
    )


@pytest.mark.quick
def test_inference_does_not_double_with_each_nested_loop(monkeypatch):
    def nested(depth):
        return tf.sin if not depth else lambda x: tf.map_fn(nested(depth - 1), x[None])[0]

    visits, visit = [], Inference._loop
    monkeypatch.setattr(Inference, "_loop", lambda self, node: visits.append(node) or visit(self, node))
    module = module_of(lambda x: nested(14)(x), x=[None, 2])
    assert len(visits) < 2**10 and module.tensor("Identity:0").shape == (None, 2)


def test_split_by_lengths_of_unknown_rank():
    def program(x, lengths):
        rows = raw.TensorListSplit(tensor=x, element_shape=-1, lengths=lengths)
        return raw.TensorListStack(input_handle=rows, element_shape=-1, element_dtype=tf.float32)

    assert_lowers(program, {"x": floats(4), "lengths": np.int64([2, 2])}, shapes={"lengths": None})


def test_sum_of_lists_with_other_row_shapes_fails():
    def program(a, b):
        total = tf.add_n([raw.TensorListFromTensor(tensor=each, element_shape=[-1]) for each in (a, b)])
        return raw.TensorListStack(input_handle=total, element_shape=-1, element_dtype=tf.float32)

    assert_fails_alike(program, {"a": floats(2, 3), "b": floats(2, 3)}, {"a": floats(2, 3), "b": floats(2, 1)})


def test_custom_op_with_a_namespace_is_reported(tmp_path):
    graph_def = trace(lambda x: tf.math.special.spence(tf.sin(x)), {"x": floats(2)})[0]
    next(node for node in graph_def.node if node.op == "Sin").op = "Addons>Foo"
    (tmp_path / "m.pb").write_bytes(graph_def.SerializeToString())
    assert counts(run_json(tmp_path / "m.pb")[1]) == {"Addons>Foo": 1, "Spence": 1}


@pytest.mark.skipif(sys.platform == "win32", reason="needs a POSIX shell")
@pytest.mark.slow
def test_closed_standard_output():
    line = f'"{sys.executable}" -m tfrewrite testdata/running_sum.pbtxt --target=lists >&- <&-'
    done = subprocess.run(line, shell=True, cwd=ROOT, stderr=subprocess.PIPE)
    assert (done.returncode, done.stderr) == (0, b"")
