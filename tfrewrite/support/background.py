"""Waits for child processes side by side."""

from __future__ import annotations

import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from tfrewrite.support import progress

_Result = TypeVar("_Result")


def start(work: Callable[[], _Result]) -> Callable[[], _Result]:
    """Starts the work in a thread, and returns what waits for it. An executor's thread would hold up Ctrl-C."""
    future: Future[_Result] = Future()

    def run() -> None:
        try:
            with progress.without_steps():
                future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=(run,), daemon=True).start()
    return future.result
