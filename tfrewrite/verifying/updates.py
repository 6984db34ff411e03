"""TensorFlow compiles XlaDynamicUpdateSlice anew for each shape, which would take most of a verification's time."""

from __future__ import annotations

import tensorflow as tf

from tfrewrite.frontend.exporting import export_model, finish
from tfrewrite.frontend.importer.importing import import_model
from tfrewrite.ir.builder import Builder
from tfrewrite.ir.model import Model
from tfrewrite.support.config.import_config import GraphImportConfig

_UPDATE = "XlaDynamicUpdateSlice"


def with_plain_updates(model: Model) -> Model:
    """The model with an ordinary kernel for each, which also moves an update to fit and fails if none can."""
    functions = model.graph_def.library.function
    if not any(node.op == _UPDATE for function in functions for node in function.node_def):
        return model
    module = import_model(model, GraphImportConfig(prune_unused_nodes=False))
    for node in module.editable():
        if node.op == _UPDATE and node.inputs[2].dtype == tf.int32:
            b, (buffer, update, start) = Builder.replacing(module, node), node.inputs
            size = b.shape(update)
            begin = b.maximum(b.minimum(start, b.sub(b.shape(buffer), size)), 0)
            steps = b.op("OnesLike", size)
            node.replace_with([b.op("TensorStridedSliceUpdate", buffer, begin, b.add(begin, size), steps, update)])
    finish(module)
    return export_model(module, model)
