"""The temporary folder, in which each stage keeps its files."""

from __future__ import annotations

import contextlib
import errno
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from tfrewrite.support.diagnostics import UsageError

PREFIX = "tfrewrite-"
_MIN_FREE_BYTES = 2**12


def folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix=PREFIX, ignore_cleanup_errors=True)


def require_room(path: Path) -> None:
    """Raises if the folder is full. A tool that cannot write there fails in all kinds of other words."""
    if shutil.disk_usage(path).free < _MIN_FREE_BYTES:
        raise _full()


@contextlib.contextmanager
def reporting_lack_of_room() -> Iterator[None]:
    """Outputs report their own write errors, so any other full disk is the temporary folder's."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise _full() from error
        raise


def _full() -> UsageError:
    root = re.split(rf"[\\/]{PREFIX}", tempfile.gettempdir())[0]  # a job has a folder of its own in there
    return UsageError(f"The temporary folder '{root}' is full. Free some space there, or set TMPDIR to another.")
