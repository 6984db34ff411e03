"""The one rule for every file that tfrewrite writes.

Nothing that the run reads is replaced, and neither is a file that the user did not name and tfrewrite did not write.
An output appears whole or not at all, and the writers of one folder take turns.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import filelock

from tfrewrite.frontend.formats import folder_search, folder_swap
from tfrewrite.support.diagnostics import UsageError

SIGNED = "Written by tfrewrite."
"""Stands in the first line of each file whose name tfrewrite chooses, so that a later run may replace that file."""

_HIDDEN = ".tfrewrite-"
_SECONDS_TO_WAIT = 60


def check_file(path: Path, reads: Iterable[Path], is_named: bool = True) -> None:
    """Raises UsageError unless a file may be written at `path`. `is_named` says that the user chose the name."""
    with _reporting(path):
        target = _checked(path, reads)
        if target.exists() and not target.is_file():
            raise UsageError(f"The output '{path}' is a {'folder' if target.is_dir() else 'special file'}.")
        if target.exists() and not is_named and not _is_signed(target):
            raise UsageError(
                f"'{path}' would be replaced, and tfrewrite did not write it. Move it, or choose another name."
            )


def check_folder(path: Path, reads: Iterable[Path]) -> None:
    """Raises UsageError unless a SavedModel may be written at `path`."""
    with _reporting(path):
        target = _checked(path, reads)
        if target.is_dir():
            # Another writer may be between the old model's going and the new one's coming, or was killed there.
            names = [name.lower() for name in os.listdir(target)]
            if names and not any(name.startswith(_HIDDEN) or name in folder_search.SAVED_MODEL_FILES for name in names):
                raise UsageError(f"The output '{path}' is a folder that holds other files, so it is not replaced.")
        elif target.exists():
            raise UsageError(f"The output '{path}' is a file, and a SavedModel is a folder.")


def write_files(contents: Mapping[Path, Path | bytes], reads: Sequence[Path], unnamed: Sequence[Path] = ()) -> None:
    """Writes bytes, or a copy of a file, to each path. All paths are checked before any is written."""
    with contextlib.ExitStack() as stack:
        targets = {path: Path(os.path.realpath(path)) for path in contents}
        moves = []
        for path, content in contents.items():
            check_file(path, reads, path not in unnamed)
            stack.enter_context(_reporting(path))
            staged = stack.enter_context(_workspace(targets[path].parent)) / "new"
            staged.write_bytes(content) if isinstance(content, bytes) else shutil.copyfile(content, staged)
            _flush(staged)
            moves.append((staged, targets[path]))
        for folder in sorted({target.parent for target in targets.values()}):
            stack.enter_context(_turn(folder))
        _move_all(moves)


@contextlib.contextmanager
def new_file(path: Path, reads: Sequence[Path]) -> Iterator[Path]:
    """Yields where to write the file that becomes `path` if the block ends well."""
    check_file(path, reads)
    target = Path(os.path.realpath(path))
    with _reporting(path), _workspace(target.parent) as scratch:
        yield scratch / "new"
        _flush(scratch / "new")
        (scratch / "new").replace(target)


@contextlib.contextmanager
def new_saved_model(path: Path, reads: Sequence[Path]) -> Iterator[Path]:
    """Yields where to make the folder whose files replace the SavedModel at `path` if the block ends well."""
    check_folder(path, reads)
    target = Path(os.path.realpath(path))
    with _reporting(path), _workspace(target) as scratch:
        yield scratch / "new"
        _flush(scratch / "new")
        with _turn(target):
            _move_all(folder_swap.plan_moves(scratch / "new", target, scratch))


def _checked(path: Path, reads: Iterable[Path]) -> Path:
    """The real path of an output that endangers nothing which the run reads."""
    target = Path(os.path.realpath(path))
    has_model = target.is_dir() and folder_search.saved_model_file(target)
    for used in reads:
        real = Path(os.path.realpath(used))
        holds_it = _is_within(real, target)
        if holds_it and has_model and real.is_file():  # of such a folder, only the old model's own files go
            holds_it = any(_is_within(real, part) for part in folder_swap.parts_of_model(target))
        if holds_it or _is_within(target, real):
            raise UsageError(f"The output '{path}' would overwrite the input '{used}'. Choose another path.")
    parent = target if target.is_dir() else next(each for each in target.parents if each.exists())
    if not parent.is_dir() or not os.access(parent, os.W_OK):
        raise UsageError(f"Cannot write '{path}': '{parent}' is no folder that can be written to.")
    return target


def _is_within(path: Path, other: Path) -> bool:
    """Compares by identity, since a file system may ignore case and a folder may be mounted twice."""
    return other.exists() and any(each.exists() and each.samefile(other) for each in (path, *path.parents))


def _is_signed(file: Path) -> bool:
    with file.open("rb") as stream:
        return SIGNED.encode() in stream.readline(200)


@contextlib.contextmanager
def _reporting(path: Path) -> Iterator[None]:
    if "\0" in str(path):
        raise UsageError(f"{str(path)!r} is no path.")
    try:
        yield
    except filelock.Timeout as error:
        raise UsageError(
            f"Cannot write '{path}': another run holds '{error.lock_file}'. If none does, delete it."
        ) from None
    except OSError as error:
        raise UsageError(f"Cannot write '{path}': {error.strerror or error}.") from error


def _turn(folder: Path) -> contextlib.AbstractContextManager[object]:
    """Waits until no other thread or process moves files in the folder."""
    return filelock.SoftFileLock(folder / f"{_HIDDEN}lock", timeout=_SECONDS_TO_WAIT)


@contextlib.contextmanager
def _workspace(folder: Path) -> Iterator[Path]:
    """A hidden folder inside `folder`, from which a rename is enough. If the block fails, no new folder stays."""
    missing = [each for each in (folder, *folder.parents) if not each.exists()]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=_HIDDEN, dir=folder) as scratch:
            yield Path(scratch)
    except BaseException:
        for each in missing:
            with contextlib.suppress(OSError):
                each.rmdir()
        raise


def _move_all(moves: Sequence[tuple[Path, Path]]) -> None:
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


def _flush(path: Path) -> None:
    """Some file systems report a full disk only now."""
    for file in [path] if path.is_file() else filter(Path.is_file, path.rglob("*")):
        with file.open("r+b") as stream:
            os.fsync(stream.fileno())
