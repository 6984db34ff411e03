import shlex

import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema

import tfrewrite
from tests.helpers import TESTDATA, floats, trace
from tests.helpers.command import counts, run_cli, run_json, save_program


def mixed(x):
    looped = tf.map_fn(lambda row: tf.raw_ops.Spence(x=row, name="inner"), x)
    return looped + tf.raw_ops.Spence(x=x, name="outer") + tf.math.erf(x)


@pytest.fixture(scope="module")
def blocked(tmp_path_factory):
    return save_program(tmp_path_factory.mktemp("blocked") / "m", mixed, x=[None, None])


def test_lists_do_not_hide_the_other_blockers(blocked):
    code, report = run_json("--check", blocked)
    assert (code, report["status"]) == (1, "unsupported")
    assert {"Erf": 1, "Spence": 2, "TensorListReserve": 1}.items() <= counts(report).items()
    entries = {entry["op"]: entry for entry in report["unsupported"]}
    assert sorted(node["name"] for node in entries["Spence"]["nodes"]) == ["map/while/inner", "outer"]
    assert "without --check" in entries["TensorListReserve"]["hint"]
    assert "without --check" not in entries["Spence"]["hint"]


@pytest.mark.slow
def test_users_own_names_survive_the_rewrite(blocked):
    _, report = run_json(blocked, "--norepair_ops")
    assert counts(report) == {"Erf": 1, "Spence": 2}
    inner = next(node for node in report["unsupported"][1]["nodes"] if node["name"] == "map/while/inner")
    assert inner["calls"][-1] == "map/while" and "while_body" in inner["function"]
    assert inner["types"] == ["float32[?]"]


@pytest.mark.slow
def test_one_example_of_each_op_unless_verbose(blocked):
    assert run_cli(blocked).out.count("  Spence(") == 1
    assert run_cli(blocked, "--verbose").out.count("  Spence(") == 2


def test_flex_takes_lists_and_select_ops(blocked):
    assert counts(run_json("--check", blocked, "--target=flex")[1]) == {"Spence": 2}


@pytest.mark.slow
def test_allowed_ops_are_reported_and_do_not_fail(blocked):
    code, report = run_json(blocked, "--norepair_ops", "--allow_ops=tf.Spence, FlexErf,")
    assert (code, report["status"], counts(report)) == (0, "ok", {"Erf": 1, "Spence": 2})
    assert all(entry["allowed"] for entry in report["unsupported"])
    assert run_cli(blocked, "--norepair_ops", "--allow_ops=Spence").code == 1


def test_a_refused_list_is_never_exit_0_with_nothing_written(tmp_path):
    model = save_program(tmp_path / "m", lambda x: tf.map_fn(tf.strings.strip, x), x=tf.TensorSpec([None], tf.string))
    command = (model, "--target=lists", f"--output={tmp_path / 'out'}")
    allowed = "--allow_ops=" + ",".join(counts(run_json(*command)[1]))
    assert run_cli(*command, allowed).code == 1 and not (tmp_path / "out").exists()
    assert run_cli(*command, allowed, "--allow_tensorlist_pass_through").code == 0 and (tmp_path / "out").exists()


def test_supported_ops_file(tmp_path):
    model = save_program(tmp_path / "m", lambda x: tf.sin(x) + tf.cos(x) + tf.cos(2 * x), x=[2])
    (tmp_path / "ops").write_text("# our DSP\r\nAddV2\r\n\r\ntf.Sin  # slow\r\nMul\r\n", "utf-16")
    code, report = run_json("--check", model, f"--supported_ops_file={tmp_path / 'ops'}")
    assert (code, counts(report)) == (1, {"Cos": 2})


def test_no_alarm_for_what_the_converter_folds_drops_or_fuses(tmp_path):
    root = tf.Module()
    root.weight = tf.Variable([0.5, 1.0])
    root.unreached = tf.function(lambda x: tf.math.special.spence(x), input_signature=[tf.TensorSpec([2])])

    def program(x):
        tf.math.special.spence(x)
        dead = tf.cond(tf.constant(False), lambda: tf.math.special.spence(x), lambda: x)
        return tf.nn.gelu(dead) + tf.math.erf(root.weight) + tf.debugging.check_numerics(tf.nn.selu(x), "")

    assert run_json("--check", save_program(tmp_path / "m", program, root, x=[2]))[1]["status"] == "ok"


