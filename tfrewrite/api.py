"""The functions and classes that the package exports."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Unpack

from tfrewrite.advice import hints
from tfrewrite.cli.converter_flags import options_from
from tfrewrite.driver import candidate, output, run, verification
from tfrewrite.driver.candidate import Candidate, Source
from tfrewrite.driver.findings import findings_of
from tfrewrite.driver.outcome import Build, Outcome, RealInputs
from tfrewrite.driver.plan import Plan, Verify, settle
from tfrewrite.frontend.formats.suffixes import Format, format_of
from tfrewrite.report.findings import Verification
from tfrewrite.report.public import Report
from tfrewrite.support import scratch
from tfrewrite.support.config.flag_fields import parse_all, split_off
from tfrewrite.support.config.import_config import GraphImportConfig
from tfrewrite.support.config.keywords import Keywords
from tfrewrite.support.diagnostics import MismatchError, UnsupportedError, UsageError


class Result:
    """A rewritten model. `rewrite` makes it, and the later stages run once, when a member first needs them."""

    def __init__(self, plan: Plan, source: Source, made: Candidate, keywords: Keywords) -> None:
        self._plan, self._source, self._candidate, self._keywords = plan, source, made, keywords

    @property
    def graph_def(self) -> Any:
        """The rewritten GraphDef. That of a SavedModel still refers to its variables."""
        return self._candidate.model.graph_def

    @cached_property
    def report(self) -> Report:
        """The check and the verification of the result."""
        return _report(self._outcome(self._plan))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a GraphDef for `.pb` and `.pbtxt`, the converted model for `.tflite`, and otherwise a SavedModel."""
        self._write(self._plan.writing(format_of(file := Path(path).expanduser()), file))

    def _write(self, plan: Plan) -> None:
        output.check_destinations(plan, self._source.files)
        if plan.format is not Format.TFLITE and (refused := self._candidate.refused_list):
            raise UnsupportedError(f"Nothing was written: at {refused.origin}, {refused.reason}.")
        if plan.format is not Format.TFLITE and plan.verify is Verify.NO:  # no later stage could object
            output.write_model(plan, self._candidate)
        elif (outcome := self._outcome(plan)).may_write:
            output.write(outcome)
        else:
            report = _report(outcome)
            error = (MismatchError if report.status == "mismatch" else UnsupportedError)(str(report))
            error.report = report
            raise error

    @scratch.reporting_lack_of_room()
    def _outcome(self, plan: Plan) -> Outcome:
        is_verified = verification.is_worth_running(plan, self._candidate, self._build)
        verified = self._verification if is_verified else None
        return run.conclude(plan, self._source, self._candidate, self._build, self._inputs, verified)

    @cached_property
    def _inputs(self) -> RealInputs:
        return verification.read_inputs(self._plan, self._source, self._candidate)

    @cached_property
    def _build(self) -> Build:
        return run.build(self._plan, self._candidate, self._inputs)

    @cached_property
    def _verification(self) -> Verification:
        return verification.verify(self._plan, self._source, self._candidate, self._build, self._inputs)


def rewrite(model: Any, config: GraphImportConfig | None = None, **options: Unpack[Keywords]) -> Result:
    """Rewrites a path, GraphDef, ConcreteFunction or Keras model for its target. `options` are the flags, by name."""
    if (plan := _plan(config, options)).options.verify_file:
        raise UsageError("`verify_file` rewrites nothing. Give it to tfrewrite.check.")
    source = candidate.load(plan, model)
    return Result(plan, source, candidate.prepare(plan, source), options)


@scratch.reporting_lack_of_room()
def check(model: Any, config: GraphImportConfig | None = None, **options: Unpack[Keywords]) -> Report:
    """Reports what keeps a model, as it is, from the target."""
    plan = _plan(config, options, rewrites=False)
    return _report(run.run_on(plan, model))


def verify(model: Any, result: Result, **options: Unpack[Keywords]) -> Report:
    """Runs `model` and `result` on the same inputs. `options` replace those that made the result."""
    if not isinstance(result, Result):
        raise UsageError(f"`result` is what tfrewrite.rewrite returns, not {type(result).__name__}.")
    keywords: Keywords = {**result._keywords, **options, "verify": True}
    plan = _plan(result._plan.config, keywords)
    return Result(plan, candidate.load(plan, model), result._candidate, keywords).report


def to_tflite(model: Any, config: GraphImportConfig | None = None, **options: Unpack[Keywords]) -> bytes:
    """Rewrites, converts and verifies. `model` may also be a `Result`, which keeps its own settings."""
    if isinstance(model, Result) and (config is not None or options):
        raise UsageError("A Result has its settings already. Give them to tfrewrite.rewrite.")
    plan = (model._plan if isinstance(model, Result) else _plan(config, options)).writing(Format.TFLITE, None)
    result = model if isinstance(model, Result) else rewrite(model, config, **options)
    result._write(plan)
    assert result._build.file
    return result._build.file.read_bytes()


def _plan(config: Any, keywords: Mapping[str, Any], rewrites: bool = True) -> Plan:
    if config is not None and not isinstance(config, GraphImportConfig):
        raise UsageError(f"`config` is a GraphImportConfig, not {type(config).__name__}.")
    imports, options = split_off(GraphImportConfig, keywords)
    config = replace(config or GraphImportConfig(), **parse_all(GraphImportConfig, imports, "option"))
    return settle(config, options_from(options), rewrites)


def _report(outcome: Outcome) -> Report:
    return Report(findings_of(outcome, hints.advise(outcome)))
