"""What a target is."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from tfrewrite.lite import passes as lite_passes
from tfrewrite.passes.context import Pass
from tfrewrite.passes.litert import WORKAROUND_RULES
from tfrewrite.passes.repairs.rules import BUILTIN_RULES
from tfrewrite.passes.rule import RuleSet
from tfrewrite.report.findings import Delegation
from tfrewrite.runtimes.reply import Reply
from tfrewrite.runtimes.runner import Runner
from tfrewrite.support.capabilities import Capabilities
from tfrewrite.support.config.options import Options
from tfrewrite.support.config.quantization import Mode
from tfrewrite.support.diagnostics import Blocker
from tfrewrite.targets.common.subject import Subject

LITERT_RULES = BUILTIN_RULES + WORKAROUND_RULES


@dataclass(frozen=True)
class Check:
    """What a target says about a model."""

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
    resource_variables: int = 0
    delegation: Delegation | None = None


@dataclass(frozen=True, kw_only=True)
class Target:
    name: str
    """What a message calls it."""
    check: Callable[[Subject, Reply], Check]
    """Takes the model, and the converted file with what the converter said."""
    can: Capabilities = Capabilities()
    rules: RuleSet = LITERT_RULES
    """What --repair_ops applies."""
    passes: tuple[Pass, ...] = ()
    """They run on the graph, after those that all targets share."""
    lowerings: tuple[lite_passes.Pass, ...] = ()
    """They run on the converted file, before those that all targets share."""
    runner: Callable[[Path], Runner] | None = None
    """None if the result can be verified in TensorFlow only. A target that has one repairs ops by default."""
    second_runner: Callable[[Path], Runner | None] = lambda file: None
    """Another way in which apps run the file. It gets a few inputs."""
    half_precision_runner: Callable[[Path], Runner | None] = lambda file: None
    """For a runtime that computes in fp16 unless told otherwise. Its error is reported, and not judged."""

    def conflicts(self, options: Options, mode: Mode | None) -> Iterator[str]:
        """Says which of the options this target cannot follow."""
        if mode and mode not in self.can.quantizations:
            flag = "--mean_values" if mode is Mode.STATED_RANGES else f"--quantize={mode.value}"
            others = [each.value for each in Mode if each in self.can.quantizations - {Mode.STATED_RANGES}]
            yield f"{self.name} has no kernels for {flag}. " + (
                f"Take {' or '.join(others)}." if others else "Drop it."
            )
