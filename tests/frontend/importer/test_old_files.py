import numpy as np
import pytest
import tensorflow as tf

import tfrewrite
from tests.helpers import (
    GraphRunner,
    LiteRunner,
    assert_same,
    convert,
    convert_saved_model,
    floats,
    ints,
    ops_in,
    run_saved_model,
)
from tests.helpers.tf1 import assert_graph_upgrades, build, legacy_ops, tf1_graph, v1
from tfrewrite.support import tf_private

FEED = {"x": floats(3, 2)}


def rewrite(model, **flags):
    return tfrewrite.rewrite(model, tfrewrite.GraphImportConfig.from_flags(**flags), target="lists")


def names(ports):
    return [port["name"] for port in ports]


def doubled(x):
    return tf.while_loop(lambda i, _: i < 3, lambda i, y: (i + 1, y * 2), [0, x])[1]


@pytest.mark.parametrize("producer", [0, 21])
def test_empty_placeholder_shape_used_to_mean_unknown(producer):
    graph_def, config = build(lambda x: tf.map_fn(tf.sin, x), FEED)
    graph_def.versions.producer = producer
    graph_def.node[0].attr["shape"].shape.Clear()
    assert assert_graph_upgrades(graph_def, config, FEED, litert=False).report.inputs[0]["shape"] is None
    pinned = rewrite(graph_def, input_shapes="?,2", output_arrays=config.output_arrays[0])
    assert_same(LiteRunner(convert(pinned))(**FEED), GraphRunner(graph_def, config.output_arrays)(**FEED))


def test_attributes_at_their_defaults_and_a_device_that_is_gone():
    graph_def, config = build(lambda x: tf.map_fn(lambda row: tf.reduce_sum(row[None] @ x[:2]), x), FEED)
    wanted = GraphRunner(graph_def, config.output_arrays)(**FEED)
    for node in graph_def.node:
        node.device = "/job:worker/task:1/device:GPU:3"
        for attr in tf_private.op_def(node.op).attr:
            if attr.HasField("default_value") and node.attr.get(attr.name) == attr.default_value:
                del node.attr[attr.name]
    assert_same(LiteRunner(convert(tfrewrite.rewrite(graph_def, config)))(**FEED), wanted)


@pytest.mark.parametrize("add_shapes", [False, True])
def test_nothing_is_concluded_from_the_value_of_a_fed_const(add_shapes):
    def program(x):
        count = tf.identity(tf.constant(2, name="count"))
        items = tf.TensorArray(tf.float32, count, element_shape=[]).scatter([1], x[0, :1])
        return tf.concat([items.stack(), tf.cast(tf.raw_ops.Shape(input=tf.fill([count], 1)), tf.float32)], 0)

    graph_def, _ = build(program, FEED, add_shapes)
    result = rewrite(graph_def, input_arrays="x,count", output_arrays="concat")
    answer = GraphRunner(result.graph_def, ["concat"])(count=4, **FEED)["concat"]
    assert answer.tolist() == [0, FEED["x"][0, 0], 0, 0, 4] and result.report.outputs[0]["shape"] != [3]


@pytest.mark.parametrize("is_fed", [False, True])
def test_learning_phase(is_fed):
    def program(x):
        training = v1.placeholder_with_default(False, [], "training")
        return tf.cond(training, lambda: tf.map_fn(tf.sin, x), lambda: -x)

    graph_def, _ = build(program, FEED)
    result = rewrite(graph_def, input_arrays="x,training" if is_fed else "x", output_arrays="cond/Merge")
    feed = {**FEED, "training": True} if is_fed else FEED
    assert_same(LiteRunner(convert(result))(**feed), GraphRunner(graph_def, ["cond/Merge"])(**feed))


def test_placeholder_made_inside_a_cond():
    graph_def, _ = build(
        lambda x: tf.cond(x[0, 0] > 0, lambda: x * v1.placeholder(tf.float32, [], "k"), lambda: x), FEED
    )
    result = rewrite(graph_def)
    assert names(result.report.inputs) == ["x", "cond/k"] and not legacy_ops(result.graph_def)


