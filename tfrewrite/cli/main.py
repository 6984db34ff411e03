"""Runs a command line. This process does not import TensorFlow: its jobs do."""

from __future__ import annotations

import io
import os
import signal
import sys
from importlib import metadata

from tfrewrite.cli import dispatch, flags, terminal
from tfrewrite.report import FORMATS
from tfrewrite.report.findings import Findings
from tfrewrite.report.text import printable
from tfrewrite.support.diagnostics import Error

_ENDING_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


class _Interrupted(BaseException):
    """Unwinds the command, so that its processes end and its files go."""


def run() -> None:
    for name in ("stdin", "stdout", "stderr"):
        if getattr(sys, name) is None:  # it was closed, and the next file to be opened would take its number
            setattr(sys, name, open(os.devnull, "r+"))  # noqa: SIM115
            os.set_inheritable(getattr(sys, name).fileno(), True)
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
    sys.exit(code)


def _interrupt(number: int, frame: object) -> None:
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
    for warning in command.warnings:
        _tell("warning", warning)
    try:
        with terminal.working(command.verbose):
            reports = dispatch.findings_for_all(command)
    except (OSError, Error) as error:
        _tell("error", f"Cannot start: {error}." if isinstance(error, OSError) else str(error))
        return 2
    for report in reports:
        prefix = f"{report.path}: " if len(reports) > 1 else ""
        for warning in report.warnings:
            _tell("warning", prefix + warning)
        if report.status == "error":
            _tell("error", f"{prefix}{report.message}")
    is_told = command.report == "text" and len(reports) == 1 and reports[0].status == "error"
    return max(0 if is_told else _print(_render(reports, command)), *(report.exit_code for report in reports))


def _render(reports: list[Findings], command: flags.Command) -> str:
    render = terminal.coloured_text if command.report == "text" else FORMATS[command.report]
    return render(reports, command.verbose)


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
