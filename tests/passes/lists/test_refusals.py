import pytest
import tensorflow as tf

import tfrewrite
from tests.helpers import GraphRunner, assert_same, floats, ops_in, run_cli, trace
from tests.helpers import lists as L


def labels_and_sums(x):
    labels = tf.map_fn(lambda row: tf.where(row[0] > 0, "yes", "no"), x, fn_output_signature=tf.string, name="labels")
    return labels, tf.scan(tf.add, x)


@pytest.fixture
def model(tmp_path):
    (tmp_path / "model.pb").write_bytes(trace(labels_and_sums, {"x": floats(2, 2)})[0].SerializeToString())
    return tmp_path / "model.pb"


def test_refused_list_is_reported_and_nothing_is_written(model, tmp_path):
    outcome = run_cli(model, f"--output={tmp_path / 'out.pb'}", "--target=lists", "--report=json")
    assert (outcome.code, outcome.report["status"]) == (1, "unsupported")
    assert not (tmp_path / "out.pb").exists()
    entry = next(entry for entry in outcome.report["unsupported"] if entry["op"] == "TensorListSetItem")
    assert entry["count"] == 1
    assert "strings" in entry["reason"] and "--allow_tensorlist_pass_through" in entry["hint"]
    assert entry["nodes"][0]["name"].startswith("labels/while") and entry["nodes"][0]["function"]


def test_pass_through_keeps_one_list_and_lowers_the_others(model, tmp_path):
    outcome = run_cli(model, f"--output={tmp_path / 'out.pb'}", "--target=lists", "--allow_tensorlist_pass_through")
    assert "warning: The list at 'labels/" in outcome.err
    before, after = (tf.compat.v1.GraphDef.FromString(path.read_bytes()) for path in (model, tmp_path / "out.pb"))
    assert (ops_in(before)["TensorListStack"], ops_in(after)["TensorListStack"]) == (2, 1)
    outputs, x = ["Identity", "Identity_1"], floats(3, 2)
    assert_same(GraphRunner(after, outputs)(x=x), GraphRunner(before, outputs)(x=x))


@pytest.mark.parametrize(
    ("program", "reason"),
    [
        (lambda x: L.from_tensor(x), "an output of the model"),
        (lambda x: tf.io.serialize_tensor(L.from_tensor(x)), "SerializeTensor"),
    ],
)
def test_list_that_escapes_is_refused(program, reason, tmp_path):
    result = tfrewrite.rewrite(*trace(program, {"x": floats(2, 2)}), target="lists")
    assert reason in result.report.unsupported[0]["reason"]
    with pytest.raises(tfrewrite.UnsupportedError, match=reason):
        result.save(tmp_path / "out.pb")


def test_pinned_shape_reaches_the_constant_of_a_list_that_stays():
    graph_def, _ = trace(lambda x: L.push_back(L.empty([-1, 4]), x), {"x": floats(2, 4)}, {"x": [None, 4]})
    config = tfrewrite.GraphImportConfig.from_flags(input_shapes="3,4", output_arrays="Identity")
    nodes = {n.name: n for n in tfrewrite.rewrite(graph_def, config, allow_tensorlist_pass_through=True).graph_def.node}
    assert tf.make_ndarray(nodes[nodes["EmptyTensorList"].input[0]].attr["value"].tensor).tolist() == [3, 4]
