"""No TensorFlow op remains after legalization to StableHLO, as IREE's importer needs."""

from __future__ import annotations

from tfrewrite.runtimes import compilers
from tfrewrite.runtimes.reply import Reply, ask
from tfrewrite.support import progress
from tfrewrite.support.capabilities import Capabilities
from tfrewrite.targets.common.subject import Subject
from tfrewrite.targets.common.target import Check, Target


def check(subject: Subject, _: Reply) -> Check:
    if subject.objection:
        return Check(subject.blockers((), subject.objection), subject.objection)
    progress.step("legalizing to StableHLO", progress.Stage.CHECKING)
    reply = ask(
        "the legalization", compilers.legalize_to_stablehlo, subject.files(), seconds=subject.options.time_limit
    )
    return Check(subject.blockers(reply.complaints, reply.stopped), reply.stopped)


TARGET = Target(name="StableHLO", check=check, can=Capabilities(resizing_loops=False))
