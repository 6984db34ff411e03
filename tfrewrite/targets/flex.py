"""TFLite builtins and Select TF ops. LiteRT's Python package cannot run those, so there is no runner."""

from __future__ import annotations

from tfrewrite.lite import flatbuffer, kernels
from tfrewrite.passes.litert import WORKAROUND_PASSES
from tfrewrite.runtimes.reply import Reply
from tfrewrite.support.capabilities import Capabilities
from tfrewrite.support.config.quantization import Mode
from tfrewrite.targets.common.subject import Subject
from tfrewrite.targets.common.target import Check, Target


def check(subject: Subject, converted: Reply) -> Check:
    too_new = (
        kernels.complaints(flatbuffer.read(converted.flatbuffer), subject.can, "TFLite") if converted.flatbuffer else ()
    )
    blockers = subject.blockers((*converted.complaints, *too_new), converted.stopped, takes_lists=True)
    return Check(blockers, converted.stopped, subject.platform_doubt)


TARGET = Target(
    name="The Select TF runtime",
    check=check,
    can=Capabilities(
        tflite=True,
        select_ops=True,
        quantizations=frozenset({Mode.DYNAMIC_RANGE, Mode.FLOAT16, Mode.INT4, Mode.STATED_RANGES}),
    ),
    passes=WORKAROUND_PASSES,
)
