"""Errors, and the notes that passes leave for the report."""

from __future__ import annotations

import difflib
import enum
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from tfrewrite.support.shapes import TensorType


class Error(Exception):
    """The base of every error that tfrewrite raises on purpose."""

    report: Any = None
    """The `Report` that says more, if the error is a check's or a verification's verdict."""


class UsageError(Error, ValueError):
    """A bad flag or argument."""


class ModelError(Error):
    """A model that is broken, over a limit, or at odds with the flags."""


class UnsupportedError(Error):
    """A sound model that cannot be brought to the form asked for."""


class MismatchError(Error):
    """The result does not answer as the original does."""


@dataclass(frozen=True)
class Origin:
    """Where a node stands in the user's model. Nodes that replace it inherit this."""

    name: str
    function: str | None = None
    caller: Origin | None = None

    @property
    def calls(self) -> list[str]:
        """The nodes that lead here, outermost first."""
        return [*self.caller.calls, self.caller.name] if self.caller else []

    def __str__(self) -> str:
        return f"'{self.name}'" + (f" in function '{self.function}'" if self.function else "")


class Cause(enum.Enum):
    """The kinds of blocker. Each value is the reason that the report gives where nothing says more."""

    FLEX = "TFLite has no builtin for it"
    CUSTOM = "it is neither a TFLite builtin nor a Select TF op"
    STABLEHLO = "the converter has no TFLite form for this StableHLO op"
    RUNTIME = "it converts, and LiteRT cannot run it"
    STOPPED = "the conversion stops at it"
    XLA = "XLA cannot compile it"
    NOT_LEGALIZED = "it stays a TensorFlow op when the model is legalized to StableHLO"
    LIST = "it is a list op"
    UNLISTED = "the file of supported ops does not name it"
    UNKNOWN = "it is a custom op, which TensorFlow does not know"
    KERNEL = "the target has no kernel for it"
    UNDELEGATED = "the GPU accelerator leaves it to the CPU"
    FLOAT = "it has no integer form"
    FORM = "it cannot be streamed or unrolled"


@dataclass(frozen=True)
class Complaint:
    """What a tool objects to, in its own terms. It becomes a Blocker once the user's node behind it has been found."""

    op: str
    cause: Cause
    names: tuple[str, ...] = ()
    """The node's name, or that of a tensor made from it, and then the names of its callers."""
    detail: str = ""
    """Replaces the cause's own reason."""
    hint: str = ""


@dataclass(frozen=True)
class Blocker:
    """One of the user's nodes that keeps the model from its target."""

    op: str
    origin: Origin
    reason: str
    hint: str = ""
    operands: tuple[TensorType, ...] = ()
    cause: Cause = Cause.LIST
    results: tuple[TensorType, ...] = ()

    @property
    def dtypes(self) -> set[str | None]:
        return {each.dtype for each in (*self.operands, *self.results)}


class Refusal(UnsupportedError):
    """A node at which the rewrite cannot go on."""

    def __init__(self, blocker: Blocker) -> None:
        super().__init__(f"At {blocker.op} {blocker.origin}, {blocker.reason}. Try: {blocker.hint}.")
        self.blocker = blocker

    def __reduce__(self) -> Any:
        return Refusal, (self.blocker,)


@dataclass(frozen=True)
class Repair:
    """One node that was replaced or changed, and how."""

    op: str
    origin: Origin
    action: str
    rule: str | None = None
    """Its name, if a rule made the repair and not a pass."""


@dataclass
class Notes:
    """What the passes did and declined to do."""

    _rewritten: set[tuple[str, str, str | None]] = field(default_factory=set)
    repairs: list[Repair] = field(default_factory=list)
    refused: list[Blocker] = field(default_factory=list)
    declined: dict[Origin, str] = field(default_factory=dict)
    """Why a rule left a node as it was."""
    kept_strings: dict[Origin, str] = field(default_factory=dict)
    """The ops that still get strings among others that compute on bytes. More ops stand at each, to convert."""
    random: dict[tuple[str, str | None], str] = field(default_factory=dict)
    """The op of each node, by its name and function, that draws random numbers which reach an output."""
    open_signs: set[Origin] = field(default_factory=set)
    """The decompositions whose vectors may have other signs than in TensorFlow."""
    warnings: list[str] = field(default_factory=list)

    @property
    def rewritten(self) -> Counter[str]:
        return Counter(op for op, _, _ in self._rewritten)

    def count(self, nodes: Iterable[Any]) -> None:
        """Each of the user's nodes counts once, however many signatures and calls reach it."""
        self._rewritten.update((node.op, node.origin.name, node.origin.function) for node in nodes)

    def warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.append(message)


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers near names, or nothing."""
    names = list(known)
    near = difflib.get_close_matches(name, names, n=3)
    near = near or [other for other in names if name.lower() in other.lower()][:3]
    return f" Did you mean {' or '.join(map(repr, near))}?" if near else ""


def first_line(error: object, limit: int = 300) -> str:
    line = next(iter(str(error).strip().splitlines()), type(error).__name__)
    return line if len(line) <= limit else line[:limit] + "..."


class Declined(Exception):
    """The node needs a repair that the rule cannot give. The message ends the sentence of a warning."""
