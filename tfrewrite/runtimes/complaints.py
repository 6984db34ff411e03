"""What a child process found, in the words of the tool that it asked."""

from __future__ import annotations

import enum
from dataclasses import dataclass, field


class Kind(enum.Enum):
    FLEX = "TFLite has no builtin for it with these operands"
    CUSTOM = "it is neither a TFLite builtin nor a Select TF op"
    STABLEHLO = "the converter has no TFLite form for this StableHLO op"
    RUNTIME = "it converts, and LiteRT cannot run it"
    STOPPED = "the conversion stops at it"
    XLA = "XLA cannot compile it"
    NOT_LEGALIZED = "it stays a TensorFlow op when the model is legalized to StableHLO"
    LIST = "it is a list op"
    UNLISTED = "the file of supported ops does not name it"
    UNKNOWN = "it is a custom op, which TensorFlow does not know"


@dataclass(frozen=True)
class Finding:
    op: str
    kind: Kind
    names: tuple[str, ...] = ()
    """The node's name, or that of a tensor made from it, and then the names of its callers."""
    detail: str = ""
    """Replaces the kind's own reason."""


@dataclass
class Outcome:
    findings: list[Finding] = field(default_factory=list)
    stopped: str | None = None
    """Why the findings may not be all."""
    flatbuffer: bytes | None = None
    doubt: str | None = None
    """What only a run in LiteRT can settle."""
    warning: str | None = None
