"""What the terminal shows while a command runs."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterator
from typing import TextIO

from tfrewrite.report.text import printable
from tfrewrite.support import progress


def is_interactive(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb"


def has_colour() -> bool:
    return is_interactive(sys.stdout) and not os.environ.get("NO_COLOR")


@contextlib.contextmanager
def working(verbose: bool) -> Iterator[None]:
    """Keeps standard output for the report, and shows either the current step or TensorFlow's logs.

    TensorFlow's C++ code writes straight to the file descriptors.
    """
    shows_steps = is_interactive(sys.stderr) and not verbose
    if not verbose:
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    with (
        open(os.devnull, "w") as nowhere,
        _redirected(2, 2 if verbose else nowhere.fileno()) as terminal,
        _redirected(1, 2),
    ):

        def show(text: str) -> None:
            os.write(terminal, f"\r\x1b[K{printable(text)[:78]}".encode(errors="replace"))

        try:
            with progress.listening(show if shows_steps else None, sys.stderr.write if verbose else None):
                yield
        finally:
            if shows_steps:
                show("")


@contextlib.contextmanager
def _redirected(descriptor: int, target: int) -> Iterator[int]:
    """Yields a descriptor for where it led before."""
    _flush()
    saved = os.dup(descriptor)
    try:
        os.dup2(target, descriptor)
        yield saved
    finally:
        _flush()
        os.dup2(saved, descriptor)
        os.close(saved)


def _flush() -> None:
    sys.stdout.flush()
    sys.stderr.flush()
