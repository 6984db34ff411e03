"""The order of the passes."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager

from tfrewrite.frontend.importer.importing import import_model, infer_and_validate
from tfrewrite.ir.analysis.inference import infer_shapes
from tfrewrite.ir.model import Model
from tfrewrite.ir.module import Module
from tfrewrite.passes.cleanup.dead_code import remove_dead_code
from tfrewrite.passes.control_flow.branches import cases_to_ifs
from tfrewrite.passes.legacy import upgrade_legacy
from tfrewrite.passes.lists.lowering import lower_families
from tfrewrite.passes.lists.stage import decide_lists, lowerable_families, prepare_lists
from tfrewrite.passes.litert.loop_copies import copy_handed_over_variables
from tfrewrite.passes.litert.zero_buffers import hide_zero_buffers
from tfrewrite.passes.loops.chunking import chunk_loops, inline_calls_in_loops
from tfrewrite.passes.repairs import repair_after_lists, repair_before_lists
from tfrewrite.passes.stablehlo import refine_modules
from tfrewrite.support.config.import_config import GraphImportConfig
from tfrewrite.support.config.options import Options


@contextmanager
def _without_collection() -> Iterator[None]:
    """Python's collector would walk the growing graph again and again, and find little."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def inspect(model: Model, config: GraphImportConfig, options: Options) -> Module:
    """The model as it is, but for what the import flags say."""
    module = import_model(model, config, options.default_to_single_batch)
    infer_and_validate(module)
    return module


@_without_collection()
def rewrite(model: Model, config: GraphImportConfig, options: Options) -> Module:
    module = import_model(model, config, options.default_to_single_batch)
    upgrade_legacy(module, config)
    prepare_lists(module, options)
    if options.optimize_loops:
        inline_calls_in_loops(module)
    cases_to_ifs(module)
    remove_dead_code(module.graph)
    infer_and_validate(module)
    refine_modules(module, options)
    if repair_before_lists(module, options):
        _settle(module)
    if families := decide_lists(module, options):
        if options.optimize_loops and chunk_loops(module, families):
            _settle(module)
            families = lowerable_families(module)
        lower_families(module, families, options.enable_dynamic_update_slice)
        _settle(module)
        if options.optimize_loops:
            hide_zero_buffers(module)
            _settle(module)
    if repair_after_lists(module, options, model.saved_model):
        _settle(module)
    if (families or options.repairs) and copy_handed_over_variables(module):
        _settle(module)
    return module


def _settle(module: Module) -> None:
    remove_dead_code(module.graph)
    infer_shapes(module)
