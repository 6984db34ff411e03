"""TFLite Micro: fixed shapes, and only the builtins and types that it has."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from tfrewrite.passes.context import Capabilities
from tfrewrite.passes.litert import WORKAROUND_PASSES
from tfrewrite.runtimes import flatbuffer, lone_ops
from tfrewrite.runtimes.complaints import Complaint, Reply
from tfrewrite.runtimes.editing import forms, tidying
from tfrewrite.runtimes.editing.program import Program
from tfrewrite.runtimes.litert_runner import litert_runner
from tfrewrite.runtimes.micro import interpreter, kernels
from tfrewrite.runtimes.running import Runner
from tfrewrite.support import progress
from tfrewrite.support.diagnostics import Cause
from tfrewrite.targets.common import converting
from tfrewrite.targets.common.subject import Subject
from tfrewrite.targets.common.target import Check, Conversion, Flatbuffer, Target

_WITHOUT_INTERPRETER = (
    "TFLite Micro is not installed, so the ops were held against a table, LiteRT stands in for it, and the arena's "
    "size is unknown. On Linux x86-64, install tfrewrite[micro]."
)
_EDITS = (
    tidying.unshare_graphs,
    tidying.sink_constants,
    tidying.sign_fake_quantization,
    forms.narrow_arg_reductions,
    partial(forms.replace_lacking, lacks=kernels.lack),
    tidying.shorten_names,
)


def check(subject: Subject, conversion: Conversion) -> Check:
    """The table names every op that is lacking. The interpreter would stop at the first, and has the last word."""
    complaints, reply, ops = conversion.complaints, Reply(), tuple[str, ...]()
    if conversion.flatbuffers:
        path = conversion.flatbuffers[-1].path
        program = Program.of(flatbuffer.read(path))
        lacking, ops = tuple(_lacking(program)), tuple(sorted({op.name for op in program.ops()}))
        complaints += lacking
        if not lacking and "CUSTOM" not in ops and interpreter.is_installed():
            progress.step("preparing in TFLite Micro")
            reply = interpreter.prepare(path, subject.options.time_limit)
    stopped = conversion.stopped or reply.stopped
    return Check(
        subject.blockers(complaints + reply.complaints, stopped),
        stopped,
        converting.platform_doubt(subject),
        caveat=None if interpreter.is_installed() else _WITHOUT_INTERPRETER,
        ops_to_register=ops,
        arena_bytes=reply.arena_bytes if isinstance(reply, interpreter.Trial) else None,
    )


def _lacking(program: Program) -> Iterator[Complaint]:
    """An unknown size is blamed on the operator at which it starts."""
    has_start = False
    for is_fallback in (False, True):
        for op in program.ops():
            reason = None if op.name == "CUSTOM" or is_fallback else kernels.lack(op)
            is_fixed = all(each.is_static for each in op.inputs if each)
            if not all(each.is_static for each in op.outputs) and (not has_start if is_fallback else is_fixed):
                reason, has_start = reason or "the size of its result is not fixed, as TFLite Micro needs", True
            if reason:
                names = tuple(op.outputs[0].name.split(";")) if op.outputs else ()
                yield replace(lone_ops.complaint_for(op.name, reason), cause=Cause.MICRO, names=names)


def runner(file: Flatbuffer, subject: Subject) -> Runner:
    """The float model behind an integer one may have ops that only their integer forms spare Micro."""
    is_stand_in = subject.options.is_integer and not file.quantize
    in_litert = is_stand_in or not interpreter.is_installed()
    return (litert_runner if in_litert else interpreter.micro_runner)(file.path, file.quantize)


TARGET = Target(
    check=check,
    can=Capabilities(dynamic_shapes=False, open_inputs=False),
    repairs_by_default=True,
    passes=WORKAROUND_PASSES,
    convert=partial(converting.convert, lacks=kernels.lack),
    edits=lambda options: _EDITS,
    runner=runner,
)
