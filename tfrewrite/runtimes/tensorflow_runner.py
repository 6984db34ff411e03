"""Runs a model in TensorFlow."""

from __future__ import annotations

from functools import partial
from typing import Any

import tensorflow as tf

from tfrewrite.ir.feed import Call, Feed
from tfrewrite.runtimes.model_files import ModelFiles
from tfrewrite.runtimes.plain_graph import plain_config
from tfrewrite.runtimes.runner import Runner
from tfrewrite.support.tf_private import registries

TENSORFLOW = "TensorFlow"


def tensorflow_runner(model: ModelFiles) -> Runner:
    return Runner(TENSORFLOW, partial(_load, model), is_tensorflow=True)


def _load(model: ModelFiles) -> Call:
    """Every model that is verified runs here, with all optimizers off. `plain_graph.as_plain` does the rest."""
    registries.register_ops(model.custom_ops)
    if model.has_objects:
        tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})
        tf.config.set_soft_device_placement(True)
        loaded = tf.saved_model.load(model.path, list(model.tags or ()))
        return lambda feed: loaded.signatures[feed.signature](**{n: tf.constant(a) for n, a in feed.arrays.items()})
    session = tf.compat.v1.Session(graph=tf.Graph(), config=plain_config())
    with session.graph.as_default():
        if model.tags is None:
            graph_def = model.read_graph_def()
            for node in graph_def.node:
                node.ClearField("device")
            tf.import_graph_def(graph_def, name="")
        else:
            tf.compat.v1.saved_model.load(session, list(model.tags), model.path, clear_devices=True)

    def run(feed: Feed) -> dict[str, Any]:
        signature = model.signatures[feed.signature]
        fetches = {name: port.tensor for name, port in signature.outputs.items()}
        fed = {signature.inputs[name].tensor: array for name, array in feed.arrays.items()}
        return dict(session.run([fetches, list(signature.controls)], fed)[0])

    return run
