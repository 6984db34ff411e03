"""Expands --flagfile. absl would too, but not for a file with a BOM or in UTF-16, as Windows saves them."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path

from tfrewrite.support.config import text_files
from tfrewrite.support.diagnostics import UsageError

_MAX_FILES = 100


def expand(argv: list[str]) -> tuple[list[str], list[Path]]:
    """The arguments with each flagfile's in its place, and the files that were read."""
    opened: list[str] = []
    return list(_expand(argv, (), opened)), list(map(Path, opened))


def _expand(argv: list[str], parents: tuple[str, ...], opened: list[str]) -> Iterator[str]:
    arguments = iter(argv)
    for argument in arguments:
        name, has_value, path = argument.partition("=")
        if argument == "--":
            yield from (argument, *arguments)
        elif name not in ("--flagfile", "-flagfile"):
            yield argument
        else:
            path = path if has_value else next(arguments, "")
            if not path:
                raise UsageError("--flagfile needs the name of a file.")
            lines = text_files.read_lines("flagfile", path)
            opened.append(os.path.realpath(os.path.expanduser(path)))
            if opened[-1] in parents or len(opened) > _MAX_FILES:
                raise UsageError(f"--flagfile: '{path}' includes itself, or over {_MAX_FILES} files are included.")
            yield from _expand([part for line in lines for part in _arguments(line)], (*parents, opened[-1]), opened)


def _arguments(line: str) -> list[str]:
    """A line is one flag, perhaps as it stood in a shell script: quoted, commented, or with a space for its =."""
    found = re.fullmatch(r"(--?\w+)(?:(\s*=\s*|\s+)(.*))?", re.sub(r"\s+(#\s.*|\\)$", "", line))
    if not found:
        return [line]
    name, separator, value = found.groups()
    if not separator:
        return [name]
    value = re.sub(r"""^(["'])(.*)\1$""", r"\2", value)
    return [f"{name}={value}"] if "=" in separator else [name, value]
