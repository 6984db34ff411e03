import numpy as np
import pytest
import tensorflow as tf

import tfrewrite
from tests.helpers import (
    TESTDATA,
    GraphRunner,
    LiteRunner,
    assert_same,
    convert,
    convert_saved_model,
    floats,
    ops_in,
    run_cli,
    run_saved_model,
)

v1 = tf.compat.v1
LSTM = TESTDATA / "lstm"
FEEDS = [{"x": floats(*shape, 3)} for shape in [(1, 5), (3, 2), (2, 1)]]


def config(**flags):
    return tfrewrite.GraphImportConfig.from_flags(**flags)


def assert_all_same(got, wanted):
    for answer, expected in zip(got, wanted, strict=True):
        assert_same(answer, expected)


@pytest.fixture(scope="module")
def stateful(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stateful")
    (folder / "words.txt").write_text("a\nb\nc\n")
    root = tf.Module()
    root.total = tf.Variable([1.0, 2.0])
    index = tf.lookup.TextFileIndex
    words = tf.lookup.TextFileInitializer(
        str(folder / "words.txt"), tf.string, index.WHOLE_LINE, tf.int64, index.LINE_NUMBER
    )
    root.table = tf.lookup.StaticHashTable(words, -1)

    @tf.function(input_signature=[tf.TensorSpec([None, 2], name="x")])
    def accumulate(x):
        sums = tf.scan(tf.add, x, root.total.read_value())
        root.total.assign(sums[-1])
        return {"sums": sums, "count": tf.shape(x)[0]}

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string, "words")])
    def look_up(words):
        return {"ids": tf.map_fn(root.table.lookup, words, fn_output_signature=tf.int64)}

    root.accumulate = accumulate
    tf.saved_model.save(root, str(folder / "model"), signatures={"serving_default": accumulate, "look_up": look_up})
    return folder / "model"


def test_keras_lstm_converts_with_any_batch_and_length(tmp_path):
    tfrewrite.rewrite(LSTM).save(tmp_path / "out")
    wanted, runner = run_saved_model(LSTM, FEEDS), LiteRunner(convert_saved_model(tmp_path / "out"))
    assert_all_same(run_saved_model(tmp_path / "out", FEEDS), wanted)
    assert_all_same([runner(**feed) for feed in FEEDS], wanted)
    loaded = tf.saved_model.load(str(tmp_path / "out"))
    assert_same({"output_0": loaded.serve(FEEDS[0]["x"])}, wanted[0])
    assert "TensorListStack" not in ops_in(loaded.serve.concrete_functions[0].graph.as_graph_def())


def test_state_tables_assets_and_signatures_survive(stateful, tmp_path):
    result = tfrewrite.rewrite(stateful, target="lists")
    assert result.report.ok
    result.save(tmp_path / "out")
    feeds = [{"x": floats(3, 2)}, {"x": floats(1, 2)}]
    assert_all_same(run_saved_model(tmp_path / "out", feeds), run_saved_model(stateful, feeds))
    assert run_saved_model(tmp_path / "out", [{"words": ["c", "z"]}], "look_up")[0]["ids"].tolist() == [2, -1]
    with tf.Graph().as_default(), v1.Session() as session:
        signature = v1.saved_model.load(session, ["serve"], str(tmp_path / "out")).signature_def["look_up"]
        assert session.run(signature.outputs["ids"].name, {signature.inputs["words"].name: ["b"]}).tolist() == [1]


@pytest.mark.slow
def test_other_signatures_stay_as_they_are(stateful, tmp_path):
    result = tfrewrite.rewrite(stateful, config(saved_model_signature_key="serving_default"))
    result.save(tmp_path)
    assert result.graph_def.library.function and ops_in(result.graph_def)["TensorListStack"] == 1
    assert run_saved_model(tmp_path, [{"words": ["c"]}], "look_up")[0]["ids"].tolist() == [2]


@pytest.mark.parametrize(
    ("flags", "options", "shape"),
    [({"input_shapes": "2,?,3"}, {}, [2, None, 2]), ({}, {"default_to_single_batch": True}, [1, None, 2])],
)
@pytest.mark.slow
def test_pinned_shape_reaches_the_signature(tmp_path, flags, options, shape):
    tfrewrite.rewrite(LSTM, config(**flags), **options).save(tmp_path)
    loaded = tf.saved_model.load(str(tmp_path))
    signature = loaded.signatures["serving_default"]
    assert signature.structured_input_signature[1]["x"].shape.as_list() == [shape[0], None, 3]
    assert signature.structured_outputs["output_0"].shape.as_list() == shape
    feed = {"x": floats(shape[0], 4, 3)}
    assert_same(LiteRunner(convert_saved_model(tmp_path))(**feed), run_saved_model(LSTM, [feed])[0])
    assert loaded.serve(floats(5, 2, 3)).shape == (5, 2, 2)


