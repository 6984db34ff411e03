"""No TensorFlow op remains after legalization to StableHLO, as IREE's importer needs."""

from __future__ import annotations

from tfrewrite.passes.context import Capabilities
from tfrewrite.runtimes import compilers
from tfrewrite.runtimes.complaints import ask
from tfrewrite.support import progress
from tfrewrite.targets.common.subject import Subject
from tfrewrite.targets.common.target import Check, Conversion, Target


def check(subject: Subject, _: Conversion) -> Check:
    if subject.objection:
        return Check(subject.blockers((), subject.objection), subject.objection)
    progress.step("legalizing to StableHLO")
    reply = ask(
        "the legalization", compilers.legalize_to_stablehlo, subject.files(), seconds=subject.options.time_limit
    )
    return Check(subject.blockers(reply.complaints, reply.stopped), reply.stopped)


TARGET = Target(check=check, can=Capabilities(dynamic_shapes=False))
