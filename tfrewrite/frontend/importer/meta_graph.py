"""What a MetaGraph says about its graph by name: signatures, saver, assets, collections and the object graph."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import tensorflow as tf
from tensorflow.core.framework.variable_pb2 import VariableDef
from tensorflow.core.protobuf.meta_graph_pb2 import AssetFileDef

from tfrewrite.ir import attrs, calls
from tfrewrite.ir.graph import Value
from tfrewrite.ir.graph_reader import Reader
from tfrewrite.ir.module import Module, split_tensor_name

_KEYS = tf.compat.v1.GraphKeys
_VARIABLE_COLLECTIONS = (
    *(_KEYS.GLOBAL_VARIABLES, _KEYS.LOCAL_VARIABLES, _KEYS.TRAINABLE_VARIABLES, _KEYS.METRIC_VARIABLES),
    *(_KEYS.MODEL_VARIABLES, _KEYS.MOVING_AVERAGE_VARIABLES, _KEYS.GLOBAL_STEP, _KEYS.CONCATENATED_VARIABLES),
)
_LOADING_COLLECTIONS = ("saved_model_main_op", "legacy_init_op", _KEYS.TABLE_INITIALIZERS, _KEYS.ASSET_FILEPATHS)
_INIT_SIGNATURE = "__saved_model_init_op"
_FRAME_COLLECTIONS = (_KEYS.WHILE_CONTEXT, _KEYS.COND_CONTEXT)


def public_functions(meta_graph: Any) -> list[str]:
    """The functions that Python callers reach by name, and that may be rewritten under that name."""
    fixed = gradient_sources(meta_graph)
    return [name for name in meta_graph.object_graph_def.concrete_functions if name not in fixed]


def gradient_sources(meta_graph: Any) -> set[str]:
    """The functions whose tensors a custom gradient reads. Loading looks those up by name, so they must not change."""
    captured = (each.captured_tensor for each in meta_graph.object_graph_def.nodes if each.HasField("captured_tensor"))
    return {each.concrete_function for each in captured}


def pin_what_loading_needs(reader: Reader, meta_graph: Any) -> None:
    module, graph = reader.module, reader.module.graph
    if module.has_new_interface:  # what the replaced signatures returned is no longer wanted
        wanted = {
            port.tensor
            for each in module.signatures.values()
            for port in (*each.inputs.values(), *each.outputs.values())
        }
        results = {name: module.tensor(name) for name in module.pinned if name in wanted}
        module.unpin_all()
        for name, value in results.items():
            module.pin(name, value)
    for name in _names_needed(meta_graph, module):
        node_name, index = split_tensor_name(name)
        if node := graph.nodes.get(node_name):
            if ":" in name and (output := reader.output(node, index)):
                module.pin(name, output)
            else:
                graph.exit.add_controls([node])
    graph.exit.add_controls(node for node in graph.nodes.values() if node.op == "VarHandleOp")


def _names_needed(meta_graph: Any, module: Module) -> Iterator[str]:
    for key in sorted(meta_graph.signature_def):
        if key not in module.signatures and (key.startswith("__saved_model_") or not module.has_new_interface):
            signature = meta_graph.signature_def[key]
            for infos in (signature.inputs, signature.outputs):
                yield from (name for key in sorted(infos) for name in _tensors_of(infos[key]))
    saver = meta_graph.saver_def
    yield from (saver.filename_tensor_name, saver.save_tensor_name, saver.restore_op_name)
    if not module.has_new_interface:
        yield from (each.constant.operation for each in meta_graph.object_graph_def.nodes if each.HasField("constant"))
    yield from (asset.tensor_info.name for asset in meta_graph.asset_file_def)
    for key in sorted(meta_graph.collection_def):
        collection = meta_graph.collection_def[key]
        if key in _VARIABLE_COLLECTIONS:
            for each in map(VariableDef.FromString, collection.bytes_list.value):
                yield from (each.variable_name, each.initializer_name, each.snapshot_name, each.initial_value_name)
        if key in _VARIABLE_COLLECTIONS or key in _LOADING_COLLECTIONS:
            yield from collection.node_list.value
        if key == "saved_model_assets":
            yield from (AssetFileDef.FromString(each.value).tensor_info.name for each in collection.any_list.value)


def _tensors_of(info: Any) -> Iterator[str]:
    sparse = info.coo_sparse
    yield from (info.name, sparse.values_tensor_name, sparse.indices_tensor_name, sparse.dense_shape_tensor_name)
    for component in info.composite_tensor.components:
        yield from _tensors_of(component)


def update(meta_graph: Any, module: Module) -> None:
    """Makes all but the graph agree with the module, whose signatures already have their final shapes."""
    if module.has_new_interface:
        _replace_signatures(meta_graph, module)
    else:
        for key, signature in module.signatures.items():
            stored = meta_graph.signature_def[key]
            for ports, infos in ((signature.inputs, stored.inputs), (signature.outputs, stored.outputs)):
                for name in ports.keys() & infos.keys():
                    infos[name].tensor_shape.CopyFrom(attrs.shape_to_proto(ports[name].shape))
        _update_object_graph(meta_graph.object_graph_def, module)
    _drop_lost_members(meta_graph, module)


def _update_object_graph(object_graph: Any, module: Module) -> None:
    for node in module.graph.nodes.values():
        if calls.is_call(node) and (body := node.bodies[0]).is_public and body.name in object_graph.concrete_functions:
            function = object_graph.concrete_functions[body.name]
            _set_shapes(function.canonicalized_input_signature, body.args)
            _set_shapes(function.output_signature, node.outputs)


def _set_shapes(structure: Any, values: list[Value]) -> None:
    specs = list(_flattened(structure))
    if None not in specs:
        for spec, value in zip(specs, values):
            spec.shape.CopyFrom(attrs.shape_to_proto(value.shape))


def _flattened(structure: Any) -> Iterator[Any]:
    """The tensor specs in the order of the function's arguments, and None for a spec of several tensors."""
    kind = structure.WhichOneof("kind")
    if kind in ("tensor_spec_value", "type_spec_value"):
        yield structure.tensor_spec_value if kind == "tensor_spec_value" else None
    fields = structure.dict_value.fields
    parts = [*structure.list_value.values, *structure.tuple_value.values, *(fields[key] for key in sorted(fields))]
    for part in [*parts, *(pair.value for pair in structure.named_tuple_value.values)]:
        yield from _flattened(part)


