"""Gives a saver to a SavedModel that was written without one. The converter would read its variables as garbage."""

from __future__ import annotations

from dataclasses import replace

import tensorflow as tf

from tfrewrite.ir.analysis.variables import Checkpoint
from tfrewrite.ir.model import Model, SavedModel

_SCOPE = "tfrewrite_saver"


def with_saver(model: Model) -> Model:
    """The saver only restores. The model is returned as it is if it has one, or needs none."""
    old = model.saved_model
    if old is None or old.meta_graph.saver_def.restore_op_name:
        return model
    keys = Checkpoint(old).keys_by_object
    variables = [node for node in model.graph_def.node if node.op == "VarHandleOp" and node.name in keys]
    if not variables:
        return model
    with tf.Graph().as_default() as graph:
        handles = [tf.raw_ops.Placeholder(dtype=tf.resource, name=node.name) for node in variables]
        with tf.name_scope(_SCOPE):
            prefix = tf.raw_ops.Placeholder(dtype=tf.string, shape=[])
            values = tf.raw_ops.RestoreV2(
                prefix=prefix,
                tensor_names=[keys[node.name] for node in variables],
                shape_and_slices=[""] * len(variables),
                dtypes=[node.attr["dtype"].type for node in variables],
            )
            restore = tf.group([tf.raw_ops.AssignVariableOp(resource=h, value=v) for h, v in zip(handles, values)])
    proto = type(old.proto)()
    proto.CopyFrom(old.proto)
    meta_graph = proto.meta_graphs[[each is old.meta_graph for each in old.proto.meta_graphs].index(True)]
    meta_graph.graph_def.node.extend(node for node in graph.as_graph_def().node if node.name.startswith(_SCOPE))
    saver = meta_graph.saver_def
    saver.filename_tensor_name = saver.save_tensor_name = prefix.name
    saver.restore_op_name, saver.version = restore.name, saver.V2
    return replace(model, graph_def=meta_graph.graph_def, saved_model=SavedModel(proto, meta_graph, old.folder))
