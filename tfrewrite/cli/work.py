"""Does what a command line asks, and gives a report for each model."""

from __future__ import annotations

import contextlib
import gc
import importlib
import os
import sys
import tempfile
import traceback
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tfrewrite.cli.flags import Command
from tfrewrite.frontend.formats import searching
from tfrewrite.report.findings import Report
from tfrewrite.support import progress
from tfrewrite.support.diagnostics import Error, UnsupportedError, first_line
from tfrewrite.support.isolation import jobs

# A model's check is several child processes in a row, each with the time limit to itself.
_STEPS_PER_MODEL = 10


def reports_for(command: Command) -> list[Report]:
    models = command.models
    if command.check:
        models = list(dict.fromkeys(found for model in models for found in _models_in(model)))
    workers = min(command.jobs, len(models))
    with _tensorflow(workers):
        return [_guarded(models[0], command)] if len(models) == 1 else _check_many(models, command, workers)


def _models_in(path: str) -> list[str]:
    """A folder with no model in it stands for itself, so that it is reported."""
    return (searching.find_models(path) if os.path.isdir(path) else []) or [path]


@contextlib.contextmanager
def _tensorflow(servers: int) -> Iterator[None]:
    """Imports it once. The servers fork before it has started any thread, which a host program's may have."""
    if "tensorflow" in sys.modules:
        yield
        return
    progress.step("importing TensorFlow")
    os.environ.update(jobs.ENVIRONMENT)
    gc.disable()  # the import makes a million objects and no garbage
    try:
        importlib.import_module("tfrewrite.api")
    finally:
        gc.freeze()
        gc.enable()
    previous = tempfile.tempdir
    with tempfile.TemporaryDirectory(prefix="tfrewrite-", ignore_cleanup_errors=True) as scratch:
        try:
            tempfile.tempdir = scratch
            jobs.fork_servers(servers, leftovers=scratch)
            yield
        finally:
            jobs.stop_servers()
            tempfile.tempdir = previous


def _check_many(models: list[str], command: Command, workers: int) -> list[Report]:
    """Each in a process of its own, so that not even a crash in reading one stops the rest."""

    def check(model: str) -> Report:
        with progress.listening(None, sys.stderr.write if command.verbose else None):
            try:
                seconds = command.options.time_limit * _STEPS_PER_MODEL
                report: Report = jobs.call(_check_in_job, model, command, seconds=seconds)
            except jobs.ChildFailed as failure:
                target = command.options.target_name
                return Report(path=model, status="incomplete", target=target, message=f"the check {failure}")
        return report

    pool, reports = ThreadPoolExecutor(workers), []
    try:
        for number, (model, future) in enumerate([(model, pool.submit(check, model)) for model in models], 1):
            progress.step(f"checking {number} of {len(models)}: {model}")
            reports.append(future.result())
    except BaseException:
        pool.shutdown(wait=False, cancel_futures=True)
        jobs.stop_servers()
        raise
    finally:
        pool.shutdown()
    return reports


def _check_in_job(model: str, command: Command) -> Report:
    jobs.fork_servers(is_in_job=True)
    try:
        with progress.listening(None, sys.stderr.write):
            return _guarded(model, command)
    finally:
        jobs.stop_servers()


def _guarded(model: str, command: Command) -> Report:
    failed = Report(path=model, status="error", target=command.options.target_name)
    try:
        return _process(model, command)
    except Error as error:
        failed.message = str(error)
    except MemoryError:
        failed.message = "The model needs more memory than there is."
    except OSError as error:  # the model's own files are dealt with where they are read
        failed.message = f"Cannot use '{error.filename or tempfile.gettempdir()}': {error.strerror or error}."
    except Exception as error:
        if command.verbose:
            traceback.print_exc()
        failed.message = f"a bug in tfrewrite: {type(error).__name__}: {first_line(error)} (--verbose shows where)"
        failed._is_bug = True
    return failed


def _process(model: str, command: Command) -> Report:
    from tfrewrite import api
    from tfrewrite.frontend.formats import saving

    if command.check:
        return api.check(model, command.config, **command.keywords)
    if command.output is None:
        return api.rewrite(model, command.config, **command.keywords).report
    output = Path(command.output)
    saving.check_destination(output, Path(model))
    result = api.rewrite(model, command.config, **command.keywords)
    report = result._converted.report if saving.is_tflite_path(output) else result.report
    if report.status == "mismatch" or (saving.is_tflite_path(output) and not report.ok):
        is_only_unverified = (report.message or "").startswith("not verified")
        report.warnings.append("Nothing was written." + " Pass --noverify to write it unverified." * is_only_unverified)
        return report
    progress.step("writing")
    try:
        result.save(output)
    except UnsupportedError as error:
        report.warnings.append(str(error))
        if report.ok:  # --allow_ops has passed the list's ops
            report.status, report.message = "unsupported", "a list remains. Pass --allow_tensorlist_pass_through"
    return report
