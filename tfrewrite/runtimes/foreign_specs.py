"""TensorFlow loads no SavedModel that names a TypeSpec of a missing library, as TF-Agents' policies do."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from tfrewrite.ir.model import Model


def without_foreign_specs(model: Model) -> Model:
    """For the converter and the runners, which use only signatures. Those take and give plain tensors."""
    saved = model.saved_model
    if saved is None or not any(True for _ in _foreign_in(saved.meta_graph.object_graph_def)):
        return model
    proto = type(saved.proto)()
    proto.CopyFrom(saved.proto)
    for meta_graph in proto.meta_graphs:
        for value in list(_foreign_in(meta_graph.object_graph_def)):
            value.string_value = value.type_spec_value.type_spec_class_name
    return replace(model, saved_model=replace(saved, proto=proto))


def _foreign_in(objects: Any) -> Iterator[Any]:
    functions = objects.concrete_functions.values()
    pending = [value for each in functions for value in (each.canonicalized_input_signature, each.output_signature)]
    pending += (node.function.function_spec.input_signature for node in objects.nodes if node.HasField("function"))
    while pending:
        value = pending.pop()
        spec = value.type_spec_value
        if spec.type_spec_class == spec.REGISTERED_TYPE_SPEC and not spec.type_spec_class_name.startswith("tf."):
            yield value
            continue
        pending += (*value.list_value.values, *value.tuple_value.values, *value.dict_value.fields.values())
        pending += (pair.value for pair in value.named_tuple_value.values)
        pending += [spec.type_state] if value.HasField("type_spec_value") else []
