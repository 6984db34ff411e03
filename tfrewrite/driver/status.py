"""The one place where a status is decided."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from tfrewrite.report.findings import Verification
from tfrewrite.support.config.options import Options
from tfrewrite.targets.common.converting import is_allowed
from tfrewrite.targets.common.target import Check


def failing(check: Check, options: Options) -> bool:
    return any(not is_allowed(each, options) for each in check.blockers)


@dataclass(frozen=True)
class Evidence:
    check: Check
    keeps_refused_list: bool
    verification: Verification | None
    requires_verification: bool
    target_has_runner: bool

    @property
    def gap(self) -> str | None:
        """Why a verification that ran has not shown the result to be right."""
        if self.verification and self.verification.status == "incomplete":
            return self.verification.message
        if self.verification and self.target_has_runner and self.check.blockers:
            return "not verified: the target's runtime cannot run the allowed ops here"
        return None

    @property
    def has_run_in_target(self) -> bool:
        return bool(self.verification and self.target_has_runner and len(self.verification.runtimes) > 1)

    def warnings(self, status: str) -> Iterator[str]:
        yield from self.verification.warnings if self.verification else ()
        if self.check.warning and not self.has_run_in_target:
            yield self.check.warning
        yield from filter(None, [self.check.caveat])
        if self.gap and status == "ok":
            yield f"The result is {self.gap.rstrip('.')}."


def derive_status(evidence: Evidence, options: Options) -> tuple[str, str | None]:
    """The status, and the message that goes with it."""
    check, verification = evidence.check, evidence.verification
    if verification and verification.status == "mismatch":
        return "mismatch", verification.message
    if check.stopped:
        return "incomplete", check.stopped
    if failing(check, options):
        return "unsupported", None
    if evidence.keeps_refused_list:  # --allow_ops has passed its ops
        return "unsupported", "a list remains. Pass --allow_tensorlist_pass_through"
    is_waived = options.allow_custom_ops and check.blockers and options.verify is None  # no runtime here has them
    must_decide = verification and (evidence.requires_verification or not verification.does_result_run)
    if evidence.gap and must_decide and not is_waived:
        return "incomplete", evidence.gap
    if check.doubt and not evidence.has_run_in_target:
        return "incomplete", check.doubt
    return "ok", None