def test_only_the_nodes_with_a_bad_type_or_rank_count(tmp_path):
    def program(x):
        wide = tf.cast(x + x, tf.float64)
        padded = tf.pad(tf.reshape(x, [1, 1, 1, 1, 1, 2]), [[1, 1]] * 6)
        return tf.cast(tf.add(wide, wide * wide, name="wide_sum"), tf.float32) + tf.reduce_sum(padded)

    _, report = run_json("--check", save_program(tmp_path / "m", program, x=[2]))
    assert counts(report) == {"AddV2": 1, "Mul": 1, "Pad": 1}
    assert report["unsupported"][0]["nodes"][0]["name"] == "wide_sum"
    assert "--narrow_float64" in report["unsupported"][0]["hint"]


def test_every_op_that_converts_and_fails_in_litert_is_found(tmp_path):
    def program(x, half, byte):
        varying = tf.boolean_mask(x, x[:, 0] > 0)  # LiteRT prepares nothing behind this until it runs
        spectrum = tf.reduce_sum(tf.abs(tf.signal.rfft(varying, [6])))
        product = tf.reduce_sum(tf.cast(tf.matmul(half, half, name="product"), tf.float32))
        return spectrum + product + tf.cast(tf.equal(byte, byte[::-1]), tf.float32)

    specs = {"half": tf.TensorSpec([2, 2], tf.float16), "byte": tf.TensorSpec([2], tf.uint8)}
    code, report = run_json("--check", save_program(tmp_path / "m", program, x=[3, 6], **specs))
    assert (code, report["status"]) == (1, "unsupported")
    assert {"Equal", "MatMul", "RFFT"} <= counts(report).keys()
    assert all("LiteRT cannot run it" in entry["reason"] for entry in report["unsupported"])


def test_a_window_larger_than_one_pixel_is_no_blocker(tmp_path):
    def program(x):
        return tf.reshape(tf.nn.conv2d(x, floats(5, 5, 1, 2), 1, "VALID"), [-1, 32])

    assert run_json("--check", save_program(tmp_path / "m", program, x=[None, None, None, 1]))[0] == 0


def test_sizes_that_cannot_be_guessed_are_a_warning(tmp_path):
    code, report = run_json("--check", save_program(tmp_path / "m", lambda x: tf.reshape(x, [11, 13]) + 1, x=[None]))
    assert code == 0 and "any input sizes that were tried" in report["warnings"][0]


def test_twin_signatures_count_once():
    assert counts(run_json("--check", TESTDATA / "lstm")[1])["TensorListStack"] == 1


@pytest.mark.slow
def test_early_stop_is_incomplete_with_a_static_scan(tmp_path):
    root = tf.Module()
    root.state = tf.Variable(np.zeros(2, np.uint32))

    def program(x):
        root.state.assign_add(np.ones(2, np.uint32))
        return tf.map_fn(tf.sin, x) + tf.cast(root.state[0], tf.float32)

    code, report = run_json("--check", save_program(tmp_path / "m", program, root, x=[None, None]))
    assert (code, report["status"]) == (1, "incomplete")
    assert "the converter stopped" in report["message"] and "TensorListReserve" in counts(report)


def test_time_limit_is_incomplete():
    code, report = run_json("--check", TESTDATA / "lstm", "--time_limit=0.001")
    assert (code, report["status"]) == (1, "incomplete")
    assert "did not finish" in report["message"] and "TensorListStack" in counts(report)


@pytest.mark.parametrize("side", ["--input_arrays", "--output_arrays"])
@pytest.mark.slow
def test_the_suggested_cut_converts(tmp_path, side):
    def before(x):
        return tf.matmul(tf.math.special.spence(tf.strings.to_number(x)), floats(2, 8))

    def after(x):
        return tf.strings.as_string(tf.math.special.spence(tf.matmul(x, floats(2, 8))))

    program, dtype = (before, tf.string) if side == "--input_arrays" else (after, tf.float32)
    model = save_program(tmp_path / "m", program, x=tf.TensorSpec([None, 2], dtype))
    (hint,) = {entry["hint"] for entry in run_json(model)[1]["unsupported"]}
    assert side in hint and "100% of the weights" in hint
    code, report = run_json(model, *shlex.split(hint[hint.index("--") :]), f"--output={tmp_path / 'cut.tflite'}")
    assert code == 0, report


@pytest.mark.slow
def test_a_switch_is_suggested_before_a_cut(tmp_path):
    model = save_program(
        tmp_path / "m",
        lambda x: tf.matmul(tf.cast(tf.exp(x), "float32"), floats(2, 8)),
        x=tf.TensorSpec([1, 2], "float64"),
    )
    report = run_json(model)[1]
    assert report["suggested_flags"] == ["--narrow_float64"] and "the whole model" in report["unsupported"][0]["hint"]


