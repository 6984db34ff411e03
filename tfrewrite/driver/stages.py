"""Checks and verifies one model, and puts what was found in a report."""

from __future__ import annotations

import contextlib
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from tfrewrite.driver import cuts, pipeline
from tfrewrite.driver.hints import Explainer
from tfrewrite.frontend.exporting import export_model
from tfrewrite.ir.model import Model
from tfrewrite.ir.module import Module, Port
from tfrewrite.report.findings import Report
from tfrewrite.support.config.import_config import GraphImportConfig
from tfrewrite.support.config.options import Options
from tfrewrite.support.diagnostics import Blocker, Error
from tfrewrite.targets.common.judge import Judge, Verdict
from tfrewrite.targets.common.locating import Located
from tfrewrite.verifying import given, original
from tfrewrite.verifying.feeds import Feed
from tfrewrite.verifying.verifier import Subject, Verification, Verifier


@dataclass(frozen=True)
class Candidate:
    """A model that is to be judged, and where it came from."""

    label: str
    source: Model
    config: GraphImportConfig
    options: Options
    module: Module
    model: Model
    is_rewritten: bool

    @classmethod
    def rewritten(cls, label: str, source: Model, config: GraphImportConfig, options: Options) -> Candidate:
        module = pipeline.rewrite(source, config, options)
        return cls(label, source, config, options, module, export_model(module, source), True)

    @classmethod
    def as_it_is(cls, label: str, source: Model, config: GraphImportConfig, options: Options) -> Candidate:
        """The tools get the user's own graph, unless the import flags change it."""
        module = pipeline.inspect(source, config, options)
        model = export_model(module, source)
        own = original.untouched(source, module)
        if own and not module.refined_inputs and not module.has_new_interface and _is_uncut(own, model):
            model = own
        return cls(label, source, config, options, module, model, False)

    def imported(self) -> Module:
        return pipeline.inspect(self.source, self.config, self.options)


@dataclass
class Assessment:
    report: Report
    flatbuffer: bytes | None = field(default=None, repr=False)


def assess(candidate: Candidate, makes_flatbuffer: bool = False) -> Assessment:
    options, module = candidate.options, candidate.module
    verifies = options.verifies(makes_flatbuffer)
    feeds = given.read_feeds(options.verify_inputs, module.signatures)
    runs_in_litert = verifies and options.converts and options.target == "tflite"
    with tempfile.TemporaryDirectory(prefix="tfrewrite-") as folder:
        judge = Judge(candidate.model, module, options, Path(folder))
        verdict = judge.verdict(keeps_flatbuffer=makes_flatbuffer or runs_in_litert)
        if module.notes.refused and not verdict.found and not options.allow_tensorlist_pass_through:
            verdict.found = judge.list_ops()  # the converter may cope, and still nothing is written
        if verdict.incomplete or _failing(verdict, options):
            verifies = options.verifies(makes_flatbuffer=False)  # no file will be written that needs it
        subjects = [Subject("TensorFlow", candidate.model)]
        if runs_in_litert and verdict.flatbuffer and not verdict.found:
            subjects.append(Subject("LiteRT", verdict.flatbuffer))
        if options.quantize and verdict.flatbuffer and not _failing(verdict, options):
            quantized = judge.convert(True, options.quantize)
            verdict.flatbuffer, verdict.incomplete = quantized.flatbuffer, verdict.incomplete or quantized.stopped
            if not quantized.flatbuffer:
                verdict.incomplete = verdict.incomplete or "the converter cannot quantize the model"
            elif len(subjects) > 1:
                subjects.append(Subject(f"LiteRT ({options.quantize})", quantized.flatbuffer, options.quantize))
        verification = _verify(candidate, subjects, feeds, Path(folder)) if verifies else None
    if verification and verification.status == "ok" and runs_in_litert and len(subjects) == 1:
        verification.status = "incomplete"
        verification.message = "not verified: LiteRT cannot run the allowed ops here. Pass --noverify to do without"
    return Assessment(_report(candidate, verdict, verification), verdict.flatbuffer)


def _verify(candidate: Candidate, subjects: list[Subject], feeds: list[Feed], scratch: Path) -> Verification:
    signatures = candidate.module.signatures
    return Verifier(candidate.source, candidate.imported(), signatures, candidate.options, scratch).verify(
        subjects, feeds
    )


def _is_uncut(own: Model, exported: Model) -> bool:
    placeholders = {f"{node.name}:0" for node in own.graph_def.node if node.op.startswith("Placeholder")}
    inputs = [port.tensor for signature in own.signatures.values() for port in signature.inputs.values()]
    return bool(own.saved_model) or (own.signatures == exported.signatures and placeholders.issuperset(inputs))


def _failing(verdict: Verdict, options: Options) -> list[Located]:
    return [each for each in verdict.found if each.op not in options.allow_ops]


def _status(verdict: Verdict, verification: Verification | None, options: Options) -> tuple[str, str | None]:
    if verification and verification.status == "mismatch":
        return "mismatch", verification.message
    if verdict.incomplete:
        return "incomplete", verdict.incomplete
    if _failing(verdict, options):
        return "unsupported", None
    if verification and verification.status != "ok":
        return "incomplete", verification.message
    if verdict.doubt and not (verification and "LiteRT" in verification.runtimes):
        return "incomplete", verdict.doubt
    return "ok", None


def _report(candidate: Candidate, verdict: Verdict, verification: Verification | None) -> Report:
    options, notes = candidate.options, candidate.module.notes
    status, message = _status(verdict, verification, options)
    signature = next(iter(candidate.module.signatures.values()))
    warnings = verification.warnings if verification else [verdict.warning]
    repairs = {(each.op, each.origin.name, each.origin.function, each.action): None for each in notes.repairs}
    return Report(
        path=candidate.label,
        status=status,
        target=options.target_name,
        inputs=_described(signature.inputs),
        outputs=_described(signature.outputs),
        rewritten=dict(sorted(notes.rewritten.items())),
        repairs=[dict(zip(("op", "name", "function", "action"), repair)) for repair in repairs],
        verification=verification.to_dict() if verification else None,
        warnings=[*candidate.source.warnings, *notes.warnings, *filter(None, warnings)],
        message=message,
        _blockers=_explain(candidate, verdict.found) if verdict.found else [],
        _allowed=options.allow_ops,
    )


def _explain(candidate: Candidate, found: list[Located]) -> list[Blocker]:
    """A trial rewrite tells which blockers of a model as it is would go, better than any table could."""
    options, rewritten, hints = candidate.options, None, {}
    if not candidate.is_rewritten:
        with contextlib.suppress(Error):  # the verdict stands, with plainer hints
            rewritten = pipeline.rewrite(candidate.source, candidate.config, replace(options, optimize_loops=False))
    explainer = Explainer(options, candidate.module.notes.refused, rewritten)
    lasting = [e.origin for e in found if e.op not in options.allow_ops and not explainer.is_fixed_by_rewriting(e)]
    if lasting:
        with contextlib.suppress(Error):
            hints = cuts.suggest_cuts(candidate.imported(), lasting)
    return [explainer.explain(each, hints) for each in found]


def _described(ports: dict[str, Port]) -> list[dict[str, Any]]:
    return [
        {
            "name": name,
            "dtype": port.dtype and port.dtype.name,
            "shape": None if port.shape is None else list(port.shape),
        }
        for name, port in ports.items()
    ]
