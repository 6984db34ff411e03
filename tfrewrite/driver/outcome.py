"""What the stages came to, and the one place where a status is decided."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from tfrewrite.driver.candidate import Candidate, Source
from tfrewrite.driver.plan import Plan, Verify
from tfrewrite.frontend.formats.suffixes import Format
from tfrewrite.ir.feed import Feed
from tfrewrite.lite.quantize.quantizer import Quantized
from tfrewrite.report.findings import Benchmark, Quantization, Verification
from tfrewrite.runtimes.reply import Reply
from tfrewrite.runtimes.tensorflow_runner import TENSORFLOW
from tfrewrite.support.diagnostics import Blocker, Cause
from tfrewrite.targets.common.subject import Subject, is_allowed
from tfrewrite.targets.common.target import Check


@dataclass(frozen=True)
class RealInputs:
    given: tuple[Feed, ...] = ()
    """Those of --verify_inputs."""
    examples: tuple[Feed, ...] = ()
    """Those of --calibration_inputs."""


@dataclass(frozen=True)
class Build:
    """The candidate in the target's form, and what the target says about that."""

    subject: Subject
    check: Check
    file: Path | None = None
    """The .tflite file that is written."""
    converted: Reply = field(default_factory=Reply)
    """The converter's float file, before any edit."""
    quantized: Quantized = field(default_factory=Quantized)

    @property
    def failing(self) -> tuple[Blocker, ...]:
        return tuple(each for each in self.check.blockers if not is_allowed(each, self.subject.options))

    @property
    def can_run(self) -> bool:
        return bool(self.file) and can_run(self.check, self.subject)


def can_run(check: Check, subject: Subject) -> bool:
    """An op that --allow_ops leaves in float or on the CPU runs like any other. No runtime here has the others."""
    return all(
        each.cause in (Cause.FLOAT, Cause.UNDELEGATED) and is_allowed(each, subject.options) for each in check.blockers
    )


@dataclass(frozen=True)
class Outcome:
    plan: Plan
    source: Source
    candidate: Candidate
    build: Build
    verification: Verification | None
    benchmark: Benchmark | None = None
    measured: Quantization | None = None
    inputs: RealInputs = field(default_factory=RealInputs)

    @property
    def status(self) -> str:
        return self.verdict[0]

    @property
    def verdict(self) -> tuple[str, str | None]:
        """The status, and the message that goes with it."""
        check, verification, options = self.build.check, self.verification, self.plan.options
        if verification and verification.status == "mismatch":
            return "mismatch", verification.message
        if check.stopped:
            return "incomplete", check.stopped
        if self.build.failing:
            return "unsupported", None
        if self.candidate.refused_list:  # --allow_ops has passed its ops
            return "unsupported", "a list remains. Pass --allow_tensorlist_pass_through"
        is_waived = options.allow_custom_ops and check.blockers and options.verify is None  # no runtime here has them
        must_decide = verification and (self.plan.verify is Verify.YES or not verification.does_result_run)
        if self.gap and must_decide and not is_waived:
            return "incomplete", self.gap
        if check.doubt and not self._has_run_in_target:
            return "incomplete", check.doubt
        return "ok", None

    @property
    def may_write(self) -> bool:
        """A GraphDef or SavedModel is written even with blockers, for the user's own converter settings."""
        if self.plan.format is Format.TFLITE:
            return self.status == "ok"
        return self.status != "mismatch" and not self.candidate.refused_list

    @property
    def gap(self) -> str | None:
        """Why a verification that ran has not shown the result to be right."""
        if self.verification and self.verification.status == "incomplete":
            return self.verification.message
        if self.verification and self.plan.target.runner and not can_run(self.build.check, self.build.subject):
            return "not verified: the target's runtime cannot run the allowed ops here"
        return None

    @property
    def _has_run_in_target(self) -> bool:
        return bool(self.verification and self.plan.target.runner and set(self.verification.runtimes) - {TENSORFLOW})

    def warnings(self) -> Iterator[str]:
        check = self.build.check
        yield from (*self.source.model.warnings, *self.candidate.module.notes.warnings)
        yield from self.verification.warnings if self.verification else ()
        if check.warning and not self._has_run_in_target:
            yield check.warning
        yield from filter(None, [check.caveat])
        if self.build.can_run and check.blockers:
            where = "in float" if check.blockers[0].cause is Cause.FLOAT else "on the CPU"
            yield f"{', '.join(sorted({each.op for each in check.blockers}))} stays {where}, as --allow_ops says."
        if self.plan.options.benchmark and not self.benchmark and self.status == "ok":
            yield "The file was not timed: it did not run on made-up inputs. Give real ones with --verify_inputs."
        if self.gap and self.status == "ok":
            yield f"The result is {self.gap.rstrip('.')}."
