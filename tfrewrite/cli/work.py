"""Does what a command line asks for one model. This is the part of the command that needs TensorFlow."""

from __future__ import annotations

import tempfile
import traceback
from dataclasses import replace
from pathlib import Path

from tfrewrite.cli.flags import Command
from tfrewrite.driver import candidate, outlining, output
from tfrewrite.driver.stages import Stages
from tfrewrite.report.findings import Findings
from tfrewrite.support import progress, scratch
from tfrewrite.support.diagnostics import Error, Refusal, first_line


def findings_for(model: str, command: Command) -> Findings:
    """Whatever goes wrong is told in the findings."""
    failed = Findings(path=model, status="error", target=command.options.target_name)
    try:
        return _process(model, command)
    except Refusal as refusal:
        nothing = ("Nothing was written.",) * bool(command.output or command.options.c_array)
        return replace(failed, status="unsupported", blockers=(refusal.blocker,), warnings=nothing)
    except Error as error:
        return replace(failed, message=str(error))
    except MemoryError:
        return replace(failed, message="The model needs more memory than there is.")
    except OSError as error:  # the model's own files are dealt with where they are read
        where = error.filename or tempfile.gettempdir()
        return replace(failed, message=f"Cannot use '{where}': {error.strerror or error}.")
    except Exception as error:
        progress.log(traceback.format_exc())
        message = f"a bug in tfrewrite: {type(error).__name__}: {first_line(error)} (--verbose shows where)"
        return replace(failed, message=message, is_bug=True)


@scratch.reporting_lack_of_room()
def _process(model: str, command: Command) -> Findings:
    path = None if command.output is None else Path(command.output)
    for_flatbuffer = command.writes_flatbuffer if path else bool(command.options.c_array)
    if for_flatbuffer or command.options.quantize:
        output.require_converter(command.options)
    output.check_destinations(command.options, path, for_flatbuffer, [Path(model).expanduser(), *command.flagfiles])
    if path:
        output.require_flatbuffer(command.options, for_flatbuffer)
    request = candidate.load(model, command.config, command.options)
    stages = Stages(candidate.as_it_is(request) if command.check else candidate.rewritten(request))
    findings = stages.findings(for_flatbuffer)
    if command.draws_graph:
        findings = replace(findings, outline=outlining.outline(request.imported(), findings))
    if path is None and not for_flatbuffer:
        return findings
    if error := output.refusal(stages, for_flatbuffer):
        return replace(
            findings, warnings=(*findings.warnings, _not_written(stages, findings) if error.report else str(error))
        )
    if path:
        output.write(stages, path, for_flatbuffer)
    else:
        output.write_flatbuffer(stages, None)
    findings = replace(findings, written=output.sizes(command.options, path))
    if not for_flatbuffer and stages.check.ops_to_register:
        note = "The check is of tfrewrite's own .tflite file. The stock converter's may hold ops that the target lacks."
        return replace(findings, warnings=(*findings.warnings, note))
    return findings


def _not_written(stages: Stages, findings: Findings) -> str:
    verification, check = findings.verification, stages.check
    is_sound = verification and verification.does_result_run and not check.stopped and not check.doubt
    may_skip = findings.status == "incomplete" and is_sound
    return "Nothing was written." + (" Pass --noverify to write it unverified." if may_skip else "")
