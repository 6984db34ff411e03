import pytest
import tensorflow as tf

from tests.helpers.command import counts, run_json, save_program
from tfrewrite.support.tf_private import xla_call

SORT = """"stablehlo.sort"({operand}) ({{
^bb0(%a: tensor<f32>, %b: tensor<f32>):
  %c = stablehlo.compare LT, %a, %b : (tensor<f32>, tensor<f32>) -> tensor<i1>
  stablehlo.return %c : tensor<i1>
}}) {{dimension = 0 : i64, is_stable = true}} : (tensor<4xf32>) -> tensor<4xf32>"""

TWO_SORTS = f"""func.func public @main(%x: tensor<4xf32>) -> tensor<4xf32> {{
  %0 = {SORT.format(operand="%x")}
  %1 = stablehlo.sine %0 : tensor<4xf32>
  %2 = {SORT.format(operand="%1")}
  return %2 : tensor<4xf32>
}}"""

BY_PLATFORM = """func.func public @main(%platform: tensor<i32>, %x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = stablehlo.convert %platform : (tensor<i32>) -> tensor<f32>
  %1 = stablehlo.broadcast_in_dim %0, dims = [] : (tensor<f32>) -> tensor<4xf32>
  %2 = stablehlo.add %x, %1 : tensor<4xf32>
  return %2 : tensor<4xf32>
}"""


def call(text, x, platforms=("CPU",)):
    from tensorflow.compiler.tf2xla.ops import gen_xla_ops

    module = xla_call.serialize(text, "1.0.0")
    attrs = {"version": 9, "module": module, "Tout": [tf.float32], "Sout": [[4]], "platforms": list(platforms)}
    return gen_xla_ops.xla_call_module([x], name="jitted", **attrs)[0]


@pytest.fixture(scope="module")
def sorting(tmp_path_factory):
    return save_program(
        tmp_path_factory.mktemp("sorting") / "m", lambda x: tf.math.special.spence(call(TWO_SORTS, x)), x=[4]
    )


@pytest.mark.parametrize("flags", [["--check"], []])
@pytest.mark.slow
def test_ops_are_counted_under_their_module(sorting, flags):
    code, report = run_json(sorting, *flags)
    assert (code, counts(report)) == (1, {"Spence": 1, "stablehlo.sort": 2})
    assert {node["name"] for node in report["unsupported"][1]["nodes"]} == {"jitted"}


def test_supported_ops_file_looks_inside(sorting, tmp_path):
    (tmp_path / "ops").write_text("Spence\nXlaCallModule\nstablehlo.sine\nstablehlo.compare\n")
    assert counts(run_json("--check", sorting, f"--supported_ops_file={tmp_path / 'ops'}")[1]) == {"stablehlo.sort": 2}


@pytest.mark.parametrize(("platforms", "verified"), [(("CPU", "TPU"), "ok"), (("TPU", "CPU"), "mismatch")])
@pytest.mark.slow
def test_several_platforms_are_never_ok_without_verification(tmp_path, platforms, verified):
    model = save_program(tmp_path / "m", lambda x: call(BY_PLATFORM, x, platforms), x=[4])
    code, report = run_json("--check", model)
    assert (code, report["status"]) == (1, "incomplete") and "several platforms" in report["message"]
    assert run_json("--check", "--verify", model)[1]["status"] == verified