def _replace_signatures(meta_graph: Any, module: Module) -> None:
    """The object graph describes the old interface. Without it TensorFlow loads the model as it does a TF1 one."""
    for key in [key for key in meta_graph.signature_def if not key.startswith("__saved_model_")]:
        del meta_graph.signature_def[key]
    for key, signature in module.signatures.items():
        signature.write_to(meta_graph.signature_def[key])
    if not meta_graph.HasField("object_graph_def"):
        return
    meta_graph.ClearField("object_graph_def")
    if _INIT_SIGNATURE in meta_graph.signature_def:  # that loader would take it for an ordinary signature
        init_op = meta_graph.signature_def[_INIT_SIGNATURE].outputs[_INIT_SIGNATURE].name
        meta_graph.collection_def["saved_model_main_op"].node_list.value[:] = [init_op]
        del meta_graph.signature_def[_INIT_SIGNATURE]
    for node in module.graph.nodes.values():
        if node.op == "VarHandleOp":
            read = meta_graph.graph_def.node.add(op="ReadVariableOp", input=[node.name])
            read.name = module.graph.unique_name(f"{node.name}/snapshot")
            read.attr["dtype"].CopyFrom(node.raw_attr("dtype"))
            snapshot = f"{read.name}:0"
            described = VariableDef(
                variable_name=f"{node.name}:0", initializer_name=node.name, snapshot_name=snapshot, is_resource=True
            )
            meta_graph.collection_def[_KEYS.GLOBAL_VARIABLES].bytes_list.value.append(described.SerializeToString())


def _drop_lost_members(meta_graph: Any, module: Module) -> None:
    """TensorFlow refuses a collection that names a node which is gone."""
    nodes = module.graph.nodes
    is_same_graph = all(node.name in nodes and nodes[node.name].op == node.op for node in module.source.node)
    for key in list(meta_graph.collection_def):
        collection = meta_graph.collection_def[key]
        if collection.HasField("node_list"):
            names = collection.node_list.value
            names[:] = [name for name in names if split_tensor_name(name)[0] in nodes]
        elif key in (*_FRAME_COLLECTIONS, _KEYS.QUEUE_RUNNERS, _KEYS.SAVERS) and not is_same_graph:
            del meta_graph.collection_def[key]
