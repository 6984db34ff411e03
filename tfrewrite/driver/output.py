"""The one place that decides what is written, for the command and the Python API alike."""

from __future__ import annotations

from pathlib import Path

from tfrewrite.driver.stages import Stages
from tfrewrite.frontend.formats import freezing, saving
from tfrewrite.frontend.formats.suffixes import is_graph_def_path, is_tflite_path
from tfrewrite.report.findings import Findings
from tfrewrite.report.public import report_of
from tfrewrite.support import progress
from tfrewrite.support.config.options import Options
from tfrewrite.support.diagnostics import Error, MismatchError, UnsupportedError, UsageError
from tfrewrite.targets import names, target_for


def require_converter(options: Options) -> None:
    if not target_for(options).convert:
        able = [name for name in reversed(names()) if target_for(Options(target=name)).convert]
        raise UsageError(f"A .tflite file is for --target={' or '.join(able)}, not for {options.target_name}.")


def refusal(stages: Stages, for_flatbuffer: bool) -> Error | None:
    """Why nothing may be written. Only the stages that can change the answer are run."""
    if for_flatbuffer:
        require_converter(stages.options)
        findings = stages.findings(for_flatbuffer)
        return None if findings.ok else _failure(findings)
    if stages.keeps_refused_list:
        first = stages.candidate.module.notes.refused[0]
        return UnsupportedError(f"Nothing was written: at {first.origin}, {first.reason}.")
    if stages.is_verified(for_flatbuffer) and stages.verification.status == "mismatch":
        return _failure(stages.findings())
    return None


def flatbuffer_of(stages: Stages) -> Path:
    if error := refusal(stages, for_flatbuffer=True):
        raise error
    return stages.edited.flatbuffers[-1].path


def write(stages: Stages, path: Path) -> None:
    """Raises the refusal, if there is one."""
    model = stages.candidate.model
    saving.check_destination(path, model)
    if is_tflite_path(path):
        saving.save_file(flatbuffer_of(stages), path, model)
        return
    if error := refusal(stages, for_flatbuffer=False):
        raise error
    progress.step("writing")
    saving.save(freezing.freeze(model) if model.saved_model and is_graph_def_path(path) else model, path)


def _failure(findings: Findings) -> Error:
    report = report_of(findings)
    error = (MismatchError if findings.status == "mismatch" else UnsupportedError)(str(report))
    error.report = report
    return error
