"""Finds flags with which a blocked model passes, by trying them. A switch comes before a cut."""

from __future__ import annotations

import math
import shlex
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tfrewrite.driver import cuts
from tfrewrite.driver.candidate import Request
from tfrewrite.ir import traits
from tfrewrite.ir.module import Module, tensor_name
from tfrewrite.passes.text.ops import has_form
from tfrewrite.report.findings import Remedy, Share
from tfrewrite.support import progress
from tfrewrite.support.config.options import Options
from tfrewrite.support.diagnostics import Blocker, Cause, Error
from tfrewrite.support.shapes import format_shape
from tfrewrite.targets import target_for

_SCRAPS = 0.25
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


def find_remedy(request: Request, blockers: Sequence[Blocker], attempt: Callable[[Request], Trial]) -> Remedy | None:
    """No new trial starts once they have taken --time_limit together."""
    deadline = time.monotonic() + request.options.time_limit
    request = replace(request, options=replace(request.options, dump_ir=None, save_failing_inputs=None))

    def tried(settings: Mapping[str, Any], variant: Request) -> Trial:
        if time.monotonic() > deadline:
            return Trial("incomplete")
        progress.step(f"trying {shlex.join(_flags(settings))}")
        try:
            with progress.muted():
                return attempt(variant)
        except Error:
            return Trial("error")

    switches: dict[str, Any] = {}
    while more := _switches(blockers, request.options):
        variant = replace(request, options=replace(request.options, **more))
        trial = tried(switches | more, variant)
        if trial.has_passed:
            return Remedy(_flags(switches | more), needs_inputs=trial.needs_inputs)
        if not trial.failing or {(e.op, e.origin) for e in blockers} <= {(e.op, e.origin) for e in trial.failing}:
            break
        request, blockers, switches = variant, trial.failing, switches | more
    for share, cut, settings, variant in sorted(_cuts(request, blockers), key=lambda each: -each[0].part):
        if share.part >= _SCRAPS and (trial := tried(switches | settings, variant)).has_passed:
            starts, ends = (tuple(value.node.origin for value in side) for side in (cut.inputs, cut.outputs))
            return Remedy(_flags(switches | settings), starts, ends, share, trial.needs_inputs)
    return None


def _switches(blockers: Sequence[Blocker], options: Options) -> dict[str, Any]:
    """The options that may remove some of the blockers, and that are not set so already."""
    wanted: dict[str, Any] = {}
    target = target_for(options)
    for each in blockers:
        dtypes, is_list = {operand.dtype for operand in each.operands}, traits.is_list_or_array_op(each.op)
        if "float64" in dtypes:
            wanted["narrow_float64"] = True
        if target.convert and has_form(each.op) and ("string" in dtypes or "strings" in each.reason):
            wanted["text_as_bytes"] = True
        if each.op == "XlaDynamicUpdateSlice":
            wanted["enable_dynamic_update_slice"] = False
        if options.repair_ops is False and target.convert:
            wanted["repair_ops"] = True
        if is_list and target.can.select_ops:
            wanted["allow_tensorlist_pass_through"] = True
        needs_sizes = each.cause is Cause.NOT_LEGALIZED or traits.is_dialect_op(each.op)
        if needs_sizes and any(operand.is_dynamic for operand in each.operands):
            wanted["default_to_single_batch"] = True
        if each.cause in (Cause.FLOAT, Cause.UNKNOWN):
            wanted["allow_ops"] = tuple(sorted({*wanted.get("allow_ops", options.allow_ops), each.op}))
        if each.cause is Cause.UNKNOWN and target.runner and not options.verify_inputs:  # nothing here can run it
            wanted["verify"] = False
    return {name: value for name, value in wanted.items() if getattr(options, name) != value}


def _cuts(request: Request, blockers: Sequence[Blocker]) -> Iterator[tuple[Share, cuts.Cut, dict[str, Any], Request]]:
    whole = _size(module := request.imported())
    for cut in cuts.cuts_around(module, [each.origin for each in blockers]):
        settings, options = _arrays(cut, request), request.options
        if cut.inputs:  # the user's files are keyed by the old inputs
            options = replace(options, verify_inputs=())
        config = replace(
            request.config, **settings, input_data_types=() if cut.inputs else request.config.input_data_types
        )
        variant = replace(request, config=config, options=options)
        try:
            yield Share(*_size(variant.imported()), *whole), cut, settings, variant
        except Error:
            continue


def _arrays(cut: cuts.Cut, request: Request) -> dict[str, Any]:
    inputs = {**{tensor_name(value).removesuffix(":0"): value for value in cut.inputs}, **cut.other_inputs}
    settings: dict[str, Any] = {"input_arrays": tuple(inputs)} if inputs else {}
    if inputs and request.config.input_shapes:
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
        elif node.op not in (*traits.STRUCTURE, *traits.READ_VARIABLES):
            ops += 1
    return ops, weights


def _flags(settings: Mapping[str, Any]) -> tuple[str, ...]:
    def spelled(name: str, value: Any) -> str:
        if isinstance(value, bool):
            return f"--{'' if value else 'no'}{name}"
        if name == "input_shapes":
            return f"--{name}={':'.join(format_shape(shape).strip('[]') for shape in value)}"
        return f"--{name}={','.join(value)}"

    return tuple(spelled(name, value) for name, value in settings.items())
