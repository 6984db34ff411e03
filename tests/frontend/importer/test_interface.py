import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import text_format

import tfrewrite
from tests.helpers import GraphRunner, floats, ops_in, run_cli, run_saved_model

v1 = tf.compat.v1


@pytest.fixture(scope="module")
def graph_def():
    with tf.Graph().as_default() as graph:
        x = v1.placeholder(tf.float32, [None, 4], name="x")
        left, right = tf.split(tf.multiply(x, tf.constant(2.0, name="scale"), name="scaled"), 2, axis=1, name="halves")
        tf.subtract(left, right, name="y")
        tf.matmul(v1.placeholder(tf.float32, None, name="free"), tf.ones([3, 1]), name="other")
        tf.raw_ops.Assert(condition=tf.reduce_all(x > 0), data=[x], name="check")
    return graph.as_graph_def()


def rewrite(graph_def, **flags):
    return tfrewrite.rewrite(graph_def, tfrewrite.GraphImportConfig.from_flags(**flags), target="lists")


def names(ports):
    return [port["name"] for port in ports]


def test_defaults_are_the_placeholders_and_what_nothing_reads(graph_def):
    report = rewrite(graph_def).report
    assert (names(report.inputs), names(report.outputs)) == (["x", "free"], ["y", "other"])


@pytest.mark.parametrize("prune", [True, False])
def test_pruning(graph_def, prune):
    result = rewrite(graph_def, output_arrays="y", prune_unused_nodes=prune)
    assert ("BatchMatMulV2" in ops_in(result.graph_def)) == ("Assert" in ops_in(result.graph_def)) == (not prune)


def test_control_output_stays(graph_def):
    assert ops_in(rewrite(graph_def, output_arrays="y", control_output_arrays="check").graph_def)["Assert"] == 1


def test_cut_in_the_middle(graph_def):
    result = rewrite(graph_def, input_arrays="scaled", output_arrays="y")
    assert result.report.inputs == [{"name": "scaled", "dtype": "float32", "shape": [None, 4]}]
    assert "Mul" not in ops_in(result.graph_def)
    assert GraphRunner(result.graph_def, ["y"])(scaled=[[5, 7, 1, 2]])["y"].tolist() == [[4, 5]]


def test_cut_at_a_const_and_a_second_output(graph_def, tmp_path):
    rewrite(graph_def, input_arrays="x,scale,halves:1", output_arrays="y,halves:0").save(tmp_path)
    feed = {"x": np.ones((1, 4), "f"), "scale": np.float32(3), "halves:1": np.ones((1, 2), "f")}
    (answer,) = run_saved_model(tmp_path, [feed])
    assert (answer["y"].tolist(), answer["halves:0"].tolist()) == ([[2, 2]], [[3, 3]])


def test_shapes_refine_and_reach_the_outputs(graph_def):
    report = rewrite(graph_def, input_arrays="free,x", input_shapes="5,?:2,?").report
    assert [port["shape"] for port in (*report.inputs, *report.outputs)] == [[5, None], [2, 4], [2, 2], [5, 1]]


def test_without_inference_only_declared_shapes_are_used(graph_def):
    result = rewrite(graph_def, output_arrays="y", input_shapes="2,4", enable_shape_inference=False)
    assert result.report.outputs[0]["shape"] is None
    assert not any("_output_shapes" in node.attr for node in result.graph_def.node)


@pytest.mark.parametrize(
    ("flags", "culprit"),
    [
        (["--input_arrays=scalde"], "no node 'scalde'. Did you mean 'scale"),
        (["--output_arrays=halves:2"], "'halves:2' does not exist"),
        (["--input_arrays=x", "--input_shapes=2,5"], "'x' is given [2,5], and has [?,4]"),
        (["--input_arrays=free", "--input_shapes=2,5"], "BatchMatMulV2 'other'"),
        (["--input_arrays=x", "--input_data_types=int32"], "'x' is float32 in the graph, not int32"),
        (["--input_shapes=1,4"], "1 entry for 2 input arrays (x, free)"),
    ],
)
def test_mismatch_with_the_graph_is_exit_2(graph_def, tmp_path, flags, culprit):
    (tmp_path / "model.pb").write_bytes(graph_def.SerializeToString())
    outcome = run_cli(tmp_path / "model.pb", f"--output={tmp_path / 'out.pb'}", *flags)
    assert outcome.code == 2 and culprit in outcome.err
    assert not (tmp_path / "out.pb").exists()


FLOAT = 'attr { key: "T" value { type: DT_FLOAT } }'


def test_legacy_fed_input():
    text = f'node {{ name: "fed" op: "LegacyFedInput" }} node {{ name: "y" op: "Neg" input: "fed" {FLOAT} }}'
    result = rewrite(text_format.Parse(text, v1.GraphDef()), convert_legacy_fed_inputs=True, input_data_types="float32")
    assert GraphRunner(result.graph_def, ["y"])(fed=2)["y"] == -2


def test_graph_as_function(tmp_path):
    text = f"""
        node {{ name: "b" op: "_Arg" {FLOAT} attr {{ key: "index" value {{ i: 1 }} }} }}
        node {{ name: "a" op: "_Arg" {FLOAT} attr {{ key: "index" value {{ i: 0 }} }} }}
        node {{ name: "sub" op: "Sub" input: "a" input: "b" {FLOAT} }}
        node {{ name: "y" op: "_Retval" input: "sub" {FLOAT} attr {{ key: "index" value {{ i: 0 }} }} }}"""
    graph_def = text_format.Parse(text, v1.GraphDef())
    result = rewrite(graph_def, graph_as_function=True, graph_func_name="main")
    assert names(result.report.inputs) == ["a", "b"]
    result.save(tmp_path)
    assert run_saved_model(tmp_path, [{"a": 5.0, "b": 3.0}], "main") == [{"y": 2}]
    with pytest.raises(tfrewrite.ModelError, match="--graph_as_function"):
        rewrite(graph_def)


def test_output_of_a_lowered_op_keeps_its_name():
    with tf.Graph().as_default() as graph:
        items = tf.raw_ops.TensorListFromTensor(tensor=v1.placeholder(tf.float32, [None, 2, 1], "x"), element_shape=-1)
        tf.raw_ops.TensorListConcat(input_handle=items, element_dtype=tf.float32, name="joined")
    result = rewrite(graph.as_graph_def(), output_arrays="joined:1,joined")
    answer = GraphRunner(result.graph_def, ["joined", "joined:1"])(x=floats(3, 2, 1))
    assert (answer["joined"].shape, answer["joined:1"].tolist()) == ((6, 1), [2, 2, 2])
