"""Turns a module back into a model's protos."""

from __future__ import annotations

from dataclasses import replace

from tensorflow.core.framework.graph_pb2 import GraphDef

from tfrewrite.frontend.importer import meta_graph
from tfrewrite.ir.graph_writer import copy_except, write_graph_def
from tfrewrite.ir.model import Model, SavedModel
from tfrewrite.ir.module import Module, Port, Signature
from tfrewrite.passes.cleanup.names import restore_pinned_names


def finish(module: Module) -> None:
    """The last edits: the interface gets its names back, and the signatures get their final types."""
    restore_pinned_names(module)
    module.signatures = {key: _with_types(module, signature) for key, signature in module.signatures.items()}


def export_model(module: Module, source: Model) -> Model:
    """A new model of the same format as `source`. The module must be finished, and both stay as they are."""
    if source.saved_model is None:
        graph_def = GraphDef()
        write_graph_def(module, graph_def, spells_out_defaults=True)
        return replace(source, graph_def=graph_def, signatures=module.signatures)
    old, proto = source.saved_model, type(source.saved_model.proto)()
    copy_except(old.proto, proto, "meta_graphs")
    for each in old.proto.meta_graphs:
        if each is old.meta_graph:
            selected = proto.meta_graphs.add()
            copy_except(each, selected, "graph_def")
        else:
            proto.meta_graphs.add().CopyFrom(each)
    write_graph_def(module, selected.graph_def, spells_out_defaults=False)
    meta_graph.update(selected, module)
    saved = SavedModel(proto, selected, old.folder)
    return replace(source, graph_def=selected.graph_def, signatures=module.signatures, saved_model=saved)


def _with_types(module: Module, signature: Signature) -> Signature:
    def typed(port: Port) -> Port:
        value = module.tensor(port.tensor)
        return Port(port.tensor, value.dtype, value.shape if module.uses_shape_functions else value.declared)

    inputs, outputs = (
        {key: typed(port) for key, port in side.items()} for side in (signature.inputs, signature.outputs)
    )
    return replace(signature, inputs=inputs, outputs=outputs)
