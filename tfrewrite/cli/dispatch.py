"""Gives each model of a command line a job, so that not even a crash in reading one stops the rest."""

from __future__ import annotations

import contextvars
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from tfrewrite.cli.flags import Command
from tfrewrite.frontend.formats import folder_search
from tfrewrite.report.findings import Findings
from tfrewrite.support import progress
from tfrewrite.support.isolation import jobs

# A model's check is several child processes in a row, each with the time limit to itself.
_STEPS_PER_MODEL = 10


def findings_for_all(command: Command) -> list[Findings]:
    models = command.models
    if command.check:
        models = list(dict.fromkeys(found for model in models for found in _models_in(model)))
    command = replace(command, draws_graph=command.report == "html" and len(models) == 1)
    if len(models) == 1 and "tensorflow" in sys.modules:  # a host program has paid for the import already
        from tfrewrite.cli import work

        return [work.findings_for(models[0], command)]
    progress.step("importing TensorFlow", progress.Stage.READING)
    return [_in_job(models[0], command, None)] if len(models) == 1 else _check_many(models, command)


def _models_in(path: str) -> list[str]:
    """A folder with no model in it stands for itself, so that it is reported."""
    folder = os.path.expanduser(path)
    return (folder_search.find_models(folder) if os.path.isdir(folder) else []) or [path]


def _check_many(models: list[str], command: Command) -> list[Findings]:
    def check(number: int, model: str) -> Findings:
        progress.tell(progress.Step(f"checking {number} of {len(models)}: {model}", (number - 1) / len(models)))
        with progress.listening(None, sys.stderr.write if command.verbose else None):
            return _in_job(model, command, command.options.time_limit * _STEPS_PER_MODEL)

    with ThreadPoolExecutor(command.jobs) as pool:
        try:
            futures = [pool.submit(contextvars.copy_context().run, check, n, m) for n, m in enumerate(models, 1)]
            return [future.result() for future in futures]
        except BaseException:
            pool.shutdown(wait=False, cancel_futures=True)
            jobs.stop_server()
            raise


def _in_job(model: str, command: Command, seconds: float | None) -> Findings:
    try:
        findings: Findings = jobs.call(_work, model, command, seconds=seconds, preload="tfrewrite.cli.work")
    except jobs.ChildFailed as failure:
        message = f"the {'check' if command.check else 'rewrite'} {failure}"
        return Findings(path=model, status="incomplete", target=command.options.target_name, message=message)
    return findings


def _work(model: str, command: Command) -> Findings:
    from tfrewrite.cli import work

    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # unwinds, so that a write under way is taken back
    return work.findings_for(model, command)
