"""The one place that decides what is written, for the command and the Python API alike."""

from __future__ import annotations

from pathlib import Path

from tfrewrite.driver import devices
from tfrewrite.driver.stages import Stages
from tfrewrite.frontend.formats import freezing, saving
from tfrewrite.frontend.formats.suffixes import is_graph_def_path
from tfrewrite.ir.model import Model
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


def require_flatbuffer(options: Options, is_flatbuffer: bool) -> None:
    if (options.has_integer_form or options.c_array) and not is_flatbuffer:
        name = "c_array" if options.c_array else "quantize" if options.is_integer else "mean_values"
        raise UsageError(f"--{name} is for an output that ends in .tflite.")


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


def check_c_destination(options: Options, source: Model | Path) -> None:
    for path in devices.c_files(options):
        saving.check_destination(path, source, is_file=True)


def write_c_array(stages: Stages) -> None:
    """Does nothing without --c_array."""
    if stages.options.c_array:
        candidate = stages.candidate
        check_c_destination(stages.options, candidate.model)
        devices.write_c_array(flatbuffer_of(stages), candidate.model, candidate.module, stages.device, stages.options)


def write(stages: Stages, path: Path, as_flatbuffer: bool) -> None:
    """Raises the refusal, if there is one."""
    model = stages.candidate.model
    saving.check_destination(path, model, is_file=as_flatbuffer)
    require_flatbuffer(stages.options, as_flatbuffer)
    if as_flatbuffer:
        write_c_array(stages)
        saving.save_file(flatbuffer_of(stages), path, model)
        return
    if error := refusal(stages, for_flatbuffer=False):
        raise error
    progress.step("writing")
    saving.save(freezing.freeze(model) if model.saved_model and is_graph_def_path(path) else model, path)


def sizes(options: Options, path: Path | None) -> dict[str, int]:
    """The bytes of each file or folder that a run has written."""
    paths = [*filter(None, [path]), *devices.c_files(options)]
    return {str(each): sum(f.stat().st_size for f in (each, *each.rglob("*")) if f.is_file()) for each in paths}


def _failure(findings: Findings) -> Error:
    report = report_of(findings)
    error = (MismatchError if findings.status == "mismatch" else UnsupportedError)(str(report))
    error.report = report
    return error
