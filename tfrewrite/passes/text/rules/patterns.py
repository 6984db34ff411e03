"""Reads the regular expressions that have a form on bytes: a literal, or a class of characters with or without `+`."""

from __future__ import annotations

import re
from typing import NamedTuple

import numpy as np

from tfrewrite.passes.text.rules import unicode_tables
from tfrewrite.support.diagnostics import Declined

_CONTROLS = {"a": "\a", "f": "\f", "n": "\n", "r": "\r", "t": "\t", "v": "\v"}
_CHARACTER = r"[^\\.+*?()|\[\]{}^$]|\\[afnrtv]|\\[ -/:-@\[-`{-~]|\\x[0-9A-Fa-f]{2}|\\x\{[0-9A-Fa-f]{1,4}\}"
_BRACKETS = r"\[\^?\]?(?:\[:\^?[a-z]+:\]|\\.|[^\\\]])*\]"
_CLASS = rf"{_CHARACTER}|{_BRACKETS}|\\[dDsSwW]|\\[pP](?:\{{\^?\w+\}}|\w)|\."
_PATTERN = re.compile(
    rf"(?P<flags>\(\?[is]+\))?(?P<open>\((?:\?:)?)?"
    rf"(?:(?P<members>(?:{_CLASS})(?:\|(?:{_CLASS}))*)(?P<inner>\+)?|(?P<literal>(?:{_CHARACTER})+))"
    rf"(?(open)\)(?P<outer>\+)?)",
    re.DOTALL,
)
_MAX_PATTERN = 4096


class Pattern(NamedTuple):
    literal: bytes = b""
    members: np.ndarray | None = None
    """For a class: a bool for each code point."""
    repeats: bool = False
    whole_groups: bytes = b"0"
    """The digits by which a replacement can name the whole match."""


def parse(pattern: bytes, seconds: float) -> Pattern:
    text = pattern.decode(errors="replace")
    found = _PATTERN.fullmatch(text) if text.encode() == pattern and len(text) <= _MAX_PATTERN else None
    if found:
        groups = b"01" if found["open"] == "(" and not found["outer"] else b"0"
        if found["literal"] and not found["flags"] and not found["outer"]:
            literal = "".join(map(_unescaped, re.findall(_CHARACTER, found["literal"])))
            return Pattern(literal.encode(errors="surrogatepass"), whole_groups=groups)
        # In `a|b+` only the last alternative repeats.
        if found["members"] and (not found["inner"] or re.fullmatch(_CLASS, found["members"], re.DOTALL)):
            members = unicode_tables.class_members(f"{found['flags'] or ''}(?:{found['members']})+", seconds)
            if members is not None:
                return Pattern(b"", members, bool(found["inner"] or found["outer"]), groups)
    raise Declined(f"its pattern '{text[:200]}' is neither a literal nor a class of characters")


def _unescaped(character: str) -> str:
    if character.startswith("\\x"):
        return chr(int(character[2:].strip("{}"), 16))
    return _CONTROLS.get(character[1], character[1]) if character.startswith("\\") else character


def replacement_parts(rewrite: bytes, pattern: Pattern) -> list[bytes]:
    """The texts between which the match is put."""
    parts = [b""]
    for piece in re.findall(rb"\\.?|[^\\]+", rewrite, re.DOTALL):
        if not piece.startswith(b"\\") or piece == b"\\\\":
            parts[-1] += piece.removeprefix(b"\\")
        elif piece[1:] and piece[1:] in pattern.whole_groups:
            parts.append(b"")
        else:
            raise Declined(f"its replacement '{rewrite.decode(errors='replace')[:200]}' names a part of the match")
    return parts
