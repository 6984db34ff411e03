"""The same line goes to tflite_convert and to tfrewrite, and the two files are compared."""

import json
import re
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

from tests.helpers.command import assert_refused, run_cli, run_json, save_program
from tfrewrite.lite import flatbuffer

WEIGHTS = np.random.default_rng(0).normal(0, 0.1, (40, 32)).astype("float32")
TWO = "--graph_def_file={plain} --input_arrays=mask,image --output_arrays=scores,boxes"
TRAINED = "--graph_def_file={trained} --input_arrays=x --output_arrays=y --std_dev_values=64"
LINES = {
    "order": f"{TWO} --input_shapes=3,32:3,40 --output_format=tflite --drop_control_dependency",
    "weights": f"{TWO} --post_training_quantize --target_ops=TFLITE_BUILTINS --experimental_new_converter true",
    "halves": f"{TWO} --post_training_quantize --quantize_to_float16",
    "uint8_input": f"{TWO} --inference_input_type=QUANTIZED_UINT8 --mean_values=0,128 --std_dev_values=255,64",
    "uint8": f"{TRAINED} --inference_type=QUANTIZED_UINT8 --mean_values=128 --change_concat_input_ranges=false",
    "int8": f"{TRAINED} --inference_type=INT8 --mean_values=0",
    "default_ranges": f"{TWO} --inference_type=UINT8 --mean_values=0,128 --std_dev_values=255,64 "
    "--default_ranges_min=-3 --default_ranges_max=3",
    "singular": "--graph_def_file={plain} --input_array=image --output_array=boxes --input_shape=3,40 "
    "--input_format TENSORFLOW_GRAPHDEF --input_data_type=FLOAT",
    "uint8_select": f"{TRAINED} --inference_type=UINT8 --mean_values=128 --target_ops=TFLITE_BUILTINS,SELECT_TF_OPS",
    "detector": "--graph_def_file={detector} --input_arrays=x --input_shapes=1,8,4 --inference_type=QUANTIZED_UINT8 "
    "--mean_values=128 --std_dev_values=128 --allow_custom_ops --output_arrays="
    + ",".join(f"TFLite_Detection_PostProcess{each}" for each in ("", ":1", ":2", ":3")),
    "custom": "--graph_def_file={plain} --input_arrays=mask --output_arrays=odd --allow_custom_ops true",
    "select": "--graph_def_file={plain} --input_arrays=mask --output_arrays=select "
    "--target_ops=TFLITE_BUILTINS,SELECT_TF_OPS",
}
STOCK = """
import json, sys
from tensorflow.lite.python import tflite_convert
for line in json.loads(sys.argv[1]):
    sys.argv[1:] = line
    tflite_convert.run_main(None)
"""


def write_graph(path, build):
    with tf.Graph().as_default() as graph:
        more = build()
    path.write_bytes(graph.as_graph_def().SerializeToString() + (more or b""))
    return path


def detector():
    """The end of a graph as the Object Detection API exports it, with an op that TensorFlow does not know."""
    fake, x = tf.quantization.fake_quant_with_min_max_args, tf.compat.v1.placeholder(tf.float32, [1, 8, 4], "x")
    fake(tf.nn.relu(x := fake(x, -1, 1)), 0, 1, name="boxes")
    fake(tf.sigmoid(x), 0, 1, name="scores")
    tf.constant(WEIGHTS[:8, :4], name="anchors")
    attrs = {
        **{
            name: {"i": 3}
            for name in ("max_detections", "num_classes", "detections_per_class", "max_classes_per_detection")
        },
        **{name: {"f": 0.5} for name in ("nms_score_threshold", "nms_iou_threshold", *(f"{c}_scale" for c in "xyhw"))},
        **{name: {"b": True} for name in ("use_regular_nms", "_output_quantized")},
        "_support_output_type_float_in_quantized_op": {"b": True},
        "_output_types": {"list": {"type": [tf.float32.as_datatype_enum] * 4}},
    }
    op = "TFLite_Detection_PostProcess"
    node = {"name": op, "op": op, "input": ["boxes", "scores", "anchors"], "attr": attrs}
    return tf.compat.v1.GraphDef(node=[node]).SerializeToString()


def plain():
    image = tf.compat.v1.placeholder(tf.float32, [3, 40], "image")
    mask = tf.compat.v1.placeholder(tf.float32, [3, 32], "mask")
    tf.add(tf.matmul(image, WEIGHTS, name="boxes"), mask, name="scores")
    tf.identity(tf.raw_ops.Spence(x=mask), name="odd")
    tf.strings.to_number(tf.as_string(mask), name="select")


def trained():
    fake = tf.quantization.fake_quant_with_min_max_args
    x = tf.compat.v1.placeholder(tf.float32, [1, 40], "x")
    fake(tf.matmul(x, fake(WEIGHTS, -0.5, 0.5, narrow_range=True)), -3, 3, name="y")


