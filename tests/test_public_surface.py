"""What programs rely on. Taking from these lists needs an upgrade step in CHANGELOG.md."""

import dataclasses
import inspect
import json
import re

import pytest
import tensorflow as tf

import tfrewrite
from tests.helpers import TESTDATA
from tests.helpers.command import run_cli, save_program
from tfrewrite.report.findings import Findings
from tfrewrite.support.config.keywords import ImportKeywords, Keywords

NAMES = """Error GraphImportConfig MismatchError ModelError Report Result UnsupportedError UsageError check rewrite
to_tflite verify"""
IMPORT_FLAGS = """input_arrays input_data_types input_shapes output_arrays control_output_arrays prune_unused_nodes
upgrade_legacy restrict_functionalization_to_tpu_nodes convert_legacy_fed_inputs graph_as_function graph_func_name
enable_shape_inference saved_model_tag_set saved_model_signature_key constant_inputs example_features custom_objects
trust_keras_code"""
OPTIONS = """enable_dynamic_update_slice default_to_single_batch allow_tensorlist_pass_through keep_lstm_fusion
optimize_loops narrow_float64 repair_ops quantize target supported_ops_file allow_ops time_limit verify verify_inputs
rtol atol allow_unsafe_ops dump_ir save_failing_inputs replacements text_as_bytes
unroll stream_frames calibration_inputs inference_input_type inference_output_type c_array keep_float min_runtime
benchmark verify_file generate_inputs
allow_custom_ops inference_type mean_values std_dev_values default_ranges_min default_ranges_max"""
COMMAND_FLAGS = """output output_file graph_def_file saved_model_dir keras_model_file check jobs report verbose help
version target_ops post_training_quantize quantize_weights quantize_to_float16 output_format enable_v1_converter
experimental_select_user_tf_ops experimental_new_converter experimental_new_quantizer drop_control_dependency
reorder_across_fake_quant change_concat_input_ranges custom_opdefs dump_graphviz_dir dump_graphviz_video
conversion_summary_dir"""
KEYS = {
    "model": "path status target inputs outputs rewritten unsupported verification warnings repairs message",
    "inputs": "name dtype shape",
    "repairs": "op name function action",
    "unsupported": "op count reason hint allowed nodes",
    "nodes": "name function calls types",
    "verification": "status runs max_abs_error runtimes worst reached unreached",
    "worst": "runtime signature output run inputs source",
}


def test_names_and_arguments():
    assert sorted(tfrewrite.__all__) == sorted(NAMES.split())
    for name in ("rewrite", "check", "to_tflite"):
        assert list(inspect.signature(getattr(tfrewrite, name)).parameters) == ["model", "config", "options"]
    assert list(inspect.signature(tfrewrite.verify).parameters) == ["model", "result", "options"]
    assert [name for name in vars(tfrewrite.Result) if not name.startswith("_")] == ["graph_def", "report", "save"]
    for name in ("MismatchError", "ModelError", "UnsupportedError", "UsageError"):
        assert issubclass(getattr(tfrewrite, name), tfrewrite.Error)
    assert issubclass(tfrewrite.UsageError, ValueError) and tfrewrite.Error("").report is None


def test_flags():
    shown = re.findall(r"^  --(?:\[no\])?(\w+)", run_cli("--help").out, re.MULTILINE)
    assert sorted(shown) == sorted(f"{IMPORT_FLAGS} {OPTIONS} {COMMAND_FLAGS}".split())
    assert sorted(field.name for field in dataclasses.fields(tfrewrite.GraphImportConfig)) == sorted(
        IMPORT_FLAGS.split()
    )
    assert sorted(ImportKeywords.__annotations__) == sorted(IMPORT_FLAGS.split())
    assert sorted(Keywords.__annotations__) == sorted(f"{IMPORT_FLAGS} {OPTIONS}".split())
    keywords = {**dict.fromkeys(OPTIONS.split()), "target": "lists"}
    assert tfrewrite.rewrite(TESTDATA / "running_sum.pbtxt", **keywords).report.ok


@pytest.mark.parametrize(
    ("status", "code"), [("ok", 0), ("unsupported", 1), ("incomplete", 1), ("error", 2), ("mismatch", 3)]
)
def test_exit_codes(status, code):
    report = tfrewrite.Report(Findings(path="m", status=status, target="tflite", message="why"))
    assert (report.exit_code, report.ok, report.unsupported) == (code, not code, [])
    assert (report.status, report.message, report.arena_bytes) == (status, "why", None)
    assert str(report).startswith("m: ") and sorted(report.to_dict()) == sorted(KEYS["model"].split())


def test_json_keys(tmp_path):
    folder = save_program(
        tmp_path / "m", lambda x: tf.atan(x) + tf.cast(tf.strings.length(tf.as_string(x)), "float32"), x=[2]
    )
    (tmp_path / "ops").write_text("AddV2")
    flags = (f"--supported_ops_file={tmp_path / 'ops'}", "--repair_ops", "--verify", "--report=json")
    document = json.loads(run_cli(folder, *flags).out)
    assert (list(document), document["schema"]) == (["schema", "models"], 1)
    (model,) = document["models"]
    found = {name: model[name][0] for name in ("inputs", "repairs", "unsupported")}
    found |= {"model": model, "verification": model["verification"], "worst": model["verification"]["worst"]}
    found["nodes"] = found["unsupported"]["nodes"][0]
    assert {name: sorted(entry) for name, entry in found.items()} == {n: sorted(k.split()) for n, k in KEYS.items()}
