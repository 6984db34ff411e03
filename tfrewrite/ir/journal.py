"""Lets a series of edits to the graph be taken back. The graph's own methods note how to undo each."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

_Entry = tuple[Callable[..., object], tuple[Any, ...]]
_entries: ContextVar[list[_Entry] | None] = ContextVar("journal", default=None)


def on_undo(function: Callable[..., object], *args: Any) -> None:
    if (entries := _entries.get()) is not None:
        entries.append((function, args))


def remember(owner: object, *fields: str) -> None:
    """Call this before assigning to the fields."""
    for name in fields:
        on_undo(setattr, owner, name, getattr(owner, name))


class Transaction:
    def __init__(self, entries: list[_Entry]) -> None:
        self._entries, self._start = entries, len(entries)

    def undone_by(self, function: Callable[..., object]) -> list[tuple[Any, ...]]:
        """The arguments of each edit so far that this function would undo."""
        return [args for each, args in self._entries[self._start :] if each is function]

    def roll_back(self) -> None:
        token = _entries.set(None)
        while len(self._entries) > self._start:
            function, args = self._entries.pop()
            function(*args)
        _entries.reset(token)


@contextlib.contextmanager
def transaction() -> Iterator[Transaction]:
    """Transactions nest: rolling back an outer one undoes the inner ones too."""
    outer = _entries.get()
    entries = [] if outer is None else outer
    token = _entries.set(entries)
    try:
        yield Transaction(entries)
    finally:
        _entries.reset(token)


@contextlib.contextmanager
def suspended() -> Iterator[None]:
    """For work on another graph, which no rollback should touch."""
    token = _entries.set(None)
    try:
        yield
    finally:
        _entries.reset(token)
