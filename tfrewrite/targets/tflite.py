"""TFLite builtins, run by LiteRT."""

from __future__ import annotations

from tfrewrite.passes.litert import WORKAROUND_PASSES
from tfrewrite.runtimes import litert_check
from tfrewrite.runtimes.complaints import Reply, ask
from tfrewrite.runtimes.editing import tidying
from tfrewrite.runtimes.litert_runner import litert_runner
from tfrewrite.runtimes.while_check import overwritten_variables
from tfrewrite.support import progress
from tfrewrite.targets.common import converting
from tfrewrite.targets.common.subject import Subject
from tfrewrite.targets.common.target import Check, Conversion, Flatbuffer, Target


def check(subject: Subject, conversion: Conversion) -> Check:
    """What converts may still fail in LiteRT."""
    replies = (_try_in_litert(subject, each, not conversion.complaints) for each in conversion.flatbuffers)
    reply = next((each for each in replies if each != Reply()), Reply())
    stopped = conversion.stopped or reply.stopped
    blockers = subject.blockers(conversion.complaints + reply.complaints, stopped)
    idle = ", ".join(f"'{key}'" for key, each in subject.module.signatures.items() if not each.outputs)
    caveat = f"A .tflite file leaves out each signature that has no outputs: {idle}." if idle else None
    return Check(blockers, stopped, reply.doubt or converting.platform_doubt(subject), reply.warning, caveat)


def _try_in_litert(subject: Subject, flatbuffer: Flatbuffer, is_all_builtin: bool) -> Reply:
    progress.step("preparing in LiteRT")
    seconds = subject.options.time_limit
    faults = (*litert_check.operator_faults(flatbuffer.path, seconds), *overwritten_variables(flatbuffer.path))
    if faults or not is_all_builtin:
        return Reply(faults)
    inputs = (port for each in subject.distinct_signatures.values() for port in each.inputs.values())
    is_dynamic = any(port.shape is None or None in port.shape for port in inputs)
    likely = [shapes for each in subject.likely_shapes(1, 1).values() for shapes in each if is_dynamic]
    return ask("LiteRT", litert_check.prepare, flatbuffer.path, likely, seconds=seconds)


TARGET = Target(
    check=check,
    repairs_by_default=True,
    passes=WORKAROUND_PASSES,
    convert=converting.convert,
    edits=lambda options: (tidying.shorten_names,) if options.unroll or options.is_integer else (),
    runner=lambda flatbuffer, _: litert_runner(flatbuffer.path, flatbuffer.quantize),
)
