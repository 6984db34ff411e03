import dataclasses

import numpy as np
import pytest
import tensorflow as tf

import tfrewrite
from tests.helpers import (
    GraphRunner,
    LiteRunner,
    assert_rewrites,
    assert_same,
    convert_saved_model,
    floats,
    ops_in,
    run_cli,
    run_saved_model,
    trace,
)
from tests.helpers.xla_modules import call_module, jax_module, text_module
from tfrewrite.support.tf_private import xla_call

ROWS = "tensor<?x3xf32>"
TOKEN = "!stablehlo.token"
THREE = ["TPU", "CPU", "CUDA"]
NEGATE = text_module(f"(%x: {ROWS}) -> {ROWS}", f"%y = stablehlo.negate %x : {ROWS}\nreturn %y : {ROWS}")


def pinned(program, shape, rank=None):
    graph_def, config = trace(program, {"x": floats(*[1] * (rank or len(shape)))})
    return graph_def, dataclasses.replace(config, input_shapes=(shape,))


def assert_specialises(program, *shape, **options):
    result = assert_rewrites(*pinned(program, shape), [{"x": floats(*shape)}], target="lists", **options)
    assert result.report.rewritten["XlaCallModule"] and not result.report.warnings
    return result


def calls_in(graph_def):
    nodes = [*graph_def.node, *(node for function in graph_def.library.function for node in function.node_def)]
    return [node for node in nodes if node.op == "XlaCallModule"]


def shapes_of(result):
    return [port["shape"] for port in result.report.outputs]


def derived(x):
    return call_module(jax_module("derived"), x, ranks=(2, 1))


def step(x):
    return call_module(jax_module("step"), x)


def test_derived_dimensions_reach_the_outputs():
    result = assert_specialises(lambda x: [tf.transpose(each) for each in derived(x)], 2, 3)
    assert shapes_of(result) == [[3, 4], [6]]
    (call,) = calls_in(result.graph_def)
    assert [tf.TensorShape(shape) for shape in call.attr["Sout"].list.shape] == [[4, 3], [6]]
    assert call.attr["module"].s[:24] == jax_module("derived")[:24]  # the same VHLO version


def test_one_module_feeds_the_next():
    result = assert_specialises(lambda x: call_module(jax_module("pairs"), step(derived(x)[0])), 3, 3)
    assert shapes_of(result) == [[3, 3]]


def test_attention_converts():
    assert_specialises(lambda x: call_module(jax_module("attention"), x, ranks=(3,)), 2, 5, 3)


def test_erf_and_a_large_constant_survive():
    assert_specialises(lambda x: call_module(jax_module("erf"), x), 2, 3)


def test_the_cpu_branch_is_taken():
    result = assert_specialises(lambda x: call_module(jax_module("platforms"), x, platforms=THREE), 2, 3)
    assert calls_in(result.graph_def)[0].attr["platforms"].list.s == [b"CPU"]
    assert GraphRunner(result.graph_def, ["Identity"])(x=np.ones((2, 3)))["Identity"][0, 0] == 2


@pytest.mark.parametrize("platforms", [["CPU"], THREE])
def test_tokens_and_the_platform_index_are_no_operands(platforms):
    index = "%p: tensor<i32>, " if len(platforms) > 1 else ""
    module = text_module(
        f"({index}%t: {TOKEN} {{jax.token = true}}, %u: {TOKEN}, %x: {ROWS}) -> ({TOKEN}, {TOKEN}, {ROWS})",
        f"""%after = stablehlo.after_all %t, %u : {TOKEN}
        %y = stablehlo.concatenate %x, %x, dim = 0 : ({ROWS}, {ROWS}) -> {ROWS}
        return %after, %u, %y : {TOKEN}, {TOKEN}, {ROWS}""",
    )
    result = assert_specialises(lambda x: call_module(module, x, version=9, platforms=platforms), 2, 3)
    assert shapes_of(result) == [[4, 3]]


