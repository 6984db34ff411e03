"""The one place that decides what is written, for the command and the Python API alike."""

from __future__ import annotations

from pathlib import Path

from tfrewrite.driver import devices
from tfrewrite.driver.stages import Stages
from tfrewrite.frontend.formats import destinations, freezing, saving
from tfrewrite.frontend.formats.suffixes import is_graph_def_path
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


def check_destinations(options: Options, path: Path | None, as_flatbuffer: bool, reads: list[Path]) -> None:
    """Refuses, before any work is done, an output that could not be written at the end."""
    reads = [*reads, *options.files_read]
    if path:
        is_file = as_flatbuffer or is_graph_def_path(path)
        (destinations.check_file if is_file else destinations.check_folder)(path, reads)
    for file, is_named in zip(devices.c_files(options), (True, False)):
        destinations.check_file(file, reads, is_named)
    if options.save_failing_inputs:
        destinations.check_file(Path(options.save_failing_inputs), reads)


def write_flatbuffer(stages: Stages, path: Path | None) -> None:
    """Writes the .tflite file if it has a path, and the files of --c_array."""
    file, options, candidate = flatbuffer_of(stages), stages.options, stages.candidate
    contents = devices.c_texts(file, candidate.module, stages.device, options) if options.c_array else {}
    destinations.write_files(
        contents | ({path: file} if path else {}), candidate.request.reads, devices.c_files(options)[1:]
    )


def write(stages: Stages, path: Path, as_flatbuffer: bool) -> None:
    """Raises the refusal, if there is one."""
    model, reads = stages.candidate.model, stages.candidate.request.reads
    check_destinations(stages.options, path, as_flatbuffer, reads)
    require_flatbuffer(stages.options, as_flatbuffer)
    if as_flatbuffer:
        write_flatbuffer(stages, path)
        return
    if error := refusal(stages, for_flatbuffer=False):
        raise error
    progress.step("writing")
    saving.save(freezing.freeze(model) if model.saved_model and is_graph_def_path(path) else model, path, reads)


def sizes(options: Options, path: Path | None) -> dict[str, int]:
    """The bytes of each file or folder that a run has written."""
    paths = [*filter(None, [path]), *devices.c_files(options)]
    return {str(each): sum(f.stat().st_size for f in (each, *each.rglob("*")) if f.is_file()) for each in paths}


def _failure(findings: Findings) -> Error:
    report = report_of(findings)
    error = (MismatchError if findings.status == "mismatch" else UnsupportedError)(str(report))
    error.report = report
    return error
