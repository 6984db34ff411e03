"""Graphs as TF1 built them: Enter, Switch and Merge, and TensorArrayV3."""

import contextlib

import numpy as np
import tensorflow as tf

import tfrewrite
from tests.helpers.rewriting import assert_rewrites, ops_in

v1 = tf.compat.v1
LEGACY_OPS = ("Enter", "Exit", "Switch", "Merge", "NextIteration", "LoopCond", "_SwitchN", "Ref", "TensorArray")


@contextlib.contextmanager
def tf1_graph():
    v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default() as graph:
            yield graph
    finally:
        v1.enable_control_flow_v2()


def placeholders(feed):
    return {
        name: v1.placeholder(tf.as_dtype(np.asarray(value).dtype), [None] * np.ndim(value), name)
        for name, value in feed.items()
    }


def build(program, feed, add_shapes=False, **flags):
    """A GraphDef and its config. The outputs are the program's own tensors, with no Identity behind them."""
    with tf1_graph() as graph:
        outputs = ",".join(tensor.name for tensor in tf.nest.flatten(program(**placeholders(feed))))
    config = tfrewrite.GraphImportConfig.from_flags(input_arrays=",".join(feed), output_arrays=outputs, **flags)
    return graph.as_graph_def(add_shapes=add_shapes), config


def legacy_ops(graph_def):
    return sorted(op for op in ops_in(graph_def) if op.startswith(LEGACY_OPS))


def assert_graph_upgrades(graph_def, config, *feeds, warnings=0, **options):
    assert legacy_ops(graph_def)
    result = assert_rewrites(graph_def, config, feeds, target="lists", **options)
    assert not legacy_ops(result.graph_def) and result.report.ok and len(result.report.warnings) == warnings
    return result


def assert_upgrades(program, *feeds, add_shapes=False, **options):
    """The result has nothing of TF1 and no list, and answers as the original does."""
    return assert_graph_upgrades(*build(program, feeds[0], add_shapes), *feeds, **options)