def test_one_function_called_with_two_shapes():
    inner = tf.function(step, input_signature=[tf.TensorSpec([None, None])])
    assert shapes_of(assert_specialises(lambda x: [inner(x), inner(x[1:])], 3, 3)) == [[3, 3], [2, 3]]


def loop_of(body):
    def program(x):
        invariants = [tf.TensorShape([]), tf.TensorShape([None, None])]
        return tf.while_loop(lambda i, _: i < 2, lambda i, y: (i + 1, body(y)), [0, x], invariants)[1]

    return program


def test_result_carried_round_a_loop():
    assert shapes_of(assert_specialises(loop_of(step), 2, 3)) == [[2, 3]]


def test_operand_that_grows_in_a_loop_keeps_the_module():
    graph_def, config = pinned(loop_of(lambda y: derived(y)[0]), (2, 3))
    result = assert_rewrites(graph_def, config, [{"x": floats(2, 3)}], litert=False, target="lists")
    assert "was not refined" in result.report.warnings[0]


def test_beside_lists():
    result = assert_specialises(lambda x: tf.map_fn(lambda rows: derived(rows)[0], x), 4, 2, 3)
    assert shapes_of(result) == [[4, 4, 3]] and "TensorListStack" not in ops_in(result.graph_def)


def test_branch_that_the_pinned_shape_rules_out():
    def program(x):
        return tf.cond(tf.shape(x)[0] % 2 == 0, lambda: call_module(jax_module("pairs"), x), lambda: step(x))

    assert_specialises(program, 3, 3)


def test_saved_model_signature_is_refined(tmp_path):
    root = tf.Module()
    root.scale = tf.Variable(2.0)
    root.serve = tf.function(lambda x: {"y": derived(x * root.scale)[0]}, [tf.TensorSpec([None, 3], name="x")])
    tf.saved_model.save(root, tmp_path / "in", signatures=root.serve)
    outcome = run_cli(tmp_path / "in", f"--output={tmp_path / 'out'}", "--input_shapes=2,3", "--target=lists")
    assert outcome.code == 0
    assert tf.saved_model.load(tmp_path / "out").signatures["serving_default"].structured_outputs["y"].shape == [4, 3]
    feed = {"x": floats(2, 3)}
    (wanted,) = run_saved_model(tmp_path / "in", [feed])
    assert_same(run_saved_model(tmp_path / "out", [feed])[0], wanted)
    assert_same(LiteRunner(convert_saved_model(tmp_path / "out"))(**feed), wanted)


def test_result_is_the_same_each_time_and_holds_no_path():
    first, second = (tfrewrite.rewrite(*pinned(step, (2, 3)), target="lists").graph_def for _ in range(2))
    assert calls_in(first)[0].attr["module"] == calls_in(second)[0].attr["module"]
    assert b".py" not in calls_in(first)[0].attr["module"].s


CALLBACK = text_module(
    f"(%x: {ROWS}) -> {ROWS}",
    f"%y = stablehlo.custom_call @tf.call_tf_function(%x) : ({ROWS}) -> {ROWS}\nreturn %y : {ROWS}",
)


@pytest.mark.parametrize(
    ("module", "platforms", "shape", "warning", "result_shape"),
    [
        (jax_module("step"), ["CPU"], (None, 3), "not refined, and keeps its module: operand 0 is [?,3]", [None, 3]),
        (jax_module("top_k"), ["CPU"], (4, 3), "cannot be serialized again", [4, 2]),
        (CALLBACK, ["CPU"], (4, 3), "calls back into TensorFlow", [None, 3]),
        (NEGATE, ["TPU"], (4, 3), "exported for TPU", [4, 3]),
    ],
    ids=["partly pinned", "top_k", "callback", "no CPU"],
)
def test_module_is_kept_with_a_warning(module, platforms, shape, warning, result_shape):
    result = tfrewrite.rewrite(*pinned(lambda x: call_module(module, x, platforms=platforms), shape), target="lists")
    assert calls_in(result.graph_def)[0].attr["module"].s == module
    assert "'call'" in result.report.warnings[0] and warning in result.report.warnings[0]
    assert shapes_of(result) == [result_shape]


