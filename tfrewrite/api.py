"""The functions and classes that the package exports."""

from __future__ import annotations

import os
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from tfrewrite.driver import stages
from tfrewrite.driver.stages import Assessment, Candidate
from tfrewrite.frontend.formats import freezing, loading, saving
from tfrewrite.ir.model import Model
from tfrewrite.report.findings import Report
from tfrewrite.runtimes import safety
from tfrewrite.support import progress
from tfrewrite.support.config.import_config import GraphImportConfig
from tfrewrite.support.config.options import Options
from tfrewrite.support.diagnostics import Error, MismatchError, UnsupportedError, UsageError


class Result:
    """A rewritten model. `rewrite` makes it."""

    def __init__(self, candidate: Candidate) -> None:
        self._candidate = candidate

    @property
    def graph_def(self) -> Any:
        """The rewritten GraphDef. That of a SavedModel still refers to its variables."""
        return self._candidate.model.graph_def

    @cached_property
    def report(self) -> Report:
        """The check of the result against the target. It runs when it is first read."""
        return self._converted.report if "_converted" in vars(self) else stages.assess(self._candidate).report

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a GraphDef for `.pb` and `.pbtxt`, the converted model for `.tflite`, and otherwise a SavedModel."""
        candidate, target = self._candidate, Path(path)
        model, options, refused = candidate.model, candidate.options, candidate.module.notes.refused
        saving.check_destination(target, model)
        if saving.is_tflite_path(target):
            saving.save_flatbuffer(self._flatbuffer(), target, model)
            return
        if refused and not options.allow_tensorlist_pass_through:
            raise UnsupportedError(f"Nothing was written: at {refused[0].origin}, {refused[0].reason}.")
        if options.verifies(makes_flatbuffer=False) and self.report.status == "mismatch":
            raise _failure(self.report)
        if model.saved_model and saving.is_graph_def_path(target):
            if not options.allow_unsafe_ops and (objection := safety.restoring_objection(model)):
                raise UsageError(f"Nothing was written: {objection}.")
            model = freezing.freeze(model)
        saving.save(model, target)

    @cached_property
    def _converted(self) -> Assessment:
        self._candidate.options.require_converter()
        return stages.assess(self._candidate, makes_flatbuffer=True)

    def _flatbuffer(self) -> bytes:
        if not self._converted.report.ok or self._converted.flatbuffer is None:
            raise _failure(self._converted.report)
        return self._converted.flatbuffer


def rewrite(model: Any, config: GraphImportConfig | None = None, **options: Any) -> Result:
    """Lowers the lists of a path, GraphDef, ConcreteFunction or Keras model. `options` are the flags, by name."""
    loaded = _load(model, config, options)
    progress.step("rewriting")
    return Result(Candidate.rewritten(*loaded))


def check(model: Any, config: GraphImportConfig | None = None, **options: Any) -> Report:
    """Reports what keeps a model, as it is, from the target."""
    return stages.assess(Candidate.as_it_is(*_load(model, config, options))).report


def verify(model: Any, result: Result, **options: Any) -> Report:
    """Runs `model` and `result` on the same inputs. `options` replace those that made the result."""
    if not isinstance(result, Result):
        raise UsageError(f"`result` is what tfrewrite.rewrite returns, not {type(result).__name__}.")
    candidate = result._candidate
    inherited = vars(candidate.options)
    label, source, _, settings = _load(model, candidate.config, {**inherited, **options, "verify": True})
    return stages.assess(replace(candidate, label=label, source=source, options=settings)).report


def to_tflite(model: Any, config: GraphImportConfig | None = None, **options: Any) -> bytes:
    """Rewrites, converts and verifies. `model` may also be a `Result`, which keeps its own settings."""
    if not isinstance(model, Result):
        Options.from_keywords(options).require_converter()
        return rewrite(model, config, **options)._flatbuffer()
    if config is not None or options:
        raise UsageError("A Result has its settings already. Give them to tfrewrite.rewrite.")
    return model._flatbuffer()


def _load(model: Any, config: Any, options: dict[str, Any]) -> tuple[str, Model, GraphImportConfig, Options]:
    if config is not None and not isinstance(config, GraphImportConfig):
        raise UsageError(f"`config` is a GraphImportConfig, not {type(config).__name__}.")
    config, settings = config or GraphImportConfig(), Options.from_keywords(options)
    label = os.fspath(model) if isinstance(model, str | os.PathLike) else f"<{type(model).__name__}>"
    progress.step("reading")
    return label, loading.load(model, config, settings.time_limit), config, settings


def _failure(report: Report) -> Error:
    error = (MismatchError if report.status == "mismatch" else UnsupportedError)(str(report))
    error.report = report
    return error
