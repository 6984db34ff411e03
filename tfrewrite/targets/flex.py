"""TFLite builtins and Select TF ops. LiteRT's Python package cannot run those, so there is no runner."""

from __future__ import annotations

from functools import partial

from tfrewrite.passes.context import Capabilities
from tfrewrite.passes.litert import WORKAROUND_PASSES
from tfrewrite.targets.common import converting
from tfrewrite.targets.common.subject import Subject
from tfrewrite.targets.common.target import Check, Conversion, Target


def check(subject: Subject, conversion: Conversion) -> Check:
    blockers = subject.blockers(conversion.complaints, conversion.stopped, takes_lists=True)
    return Check(blockers, conversion.stopped, converting.platform_doubt(subject))


TARGET = Target(
    check=check,
    can=Capabilities(select_ops=True),
    passes=WORKAROUND_PASSES,
    convert=partial(converting.convert, select_ops=True),
)
