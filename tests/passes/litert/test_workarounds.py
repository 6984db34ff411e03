"""Faults of the converter and LiteRT. Each test also shows that the stock converter still has the fault."""

import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

import tfrewrite
from tests.helpers import assert_rewrites, floats, ints, trace
from tests.helpers.command import save_program

ONE = np.float32([1.5])


def moving(through):
    def program(x, n):
        def step(i, current, previous):
            return i + 1, tf.tanh(2 * current - previous + x), through(current, previous)

        return tf.while_loop(lambda i, *_: i < n, step, (0, x, -x))[1:]

    return program, [{"x": floats(3), "n": ints(n)} for n in (4, 0, 1)], {"x": [3]}


def resizing(start, step):
    def program(x):
        shapes = (tf.TensorShape([]), tf.TensorShape([None, 3]))
        body = lambda i, rows: (i + 1, step(rows, tf.gather(x, [i])))  # noqa: E731
        return tf.while_loop(lambda i, _: i < tf.shape(x)[0], body, (0, start), shapes)[1]

    return program, [{"x": floats(n, 3)} for n in (3, 1, 0, 2)], {"x": [None, 3]}


def on_rows(program, *rows):
    return program, [{"x": floats(n, 3) / 300} for n in rows or (2, 1, 5)], {"x": [None, 3]}


def padded_suppression(x):
    return tf.image.non_max_suppression_padded(x, tf.round(x[:, 0]), 4, pad_to_max_output_size=True)


def masked_mean(x):
    weights = tf.reduce_sum(tf.ones_like(x), [1, 2], keepdims=True)
    return x - tf.math.divide_no_nan(tf.reduce_sum(x, [1, 2], keepdims=True), weights[..., :1])


FAULTS = {
    "restacked": moving(lambda c, p: tf.stack(tf.unstack(c))),
    "zero product": moving(lambda c, p: c + 0 * p),
    "split and joined": moving(lambda c, p: tf.concat(tf.split(c, 3), 0)),
    "selected twice": moving(lambda c, p: tf.where(True, tf.reverse(tf.reverse(c, [0]), [0]), p)),
    "in a call": moving(lambda c, p: tf.function(lambda a, b: a + tf.zeros_like(b))(c, p)),
    "grows from no row": resizing(np.zeros((0, 3), "f"), lambda rows, row: tf.concat([rows, row], 0)),
    "normalized as a whole": on_rows(lambda x: tf.math.l2_normalize(x)),
    "normalized with a floor": on_rows(lambda x: tf.math.l2_normalize(x, -1, 1e-4)),
    "shifted product": on_rows(lambda x: (tf.matmul((x + ONE) * ONE, floats(3, 1)) + ONE) * ONE),
    "tiled before a sum": on_rows(lambda x: tf.tile(x, [2, 1]) + 1),
    "broadcasting bound": on_rows(lambda x: tf.maximum(x, np.zeros((5, 3), "f")), 5, 1),
    "transposed and squeezed": (
        lambda x: tf.squeeze(tf.transpose(x), 1),
        [{"x": floats(2, 1, 3)}],
        {"x": [None, 1, None]},
    ),
    "sign of a bool": on_rows(lambda x: tf.nn.softplus(tf.cast(x > 0, tf.float32))),
    "reverses nothing": on_rows(lambda x: tf.reverse(x, ints([])) + 1),
    "padded suppression": (
        padded_suppression,
        [{"x": np.abs(floats(6, 4))}, {"x": np.zeros((6, 4), "f")}],
        {"x": [6, 4]},
    ),
    "masked mean": (masked_mean, [{"x": floats(2, 3, 4, 2)}, {"x": floats(1, 1, 1, 2)}], {"x": [None, None, None, 2]}),
}


@pytest.mark.parametrize("name", FAULTS)
def test_fault_is_repaired(name):
    program, feeds, shapes = FAULTS[name]
    assert_rewrites(*trace(program, feeds[0], shapes), feeds)


NEAR_MISSES = {"split and joined", "selected twice", "sign of a bool", "masked mean"}
"""The stock converter gets these right. They stand beside its faults, and a workaround must not break them."""


@pytest.mark.parametrize("name", sorted(FAULTS.keys() - NEAR_MISSES))
@pytest.mark.slow
def test_stock_converter_still_has_the_fault(name):
    program, feeds, shapes = FAULTS[name]
    assert not tfrewrite.check(*trace(program, feeds[0], shapes), verify_inputs=feeds).ok


def test_moved_variable_is_found_in_the_flatbuffer():
    program, feeds, shapes = FAULTS["restacked"]
    (blocker,) = tfrewrite.check(*trace(program, feeds[0], shapes)).unsupported
    assert blocker["op"] == "StatelessWhile" and "answers wrongly" in blocker["reason"]


def test_empty_tensor_is_reversed():
    feeds = [{"x": floats(*shape)} for shape in ((2, 3, 2), (5, 0, 2), (0, 1, 2), (1, 1, 2))]
    assert_rewrites(*trace(lambda x: (tf.reverse(x, [0]), tf.reverse(x, [-1, 1])), feeds[0]), feeds)


def test_usual_normalization_stays_fused():
    graph = trace(lambda x: tf.math.l2_normalize(x, -1), {"x": floats(2, 3)}, {"x": [None, 3]})
    assert not tfrewrite.rewrite(*graph, target="lists", repair_ops=True).report.repairs


def test_python_reads_an_empty_stack_after_a_full_one(tmp_path):
    model = save_program(tmp_path / "m", lambda x: tf.map_fn(lambda row: tf.sort(row), x), x=[None, 3])
    runner = Interpreter(model_content=tfrewrite.to_tflite(model, verify=False)).get_signature_runner()
    assert [runner(x=np.ones((rows, 3), "float32"))["y"].shape for rows in (3, 0, 2)] == [(3, 3), (0, 3), (2, 3)]


@pytest.mark.slow
def test_padded_suppression_converts_from_a_graph_def():
    def program(boxes, scores):
        return tf.image.non_max_suppression_padded(boxes, scores, 24, pad_to_max_output_size=True)[0]

    feed = {"boxes": np.sort(np.abs(floats(12, 4))), "scores": np.abs(floats(12))}
    graph_def, config = trace(program, feed, {"boxes": [12, 4], "scores": [12]})
    rewritten = tfrewrite.rewrite(graph_def, config).graph_def
    wrapped = tf.compat.v1.wrap_function(lambda: tf.import_graph_def(rewritten, name=""), [])
    function = wrapped.prune(["boxes:0", "scores:0"], ["Identity:0"])
    interpreter = Interpreter(model_content=tf.lite.TFLiteConverter.from_concrete_functions([function]).convert())
    interpreter.allocate_tensors()
    for detail, array in zip(interpreter.get_input_details(), feed.values()):
        interpreter.set_tensor(detail["index"], array)
    interpreter.invoke()
    np.testing.assert_array_equal(interpreter.get_tensor(interpreter.get_output_details()[0]["index"]), program(**feed))