def test_default_outputs_skip_what_control_flow_leaves_unread():
    graph_def, _ = build(lambda x: tf.cond(x[0, 0] > 0, lambda: doubled(x), lambda: x), FEED)
    assert names(rewrite(graph_def).report.outputs) == ["cond/Merge"]
    frozen = v1.graph_util.extract_sub_graph(build(doubled, FEED)[0], ["while/Exit_1"])
    assert names(rewrite(frozen).report.outputs) == ["while/Exit_1"]


def test_cut_next_to_a_loop():
    graph_def, _ = build(lambda x: tf.negative(doubled(tf.abs(x, name="before")), name="after"), FEED)
    into = rewrite(graph_def, input_arrays="before", output_arrays="after")
    assert GraphRunner(into.graph_def, ["after"])(before=[[-1]])["after"] == 8
    behind = rewrite(graph_def, input_arrays="while/Exit_1", output_arrays="after")
    assert ops_in(behind.graph_def) == {"Placeholder": 1, "Neg": 1}


@pytest.mark.parametrize("flag", ["input_arrays", "output_arrays"])
def test_tensor_inside_a_loop_cannot_be_named(flag):
    with pytest.raises(tfrewrite.ModelError, match=f"--{flag}: 'while/mul' is inside a TF1 loop"):
        rewrite(build(doubled, FEED)[0], **{flag: "while/mul"})


@pytest.mark.parametrize("use_resource", [False, True])
def test_graph_that_was_never_frozen(use_resource):
    graph_def, config = build(lambda x: x * v1.Variable(2.0, name="weight", use_resource=use_resource), FEED)
    with pytest.raises(tfrewrite.ModelError, match=r"never frozen: it reads the variable 'weight'.*checkpoint"):
        tfrewrite.rewrite(graph_def, config)


def test_function_graph_that_was_never_frozen():
    weight = tf.Variable(2.0)
    function = tf.function(lambda x: x * weight).get_concrete_function(tf.TensorSpec([2]))
    with pytest.raises(tfrewrite.ModelError, match="never frozen"):
        tfrewrite.rewrite(function.graph.as_graph_def())


def save_session(folder, model):
    """`model` takes an input and returns the outputs of each signature."""
    with tf1_graph(), v1.Session() as session:
        x = v1.placeholder(tf.float32, [None, 2], "x")
        describe = v1.saved_model.predict_signature_def
        signatures = {key: describe({"x": x, **fed}, {"y": y}) for key, (y, fed) in model(x).items()}
        session.run(v1.global_variables_initializer())
        builder = v1.saved_model.Builder(str(folder))
        builder.add_meta_graph_and_variables(session, ["serve"], signatures, main_op=v1.tables_initializer())
        builder.save()
    return folder


def recurrent(use_resource):
    def model(x):
        weight = v1.Variable(floats(2), name="weight", use_resource=use_resource)
        bias = v1.Variable(tf.ones(2), name="bias", use_resource=use_resource)
        y = tf.scan(lambda h, row: tf.cond(row[0] > 0, lambda: h * weight + row, lambda: h + bias), x)
        v1.train.GradientDescentOptimizer(0.1).minimize(tf.reduce_sum(y))
        return {"serving_default": (y, {}), "last": (y[-1], {})}

    return model


@pytest.mark.parametrize("use_resource", [False, True])
def test_tf1_saved_model_with_loops(tmp_path, use_resource):
    source, feeds = save_session(tmp_path / "in", recurrent(use_resource)), [FEED, {"x": floats(6, 2)}]
    result = rewrite(source)
    result.save(tmp_path / "out")
    result.save(tmp_path / "frozen.pb")
    frozen = v1.GraphDef.FromString((tmp_path / "frozen.pb").read_bytes())
    assert result.report.ok and not result.report.warnings and not legacy_ops(frozen)
    runners = [GraphRunner(frozen, ["y"]), LiteRunner(convert_saved_model(tmp_path / "out"))]
    for feed, wanted in zip(feeds, run_saved_model(source, feeds)):
        for answer in (*(runner(**feed) for runner in runners), *run_saved_model(tmp_path / "out", [feed])):
            assert_same(answer, wanted)
    with tf.Graph().as_default(), v1.Session() as session:
        meta_graph = v1.saved_model.load(session, ["serve"], str(tmp_path / "out"))
        assert set(meta_graph.signature_def) >= {"serving_default", "last"}
        assert not {"while_context", "cond_context"} & set(meta_graph.collection_def)
        np.testing.assert_array_equal(session.run(v1.global_variables()[0]), floats(2))
        session.run([variable.initializer for variable in v1.global_variables()])


