"""Does what a command line asks for one model. This is the part of the command that needs TensorFlow."""

from __future__ import annotations

import tempfile
import traceback
from dataclasses import replace
from pathlib import Path

from tfrewrite.advice import hints, outline
from tfrewrite.cli.flags import Command
from tfrewrite.driver import output
from tfrewrite.driver.findings import findings_of
from tfrewrite.driver.plan import settle
from tfrewrite.driver.run import run_on
from tfrewrite.report.findings import Findings
from tfrewrite.support import progress, scratch
from tfrewrite.support.diagnostics import Error, Refusal, first_line


def findings_for(model: str, command: Command) -> Findings:
    """Whatever goes wrong is told in the findings."""
    failed = Findings(path=model, status="error", target=command.options.target_name)
    try:
        return _process(model, command)
    except Refusal as refusal:
        nothing = ("Nothing was written.",) * bool(command.format)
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
    plan = settle(command.config, command.options, not command.check, command.format, path, command.flagfiles)
    output.check_destinations(plan, [Path(model).expanduser()])
    outcome = run_on(plan, model)
    advice = hints.advise(outcome)
    drawn = outline.outline(outcome, advice) if command.draws_graph and outcome.candidate.has_graph else None
    return findings_of(outcome, advice, output.write(outcome), drawn)
