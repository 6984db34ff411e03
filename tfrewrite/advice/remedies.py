"""Finds flags with which a blocked model passes, by trying them. A switch comes before a cut."""

from __future__ import annotations

import math
import shlex
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tfrewrite.advice import cuts, op_states
from tfrewrite.driver import passes
from tfrewrite.driver.candidate import Source
from tfrewrite.driver.plan import Plan
from tfrewrite.driver.run import run
from tfrewrite.frontend.importer.example_features import PARSERS
from tfrewrite.ir import traits
from tfrewrite.ir.module import Module, Signature, tensor_name
from tfrewrite.passes import stablehlo
from tfrewrite.passes.text.ops import has_form
from tfrewrite.report.findings import Remedy, Share
from tfrewrite.support import progress
from tfrewrite.support.diagnostics import Blocker, Cause, Error
from tfrewrite.support.shapes import format_shape

_LEAST_SHARE = 0.5
"""A cut that keeps less of the model than this is no help."""


@dataclass(frozen=True)
class Trial:
    status: str
    failing: tuple[Blocker, ...] = ()
    needs_inputs: bool = False
    """Whether it passes the check, and only real inputs can verify it."""

    @property
    def has_passed(self) -> bool:
        return self.status == "ok"


def find_remedy(plan: Plan, source: Source, blockers: Sequence[Blocker]) -> Remedy | None:
    """No new trial starts once they have taken --time_limit together."""
    deadline = time.monotonic() + plan.options.time_limit
    is_run = plan.rewrites or plan.options.verify  # a check runs no model, so its trials do not either
    plan, source = plan.variant() if is_run else plan.variant(verify=False, verify_inputs=()), source.for_rewriting()

    def tried(settings: Mapping[str, Any], variant: Plan) -> Trial:
        if time.monotonic() > deadline:
            return Trial("incomplete")
        progress.step(f"trying {shlex.join(_flags(settings))}", progress.Stage.WRITING)
        try:
            with progress.muted():
                outcome = run(variant, source)
        except Error:
            return Trial("error")
        needs_inputs = outcome.status == "ok" and bool(outcome.gap) and not outcome.build.check.blockers
        return Trial(outcome.status, outcome.build.failing, needs_inputs)

    switches: dict[str, Any] = {}
    if kept := _without_checkpointing(plan, source, blockers):
        source = replace(source, model=replace(source.model, signatures=kept))
        trial = tried(switches := {"saved_model_signature_key": ",".join(kept)}, plan)
        if trial.has_passed:
            return Remedy(_flags(switches), needs_inputs=trial.needs_inputs, drops_signatures=True)
        blockers = trial.failing
    while more := _switches(blockers, plan):
        trial = tried(switches | more, variant := plan.variant(**more))
        if trial.has_passed:
            return Remedy(_flags(switches | more), needs_inputs=trial.needs_inputs, drops_signatures=bool(kept))
        if not trial.failing or {(e.op, e.origin) for e in blockers} <= {(e.op, e.origin) for e in trial.failing}:
            break
        plan, blockers, switches = variant, trial.failing, switches | more
    for share, cut, settings, variant in sorted(_cuts(plan, source, blockers), key=lambda each: -each[0].part):
        if share.part >= _LEAST_SHARE and (trial := tried(switches | settings, variant)).has_passed:
            starts, ends = (tuple(value.node.origin for value in side) for side in (cut.inputs, cut.outputs))
            return Remedy(_flags(switches | settings), starts, ends, share, trial.needs_inputs, bool(kept))
    return None


def _without_checkpointing(plan: Plan, source: Source, blockers: Sequence[Blocker]) -> dict[str, Signature]:
    """The other signatures, where some are blocked since they save or restore the weights."""
    if not (ops := {each.op for each in blockers if each.op.startswith(("Save", "Restore", "WriteFile", "ReadFile"))}):
        return {}
    module, own = passes.imported(source.model, plan), source.model.signatures
    needed = {key: {node.op for node in module.graph.walk(module.roots([x]))} for key, x in module.signatures.items()}
    kept = {key: each for key, each in own.items() if not ops & needed.get(key, ops)}
    return kept if len(kept) < len(own) else {}