@pytest.mark.parametrize("use_resource", [False, True])
def test_freezing_frames_that_stay(tmp_path, use_resource):
    def model(x):
        weight = v1.Variable(3.0, use_resource=use_resource)
        read = weight.read_value if use_resource else lambda: tf.raw_ops.RefIdentity(input=weight._ref())
        return {"serving_default": (tf.while_loop(lambda y: y < 20, lambda y: [y * read()], [x[0, 0] ** 0])[0] + 0, {})}

    rewrite(save_session(tmp_path / "in", model), upgrade_legacy=False).save(tmp_path / "frozen.pb")
    frozen = v1.GraphDef.FromString((tmp_path / "frozen.pb").read_bytes())
    assert GraphRunner(frozen, ["y"])(**FEED)["y"] == 27


def test_tf1_table_survives_and_is_not_frozen(tmp_path):
    def model(x):
        table = v1.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(ints([0, 1]), [5.0, 7.0]), 0.0)
        return {"serving_default": (tf.map_fn(lambda row: table.lookup(tf.cast(row > 0, tf.int32)), x), {})}

    source = save_session(tmp_path / "in", model)
    result = rewrite(source)
    result.save(tmp_path / "out")
    assert_same(*(run_saved_model(path, [FEED])[0] for path in (tmp_path / "out", source)))
    with pytest.raises(tfrewrite.ModelError, match="uses a table"):
        result.save(tmp_path / "frozen.pb")


@pytest.mark.parametrize("selected", [None, "serving_default", "scaled"])
def test_signatures_that_share_a_loop_keep_their_own_inputs(tmp_path, selected):
    def model(x):
        k = v1.placeholder(tf.float32, [], "k")
        _, a, b = tf.while_loop(lambda i, *_: i < 2, lambda i, a, b: (i + 1, a * 2, b * k), [0, x, x])
        return {"serving_default": (a, {}), "scaled": (b, {"k": k})}

    source = save_session(tmp_path / "in", model)
    rewrite(source, saved_model_signature_key=selected).save(tmp_path / "out")
    for key, feed in (("serving_default", FEED), ("scaled", {**FEED, "k": 3.0})):
        assert_same(*(run_saved_model(path, [feed], key)[0] for path in (tmp_path / "out", source)))


def test_shared_loop_that_updates_a_variable_for_one_signature_is_refused(tmp_path):
    def model(x):
        calls = v1.Variable(0.0, use_resource=True)
        _, a, b = tf.while_loop(lambda i, *_: i < 2, lambda i, a, b: (i + 1, -a, b + calls.assign_add(1)), [0, x, x])
        return {"serving_default": (a, {}), "counting": (b, {})}

    source = save_session(tmp_path / "in", model)
    with pytest.raises(tfrewrite.UnsupportedError, match="would run its AssignAddVariableOp 'while/"):
        rewrite(source)
    assert rewrite(source, upgrade_legacy=False).report.ok


def test_initializer_that_reads_another_variable_still_runs(tmp_path):
    def model(x):
        weight = v1.Variable(2.0, use_resource=False)
        return {"serving_default": (doubled(x * v1.Variable(weight.initialized_value() * 2, use_resource=False)), {})}

    rewrite(save_session(tmp_path / "in", model)).save(tmp_path / "out")
    with tf.Graph().as_default(), v1.Session() as session:
        v1.saved_model.load(session, ["serve"], str(tmp_path / "out"))
        session.run(v1.global_variables()[1].initializer)
        assert session.run("while/Exit_1:0", {"x:0": [[1, 1]]}).tolist() == [[32, 32]]
