"""The reason for each blocker, and what the user can do about it."""

from __future__ import annotations

import contextlib
import shlex
from dataclasses import replace

from tfrewrite.advice import op_states
from tfrewrite.advice.first_difference import first_difference
from tfrewrite.advice.kept_ops import find_ops_to_keep
from tfrewrite.advice.remedies import find_remedy
from tfrewrite.driver import passes
from tfrewrite.driver.outcome import Outcome
from tfrewrite.ir import traits
from tfrewrite.ir.module import Module
from tfrewrite.passes.repairs import builtin_table
from tfrewrite.report.findings import Advice, Remedy
from tfrewrite.support.diagnostics import Blocker, Cause, Error, Notes
from tfrewrite.targets.common.subject import is_allowed

_NO_REMEDY = (
    "no flag was found that helps. Give it a form in other TensorFlow ops with --replacements, or change the model"
)
_EFFECTS = {
    "--narrow_float64": "float64 is computed in float32",
    "--text_as_bytes": "text goes in and out as bytes",
    "--example_features": "each feature is an input",
    "--saved_model_signature_key": "without the signatures that read or write files",
    "--default_to_single_batch": "the batch is 1",
    "--allow_tensorlist_pass_through": "lists are left to Select TF ops",
    "--allow_ops": "the ops named stay as they are, and the app registers each custom one",
    "--noverify": "nothing here can run it",
}


def advise(outcome: Outcome) -> Advice:
    """Gives each blocker its reason and hint. For a model as it is, a trial rewrite tells which of them would go."""
    plan, notes, blockers = outcome.plan, outcome.candidate.module.notes, outcome.build.check.blockers
    rewritten, remedy = None, None
    if not outcome.candidate.has_graph:
        hint = "convert the model that it was made from with tfrewrite"
        return Advice(tuple(replace(each, hint=hint) for each in blockers))
    if outcome.build.can_run:  # all that is left stays in float or on the CPU, as the user allowed
        return Advice(remedy=find_ops_to_keep(outcome), first_difference=first_difference(outcome))
    if blockers and not plan.rewrites:
        with contextlib.suppress(Error):  # the blockers stand, with plainer hints
            rewritten = passes.rewrite(outcome.source.model, plan.variant(optimize_loops=False))
    # What converts between bytes and the strings of an op that stays is no blocker of its own.
    kept = {e.origin: e.op for e in blockers if notes.kept_strings.get(e.origin) == e.op}
    explainer = _Explainer(notes, rewritten)
    blockers = tuple(explainer.explain(each) for each in blockers if kept.get(each.origin, each.op) == each.op)
    if lasting := [e for e in blockers if not is_allowed(e, plan.options) and not explainer.is_fixed_by_rewriting(e)]:
        with contextlib.suppress(Error):
            remedy = find_remedy(plan, outcome.source, lasting)
    if remedy:
        hint, helped = _advice(remedy, plan.rewrites), set(lasting)
        blockers = tuple(_with_advice(each, hint, remedy) if each in helped else each for each in blockers)
    return Advice(blockers, remedy, first_difference(outcome))


def _with_advice(found: Blocker, advice: str, remedy: Remedy) -> Blocker:
    """A refused list says how to change the model, which may be better than losing a part of it."""
    has_own = remedy.share and traits.is_list_or_array_op(found.op) and found.hint != _NO_REMEDY
    return replace(found, hint=f"{found.hint}. Or else: {advice}" if has_own else advice)


def _advice(remedy: Remedy, is_rewritten: bool) -> str:
    """The flags come last, so that they can be pasted."""
    effects = [_EFFECTS[name] for each in remedy.flags if (name := each.partition("=")[0]) in _EFFECTS]
    effects += ["the app computes what leads up to the new inputs"] * bool(remedy.starts)
    effects += ["the app computes what follows the new outputs"] * bool(remedy.ends)
    effects += ["verifying it takes real inputs"] * remedy.needs_inputs
    kept = "the rest of the model" if remedy.drops_signatures else "the whole model"
    if share := remedy.share:
        weights = f" and {share.weights * 100 // share.all_weights}% of the weights" if share.all_weights else ""
        kept = f"{share.ops:,} of {share.all_ops:,} ops{weights}"
    said = f" ({'; '.join(effects)})" if effects else ""
    return (
        f"a trial passed, and kept {kept}{said}. {'Add' if is_rewritten else 'Rewrite with'} {shlex.join(remedy.flags)}"
    )


class _Explainer:
    """`rewritten` is the model after a rewrite with the default flags, if the checked one is not that already."""

    def __init__(self, notes: Notes, rewritten: Module | None) -> None:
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

    def explain(self, found: Blocker) -> Blocker:
        reason, hint = found.reason, self._hint(found)
        is_list = traits.is_list_or_array_op(found.op)
        if op_states.is_tokenizer(found.op):
            reason = "it belongs to a tokenizer from tensorflow-text, whose kernels are no part of LiteRT"
            hint = "tokenize in the app, and name the token ids in --input_arrays"
        elif is_list and self._refused and not self.is_fixed_by_rewriting(found):
            refusal = self._refused.get(found.origin) or next(reversed(self._refused.values()))
            reason, hint = refusal.reason, refusal.hint or hint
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

    def _hint(self, found: Blocker) -> str:
        """What is left to say where no remedy is found."""
        is_dynamic = any(each.is_dynamic for each in found.operands)
        if self.is_fixed_by_rewriting(found):
            return "run tfrewrite without --check: the rewrite replaces it"
        if found.cause is Cause.KERNEL and self._rewritten is not None:
            return "run tfrewrite without --check: its .tflite file replaces much of what the target lacks"
        if found.cause is Cause.KERNEL and found.hint:
            return found.hint
        if found.cause is Cause.UNDELEGATED:
            return f"{found.hint}, or " * bool(found.hint) + f"--allow_ops={found.op} leaves it on the CPU"
        if found.cause is Cause.FLOAT:
            return f"--allow_ops={found.op} leaves it in float"
        if found.cause is Cause.UNKNOWN:
            return f"pass --allow_ops={found.op} if the app registers it, or write it in TensorFlow for --replacements"
        if traits.is_dialect_op(found.op) and found.cause in (Cause.STABLEHLO, Cause.STOPPED):
            return "rewrite with --input_shapes all pinned" if is_dynamic else "export the model without it"
        if found.cause is Cause.NOT_LEGALIZED and is_dynamic and all(e.dtype != "string" for e in found.operands):
            return "pin its sizes with --input_shapes"
        return _NO_REMEDY


def _kind_of(op: str) -> str:
    """A rewrite turns TensorArray ops into list ops before it lowers them."""
    return "list" if traits.is_list_or_array_op(op) else op
