"""Asks TensorFlow's own kernels about every character, so that a form agrees with their version of Unicode."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfrewrite.passes.text.rules.utf8 import CODE_POINTS, SURROGATES
from tfrewrite.support.diagnostics import Declined
from tfrewrite.support.isolation import jobs

SIGMA, FINAL_SIGMA = "\N{GREEK CAPITAL LETTER SIGMA}", "\N{GREEK SMALL LETTER FINAL SIGMA}"
# The other planes hold ideographs and private characters, which case does not touch.
_WITH_CASE = (range(0x21, SURROGATES.start), range(SURROGATES.stop, 0x20000), range(0xE0000, 0xE1000))


class Casing(NamedTuple):
    changes: dict[int, str]
    cased: np.ndarray
    """A bool for each code point: whether a sigma before it is not the last letter of a word."""
    skipped: np.ndarray
    """Whether that is left to the character after it, as it is by an accent."""


@lru_cache(maxsize=32)
def class_members(pattern: str, seconds: float) -> np.ndarray | None:
    """For each code point, whether the pattern matches it. None if RE2 refuses the pattern."""
    members: np.ndarray | None = _ask(_class_members, pattern, seconds)
    return members


@lru_cache(maxsize=2)
def casing(op: str, seconds: float) -> Casing:
    return Casing(*_ask(_casing, op, seconds))


def _ask(question: Callable[[str], Any], subject: str, seconds: float) -> Any:
    try:
        return jobs.call(question, subject, seconds=seconds)
    except jobs.ChildFailed as failure:
        raise Declined(f"TensorFlow, asked what it does with each character, {failure}") from None


def _class_members(pattern: str) -> np.ndarray | None:
    members = np.ones(CODE_POINTS, bool)
    members[SURROGATES] = False
    everything = np.flatnonzero(members).astype("<u4").tobytes().decode("utf-32-le")
    try:
        others = tf.strings.regex_replace(everything, pattern, "").numpy()
    except tf.errors.InvalidArgumentError:
        return None
    members[np.frombuffer(others.decode().encode("utf-32-le"), "<u4")] = False
    return members


def _casing(op: str) -> tuple[dict[int, str], np.ndarray, np.ndarray]:
    codes = [code for each in _WITH_CASE for code in each]

    def changed(before: str = "", after: str = "") -> list[str]:
        lines = "\n".join(before + chr(code) + after for code in codes)
        return list(getattr(tf.raw_ops, op)(input=lines, encoding="utf-8").numpy().decode().split("\n"))

    cased, cased_or_skipped = np.zeros((2, CODE_POINTS), bool)
    for members, after in ((cased, ""), (cased_or_skipped, "a")) if op == "StringLower" else ():
        members[codes] = [line[1] != FINAL_SIGMA for line in changed(f"a{SIGMA}", after)]
    return {code: new for code, new in zip(codes, changed()) if new != chr(code)}, cased, cased_or_skipped & ~cased
