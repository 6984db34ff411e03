"""The reason for each blocker, and what the user can do about it."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from dataclasses import replace

from tfrewrite.driver import cuts, op_states, pipeline
from tfrewrite.driver.candidate import Candidate
from tfrewrite.ir import traits
from tfrewrite.ir.module import Module
from tfrewrite.passes.repairs import builtin_table
from tfrewrite.passes.text.ops import has_form
from tfrewrite.support.config.options import Options
from tfrewrite.support.diagnostics import Blocker, Cause, Error, Notes, Origin
from tfrewrite.targets.common.target import Target

_CUT = "cut the graph around it with --input_arrays or --output_arrays"


def explain(candidate: Candidate, target: Target, blockers: tuple[Blocker, ...]) -> tuple[Blocker, ...]:
    """A trial rewrite tells which blockers of a model as it is would go, better than any table could."""
    request, options, rewritten, cut_hints = candidate.request, candidate.request.options, None, {}
    if blockers and not candidate.is_rewritten:
        with contextlib.suppress(Error):  # the blockers stand, with plainer hints
            rewritten = pipeline.rewrite(
                request.source, request.config, replace(options, optimize_loops=False, dump_ir=None)
            )
    # What converts between bytes and the strings of an op that stays is no blocker of its own.
    kept = {e.origin: e.op for e in blockers if candidate.module.notes.kept_strings.get(e.origin) == e.op}
    blockers = tuple(each for each in blockers if kept.get(each.origin, each.op) == each.op)
    explainer = _Explainer(options, target, candidate.module.notes, rewritten)
    lasting = [e.origin for e in blockers if e.op not in options.allow_ops and not explainer.is_fixed_by_rewriting(e)]
    if lasting:
        with contextlib.suppress(Error):
            cut_hints = cuts.suggest_cuts(request.imported(), lasting)
    return tuple(explainer.explain(each, cut_hints) for each in blockers)


class _Explainer:
    """`rewritten` is the model after a rewrite with the default flags, if the checked one is not that already."""

    def __init__(self, options: Options, target: Target, notes: Notes, rewritten: Module | None) -> None:
        self._options, self._target = options, target
        notes = rewritten.notes if rewritten else notes
        self._refused, self._declined = {each.origin: each for each in reversed(notes.refused)}, notes.declined
        self._rewritten = rewritten
        nodes = list(rewritten.walk()) if rewritten else []
        self._remaining = {(_kind_of(node.op), node.origin) for node in nodes}
        self._repaired = {repair.origin for repair in rewritten.notes.repairs} if rewritten else set()

    def is_fixed_by_rewriting(self, found: Blocker) -> bool:
        if self._rewritten is None or traits.is_dialect_op(found.op):
            return False
        return found.origin in self._repaired or (_kind_of(found.op), found.origin) not in self._remaining

    def explain(self, found: Blocker, cut_hints: Mapping[Origin, str]) -> Blocker:
        reason, hint = found.reason, self._hint(found, cut_hints.get(found.origin, _CUT))
        is_list = traits.is_list_or_array_op(found.op)
        if is_list and self._refused and not self.is_fixed_by_rewriting(found):
            refusal = self._refused.get(found.origin) or next(reversed(self._refused.values()))
            reason = refusal.reason
            hint = "; or ".join(filter(None, [refusal.hint, cut_hints.get(found.origin)])) or hint
            if found.cause is Cause.LIST and self._target.can.select_ops:
                hint = "pass --allow_tensorlist_pass_through to leave it to Select TF ops"
        elif is_list and found.cause in (Cause.FLEX, Cause.CUSTOM):
            reason = "TFLite has no builtin for it, and the converter cannot lower this model's lists"
        elif found.cause in (Cause.FLEX, Cause.CUSTOM) and (why := self._why_no_builtin(found)):
            reason = f"{reason}: {why}"
        return replace(found, reason=reason, hint=hint)

    def _why_no_builtin(self, found: Blocker) -> str | None:
        if found.origin in self._declined:
            return f"it is not repaired, since {self._declined[found.origin]}"
        if why := op_states.why_no_form(found.op):
            return why
        if lacking := {each.dtype for each in found.operands} & {"string", "float64", "complex128"}:
            return f"it computes on {' and '.join(sorted(map(str, lacking)))}"
        if builtin_table.converts(found.op):
            return f"the builtin does not take {', '.join(map(str, found.operands))} with these attributes"
        return None

    def _hint(self, found: Blocker, cut: str) -> str:
        options, dtypes = self._options, {each.dtype for each in found.operands}
        is_dynamic = any(each.is_dynamic for each in found.operands)
        if self.is_fixed_by_rewriting(found):
            return "run tfrewrite without --check: the rewrite replaces it"
        if found.op == "XlaDynamicUpdateSlice" and options.enable_dynamic_update_slice:
            return "pass --noenable_dynamic_update_slice, if the rewrite made it"
        if "float64" in dtypes and not options.narrow_float64:
            return "rewrite with --narrow_float64 to compute in float32, if that is precise enough"
        if "string" in dtypes and has_form(found.op) and not options.text_as_bytes:
            return f"rewrite with --text_as_bytes to compute on the bytes of the text, or {cut}"
        if found.cause is Cause.FLOAT:
            return f"pass --allow_ops={found.op} to leave it in float, or {cut}"
        if found.cause is Cause.MICRO and self._rewritten is not None:
            return "run tfrewrite without --check: its .tflite file replaces much of what TFLite Micro lacks"
        if found.cause is Cause.MICRO and "int64" in found.reason:
            return f"build it with int32, as in tf.argmax(x, output_type=tf.int32), or {cut}"
        if found.cause is Cause.UNKNOWN:
            return f"pass --allow_ops={found.op} if the app registers it, or write it in TensorFlow for --replacements"
        if traits.is_dialect_op(found.op) and found.cause in (Cause.STABLEHLO, Cause.STOPPED):
            return "rewrite with --input_shapes all pinned" if is_dynamic else "export the model without it"
        if found.cause is Cause.NOT_LEGALIZED and is_dynamic and "string" not in dtypes:
            return f"pin its sizes with --input_shapes, or {cut}"
        if options.repair_ops is False and self._target.convert and self._rewritten is None:
            return f"drop --norepair_ops, or {cut}"
        return cut


def _kind_of(op: str) -> str:
    """A rewrite turns TensorArray ops into list ops before it lowers them."""
    return "list" if traits.is_list_or_array_op(op) else op