def _switches(blockers: Sequence[Blocker], plan: Plan) -> dict[str, Any]:
    """The options that may remove some of the blockers, and that are not set so already."""
    wanted: dict[str, Any] = {}
    options, target = plan.options, plan.target
    for each in blockers:
        is_list = traits.is_list_or_array_op(each.op)
        if any(operand.dtype == "float64" for operand in each.operands):
            wanted["narrow_float64"] = True
        if target.can.tflite and has_form(each.op) and "string" in each.dtypes:
            wanted["text_as_bytes"] = True
        if each.op in PARSERS:
            wanted |= {"example_features": True, "verify_inputs": ()}  # those belong to the old inputs
        if each.op == "XlaDynamicUpdateSlice":
            wanted["enable_dynamic_update_slice"] = False
        if options.repair_ops is False and target.can.tflite:
            wanted["repair_ops"] = True
        if is_list and target.can.select_ops:
            wanted["allow_tensorlist_pass_through"] = True
        needs_sizes = each.cause is Cause.NOT_LEGALIZED or traits.is_dialect_op(each.op)
        if needs_sizes and any(operand.is_dynamic for operand in each.operands):
            wanted["default_to_single_batch"] = True
        if op_states.is_tokenizer(each.op):  # no app has its kernel, so a cut serves better
            continue
        if each.cause in (Cause.FLOAT, Cause.UNKNOWN):
            wanted["allow_ops"] = tuple(sorted({*wanted.get("allow_ops", options.allow_ops), each.op}))
        if each.cause is Cause.UNKNOWN and target.runner and not options.verify_inputs:  # nothing here can run it
            wanted["verify"] = False
    return {name: value for name, value in wanted.items() if (vars(options) | vars(plan.config))[name] != value}


def _cuts(
    plan: Plan, source: Source, blockers: Sequence[Blocker]
) -> Iterator[tuple[Share, cuts.Cut, dict[str, Any], Plan]]:
    whole = _size(module := passes.imported(source.model, plan))
    for cut in cuts.cuts_around(module, [each.origin for each in blockers]):
        settings = _arrays(cut, plan)
        if cut.inputs:  # the user's types and files belong to the old inputs
            variant = plan.variant(replace(plan.config, **settings, input_data_types=()), verify_inputs=())
        else:
            variant = plan.variant(replace(plan.config, **settings))
        try:
            yield Share(*_size(passes.imported(source.model, variant)), *whole), cut, settings, variant
        except Error:
            continue


def _arrays(cut: cuts.Cut, plan: Plan) -> dict[str, Any]:
    inputs = {**{tensor_name(value).removesuffix(":0"): value for value in cut.inputs}, **cut.other_inputs}
    settings: dict[str, Any] = {"input_arrays": tuple(inputs)} if inputs else {}
    if inputs and plan.config.input_shapes:
        settings["input_shapes"] = tuple(value.shape for value in inputs.values())
    if cut.outputs:
        settings["output_arrays"] = tuple(tensor_name(value).removesuffix(":0") for value in cut.outputs)
    return settings


def _size(module: Module) -> tuple[int, int]:
    """The ops and the float weights that the first signature needs."""
    ops = weights = 0
    for node in module.graph.walk(module.roots(list(module.signatures.values())[:1])):
        if node.op in ("Const", *traits.VARIABLES):
            shape = node.outputs[0].shape if node.op == "Const" else node.attr("shape")
            if shape and node.attr("dtype").is_floating:
                weights += math.prod([int(size or 1) for size in shape])
        elif node.op == "XlaCallModule":
            inner_ops, inner_weights = stablehlo.size_of(node)
            ops, weights = ops + inner_ops, weights + inner_weights
        elif node.op not in (*traits.STRUCTURE, *traits.READ_VARIABLES):
            ops += 1
    return ops, weights


def _flags(settings: Mapping[str, Any]) -> tuple[str, ...]:
    def spelled(name: str, value: Any) -> str:
        if isinstance(value, bool):
            return f"--{'' if value else 'no'}{name}"
        if name == "input_shapes":
            return f"--{name}={':'.join(format_shape(shape).strip('[]') for shape in value)}"
        return f"--{name}={value if isinstance(value, str) else ','.join(value)}"

    return tuple(spelled(name, value) for name, value in settings.items() if value != ())
