"""The first stages: a model is loaded, and rewritten or taken as it is."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from tfrewrite.driver import passes
from tfrewrite.driver.plan import Plan
from tfrewrite.frontend.exporter import export_model
from tfrewrite.frontend.formats import loader, model_writer
from tfrewrite.frontend.formats.savers import with_saver
from tfrewrite.ir.analysis.sizes import Limit, input_limits
from tfrewrite.ir.model import Model
from tfrewrite.ir.module import Module
from tfrewrite.runtimes import safety
from tfrewrite.support import progress
from tfrewrite.support.diagnostics import Blocker, ModelError, UsageError
from tfrewrite.verification import original


@dataclass(frozen=True)
class Source:
    """The user's model."""

    label: str
    model: Model

    @property
    def files(self) -> list[Path]:
        return model_writer.files_of(self.model)

    def for_rewriting(self) -> Source:
        """With the saver that the converter needs. A check leaves that out, to show what the converter would do."""
        return replace(self, model=with_saver(self.model))


@dataclass(frozen=True)
class Candidate:
    """The model that is checked, verified and written, as a graph and as protos."""

    module: Module
    model: Model
    refused_list: Blocker | None = None
    """A list that could not be lowered and may not stay, so that nothing is written."""
    has_graph: bool = True
    """False for a .tflite file that is checked without its model."""

    @cached_property
    def limits(self) -> dict[str, dict[str, Limit]]:
        """For each signature, the sizes of its inputs below which the result may fail."""
        signatures = self.module.signatures.items()
        return {key: input_limits(self.module, signature) if self.has_graph else {} for key, signature in signatures}


def load(plan: Plan, model: Any) -> Source:
    """`model` is a path, a GraphDef, a ConcreteFunction or a Keras model."""
    label = os.fspath(model) if isinstance(model, str | os.PathLike) else f"<{type(model).__name__}>"
    progress.step("reading", progress.Stage.READING)
    loaded = loader.load(model, plan.config, plan.options.time_limit)
    if loaded.is_only_callable:
        if not plan.options.allow_unsafe_ops and (objection := safety.objection(loaded, runs_signatures=False)):
            raise ModelError(f"The SavedModel has no signature, and {objection}.")
        loaded = loader.with_call_as_signature(loaded, plan.config, plan.options.time_limit)
    source = Source(label, loaded if plan.can.many_signatures else _with_one_signature(loaded))
    return source.for_rewriting() if plan.rewrites else source


def prepare(plan: Plan, source: Source) -> Candidate:
    return _rewritten(plan, source.model) if plan.rewrites else _as_it_is(plan, source.model)


def _rewritten(plan: Plan, model: Model) -> Candidate:
    progress.step("rewriting", progress.Stage.REWRITING)
    module = passes.rewrite(model, plan)
    refused = () if plan.options.allow_tensorlist_pass_through else module.notes.refused
    return Candidate(module, export_model(module, model), next(iter(refused), None))


def _as_it_is(plan: Plan, model: Model) -> Candidate:
    """The tools get the user's own graph, unless the import flags change it."""
    module = passes.imported(model, plan)
    exported, own = export_model(module, model), original.untouched(model, module)
    is_same = own and not module.refined_inputs and not module.has_new_interface and _is_uncut(own, exported)
    return Candidate(module, own if own and is_same else exported)


def _is_uncut(own: Model, exported: Model) -> bool:
    placeholders = {f"{node.name}:0" for node in own.graph_def.node if node.op.startswith("Placeholder")}
    inputs = [port.tensor for signature in own.signatures.values() for port in signature.inputs.values()]
    return bool(own.saved_model) or (own.signatures == exported.signatures and placeholders.issuperset(inputs))


def _with_one_signature(model: Model) -> Model:
    if len(model.signatures) < 2:
        return model
    key, others = "serving_default", [key for key in model.signatures if key not in ("serving_default", "serve")]
    if key not in model.signatures:
        raise UsageError(
            f"A model for a device has one signature. Give --saved_model_signature_key: {', '.join(model.signatures)}."
        )
    left_out = f"Only '{key}' is taken, and not {', '.join(others)}. --saved_model_signature_key takes another."
    return replace(model, signatures={key: model.signatures[key]}, warnings=model.warnings + (left_out,) * bool(others))
