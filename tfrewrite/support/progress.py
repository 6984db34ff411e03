"""What a long run is doing. Only the command line listens."""

from __future__ import annotations

import contextlib
import enum
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import NamedTuple


class Stage(enum.IntEnum):
    READING = 0
    REWRITING = 1
    CONVERTING = 2
    CHECKING = 3
    RUNNING_ORIGINAL = 4
    RUNNING_RESULT = 5
    WRITING = 6


class Step(NamedTuple):
    text: str
    done: float
    """The share of the run that lies before it."""
    is_opening: bool = False
    """Whether bad input may still end the run with an error that should stand alone in the log."""


_listeners: ContextVar[tuple[Callable[[Step], object] | None, Callable[[str], object] | None]]
_listeners = ContextVar("listeners", default=(None, None))


@contextlib.contextmanager
def listening(on_step: Callable[[Step], object] | None, on_log: Callable[[str], object] | None) -> Iterator[None]:
    token = _listeners.set((on_step, on_log))
    try:
        yield
    finally:
        _listeners.reset(token)


def muted() -> contextlib.AbstractContextManager[None]:
    """For work whose own steps would only confuse."""
    return listening(None, _listeners.get()[1])


def step(text: str, stage: Stage) -> None:
    tell(Step(text, stage / len(Stage), stage <= Stage.REWRITING))


def tell(current: Step) -> None:
    if listener := _listeners.get()[0]:
        listener(current)


def log(text: str) -> None:
    """For --verbose: what a child process printed, or how long a pass took."""
    if text and (listener := _listeners.get()[1]):
        listener(text)
