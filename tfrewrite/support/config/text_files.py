"""Text as editors and shells save it: UTF-8 or UTF-16, with or without a BOM, and any line ending."""

from __future__ import annotations

import io
import json
from pathlib import Path

from tfrewrite.support.diagnostics import UsageError

_MAX_LIST_BYTES = 16 * 2**20


def decode(data: bytes) -> str:
    """Raises UnicodeError. A stray byte in UTF-8 becomes a surrogate, which does no harm in a comment."""
    return io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data), "surrogateescape").read()


def read_lines(flag: str, path: str | Path) -> list[str]:
    """The lines of a file that a flag names, without blank ones and comments."""
    try:
        with Path(path).expanduser().open("rb") as stream:
            data = stream.read(_MAX_LIST_BYTES + 1)
        text = decode(data)
    except (OSError, ValueError, RuntimeError) as error:
        raise UsageError(f"--{flag}: cannot read '{path}': {getattr(error, 'strerror', None) or error}.") from None
    if len(data) > _MAX_LIST_BYTES or "\0" in text:
        raise UsageError(f"--{flag}: '{path}' is no text file of at most 16 MiB.")
    lines = (line.strip() for line in text.split("\n"))
    return [line for line in lines if line and not line.startswith(("#", "//"))]
