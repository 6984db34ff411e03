import functools
import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

from tfrewrite.frontend.formats import model_writer
from tfrewrite.support.tf_private.lite import converter_without_loading, skip_repacking


def tensor_name(name):
    return name if ":" in name else f"{name}:0"


class GraphRunner:
    """Runs a GraphDef as it stands: Grappler would drop checks, and it is not what is tested."""

    def __init__(self, graph_def, outputs):
        with tf.Graph().as_default() as graph:
            tf.import_graph_def(graph_def, name="")
        config = tf.compat.v1.ConfigProto(graph_options={"rewrite_options": {"disable_meta_optimizer": True}})
        self._session = tf.compat.v1.Session(graph=graph, config=config)
        self._fetches = {name: tensor_name(name) for name in outputs}

    def __call__(self, **feed):
        return self._session.run(self._fetches, {tensor_name(name): value for name, value in feed.items()})


class LiteRunner:
    """One interpreter for all calls, as an app has."""

    def __init__(self, flatbuffer, key="serving_default"):
        self.interpreter = Interpreter(model_content=flatbuffer)
        self._runner = self.interpreter.get_signature_runner(key)

    def __call__(self, **feed):
        return self._runner(**{name: np.asarray(feed[name]) for name in self._runner.get_input_details()})


def run_saved_model(path, feeds, key="serving_default"):
    """All feeds on one loaded copy, so that state carries over."""
    loaded = tf.saved_model.load(str(path))
    answers = (loaded.signatures[key](**{name: tf.constant(value) for name, value in feed.items()}) for feed in feeds)
    return [{name: value.numpy() for name, value in answer.items()} for answer in answers]


def convert_saved_model(path, key="serving_default"):
    """The stock converter with its default settings: builtins only."""
    return tf.lite.TFLiteConverter.from_saved_model(str(path), signature_keys=[key]).convert()


@functools.lru_cache(maxsize=1)
def convert(result):
    """In this process, and without the check and the verification that `result.save` would run."""
    with tempfile.TemporaryDirectory() as folder:
        model_writer.save(result._candidate.model, Path(folder))
        converter = converter_without_loading(folder, ["serving_default"], {"serve"})
        if not converter:
            return convert_saved_model(folder)
        skip_repacking(converter)
        return converter.convert()
