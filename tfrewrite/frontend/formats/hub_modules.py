"""Makes a plain SavedModel of a TF1 Hub module or a checkpoint's graph, which lack a version, tags and an init op."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from tfrewrite.support.diagnostics import ModelError, first_line

_INIT_COLLECTIONS = ("saved_model_main_op", "legacy_init_op")


def complete(proto: Any, meta_graph: Any) -> tf.Graph:
    """Adds, in place, what TensorFlow's Python loader makes up as it loads and the converter does not."""
    proto.saved_model_schema_version = 1
    if not meta_graph.meta_info_def.tags:
        meta_graph.meta_info_def.tags.append("serve")
    known, collections = {node.name for node in meta_graph.graph_def.node}, meta_graph.collection_def
    try:
        with tf.Graph().as_default() as graph:
            saver = tf.compat.v1.train.import_meta_graph(meta_graph, clear_devices=True)
            fill_tables = tf.compat.v1.tables_initializer()
    except (ValueError, KeyError, tf.errors.OpError) as error:
        raise ModelError(f"TensorFlow cannot read the model's MetaGraph: {first_line(error)}") from None
    meta_graph.graph_def.node.extend(op.node_def for op in graph.get_operations() if op.name not in known)
    if saver:
        meta_graph.saver_def.CopyFrom(saver.as_saver_def())
    if fill_tables.control_inputs and not any(key in collections for key in _INIT_COLLECTIONS):
        collections[_INIT_COLLECTIONS[0]].node_list.value.append(fill_tables.name)
    return graph
