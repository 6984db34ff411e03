"""The reason for each blocker, and what the user can do about it."""

from __future__ import annotations

from collections.abc import Mapping

from tfrewrite.ir.module import Module
from tfrewrite.runtimes.complaints import Kind
from tfrewrite.support.config.options import Options
from tfrewrite.support.diagnostics import Blocker, Origin
from tfrewrite.targets.common.judge import is_list_op
from tfrewrite.targets.common.locating import Located

_CUT = "cut the graph around it with --input_arrays or --output_arrays"


class Explainer:
    """`rewritten` is the model after a rewrite with the default flags, if the checked one is not that already."""

    def __init__(self, options: Options, refused: list[Blocker], rewritten: Module | None) -> None:
        self._options = options
        self._refused = {each.origin: each for each in reversed(rewritten.notes.refused if rewritten else refused)}
        self._rewritten = rewritten
        nodes = list(rewritten.walk()) if rewritten else []
        self._remaining = {(_family(node.op), node.origin) for node in nodes}
        self._repaired = {repair.origin for repair in rewritten.notes.repairs} if rewritten else set()

    def is_fixed_by_rewriting(self, found: Located) -> bool:
        if self._rewritten is None or "." in found.op:
            return False
        return found.origin in self._repaired or (_family(found.op), found.origin) not in self._remaining

    def explain(self, found: Located, cuts: Mapping[Origin, str]) -> Blocker:
        reason, hint = found.detail or found.kind.value, self._hint(found, cuts.get(found.origin, _CUT))
        if is_list_op(found.op) and self._refused and not self.is_fixed_by_rewriting(found):
            refusal = self._refused.get(found.origin) or next(reversed(self._refused.values()))
            reason, hint = refusal.reason, "; or ".join(filter(None, [refusal.hint, cuts.get(found.origin)])) or hint
            if found.kind is Kind.LIST and self._options.target == "flex":
                hint = "pass --allow_tensorlist_pass_through to leave it to Select TF ops"
        elif is_list_op(found.op) and found.kind in (Kind.FLEX, Kind.CUSTOM):
            reason = "TFLite has no builtin for it, and the converter cannot lower this model's lists"
        return Blocker(found.op, found.origin, reason, hint, found.types)

    def _hint(self, found: Located, cut: str) -> str:
        options = self._options
        if self.is_fixed_by_rewriting(found):
            return "run tfrewrite without --check: the rewrite replaces it"
        if found.op == "XlaDynamicUpdateSlice" and options.enable_dynamic_update_slice:
            return "pass --noenable_dynamic_update_slice, if the rewrite made it"
        if any(text.startswith("float64") for text in found.types) and not options.narrow_float64:
            return "rewrite with --narrow_float64 to compute in float32, if that is precise enough"
        if found.kind is Kind.UNKNOWN:
            return f"pass --allow_ops={found.op} if the app registers it"
        if "." in found.op and found.kind in (Kind.STABLEHLO, Kind.STOPPED):
            return "rewrite with --input_shapes all pinned" if _is_dynamic(found) else "export the model without it"
        if found.kind is Kind.NOT_LEGALIZED and _is_dynamic(found) and not any("string" in t for t in found.types):
            return f"pin its sizes with --input_shapes, or {cut}"
        if options.repair_ops is False and options.converts and self._rewritten is None:
            return f"drop --norepair_ops, or {cut}"
        return cut


def _is_dynamic(found: Located) -> bool:
    return any("?" in text or "*" in text for text in found.types)


def _family(op: str) -> str:
    """A rewrite turns TensorArray ops into list ops before it lowers them."""
    return "list" if is_list_op(op) else op
