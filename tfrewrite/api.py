"""The functions and classes that the package exports."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from tfrewrite.driver import candidate, output
from tfrewrite.driver.stages import Stages
from tfrewrite.frontend.formats.suffixes import is_tflite_path
from tfrewrite.report.public import Report, report_of
from tfrewrite.support.config.import_config import GraphImportConfig
from tfrewrite.support.config.options import Options
from tfrewrite.support.diagnostics import UsageError


class Result:
    """A rewritten model. `rewrite` makes it."""

    def __init__(self, stages: Stages) -> None:
        self._stages = stages
        self._reports: dict[bool, Report] = {}
        self._wants_flatbuffer = False

    @property
    def graph_def(self) -> Any:
        """The rewritten GraphDef. That of a SavedModel still refers to its variables."""
        return self._stages.candidate.model.graph_def

    @property
    def report(self) -> Report:
        """The check of the result against the target. It runs when it is first needed."""
        if self._wants_flatbuffer not in self._reports:
            self._reports[self._wants_flatbuffer] = report_of(self._stages.findings(self._wants_flatbuffer))
        return self._reports[self._wants_flatbuffer]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a GraphDef for `.pb` and `.pbtxt`, the converted model for `.tflite`, and otherwise a SavedModel."""
        self._wants_flatbuffer |= is_tflite_path(Path(path)) and bool(self._stages.target.convert)
        output.write(self._stages, Path(path).expanduser(), is_tflite_path(Path(path)))


def rewrite(model: Any, config: GraphImportConfig | None = None, **options: Any) -> Result:
    """Lowers the lists of a path, GraphDef, ConcreteFunction or Keras model. `options` are the flags, by name."""
    return Result(Stages(candidate.rewritten(_load(model, config, options))))


def check(model: Any, config: GraphImportConfig | None = None, **options: Any) -> Report:
    """Reports what keeps a model, as it is, from the target."""
    return report_of(Stages(candidate.as_it_is(_load(model, config, options))).findings())


def verify(model: Any, result: Result, **options: Any) -> Report:
    """Runs `model` and `result` on the same inputs. `options` replace those that made the result."""
    if not isinstance(result, Result):
        raise UsageError(f"`result` is what tfrewrite.rewrite returns, not {type(result).__name__}.")
    made = result._stages.candidate
    request = _load(model, made.request.config, {**vars(made.request.options), **options, "verify": True})
    return report_of(Stages(replace(made, request=request)).findings())


def to_tflite(model: Any, config: GraphImportConfig | None = None, **options: Any) -> bytes:
    """Rewrites, converts and verifies. `model` may also be a `Result`, which keeps its own settings."""
    if not isinstance(model, Result):
        output.require_converter(Options.from_keywords(options))
        model = rewrite(model, config, **options)
    elif config is not None or options:
        raise UsageError("A Result has its settings already. Give them to tfrewrite.rewrite.")
    model._wants_flatbuffer = bool(model._stages.target.convert)
    output.write_flatbuffer(model._stages, None)
    return output.flatbuffer_of(model._stages).read_bytes()


def _load(model: Any, config: Any, options: dict[str, Any]) -> candidate.Request:
    if config is not None and not isinstance(config, GraphImportConfig):
        raise UsageError(f"`config` is a GraphImportConfig, not {type(config).__name__}.")
    return candidate.load(model, config or GraphImportConfig(), Options.from_keywords(options))
