"""A model as a hub serves it: in a .zip or .tar.gz file."""

from __future__ import annotations

import zipfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeVar

from backports import tarfile  # the standard one has no `filter` before Python 3.11.4

from tfrewrite.frontend.formats import folder_search
from tfrewrite.support import progress
from tfrewrite.support.diagnostics import ModelError, first_line

MAX_UNPACKED_BYTES = 16 * 2**30
MAX_ENTRIES = 100_000

_Entry = TypeVar("_Entry", zipfile.ZipInfo, tarfile.TarInfo)


def is_archive(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as stream:
        start = stream.read(2)
    return zipfile.is_zipfile(path) if start == b"PK" else start == b"\x1f\x8b"


def extract(archive: Path, folder: Path) -> None:
    """No entry can leave `folder`."""
    try:
        if zipfile.is_zipfile(archive):
            with zipfile.ZipFile(archive) as zipped:
                for entry in zipped.infolist():  # as PowerShell writes them
                    entry.filename = entry.filename.replace("\\", "/")
                zipped.extractall(folder, list(_within_limits(archive, zipped.infolist())))
        else:
            with tarfile.open(archive) as tarred:
                tarred.extractall(folder, _within_limits(archive, tarred), filter="data")
    except (zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError, RuntimeError, KeyError) as error:
        raise ModelError(f"'{archive}' is no sound .zip or .tar.gz file: {first_line(error).rstrip('.:')}.") from None


def unpack(archive: Path, folder: Path) -> tuple[Path, str | None]:
    """The model in it, and a warning if it holds others too."""
    progress.step("unpacking", progress.Stage.READING)
    extract(archive, folder)
    models = [Path(each) for each in folder_search.find_models(str(folder))]
    names = ", ".join(str(each.relative_to(folder)) for each in models[:8])
    saved = [each for each in models if each.is_dir()]
    if not models:
        raise ModelError(f"'{archive}' holds no SavedModel, GraphDef or Keras file.")
    if len(models) == 1:
        return models[0], None
    if len(saved) != 1:
        raise ModelError(f"'{archive}' holds several models: {names}. Unpack it, and name one.")
    return saved[0], f"'{archive}' holds several models: {names}. The SavedModel is used; unpack it to name another."


def _within_limits(archive: Path, entries: Iterable[_Entry]) -> Iterator[_Entry]:
    """Both formats state an entry's size before its data, and unpack no more than that."""
    total = 0
    for count, entry in enumerate(entries, 1):
        total += entry.file_size if isinstance(entry, zipfile.ZipInfo) else entry.size
        if total > MAX_UNPACKED_BYTES or count > MAX_ENTRIES:
            limit = f"{MAX_UNPACKED_BYTES // 2**30} GiB in {MAX_ENTRIES:,} files"
            raise ModelError(
                f"'{archive}' unpacks to more than the limit of {limit}. If you trust it, unpack it yourself."
            )
        yield entry