TUPLE = text_module(f"(%x: tuple<{ROWS}>) -> tuple<{ROWS}>", f"return %x : tuple<{ROWS}>")
WITH_TOKEN = text_module(f"(%t: {TOKEN}, %x: {ROWS}) -> ({TOKEN}, {ROWS})", f"return %t, %x : {TOKEN}, {ROWS}")
ASSERTING = text_module(
    f"(%x: {ROWS}) -> {ROWS}",
    f"""%no = stablehlo.constant dense<false> : tensor<i1>
    stablehlo.custom_call @shape_assertion(%no) {{error_message = "too few rows", has_side_effect = true}}
        : (tensor<i1>) -> ()
    return %x : {ROWS}""",
)
FAILURES = {
    "has 1 argument, and the node has 2": lambda x: call_module(WITH_TOKEN, x, x),
    "has 1 result, and the node has 2": lambda x: call_module(WITH_TOKEN, x, ranks=(2, 2)),
    "is tuple<tensor<?x3xf32>>, which is no tensor": lambda x: call_module(TUPLE, x),
    "is !stablehlo.token, which is no tensor": lambda x: call_module(WITH_TOKEN, x, version=8),
    "argument 0 of its module has element type float32": lambda x: call_module(NEGATE, tf.cast(x, tf.int32)),
    "float32, and the node has int32": lambda x: call_module(NEGATE, x, dtype=tf.int32),
    "must first take their index": lambda x: call_module(NEGATE, x, platforms=THREE),
    "it does not take [3,3]": lambda x: call_module(jax_module("pairs"), x),
    "Expected value >= 1 for dimension variable 'b'": lambda x: call_module(jax_module("erf"), x[:0]),
    "too few rows": lambda x: call_module(ASSERTING, x),
    "operand 0 is [3,2], and it takes [?,3]": lambda x: step(x[:, 1:]),
    "Sout says [5,3]": lambda x: call_module(NEGATE, x, Sout=[[5, 3]]),
    "does not parse": lambda x: call_module(jax_module("step")[:300], x),
    "no function 'main'": lambda x: call_module(b"", x),
    "serialization version 99, which is newer": lambda x: call_module(NEGATE, x, version=99),
    "StableHLO 9.0.0, which is newer": lambda x: call_module(NEGATE.replace(b"v1.0.0", b"v9.0.0"), x),
}


@pytest.mark.parametrize("cause", FAILURES)
def test_failure_names_the_node_and_the_cause(cause):
    with pytest.raises(tfrewrite.ModelError) as error:
        tfrewrite.rewrite(*pinned(FAILURES[cause], (3, 3)))
    assert "XlaCallModule 'call'" in str(error.value) and cause in str(error.value)


def test_refined_shape_that_a_later_op_rejects():
    with pytest.raises(tfrewrite.ModelError, match="contradict the graph: at Reshape"):
        tfrewrite.rewrite(*pinned(lambda x: tf.reshape(derived(x)[1], [7]), (2, 3)), target="lists")


def test_private_apis():
    assert "stablehlo.negate" in xla_call.module_text(NEGATE)
    assert xla_call.newest_op_version() >= 9 and xla_call.newest_vhlo_version().count(".") == 2
    attrs = {"module": NEGATE, "version": 9, "platforms": ["CPU"], "Tout": [tf.float32], "Sout": [None]}
    assert "tensor<2x3xf32>" in xla_call.static_module_text([tf.TensorSpec([2, 3])], **attrs)


def test_module_for_another_platform_is_specialised_if_that_check_is_disabled():
    module = text_module(f"(%x: {ROWS}) -> {ROWS}", f"%y = stablehlo.tanh %x : {ROWS}\nreturn %y : {ROWS}")
    result = assert_specialises(
        lambda x: call_module(module, x, platforms=["CUDA"], disabled_checks=["platform"]), 2, 3
    )
    assert calls_in(result.graph_def)[0].attr["platforms"].list.s == [b"CPU"]
