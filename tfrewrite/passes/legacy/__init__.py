"""TF1 graphs: frames become While and If, and TensorArrays become lists."""

from __future__ import annotations

from tfrewrite.ir.module import Module
from tfrewrite.passes.cleanup.dead_code import remove_dead_code
from tfrewrite.passes.context import Context
from tfrewrite.passes.legacy.array_idioms import simplify_idioms
from tfrewrite.passes.legacy.arrays import arrays_to_lists
from tfrewrite.passes.legacy.functional_form import has_control_flow, raise_control_flow
from tfrewrite.passes.legacy.shared_frames import fetches_of, separate


def upgrade_legacy(module: Module, context: Context) -> bool:
    """Replaces TF1 control flow and TensorArrays by their TF2 ops.

    Before: Enter, Merge, Switch, NextIteration, Exit, TensorArrayWriteV3
    After:  While, If, TensorListSetItem
    """
    config, fetches = context.config, []
    if raises := config.upgrade_legacy and has_control_flow(module):
        fetches = fetches_of(module, config.prune_unused_nodes)  # without pruning, every loose end is pinned
        raise_control_flow(module, config.restrict_functionalization_to_tpu_nodes)
        remove_dead_code(module.graph)
    if made := arrays_to_lists(module):
        remove_dead_code(module.graph)
        simplify_idioms(module, made)
    separate(module, fetches)
    return raises or bool(made)
