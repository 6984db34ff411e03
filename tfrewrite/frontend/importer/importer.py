"""Turns a model's protos into a module that holds what the config asks for."""

from __future__ import annotations

import tensorflow as tf

from tfrewrite.frontend.importer import meta_graph
from tfrewrite.frontend.importer.defaults import unfetchable_nodes
from tfrewrite.frontend.importer.interface import Binder
from tfrewrite.frontend.importer.leftovers import drop_unread_inputs, drop_unread_tables, loosen_functions
from tfrewrite.frontend.importer.unfrozen import check_frozen
from tfrewrite.ir.graph import Node
from tfrewrite.ir.graph_reader import Reader
from tfrewrite.ir.model import Model
from tfrewrite.ir.module import Module
from tfrewrite.passes.cleanup.dead_code import remove_dead_code
from tfrewrite.support.config.import_config import GraphImportConfig


def import_model(model: Model, config: GraphImportConfig, single_batch: bool = False) -> Module:
    saved = model.saved_model.meta_graph if model.saved_model else None
    custom_ops = saved.meta_info_def.stripped_op_list.op if saved else ()
    reader = Reader(model.graph_def, custom_ops, meta_graph.public_functions(saved) if saved else ())
    module = reader.module
    module.custom_op_defs = {op_def.name: op_def for op_def in custom_ops}
    module.kept_functions = frozenset(meta_graph.gradient_sources(saved) if saved else ())
    module.uses_shape_functions = config.enable_shape_inference
    module.keeps_unused_functions = saved is not None or not config.prune_unused_nodes
    Binder(reader, config, single_batch).bind(model)
    if saved:
        meta_graph.pin_what_loading_needs(reader, saved)
    if not config.prune_unused_nodes:
        _pin_unread_nodes(module, unfetchable_nodes(module.graph) if config.upgrade_legacy else set())
    reader.expand(module.graph.ordered(module.roots()))
    if module.has_new_interface and config.prune_unused_nodes:
        loosen_functions(module)
        remove_dead_code(module.graph)
        drop_unread_tables(module)
        if not config.input_arrays:
            drop_unread_inputs(module)
    remove_dead_code(module.graph)
    if not saved:
        check_frozen(module)
    return module


def _pin_unread_nodes(module: Module, skipped: set[Node]) -> None:
    for node in list(module.graph.nodes.values()):
        if node not in skipped and all(skipped.issuperset(value.users) for value in node.outputs):
            module.graph.exit.add_controls([node])
            for value in node.outputs:
                if value.dtype not in (tf.variant, None):
                    module.pin(f"{node.name}:{value.index}", value)
