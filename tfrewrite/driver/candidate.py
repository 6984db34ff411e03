"""The first stages: a model is loaded, and rewritten or taken as it is."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tfrewrite.driver import devices, pipeline
from tfrewrite.frontend.exporting import export_model
from tfrewrite.frontend.formats import loading, saving
from tfrewrite.frontend.formats.savers import with_saver
from tfrewrite.ir.model import Model
from tfrewrite.ir.module import Module
from tfrewrite.support import progress
from tfrewrite.support.config.import_config import GraphImportConfig
from tfrewrite.support.config.options import Options
from tfrewrite.support.diagnostics import UsageError
from tfrewrite.targets import require_known
from tfrewrite.verifying import original


@dataclass(frozen=True)
class Request:
    """The user's model, and what is asked for it."""

    label: str
    source: Model
    config: GraphImportConfig
    options: Options

    @property
    def reads(self) -> list[Path]:
        """Every file that no output may replace."""
        return [*saving.files_of(self.source), *self.options.files_read]

    def imported(self) -> Module:
        """A fresh module each time, which the caller may use up."""
        return pipeline.inspect(self.source, self.config, self.options)

    def runnable(self) -> tuple[Model, Module]:
        """The original that a verification runs, and its module."""
        if module := pipeline.with_stand_ins(self.source, self.config, self.options):
            return export_model(module, self.source), module
        return self.source, self.imported()

    def raised(self) -> Module:
        """The same, with While and If for TF1's frames."""
        return pipeline.raised(self.source, self.config, self.options)


@dataclass(frozen=True)
class Candidate:
    """The model that is checked, verified and written, as a graph and as protos."""

    request: Request
    module: Module
    model: Model
    is_rewritten: bool


def load(model: Any, config: GraphImportConfig, options: Options) -> Request:
    require_known(options.target)
    label = os.fspath(model) if isinstance(model, str | os.PathLike) else f"<{type(model).__name__}>"
    progress.step("reading")
    source = devices.with_one_signature(loading.load(model, config, options.time_limit), options)
    return Request(label, source, config, options)


def rewritten(request: Request) -> Candidate:
    progress.step("rewriting")
    request = replace(request, source=with_saver(request.source))
    module = pipeline.rewrite(request.source, request.config, request.options)
    return Candidate(request, module, export_model(module, request.source), True)


def as_it_is(request: Request) -> Candidate:
    """The tools get the user's own graph, unless the import flags change it."""
    if request.options.unroll or request.options.stream_frames or request.options.c_array:
        raise UsageError("A check takes the model as it is, without --unroll, --stream_frames or --c_array.")
    module = request.imported()
    model = export_model(module, request.source)
    own = original.untouched(request.source, module)
    if own and not module.refined_inputs and not module.has_new_interface and _is_uncut(own, model):
        model = own
    return Candidate(request, module, model, False)


def _is_uncut(own: Model, exported: Model) -> bool:
    placeholders = {f"{node.name}:0" for node in own.graph_def.node if node.op.startswith("Placeholder")}
    inputs = [port.tensor for signature in own.signatures.values() for port in signature.inputs.values()]
    return bool(own.saved_model) or (own.signatures == exported.signatures and placeholders.issuperset(inputs))