@pytest.mark.slow
def test_subset_of_the_outputs_keeps_the_state(stateful, tmp_path):
    tfrewrite.rewrite(stateful, config(output_arrays="sums")).save(tmp_path)
    feeds = [{"x": floats(3, 2)}, {"x": floats(1, 2)}]
    wanted = [{"sums": answer["sums"]} for answer in run_saved_model(stateful, feeds)]
    assert_all_same(run_saved_model(tmp_path, feeds), wanted)
    runner = LiteRunner(convert_saved_model(tmp_path))
    assert_all_same([runner(**feed) for feed in feeds], wanted)


@pytest.mark.slow
def test_cut_inside_a_function(tmp_path):
    graph_def = tfrewrite.rewrite(LSTM).graph_def
    name = next(n.name for f in graph_def.library.function for n in f.node_def if n.name.endswith("transpose_1"))
    tfrewrite.rewrite(LSTM, config(output_arrays=name)).save(tmp_path / "head")
    tfrewrite.rewrite(LSTM, config(input_arrays=name)).save(tmp_path / "tail")
    middle = run_saved_model(tmp_path / "head", FEEDS)
    assert_all_same(run_saved_model(tmp_path / "tail", middle), run_saved_model(LSTM, FEEDS))


@pytest.mark.parametrize("name", ["frozen.pb", "frozen.pbtxt"])
def test_to_a_graph_def_and_back(tmp_path, name):
    assert run_cli(f"--saved_model_dir={LSTM}", f"--output_file={tmp_path / name}", "--target=lists").code == 0
    result, wanted = tfrewrite.rewrite(tmp_path / name), run_saved_model(LSTM, FEEDS)
    assert not {"VarHandleOp", "ReadVariableOp"} & set(ops_in(result.graph_def))
    for runner in (GraphRunner(result.graph_def, ["output_0"]), LiteRunner(convert(result))):
        assert_all_same([runner(**feed) for feed in FEEDS], wanted)


@pytest.mark.parametrize(("key", "cause"), [("serving_default", "updates a variable"), ("look_up", "table")])
def test_state_is_not_frozen(stateful, tmp_path, key, cause):
    outcome = run_cli(stateful, f"--output={tmp_path / 'a.pb'}", f"--saved_model_signature_key={key}", "--target=lists")
    assert outcome.code == 2 and cause in outcome.err
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_tags_select_the_meta_graph(tmp_path):
    builder = v1.saved_model.Builder(str(tmp_path / "model"))
    for tag, factor in [("small", 2.0), ("large", 9.0)]:
        with tf.Graph().as_default(), v1.Session() as session:
            x, weight = v1.placeholder(tf.float32, [None]), v1.get_variable("w", initializer=3.0, use_resource=False)
            signature = v1.saved_model.predict_signature_def({"x": x}, {"y": tf.scan(tf.add, x * weight * factor)})
            session.run(weight.initializer)
            if tag == "small":
                builder.add_meta_graph_and_variables(session, [tag], {"serving_default": signature})
            else:
                builder.add_meta_graph([tag], {"serving_default": signature})
    builder.save()
    assert "small; large" in run_cli(tmp_path / "model").err
    result = tfrewrite.rewrite(tmp_path / "model", config(saved_model_tag_set="large"))
    result.save(tmp_path / "out")
    for tag, wanted in [("small", [6, 12]), ("large", [27, 54])]:
        loaded = tf.saved_model.load(str(tmp_path / "out"), [tag])
        assert loaded.signatures["serving_default"](x=tf.ones(2))["y"].numpy().tolist() == wanted
    result.save(tmp_path / "frozen.pb")
    assert GraphRunner(tfrewrite.rewrite(tmp_path / "frozen.pb").graph_def, ["y"])(x=[1])["y"].tolist() == [27]


@pytest.mark.parametrize("keep", [False, True])
def test_keras2_lstm_is_fused_only_on_request(keep):
    result = tfrewrite.rewrite(TESTDATA / "keras2_lstm", keep_lstm_fusion=keep, target="lists")
    runner, feed = LiteRunner(convert(result)), {"x": floats(1, 5, 3)}
    first, second = runner(**feed), runner(**feed)
    assert_same(first, run_saved_model(TESTDATA / "keras2_lstm", [feed])[0])
    leaks_state = not np.allclose(first["y"], second["y"])
    assert leaks_state == bool(result.report.warnings) == keep


def test_tf1_variables_that_are_cut_short(tmp_path):
    with tf.Graph().as_default(), v1.Session() as session:
        x, weights = v1.placeholder(tf.float32), v1.get_variable("w", [100])
        session.run(weights.initializer)
        v1.saved_model.simple_save(session, str(tmp_path / "model"), {"x": x}, {"y": x * weights})
    (data,) = tmp_path.glob("model/variables/variables.data-*")
    data.write_bytes(data.read_bytes()[:-1])
    with pytest.raises(tfrewrite.ModelError, match="399 of 400 bytes"):
        tfrewrite.rewrite(tmp_path / "model")
