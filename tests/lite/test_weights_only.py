"""Small weights, kept ops and trained ranges, through the whole driver."""

import numpy as np
import pytest
import tensorflow as tf

import tfrewrite
from tests.helpers import LiteRunner, floats, trace
from tests.helpers.devices import float_ops, normal, program_of

TABLE = floats(512, 64)
IDS = {"ids": np.arange(24, dtype=np.int32) * 20}


def tied(ids):
    """A table that a loop reads, and that is its output layer too."""
    table = tf.constant(TABLE)
    return tf.scan(lambda _, i: tf.matmul(tf.gather(table, [i]), table, transpose_b=True), ids, tf.zeros([1, 512]))


@pytest.mark.parametrize(("mode", "share"), [("int4", 0.25), ("dynamic_range", 0.36), ("float16", 0.6)])
def test_a_tied_table_in_a_loop_is_stored_once(mode, share):
    content = tfrewrite.to_tflite(*trace(tied, IDS), quantize=mode, verify=False, optimize_loops=False)
    assert len(content) < share * TABLE.nbytes
    assert LiteRunner(content)(**IDS)["Identity"].argmax(-1).ravel().tolist() == IDS["ids"].tolist()


def test_an_empty_batch_is_not_held_against_the_quantized_file():
    model = trace(
        lambda x: tf.nn.conv2d(x, normal(4, 4, 3, 32), 4, "VALID"), {"x": floats(2, 8, 8, 3)}, {"x": [None, 8, 8, 3]}
    )
    result = tfrewrite.rewrite(*model, quantize="int4")
    assert result.report.ok and all(len(feed.arrays["x"]) for feed in result._verification.examples)
    assert result._verification.runs > len(result._verification.examples)


@pytest.mark.slow
def test_the_op_to_keep_is_found_and_keeping_it_passes():
    spiky = normal(64, 64)
    spiky[:2] += np.float32([[1e4], [-1e4]])  # they cancel for these inputs, and leave no step for the other weights

    def program(x):
        return tf.matmul(tf.tanh(tf.matmul(x, spiky / 8, name="spiky")), normal(64, 64, seed=1), name="calm")

    x = normal(16, 64)
    x[:, 1] = x[:, 0] = 0
    model, options = trace(program, {"x": x}, {"x": [None, 64]}), {"verify_inputs": {"x": x}, "generate_inputs": False}
    report = tfrewrite.rewrite(*model, quantize="dynamic_range", **options).report
    (flag,) = report.suggested_flags
    assert report.status == "mismatch" and "spiky" in flag and "calm" not in flag
    content = tfrewrite.to_tflite(*model, quantize="dynamic_range", keep_float=flag.partition("=")[2], **options)
    assert [op.inputs[1].dtype for op in program_of(content).ops() if op.name == "FULLY_CONNECTED"] == [
        "float32",
        "int8",
    ]
    with pytest.raises(tfrewrite.UsageError, match="keep_float"):
        tfrewrite.to_tflite(*model, quantize="int4", keep_float="no such op")


def test_trained_ranges_need_no_calibration_unless_one_is_missing():
    def program(x, last=True):
        rounded = tf.quantization.fake_quant_with_min_max_args
        y = rounded(x, -4, 4) @ rounded(normal(4, 3), -3, 3, narrow_range=True)
        return rounded(y, -16, 16) if last else y

    feed, shapes = {"x": normal(1, 4)}, {"x": [1, 4]}
    content = tfrewrite.to_tflite(*trace(program, feed, shapes), quantize="int8")
    assert not float_ops(content)
    np.testing.assert_allclose(LiteRunner(content)(**feed)["Identity"], program(feed["x"]), atol=0.13)
    with pytest.raises(tfrewrite.UsageError, match="--calibration_inputs"):
        tfrewrite.to_tflite(*trace(lambda x: program(x, last=False), feed, shapes), quantize="int8")
