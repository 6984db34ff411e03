"""What a long run is doing. Only the command line listens."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar

Listener = Callable[[str], object] | None
_listeners: ContextVar[tuple[Listener, Listener]] = ContextVar("listeners", default=(None, None))


@contextlib.contextmanager
def listening(on_step: Listener, on_log: Listener) -> Iterator[None]:
    token = _listeners.set((on_step, on_log))
    try:
        yield
    finally:
        _listeners.reset(token)


def without_steps() -> contextlib.AbstractContextManager[None]:
    """For work in the background, since one step is shown at a time."""
    return listening(None, _listeners.get()[1])


def step(text: str) -> None:
    if listener := _listeners.get()[0]:
        listener(text)


def log(text: str) -> None:
    """For --verbose: what a child process printed, or how long a pass took."""
    if text and (listener := _listeners.get()[1]):
        listener(text)


def muted() -> contextlib.AbstractContextManager[None]:
    """For work whose own steps would only confuse."""
    return listening(None, _listeners.get()[1])