@pytest.mark.slow
def test_a_cut_that_leaves_scraps_is_not_suggested(tmp_path):
    def program(x):
        return tf.sin(tf.math.special.spence(tf.matmul(tf.math.special.spence(tf.cos(x)), floats(2, 8))))

    flags = run_json(save_program(tmp_path / "m", program, x=[1, 2]))[1]["suggested_flags"]
    assert [flag.partition("=")[0] for flag in flags] == ["--input_arrays", "--output_arrays"]
    report = run_json(
        save_program(tmp_path / "n", lambda x: tf.sin(tf.map_fn(lambda row: program(row[None]), x)), x=[None, 2])
    )[1]
    assert "suggested_flags" not in report and "_arrays" not in report["unsupported"][0]["hint"]


@pytest.mark.slow
def test_custom_op_passes_through_and_can_be_allowed(tmp_path):
    graph_def, _ = trace(lambda x: tf.math.special.spence(tf.sin(x, name="mine")) + 1, {"x": floats(2)})
    node = next(node for node in graph_def.node if node.name == "mine")
    node.op, node.attr["gain"].f = "MyDetector", 0.5
    (tmp_path / "m.pb").write_bytes(graph_def.SerializeToString())
    code, report = run_json("--check", tmp_path / "m.pb")
    assert (code, report["status"], counts(report)) == (1, "unsupported", {"MyDetector": 1, "Spence": 1})
    assert "--allow_ops=MyDetector" in report["unsupported"][0]["hint"]

    command = (tmp_path / "m.pb", "--allow_ops=MyDetector,Spence", f"--output={tmp_path / 'm.tflite'}")
    assert run_json(*command)[1]["status"] == "incomplete" and not (tmp_path / "m.tflite").exists()
    assert run_cli(*command, "--noverify").code == 0
    model = schema.ModelT.InitFromPackedBuf((tmp_path / "m.tflite").read_bytes())
    assert b"MyDetector" in [code.customCode for code in model.operatorCodes]


def test_tf1_loop_gets_the_stock_converters_verdict():
    tf.compat.v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default() as graph:
            x = tf.compat.v1.placeholder(tf.float32, [2], name="x")
            tf.identity(tf.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, y * x), (0, x))[1], name="y")
    finally:
        tf.compat.v1.enable_control_flow_v2()
    assert tfrewrite.check(graph.as_graph_def(), tfrewrite.GraphImportConfig.from_flags(output_arrays="y")).ok


def test_xla_lists_every_op_without_a_kernel(tmp_path):
    def program(x):
        return tf.strings.to_number(tf.strings.as_string(x)) + tf.math.segment_sum(x, [0, 1])

    code, report = run_json("--check", "--target=xla", save_program(tmp_path / "m", program, x=[2]))
    assert (code, counts(report)) == (1, {"AsString": 1, "SegmentSum": 1, "StringToNumber": 1})


def test_xla_sees_what_only_compiling_shows(tmp_path):
    model = save_program(tmp_path / "m", lambda x: tf.range(tf.reduce_sum(x)), x=[2])
    assert counts(run_json("--check", "--target=xla", model)[1]) == {"Range": 1}


@pytest.mark.parametrize("model", ["lstm", "frozen_gru.pb"])
def test_xla_takes_an_rnn_before_and_after_rewriting(model):
    assert run_json("--target=xla", TESTDATA / model)[1]["status"] == "ok"
    assert run_json("--check", "--target=xla", TESTDATA / model)[1]["status"] == "ok"


def test_stablehlo_lists_what_stays_a_tensorflow_op(tmp_path):
    def program(x):
        return tf.strings.length(tf.strings.as_string(tf.math.erf(x), name="text"))

    code, report = run_json("--check", "--target=stablehlo", save_program(tmp_path / "m", program, x=[2]))
    assert (code, counts(report)) == (1, {"AsString": 1, "StringLength": 1})
    assert report["unsupported"][0]["nodes"][0]["name"] == "text"


def test_stablehlo_takes_an_rnn_once_it_is_rewritten():
    code, report = run_json("--check", "--target=stablehlo", TESTDATA / "lstm")
    assert code == 1 and "TensorListReserve" in counts(report)
    code, report = run_json("--target=stablehlo", "--input_shapes=2,5,3", TESTDATA / "lstm")
    assert code == 0, report
