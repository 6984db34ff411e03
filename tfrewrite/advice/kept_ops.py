"""After a quantized file has failed its verdict, looks for a few ops that make it pass if they stay float."""

from __future__ import annotations

import math
import re
import time

from tfrewrite.driver import run, verification
from tfrewrite.driver.outcome import Outcome
from tfrewrite.report.findings import Remedy
from tfrewrite.support import progress
from tfrewrite.support.diagnostics import Error
from tfrewrite.verification import measurement

_MAX_SECONDS = 90
_MAX_KEPT = 4


def find_ops_to_keep(outcome: Outcome) -> Remedy | None:
    """Halves the ops again and again, and follows the half whose keeping helps more. Then looks for a second op."""
    measured, options = outcome.measured, outcome.plan.options
    if outcome.status != "mismatch" or not measured or measured.failure or not measurement.fault_of(measured, options):
        return None
    progress.step("looking for ops to keep in float", progress.Stage.RUNNING_RESULT)
    deadline, kept = time.monotonic() + min(_MAX_SECONDS, options.time_limit), list[str]()
    names = list(outcome.build.quantized.names)
    while len(kept) < min(_MAX_KEPT, len(names) - 1):
        suspects, passes = [name for name in names if name not in kept], False
        while len(suspects) > 1:
            if time.monotonic() > deadline:
                return None
            halves = suspects[: len(suspects) // 2], suspects[len(suspects) // 2 :]
            with progress.muted():
                (_, passes), suspects = min(
                    ((_trial(outcome, kept + each), each) for each in halves), key=lambda e: e[0][0]
                )
        kept += suspects
        if passes:
            return Remedy((f"--keep_float={_pattern(outcome, kept)}",))
    return None


def _pattern(outcome: Outcome, names: list[str]) -> str:
    earlier = outcome.plan.options.keep_float
    return "|".join([*([earlier.pattern] if earlier else []), *(f"^{re.escape(name)}$" for name in names)])


def _trial(outcome: Outcome, names: list[str]) -> tuple[float, bool]:
    """The largest error with these ops in float, and whether that passes."""
    plan, build = outcome.plan.variant(keep_float=re.compile(_pattern(outcome, names))), outcome.build
    try:
        built = run.finish(plan, outcome.candidate, build.subject, build.converted, outcome.inputs)
        measured = verification.measure(
            plan, outcome.source, outcome.candidate, built, outcome.inputs, outcome.verification
        )
    except Error:
        return math.inf, False
    if not measured or measured.failure or built.failing:
        return math.inf, False
    return max(each.error for each in measured.outputs), not measurement.fault_of(measured, plan.options)
