"""Runs a command line. Nothing imports TensorFlow until the flags have been read."""

from __future__ import annotations

import gc
import io
import os
import signal
import sys
from importlib import metadata

from tfrewrite.cli import flags, terminal, work
from tfrewrite.report.findings import Report
from tfrewrite.report.json_format import render_json
from tfrewrite.report.junit import render_junit
from tfrewrite.report.markdown import render_markdown
from tfrewrite.report.text import printable, render_text
from tfrewrite.support.diagnostics import Error

_ENDING_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


class _Interrupted(BaseException):
    """Unwinds the command, so that its processes end and its files go."""


def run() -> None:
    for number in _ENDING_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _interrupt)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        code = main(sys.argv[1:])
    except _Interrupted as interruption:
        print("tfrewrite: interrupted", file=sys.stderr)
        code = 128 + interruption.args[0]
    gc.freeze()  # or Python takes a second to collect TensorFlow
    sys.exit(code)


def _interrupt(number: int, frame: object) -> None:
    if not hasattr(sys.modules.get("tfrewrite.api"), "rewrite"):
        os._exit(128 + number)  # nothing is there to clean up yet, and TensorFlow's import may swallow an exception
    for each in _ENDING_SIGNALS:  # a second Ctrl-C must not cut the cleaning up short
        signal.signal(each, signal.SIG_IGN)
    raise _Interrupted(number)


def main(argv: list[str]) -> int:
    try:
        command = flags.parse(argv)
    except Error as error:
        _tell("error", str(error))
        return 2
    if command.help or command.version:
        return _print(flags.help_text() if command.help else f"tfrewrite {metadata.version('tfrewrite')}")
    try:
        with terminal.working(command.verbose):
            reports = work.reports_for(command)
    except OSError as error:
        _tell("error", f"Cannot start: {error}.")
        return 2
    for report in reports:
        prefix = f"{report.path}: " if len(reports) > 1 else ""
        for warning in report.warnings:
            _tell("warning", prefix + warning)
        if report.status == "error":
            _tell("error", f"{prefix}{report.message}")
    is_told = command.report == "text" and len(reports) == 1 and reports[0].status == "error"
    return max(0 if is_told else _print(_render(reports, command)), *(report.exit_code for report in reports))


def _render(reports: list[Report], command: flags.Command) -> str:
    if command.report == "text":
        return render_text(reports, command.verbose, terminal.has_colour())
    if command.report == "markdown":
        return render_markdown(reports, command.verbose)
    return render_json(reports) if command.report == "json" else render_junit(reports)


def _tell(level: str, text: str) -> None:
    print(f"tfrewrite: {level}: {printable(text)}", file=sys.stderr)


def _print(text: str) -> int:
    try:
        print(text, flush=True)
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit fails again
        if not isinstance(error, BrokenPipeError):  # the reader has seen enough
            _tell("error", f"Cannot write the report: {error.strerror}.")
            return 2
    return 0
