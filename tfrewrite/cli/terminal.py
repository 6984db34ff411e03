"""What a terminal shows: the current step, and the report in colour."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator, Sequence

from rich.console import Console
from rich.text import Text

from tfrewrite.report.findings import Findings
from tfrewrite.report.text import printable, text_lines
from tfrewrite.support import progress

_STYLES = {None: "", "ok": "bold green", "incomplete": "bold yellow"}


def coloured_text(models: Sequence[Findings], verbose: bool) -> str:
    """The text report, in colour if standard output is a terminal that wants it."""
    console = Console(soft_wrap=True, force_terminal=sys.stdout.isatty())
    with console.capture() as captured:
        for line, status in text_lines(models, verbose):
            console.print(Text(line, _STYLES.get(status, "bold red") if not console.no_color else ""))
    return captured.get().removesuffix("\n")


@contextlib.contextmanager
def working(verbose: bool) -> Iterator[None]:
    """Shows the logs with --verbose, and otherwise the current step if there is a terminal."""
    console = Console(stderr=True, force_terminal=sys.stderr.isatty())
    if verbose or not console.is_interactive:
        with progress.listening(None, sys.stderr.write if verbose else None):
            yield
        return
    with console.status("starting") as status:

        def show(step: str) -> None:
            status.update(Text(printable(step), no_wrap=True, overflow="ellipsis"), spinner="dots")

        with progress.listening(show, None):
            yield
