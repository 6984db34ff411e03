"""The one place where a status is decided."""

from __future__ import annotations

from tfrewrite.report.findings import Verification
from tfrewrite.support.config.options import Options
from tfrewrite.targets.common.target import Check, Target


def failing(check: Check, options: Options) -> bool:
    return any(each.op not in options.allow_ops for each in check.blockers)


def derive_status(
    check: Check, verification: Verification | None, target: Target, options: Options, keeps_refused_list: bool
) -> tuple[str, str | None]:
    """The status, and the message that goes with it."""
    if verification and verification.status == "mismatch":
        return "mismatch", verification.message
    if check.stopped:
        return "incomplete", check.stopped
    if failing(check, options):
        return "unsupported", None
    if keeps_refused_list:  # --allow_ops has passed its ops
        return "unsupported", "a list remains. Pass --allow_tensorlist_pass_through"
    if verification and verification.status != "ok":
        return "incomplete", verification.message
    if verification and target.runner and check.blockers:
        return "incomplete", "not verified: LiteRT cannot run the allowed ops here. Pass --noverify to do without"
    if check.doubt and not (verification and target.runner):
        return "incomplete", check.doubt
    return "ok", None
