"""Modules as JAX writes them. The reference is XLA, which runs the original."""

import dataclasses

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.compiler.tf2xla.ops import gen_xla_ops

import tfrewrite
from tests.helpers import assert_rewrites, floats, ops_in, trace
from tests.helpers.command import run_json, save_program
from tests.helpers.xla_modules import call_module, jax_module, text_module
from tfrewrite.lite import flatbuffer
from tfrewrite.passes.stablehlo import vhlo

ROWS = "tensor<?x3xf32>"
GROUPS = ["formulas", "indices", "orders", "windows", "loops", "random"]


def calling(name):
    results = vhlo.parse(module := jax_module(name)).functions["main"].results
    attrs = {"Tout": [each.dtype for each in results], "Sout": [each.shape for each in results]}
    return lambda x: gen_xla_ops.xla_call_module([x], module=module, version=10, platforms=["CPU"], **attrs)


def assert_raised(name, shape, *sizes, **options):
    feeds = [{"x": floats(*each)} for each in sizes]
    # A second rewrite would guard empty tensors, which only the module's assertions had ruled out.
    result = assert_rewrites(
        *trace(calling(name), feeds[0], {"x": shape}), feeds, twice=False, rtol=1e-4, atol=1e-4, **options
    )
    assert "XlaCallModule" not in ops_in(result.graph_def)
    return ops_in(result.graph_def)


@pytest.mark.parametrize("group", GROUPS)
@pytest.mark.slow
def test_any_batch_and_length(group):
    assert_raised(group, [None, None, 6], (2, 5, 6), (1, 1, 6))


@pytest.mark.parametrize("group", ["windows", "loops"])
@pytest.mark.slow
def test_pinned_sizes(group):
    assert_raised(group, [3, 4, 6], (3, 4, 6), litert=False)


@pytest.mark.slow
def test_what_jax_spells_out_is_one_op_again():
    assert assert_raised("attention", [None, None, 3], (2, 5, 3), (1, 1, 3))["Softmax"] == 1
    assert assert_raised("step", [None, 3], (4, 3))["Cumsum"] == 1


def test_the_cpu_branch_is_raised():
    def program(x):
        return call_module(jax_module("platforms"), x, platforms=["TPU", "CPU", "CUDA"])

    result = assert_rewrites(*trace(program, feed := {"x": floats(2, 3)}), [feed])
    assert not {"XlaCallModule", "If", "Case"} & set(ops_in(result.graph_def))


def test_input_shapes_are_held_against_the_assertions():
    graph_def, config = trace(calling("pairs"), {"x": floats(2, 3)})
    with pytest.raises(tfrewrite.ModelError, match="break its module's constraints"):
        tfrewrite.rewrite(graph_def, dataclasses.replace(config, input_shapes=((3, 3),)))


@pytest.mark.slow
def test_the_verifier_takes_its_sizes_from_the_assertions(tmp_path):
    model = save_program(tmp_path / "model", lambda x: calling("pairs")(x)[0], x=[None, 3])
    code, report = run_json(model, f"--output={tmp_path / 'model.tflite'}")
    assert code == 0 and report["verification"]["runs"] > 1


@pytest.mark.parametrize("target", ["micro", "gpu"])
@pytest.mark.slow
def test_other_targets(target, tmp_path):
    model = save_program(tmp_path / "model", lambda x: calling("attention")(x)[0], x=[None, 4, 3])
    code, report = run_json(model, f"--target={target}", f"--output={tmp_path / 'model.tflite'}")
    assert code == 0 and report["verification"]["runs"]
    assert "SOFTMAX" in {op.name for op in flatbuffer.read(tmp_path / "model.tflite").ops()}


def test_an_op_without_a_form_is_named_and_no_hint_drops_the_module(tmp_path):
    model = save_program(tmp_path / "model", lambda x: tf.tanh(calling("pool_gradient")(x)[0]) + 1, x=[None, 3])
    code, report = run_json(model)
    assert code == 1 and any("stablehlo.select_and_scatter (from " in each for each in report["warnings"])
    assert report["unsupported"] and not any("_arrays" in each["hint"] for each in report["unsupported"])


def test_a_seed_that_is_only_handed_through_is_no_blocker(tmp_path):
    seed = "tensor<2xui32>"
    module = text_module(
        f"(%s: {seed}, %x: {ROWS}) -> ({seed}, {ROWS})",
        f"%y = stablehlo.tanh %x : {ROWS}\nreturn %s, %y : {seed}, {ROWS}",
    )
    root = tf.Module()
    root.seed = tf.Variable(np.array([1, 2], np.uint32))

    def program(x):
        attrs = {"version": 10, "platforms": ["CPU"], "Tout": [tf.uint32, tf.float32], "Sout": [[2], [None, 3]]}
        following, y = gen_xla_ops.xla_call_module([root.seed, x], module=module, **attrs)
        root.seed.assign(following)
        return y

    assert run_json(save_program(tmp_path / "model", program, root, x=[None, 3]))[0] == 0


@pytest.mark.slow
def test_a_switch_that_stays_in_its_module_is_not_said_to_abort(tmp_path):
    rows = "tensor<2x3xf32>"
    branches = ", ".join(
        f"{{ %{op} = stablehlo.{op} %x : {rows}\n stablehlo.return %{op} : {rows} }}"
        for op in ("tanh", "abs", "negate")
    )
    body = f'%y = "stablehlo.case"(%i) ({branches}) : (tensor<i32>) -> {rows}\nreturn %y : {rows}'
    module = text_module(f"(%i: tensor<i32>, %x: {rows}) -> {rows}", body)
    specs = {"i": tf.TensorSpec([], tf.int32), "x": [2, 3]}
    model = save_program(tmp_path / "model", lambda i, x: call_module(module, i, x), **specs)
    assert not any("aborts" in each["reason"] for each in run_json("--check", model)[1]["unsupported"])
    assert run_json(model)[0] == 0
