import numpy as np
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

import tfrewrite
from tests.helpers import TESTDATA
from tfrewrite.support import tf_private
from tfrewrite.support.tf_private import lite, registries


def test_registries():
    assert any(tf.float32.as_datatype_enum in kernel["T"] for kernel in registries.xla_kernels()["AddV2"])
    registries.register_ops(["name: 'RegisteredByATest' output_arg { name: 'y' type: DT_FLOAT }"])
    assert tf_private.op_def("RegisteredByATest").output_arg[0].name == "y"


def test_converter_has_the_settings():
    converter = tf.lite.TFLiteConverter.from_saved_model(str(TESTDATA / "lstm"))
    before = dict(vars(converter))
    lite.keep_lists(converter)
    lite.keep_signatures(converter, ["serve", "serving_default"])
    assert vars(converter).keys() == before.keys()
    assert sum(value is not before[name] for name, value in vars(converter).items()) == 2


def test_interpreter_is_resized_and_read():
    config = tfrewrite.GraphImportConfig.from_flags(output_arrays="y")
    interpreter = Interpreter(model_content=tfrewrite.to_tflite(TESTDATA / "running_sum.pbtxt", config, verify=False))
    runner = interpreter.get_signature_runner()
    lite.allocate(interpreter, "serving_default", {runner.get_input_details()["x"]["index"]: (2, 1)})
    assert runner.get_input_details()["x"]["shape"].tolist() == [2, 1]
    assert runner(x=np.ones((2, 1), np.float32))["y"].tolist() == [[1], [2]]
