from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf

import tfrewrite
from tests.helpers import LiteRunner, trace
from tests.helpers.devices import normal, program_of
from tfrewrite.lite import versions

X = normal(1, 6, 6, 4)


def network(x):
    y = tf.nn.max_pool2d(
        tf.nn.conv2d(tf.pad(x, [[0, 0], [1, 1], [0, 0], [0, 0]]), normal(3, 3, 4, 4), 1, "SAME"), 2, 2, "SAME"
    )
    y = tf.reshape(tf.transpose(tf.concat([tf.tanh(y), tf.sigmoid(y)], 1), [0, 2, 1, 3]), [-1, 4])
    return tf.nn.softmax(tf.reduce_mean(y @ normal(4, 3) + normal(3), 0, True)), tf.gather(y, [1, 0]) - y[:2]


@pytest.mark.parametrize("kind", ["float", "int8", "int16x8"])
def test_versions_are_the_stock_converters(kind):
    function = tf.function(network, autograph=False).get_concrete_function(tf.TensorSpec(X.shape))
    converter, sets = tf.lite.TFLiteConverter.from_concrete_functions([function]), tf.lite.OpsSet
    if kind != "float":
        converter.optimizations, converter.representative_dataset = [tf.lite.Optimize.DEFAULT], lambda: [[X]]
        wide = sets.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8
        converter.target_spec.supported_ops = [wide if kind == "int16x8" else sets.TFLITE_BUILTINS_INT8]
    program = program_of(converter.convert())
    for name in {op.name for op in program.ops()}:
        alike = [op for op in program.ops() if op.name == name]
        own = max(versions.version_of(replace(op, version=1)) for op in alike)
        # For int16 the converter states a bias type, which needs a newer version, and leaves some versions too low.
        is_excepted = kind == "int16x8" and (name in ("CONV_2D", "FULLY_CONNECTED") or own > alike[0].version)
        assert own == alike[0].version or is_excepted, name
    stated = tuple(map(int, bytes(program.metadata[b"min_runtime_version"]).split(b".")[:2]))
    own, stated = versions.min_runtime(program), max(stated, versions.OLDEST)
    assert own >= stated if kind == "int16x8" else own == stated


def scanned(x):
    return tf.scan(lambda total, row: tf.tanh(total + row), x, tf.zeros([3]))


@pytest.mark.slow
def test_min_runtime_takes_older_forms_or_names_the_ops():
    graph, x = trace(scanned, {"x": normal(5, 3)}, {"x": [5, 3]}), normal(5, 3)
    integers = {"quantize": "int16x8", "calibration_inputs": [{"x": x}], "verify": False}
    new, old = (tfrewrite.rewrite(*graph, **integers, min_runtime=each) for each in (None, "2.14"))
    assert (new.report.min_runtime, old.report.min_runtime) == ("2.20", "2.9")
    content = tfrewrite.to_tflite(old)
    assert bytes(program_of(content).metadata[b"min_runtime_version"]).startswith(b"2.9.0")
    np.testing.assert_allclose(LiteRunner(content)(x=x)["Identity"], scanned(x), atol=2e-3)
    report = tfrewrite.check(*trace(lambda x: tf.math.atan2(x, x + 1), {"x": x}), min_runtime="2.9")
    assert [each["op"] for each in report.unsupported] == ["Atan2"] and "2.10" in str(report)
