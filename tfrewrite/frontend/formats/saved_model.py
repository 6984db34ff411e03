"""The MetaGraph and signatures of a SavedModel, and a SavedModel around a GraphDef."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tensorflow.core.protobuf import saved_model_pb2

from tfrewrite.frontend.formats import callable_models, hub_modules
from tfrewrite.ir import attrs
from tfrewrite.ir.model import Model, SavedModel
from tfrewrite.ir.module import Port, Signature, split_tensor_name
from tfrewrite.support.config.grammar import split_names
from tfrewrite.support.config.import_config import GraphImportConfig
from tfrewrite.support.diagnostics import ModelError


def select(proto: Any, folder: Path, config: GraphImportConfig) -> Model:
    meta_graph = _select_meta_graph(proto, config.saved_model_tag_set)
    if not proto.saved_model_schema_version and not meta_graph.HasField("object_graph_def"):
        hub_modules.complete(proto, meta_graph)
    keys = sorted(key for key in meta_graph.signature_def if not key.startswith("__saved_model_"))
    if not keys and callable_models.is_callable(meta_graph):
        return Model(meta_graph.graph_def, {}, SavedModel(proto, meta_graph, folder), folder, is_only_callable=True)
    if wanted := config.saved_model_signature_key:
        chosen = [wanted] if wanted in keys else list(dict.fromkeys(split_names(wanted)))
        for key in chosen or [wanted]:
            if key not in keys:
                raise ModelError(f"The model has no signature '{key}'. It has: {', '.join(keys) or 'none'}.")
        keys = chosen
    if not keys and not config.output_arrays:
        raise ModelError("The SavedModel has no signature. Save it with one, or name --output_arrays.")
    keys.sort(key=lambda key: key != "serving_default")
    signatures = {key: _signature(meta_graph.signature_def[key]) for key in keys}
    return Model(meta_graph.graph_def, signatures, SavedModel(proto, meta_graph, folder), folder)


def _select_meta_graph(proto: Any, tags: tuple[str, ...]) -> Any:
    if not tags and len(proto.meta_graphs) == 1:
        return proto.meta_graphs[0]
    for wanted in [set(tags)] if tags else [{"serve"}, set()]:  # a Hub module's graph for inference has no tag
        for meta_graph in proto.meta_graphs:
            if set(meta_graph.meta_info_def.tags) == wanted:
                return meta_graph
    options = "; ".join(",".join(each.meta_info_def.tags) for each in proto.meta_graphs)
    raise ModelError(
        f"No MetaGraph has the tags '{','.join(tags or ['serve'])}'. --saved_model_tag_set takes: {options}"
    )


def _signature(signature_def: Any) -> Signature:
    inputs, outputs = (
        {name: port for key in sorted(infos) for name, port in _ports(key, infos[key])}
        for infos in (signature_def.inputs, signature_def.outputs)
    )
    return Signature(inputs, outputs)


def _ports(key: str, info: Any) -> Iterator[tuple[str, Port]]:
    """A sparse or ragged tensor has one port for each component."""
    if info.HasField("coo_sparse"):
        for part in ("indices", "values", "dense_shape"):
            yield f"{key}/{part}", Port(_tensor(getattr(info.coo_sparse, f"{part}_tensor_name")))
    elif info.HasField("composite_tensor"):
        for index, component in enumerate(info.composite_tensor.components):
            yield from _ports(f"{key}/{index}", component)
    else:
        shape = attrs.shape_from_proto(info.tensor_shape) if info.HasField("tensor_shape") else None
        yield key, Port(_tensor(info.name), attrs.dtype_from_enum(info.dtype), shape)


def _tensor(name: str) -> str:
    return "{}:{}".format(*split_tensor_name(name))


def wrap(model: Model) -> Any:
    """A SavedModel proto for a GraphDef."""
    proto = saved_model_pb2.SavedModel(saved_model_schema_version=1)
    meta_graph = proto.meta_graphs.add()
    meta_graph.meta_info_def.tags.append("serve")
    meta_graph.graph_def.CopyFrom(model.graph_def)
    for key, signature in model.signatures.items():
        signature.write_to(meta_graph.signature_def[key])
    return proto
