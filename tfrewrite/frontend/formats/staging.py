"""Moves an output into place, so that it appears whole or not at all and no other file is lost."""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

PREFIX = ".tfrewrite-"


@contextlib.contextmanager
def workspace(folder: Path) -> Iterator[Path]:
    """A hidden folder inside `folder`, from which a rename is enough. If the block fails, no new folder stays."""
    missing = [each for each in (folder, *folder.parents) if not each.exists()]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=PREFIX, dir=folder) as scratch:
            yield Path(scratch)
    except BaseException:
        for each in missing:
            with contextlib.suppress(OSError):
                each.rmdir()
        raise


def move_all(moves: Sequence[tuple[Path, Path]]) -> None:
    """Renames each source to its destination in turn. If one fails, or on Ctrl-C, all go back."""
    started = []
    try:
        for source, destination in moves:
            started.append((source, destination))
            source.replace(destination)
    except BaseException:
        for source, destination in reversed(started):
            if not os.path.lexists(source):
                destination.replace(source)
        raise


def flush(path: Path) -> None:
    """Some file systems report a full disk only now."""
    for file in [path] if path.is_file() else filter(Path.is_file, path.rglob("*")):
        with file.open("r+b") as stream:
            os.fsync(stream.fileno())
