"""The verdict on a model for one target."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import tensorflow as tf

from tfrewrite.ir import calls
from tfrewrite.ir.analysis.input_shapes import Shapes, clues_for, shapes_to_try
from tfrewrite.ir.graph import Node
from tfrewrite.ir.model import Model
from tfrewrite.ir.module import Module
from tfrewrite.runtimes import compilers, converter, litert_check, safety
from tfrewrite.runtimes.complaints import Finding, Kind, Outcome
from tfrewrite.runtimes.model_files import Handover, custom_op_defs, hand_over
from tfrewrite.support import progress, tf_private
from tfrewrite.support.config.options import Options, read_supported_ops
from tfrewrite.support.diagnostics import ModelError, first_line
from tfrewrite.support.isolation import jobs
from tfrewrite.support.tf_private import xla_call
from tfrewrite.targets.common import locating
from tfrewrite.targets.common.locating import Located, at_node

_NO_XLA_KERNEL_NEEDED = (
    *locating.STRUCTURE,
    "VarHandleOp",
    "Enter",
    "Exit",
    "Switch",
    "Merge",
    "NextIteration",
    "LoopCond",
)
_MAX_SHAPE_TRIALS = 24


@dataclass
class Verdict:
    found: list[Located] = field(default_factory=list)
    incomplete: str | None = None
    flatbuffer: bytes | None = None
    doubt: str | None = None
    """What only a verification can settle."""
    warning: str | None = None


def is_list_op(op: str) -> bool:
    return calls.is_list_op(op) or op.startswith("TensorArray")


class Judge:
    """`model` is what the tools get, and `module` tells which of its nodes they speak of."""

    def __init__(self, model: Model, module: Module, options: Options, scratch: Path) -> None:
        self._model, self._module, self._options, self._scratch = model, module, options, scratch
        self._distinct = locating.distinct_signatures(module)
        self._nodes = locating.nodes_of(module, self._distinct.values())

    def verdict(self, keeps_flatbuffer: bool) -> Verdict:
        """`keeps_flatbuffer` asks for one with every signature."""
        options = self._options
        if options.supported_ops_file:
            return Verdict(locating.unique(self._unlisted(read_supported_ops(options.supported_ops_file))))
        if options.target == "lists":
            return Verdict(self.list_ops())
        if not options.allow_unsafe_ops and (objection := safety.objection(self._model, runs_signatures=False)):
            return self._conclude(Outcome(stopped=objection))
        if options.target == "xla":
            return self._ask_xla()
        if options.target == "stablehlo":
            progress.step("legalizing to StableHLO")
            return self._conclude(self._ask("the legalization", compilers.legalize_to_stablehlo, self._hand_over()))
        outcome = self.convert(keeps_flatbuffer)
        if outcome.flatbuffer and options.target == "tflite":
            self._try_in_litert(outcome)
        return replace(self._conclude(outcome), doubt=outcome.doubt or self._platform_doubt(), warning=outcome.warning)

    def list_ops(self) -> list[Located]:
        return locating.unique(at_node(node, Kind.LIST) for node in self._nodes if is_list_op(node.op))

    def _unlisted(self, supported: frozenset[str]) -> Iterator[Located]:
        """A backend that names XlaCallModule and no StableHLO op takes any module."""
        looks_inside = any("." in name for name in supported)
        for node in self._nodes:
            if node.op == "XlaCallModule" and looks_inside:
                yield from (at_node(node, Kind.UNLISTED, op=op) for op in _module_ops(node) if op not in supported)
            elif node.op not in supported and node.op not in locating.STRUCTURE:
                yield at_node(node, Kind.UNLISTED)

    def convert(self, every_signature: bool, quantize: str | None = None) -> Outcome:
        progress.step("converting")
        # The stock converter takes a GraphDef as a function, which has no signature to call by name.
        has_outputs = all(each.outputs and not each.controls for each in self._module.signatures.values())
        model = self._hand_over(every_signature, as_graph_def=has_outputs and not every_signature)
        outcome = self._ask("the converter", converter.convert, model, self._options.target == "flex", quantize)
        if outcome.findings and len(model.signatures) > len(self._distinct):
            outcome.findings = self.convert(False, quantize).findings
        return outcome

    def _hand_over(self, every_signature: bool = False, as_graph_def: bool = False) -> Handover:
        keys = locating.signatures_to_convert(self._module) if every_signature else self._distinct
        model = replace(self._model, signatures={key: self._model.signatures[key] for key in keys})
        return hand_over(model, self._scratch, custom_op_defs(model, self._module.graph), as_graph_def)

    def _ask(self, who: str, function: object, *args: object) -> Outcome:
        assert callable(function)
        try:
            outcome: Outcome = jobs.collect(function, *args, seconds=self._options.time_limit)[-1]
        except jobs.ChildFailed as failure:
            return Outcome(failure.values[-1].findings if failure.values else [], f"{who} {failure}")
        return outcome

    def _try_in_litert(self, outcome: Outcome) -> None:
        progress.step("preparing in LiteRT")
        is_all_builtin, flatbuffer = not outcome.findings, outcome.flatbuffer
        assert flatbuffer is not None
        suspects = list(self._operator_faults(flatbuffer))
        if is_all_builtin:
            likely = [shapes for each in self._likely_shapes(1, 1).values() for shapes in each]
            is_static = all(
                None not in (p.shape or ()) and p.shape is not None
                for s in self._distinct.values()
                for p in s.inputs.values()
            )
            whole = self._ask("LiteRT", litert_check.prepare, flatbuffer, [] if is_static else likely)
            if not suspects:
                suspects, outcome.stopped = whole.findings, whole.stopped
                outcome.doubt, outcome.warning = whole.doubt, whole.warning
        outcome.findings += suspects

    def _operator_faults(self, flatbuffer: bytes) -> Iterator[Finding]:
        """An operator that kills the process is a finding, and the next process goes on behind it."""
        tried, has_died = 0, True
        while has_died:
            try:
                steps = jobs.collect(litert_check.try_operators, flatbuffer, tried, seconds=self._options.time_limit)
                has_died = False
            except jobs.ChildFailed as failure:
                steps = failure.values
                has_died = bool(steps) and not steps[-1][0] and failure.is_crash
            tried += sum(not is_done for is_done, _ in steps)
            yield from (finding for is_done, findings in steps if is_done for finding in findings)
            yield from steps[-1][1] if has_died else ()

    def _likely_shapes(self, batch: int, length: int) -> dict[str, list[Shapes]]:
        return {
            key: shapes_to_try(clues_for(self._module, signature), batch, length)[:_MAX_SHAPE_TRIALS]
            for key, signature in self._distinct.items()
        }

    def _ask_xla(self) -> Verdict:
        """A real compilation decides. It names one op, so the registry of kernels supplies the others."""
        progress.step("compiling with XLA")
        outcome = self._ask("XLA", compilers.compile_with_xla, self._hand_over(), self._likely_shapes(2, 3))
        if not outcome.findings and not outcome.stopped:
            return Verdict()
        verdict = self._conclude(outcome, scans=False)
        try:
            kernels = jobs.call(compilers.xla_kernels, seconds=self._options.time_limit)
        except jobs.ChildFailed as failure:
            return replace(verdict, incomplete=f"XLA's registry {failure}")
        missing = (
            at_node(n, Kind.XLA, why) for n in self._nodes if (why := _lacks_xla_kernel(n, kernels.get(n.op, [])))
        )
        return replace(verdict, found=locating.unique([*verdict.found, *missing]))

    def _conclude(self, outcome: Outcome, scans: bool = True) -> Verdict:
        has_lists = any(is_list_op(each.op) for each in outcome.findings)
        findings = [each for each in outcome.findings if not (has_lists and each.op == "Identity")]  # hands one on
        found = locating.Locator(self._nodes).locate(findings)
        found = [
            replace(each, kind=Kind.UNKNOWN) if _is_custom(each.op) and each.kind is Kind.CUSTOM else each
            for each in found
        ]
        if outcome.stopped and scans:
            found += self.list_ops() if self._options.target != "flex" else []
            found += (at_node(node, Kind.UNKNOWN) for node in self._nodes if not node.bodies and _is_custom(node.op))
        return Verdict(locating.unique(found), outcome.stopped, outcome.flatbuffer)

    def _platform_doubt(self) -> str | None:
        for node in self._nodes:
            if node.op == "XlaCallModule" and len(platforms := node.attr("platforms", [])) > 1:
                return (
                    f"the module at {node.origin} is for several platforms ({', '.join(platforms)}), and the converter "
                    "may take the wrong one's code. Pin --input_shapes and rewrite, or pass --verify"
                )
        return None


def _module_ops(node: Node) -> list[str]:
    try:
        text = xla_call.module_text(node.attr("module", "").encode(errors="surrogateescape"))
    except ValueError as error:
        raise ModelError(f"The module at {node.origin} does not parse: {first_line(error)}") from None
    ops = re.findall(r'(?:^\s*|= |applies )"?((?:stablehlo|chlo)\.\w+)', text, re.MULTILINE)
    return [op for op in ops if op not in ("stablehlo.return", "stablehlo.constant")]


def _is_custom(op: str) -> bool:
    return "." not in op and not tf_private.op_def(op)


def _lacks_xla_kernel(node: Node, kernels: list[dict[str, set[int]]]) -> str | None:
    if node.op in _NO_XLA_KERNEL_NEEDED or node.bodies:
        return None
    if not kernels:
        return "XLA has no kernel for it"

    def fits(name: str, allowed: set[int]) -> bool:
        value = node.attr(name, [])
        return all(each.as_datatype_enum in allowed for each in ([value] if isinstance(value, tf.DType) else value))

    has_one = any(all(fits(name, allowed) for name, allowed in kernel.items()) for kernel in kernels)
    return None if has_one else "XLA has no kernel for it with these types"
