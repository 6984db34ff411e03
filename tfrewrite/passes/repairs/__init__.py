"""Replaces ops that would block conversion, or convert and then answer wrongly."""

from __future__ import annotations

from tfrewrite.ir.analysis.inference import infer_shapes
from tfrewrite.ir.analysis.variables import FrozenVariables
from tfrewrite.ir.model import SavedModel
from tfrewrite.ir.module import Module
from tfrewrite.passes.cleanup.dead_code import remove_dead_code
from tfrewrite.passes.repairs.applying import apply_rules
from tfrewrite.passes.repairs.narrowing import narrow_float64
from tfrewrite.passes.repairs.rule import Rule, Stage
from tfrewrite.passes.repairs.rules import RULES
from tfrewrite.passes.repairs.rules.complex_values import inline_complex_calls
from tfrewrite.passes.repairs.rules.small_types import keep_cast_before_gather
from tfrewrite.passes.repairs.twin_variables import read_restored_twins
from tfrewrite.support.config.options import Options


def repair_before_lists(module: Module, options: Options) -> bool:
    """Returns whether anything changed."""
    changed = False
    if options.repairs:
        changed |= read_restored_twins(module)
        changed |= apply_rules(module, _rules(Stage.BEFORE_LISTS))
    if options.narrow_float64:
        if changed:
            remove_dead_code(module.graph)
        changed |= narrow_float64(module)
    return changed


def repair_after_lists(module: Module, options: Options, saved_model: SavedModel | None = None) -> bool:
    """Returns whether anything changed."""
    if not options.repairs:
        # Narrowing adds casts, and must not itself make a model that the converter rejects.
        wanted = [rule for rule in RULES if rule.apply is keep_cast_before_gather]
        return options.narrow_float64 and apply_rules(module, wanted)
    if changed := inline_complex_calls(module):
        infer_shapes(module)
    if apply_rules(module, _rules(Stage.AFTER_LISTS), FrozenVariables(module, saved_model) if saved_model else None):
        changed = True
        remove_dead_code(module.graph)
    return apply_rules(module, _rules(Stage.LAST)) or changed


def _rules(stage: Stage) -> list[Rule]:
    return [rule for rule in RULES if rule.stage is stage]