@pytest.fixture(scope="module")
def lines(tmp_path_factory):
    """Each line, and the file that tflite_convert makes of it. One process makes them all."""
    folder = tmp_path_factory.mktemp("stock")
    paths = {
        build.__name__: write_graph(folder / f"{build.__name__}.pb", build) for build in (plain, trained, detector)
    }
    found = {name: ["--enable_v1_converter", *line.format(**paths).split()] for name, line in LINES.items()}
    found["saved_model"] = [f"--saved_model_dir={save_program(folder / 'm', lambda x: tf.tanh(x), x=[None, 2])}"]
    found["saved_model"] += ["--saved_model_signature_key=serving_default", "--saved_model_tag_set=serve"]
    stock = [[*line, f"--output_file={folder / name}"] for name, line in found.items()]
    done = subprocess.run([sys.executable, "-c", STOCK, json.dumps(stock)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-1000:]
    return {name: (line, folder / name) for name, line in found.items()}


def interface(path):
    interpreter = Interpreter(str(path))
    return [
        [(each["name"], each["dtype"], list(each["shape_signature"]), each["quantization"]) for each in side]
        for side in (interpreter.get_input_details(), interpreter.get_output_details())
    ]


def answers(path):
    interpreter, rng = Interpreter(str(path)), np.random.default_rng(1)
    interpreter.allocate_tensors()
    for each in interpreter.get_input_details():
        top = 1 if each["dtype"] == np.float32 else 127
        interpreter.set_tensor(each["index"], rng.uniform(0, top, each["shape"]).astype(each["dtype"]))
    interpreter.invoke()
    return [interpreter.get_tensor(each["index"]) for each in interpreter.get_output_details()]


def custom_codes(path):
    return [op.custom_code for op in flatbuffer.read(path).ops() if op.custom_code]


@pytest.mark.parametrize("name", [*LINES, "saved_model"])
@pytest.mark.slow
def test_both_commands_make_the_same_model(lines, name, tmp_path):
    (line, stock), ours = lines[name], tmp_path / "model.bin"
    outcome = run_cli(*line, f"--output_file={ours}")
    assert outcome.code == 0, outcome.out + outcome.err
    assert (interface(ours), custom_codes(ours)) == (interface(stock), custom_codes(stock))
    for got, wanted in zip(answers(ours), answers(stock), strict=True) if not custom_codes(stock) else ():
        np.testing.assert_allclose(got, wanted, atol=1e-6)


def test_every_flag_of_tflite_convert_is_taken():
    from tensorflow.lite.python import tflite_convert

    theirs = {
        flag
        for is_v2 in (False, True)
        for flag in re.findall(r"--(\w+)", tflite_convert._get_parser(is_v2).format_usage())
    }
    assert len(theirs) > 25 and theirs <= set(re.findall(r"--(?:\[no\])?(\w+)", run_cli("--help").out))


def test_ranges_that_ruin_the_model_are_a_mismatch(tmp_path):
    line = (
        LINES["default_ranges"]
        .format(plain=write_graph(tmp_path / "m.pb", plain))
        .replace("-3", "0")
        .replace("=3", "=0.1")
    )
    code, report = run_json(*line.split(), f"--output_file={tmp_path / 'm.tflite'}")
    assert (code, (tmp_path / "m.tflite").exists()) == (3, False) and "--calibration_inputs" in report["message"]


@pytest.mark.parametrize(
    ("flags", "phrase"),
    [
        ("--output_format=GRAPHVIZ_DOT", "--report=html"),
        ("--experimental_select_user_tf_ops=Mine", "--allow_custom_ops"),
        ("--target_ops=EXPERIMENTAL_STABLEHLO_OPS", "--target"),
        ("--target_ops=EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8", "--calibration_inputs"),
        ("--input_shapez=1", "Did you mean 'input_shapes'"),
        ("--inference_type=QUANTIZED_UINT8", "--mean_values"),
        ("--mean_values=1,2 --std_dev_values=1", "go together"),
        ("--mean_values=x --std_dev_values=1", "takes numbers"),
        ("--default_ranges_min=0", "go together"),
        ("--post_training_quantize --quantize=float16", "Drop one"),
    ],
)
def test_what_cannot_be_honoured_names_the_alternative(flags, phrase):
    assert_refused(run_cli("model.pb", *flags.split()), phrase)


def test_flags_without_a_meaning_and_misleading_names_get_a_warning(tmp_path):
    model = save_program(tmp_path / "m", lambda x: x + 1, x=[2])
    outcome = run_cli(model, "--dump_graphviz_dir=dots", "--target=lists", f"--output={tmp_path / 'x.onnx'}")
    assert outcome.code == 0 and "--dump_graphviz_dir has no effect" in outcome.err
    assert "is written as a SavedModel folder" in outcome.err
