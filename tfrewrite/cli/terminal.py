"""What a terminal shows: the current step, and the report in colour."""

from __future__ import annotations

import contextlib
import sys
import time
from collections.abc import Callable, Iterator, Sequence

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.table import Column
from rich.text import Text

from tfrewrite.report.findings import Findings
from tfrewrite.report.text import printable, text_lines
from tfrewrite.support import progress

_STYLES = {None: "", "ok": "bold green", "incomplete": "bold yellow"}
_SILENT_SECONDS = 30
"""How long a log hears nothing of the opening steps."""


def coloured_text(models: Sequence[Findings], verbose: bool) -> str:
    """The text report, in colour if standard output is a terminal that wants it."""
    console = Console(soft_wrap=True, force_terminal=sys.stdout.isatty())
    with console.capture() as captured:
        for line, status in text_lines(models, verbose):
            console.print(Text(line, _STYLES.get(status, "bold red") if not console.no_color else ""))
    return captured.get().removesuffix("\n")


@contextlib.contextmanager
def working(verbose: bool) -> Iterator[None]:
    """A terminal gets a bar with the current step. A log gets a line for each, and with --verbose all logs."""
    console = Console(stderr=True, force_terminal=sys.stderr.isatty())
    is_log = verbose or not console.is_interactive
    with _lines() if is_log else _bar(console) as show, progress.listening(show, sys.stderr.write if verbose else None):
        yield


@contextlib.contextmanager
def _lines() -> Iterator[Callable[[progress.Step], None]]:
    start = time.monotonic()

    def show(step: progress.Step) -> None:
        if not step.is_opening or time.monotonic() - start > _SILENT_SECONDS:
            print(f"tfrewrite: [{time.monotonic() - start:.0f} s] {printable(step.text)}", file=sys.stderr, flush=True)

    yield show


@contextlib.contextmanager
def _bar(console: Console) -> Iterator[Callable[[progress.Step], None]]:
    label = TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True))
    with Progress(SpinnerColumn(), BarColumn(20), TimeElapsedColumn(), label, console=console, transient=True) as bar:
        task = bar.add_task("starting", total=1)

        def show(step: progress.Step) -> None:
            done = max(bar.tasks[0].completed, step.done)
            bar.update(task, description=printable(step.text), completed=done, refresh=True)

        yield show
