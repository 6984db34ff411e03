"""Reads op names and places out of MLIR's diagnostics."""

from __future__ import annotations

import contextlib
import os
import re
import tempfile
from collections.abc import Iterator
from typing import IO

from tfrewrite.support.diagnostics import Cause, Complaint, first_line

_ERROR = re.compile(r"^(.*?)error: (?:loc\((.*?)\): )?(.*)$", re.MULTILINE)
_OP = re.compile(r"'(tfl?|vhlo|mhlo|chlo|stablehlo)\.([\w>]+?)(?:_v\d+)?'")
_LISTED = ("neither a custom op nor a flex op", "not part of the vhlo support", "not part of the stablehlo support")


def names_in(location: str) -> tuple[str, ...]:
    """Of `fused["Zeta:", "while/Zeta@body"] at fused[...]`, the node names."""
    quoted = re.findall(r'"([^"]*)"(?!:\d)', location)
    return tuple(name.partition("@")[0] for name in quoted if name and not name.endswith(":"))


def is_full_list(text: str) -> bool:
    """Whether the converter got as far as its last step, which names every op that it cannot write."""
    causes = [cause for _, _, cause in _ERROR.findall(text) if not cause.startswith("failed while converting")]
    return bool(causes) and all(any(phrase in cause for phrase in _LISTED) for cause in causes)


def complaints_in(text: str) -> tuple[Complaint, ...]:
    flex_ops = {
        op.strip() for line in re.findall(r"^TF Select ops: (.*)", text, re.MULTILINE) for op in line.split(",")
    }
    found: dict[tuple[str, str, str, int], Complaint] = {}
    for index, (prefix, location, cause) in enumerate(_ERROR.findall(text)):
        if not (named := _OP.search(cause)):
            continue
        dialect, op = named.groups()
        names, is_listed = names_in(location), any(phrase in cause for phrase in _LISTED)
        if dialect != "tf":
            op = f"{'stablehlo' if dialect in ('vhlo', 'mhlo') else dialect}.{op}"
        if not is_listed:
            complaint = Complaint(op, Cause.STOPPED, names, f"{Cause.STOPPED.value}: {_shorten(cause)}")
        else:
            lack = Cause.STABLEHLO if dialect != "tf" else Cause.FLEX if op in flex_ops else Cause.CUSTOM
            complaint = Complaint(op, lack, names)
        # One fault may be told several times, and the last step tells each op once.
        found.setdefault((op, prefix[-20:], location, index * is_listed), complaint)
    return tuple(found.values())


def cause_of(error: object) -> str:
    text = str(getattr(error, "message", None) or error)
    causes = [cause for _, _, cause in _ERROR.findall(text) if not any(phrase in cause for phrase in _LISTED)]
    return _shorten(causes[0] if causes else text.strip() or type(error).__name__)


def _shorten(text: str) -> str:
    text = re.sub(r"\{\{function_node [^}]*\}\} ?|: %\d+.* = \".*", "", text)
    return first_line(re.sub(r"\{\{node (.*?)\}\}", r"'\1'", text), 200).rstrip(" .:")


@contextlib.contextmanager
def standard_error() -> Iterator[IO[bytes]]:
    """Collects what a native library writes there. Micro and the GPU accelerator give their reasons nowhere else."""
    saved = os.dup(2)
    with tempfile.TemporaryFile() as file:
        os.dup2(file.fileno(), 2)
        try:
            yield file
        finally:
            os.dup2(saved, 2)
            os.close(saved)
