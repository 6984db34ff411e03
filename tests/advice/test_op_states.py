import re

import numpy as np
import tensorflow as tf

import tfrewrite
from tests.helpers import ROOT, LiteRunner, convert, floats, trace
from tfrewrite.advice import op_states
from tfrewrite.passes.repairs import builtin_table
from tfrewrite.passes.repairs.rules import BUILTIN_RULES

ALLOWLIST = (ROOT / "docs" / "select_tf_ops.txt").read_text().split()


def on_the_page():
    sections = (ROOT / "docs" / "ops.md").read_text().split("\n## ")[1:]
    return [re.findall(r"`(\w+)`", section) for section in sections]


def test_page_gives_each_op_one_state():
    converting, repaired, left = on_the_page()
    assert sorted([*converting, *repaired, *left]) == sorted(ALLOWLIST)
    assert all(map(builtin_table.converts, converting))
    assert not [op for op in left if not op_states.why_no_form(op)]
    assert not {op for rule in BUILTIN_RULES for op in rule.ops} & set(left)


def test_each_reason_is_in_use():
    assert set(op_states.REASONS.values()) <= set(map(op_states.why_no_form, ALLOWLIST))


def test_report_says_why():
    def program(data, x, window):
        pooled = tf.raw_ops.MaxPoolV2(input=x, ksize=window, strides=[1] * 4, padding="SAME")
        return tf.io.decode_png(data), pooled, tf.sin(tf.cast(x, tf.float64))

    feed = {"data": np.array(b"", object), "x": floats(1, 2, 2, 1), "window": np.int32([1, 2, 2, 1])}
    text = str(tfrewrite.rewrite(*trace(program, feed), verify=False).report)
    for why in ("decodes or encodes an image", "since its window is not constant", "computes on float64"):
        assert why in text


def test_retired_batch_normalization_is_repaired():
    x, (mean, offset, scale), variance = floats(1, 2, 2, 3), floats(3, 3), floats(3) ** 2

    def program(x):
        operands = {"t": x, "m": mean, "v": variance, "beta": offset, "gamma": scale}
        return tf.raw_ops.BatchNormWithGlobalNormalization(
            **operands, variance_epsilon=0.1, scale_after_normalization=True
        )

    with tf.Graph().as_default() as graph:
        tf.compat.v1.import_graph_def(tf.compat.v1.GraphDef(versions={"producer": 8}))
        tf.identity(program(tf.compat.v1.placeholder(tf.float32, [None, 2, 2, 3], "x")), "y")
    answer = LiteRunner(convert(tfrewrite.rewrite(graph.as_graph_def())))(x=x)["y"]
    np.testing.assert_allclose(answer, (x - mean) / np.sqrt(variance + 0.1) * scale + offset, 1e-5, 1e-5)
