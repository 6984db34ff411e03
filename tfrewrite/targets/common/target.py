"""What a target is, and the results of the stages that it takes part in."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from tfrewrite.passes.context import Capabilities, Pass
from tfrewrite.passes.litert import WORKAROUND_RULES
from tfrewrite.passes.repairs.rules import BUILTIN_FORMS
from tfrewrite.passes.rule import RuleSet
from tfrewrite.runtimes.complaints import Complaint
from tfrewrite.runtimes.editing.program import Program
from tfrewrite.runtimes.running import Runner
from tfrewrite.support.accuracy import Loss
from tfrewrite.support.config.options import Options
from tfrewrite.support.diagnostics import Blocker
from tfrewrite.targets.common.subject import Subject

LITERT_RULES = BUILTIN_FORMS + WORKAROUND_RULES


@dataclass(frozen=True)
class Flatbuffer:
    path: Path
    quantize: str | None = None


@dataclass(frozen=True)
class Conversion:
    flatbuffers: tuple[Flatbuffer, ...] = ()
    """The float one, and then the quantized one if that was asked for. The last is the one that is written."""
    complaints: tuple[Complaint, ...] = ()
    stopped: str | None = None
    losses: tuple[Loss, ...] = ()
    """The tensors of an integer model that lose most."""


@dataclass(frozen=True)
class Check:
    blockers: tuple[Blocker, ...] = ()
    stopped: str | None = None
    """Why the blockers may not be all."""
    doubt: str | None = None
    """What only a run in the target's runtime can settle."""
    warning: str | None = None
    """Is dropped once the model has run in the target's runtime."""
    caveat: str | None = None
    """A warning that stays."""
    ops_to_register: tuple[str, ...] | None = None
    arena_bytes: int | None = None


@dataclass(frozen=True, kw_only=True)
class Target:
    check: Callable[[Subject, Conversion], Check]
    can: Capabilities = Capabilities()
    rules: RuleSet = LITERT_RULES
    """What --repair_ops applies."""
    repairs_by_default: bool = False
    passes: tuple[Pass, ...] = ()
    """They run after the passes that all targets share."""
    convert: Callable[[Subject], Conversion] | None = None
    """None if the target takes no .tflite file."""
    edits: Callable[[Options], tuple[Callable[[Program], object], ...]] = lambda options: ()
    """What changes each converted flatbuffer, in this order."""
    runner: Callable[[Flatbuffer, Subject], Runner] | None = None
    """None if the result can be verified in TensorFlow only."""
