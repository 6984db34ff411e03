"""TFLite builtins, run by LiteRT."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from tfrewrite.lite import flatbuffer, for_apps, kernels
from tfrewrite.lite.loop_faults import overwritten_variables
from tfrewrite.passes.litert import WORKAROUND_PASSES
from tfrewrite.runtimes import compiled_model, litert_check, litert_runner
from tfrewrite.runtimes.reply import Reply, ask
from tfrewrite.support import progress
from tfrewrite.support.capabilities import Capabilities
from tfrewrite.support.config.quantization import Mode
from tfrewrite.targets.common.subject import Subject
from tfrewrite.targets.common.target import Check, Target


def check(subject: Subject, converted: Reply) -> Check:
    """What converts may still fail in LiteRT."""
    reply = _try_in_litert(subject, converted.flatbuffer, not converted.complaints) if converted.flatbuffer else Reply()
    stopped = converted.stopped or reply.stopped
    blockers = subject.blockers(converted.complaints + reply.complaints, stopped)
    idle = ", ".join(f"'{key}'" for key, each in subject.module.signatures.items() if not each.outputs)
    caveat = f"A .tflite file leaves out each signature that has no outputs: {idle}." if idle else None
    return Check(blockers, stopped, reply.doubt or subject.platform_doubt, reply.warning, caveat)


def _try_in_litert(subject: Subject, file: Path, is_all_builtin: bool) -> Reply:
    progress.step("preparing in LiteRT", progress.Stage.CHECKING)
    seconds = subject.options.time_limit
    program = flatbuffer.read(file)
    too_new = kernels.complaints(program, replace(subject.can, dynamic_shapes=True), "TFLite")
    faults = (*too_new, *litert_check.operator_faults(file, seconds), *overwritten_variables(program))
    if faults or not is_all_builtin:
        return Reply(faults)
    inputs = (port for each in subject.distinct_signatures.values() for port in each.inputs.values())
    is_dynamic = any(port.shape is None or None in port.shape for port in inputs)
    likely = [shapes for each in subject.likely_shapes(1, 1).values() for shapes in each if is_dynamic]
    return ask("LiteRT", litert_check.prepare, file, likely, seconds=seconds)


TARGET = Target(
    name="LiteRT",
    check=check,
    can=Capabilities(tflite=True, quantizations=frozenset(Mode)),
    passes=WORKAROUND_PASSES,
    lowerings=(for_apps.prefer_older_forms, for_apps.avoid_gpu_faults, for_apps.own_output_tensors),
    runner=litert_runner.runner,
    second_runner=compiled_model.on_cpu,
)
