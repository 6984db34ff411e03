"""LiteRT.js: LiteRT's own kernels, with inputs and outputs of fixed shapes and of the types that JavaScript has."""

from __future__ import annotations

from dataclasses import replace

from tfrewrite.lite import flatbuffer
from tfrewrite.runtimes.reply import Reply
from tfrewrite.support.config.quantization import Mode
from tfrewrite.support.diagnostics import Cause, Complaint
from tfrewrite.targets import tflite
from tfrewrite.targets.common.subject import Subject
from tfrewrite.targets.common.target import Check

_TYPES = frozenset({"float32", "int32", "uint8"})


def check(subject: Subject, converted: Reply) -> Check:
    """LiteRT.js would silently cut an output of run-time size to the shape that the file states."""
    checked, faults = tflite.check(subject, converted), []
    if converted.flatbuffer:
        program = flatbuffer.read(converted.flatbuffer)
        makers = {output: op for op in program.ops() for output in op.outputs}
        for name, tensor in (program.inputs | program.outputs).items():
            if tensor.dtype not in _TYPES or not tensor.is_static:
                reason = f"LiteRT.js has no input or output of {tensor.dtype if tensor.is_static else 'run-time size'}"
                complaint = Complaint("Placeholder", Cause.KERNEL, (name,), reason)
                faults.append(makers[tensor].complaint(Cause.KERNEL, reason) if tensor in makers else complaint)
    return replace(checked, blockers=(*checked.blockers, *subject.locate(tuple(faults))))


TARGET = replace(
    tflite.TARGET,
    name="LiteRT.js",
    check=check,
    can=replace(
        tflite.TARGET.can,
        dynamic_shapes=False,
        resizing_loops=False,
        many_signatures=False,
        interface_types=_TYPES,
        quantizations=frozenset(Mode) - {Mode.STATED_RANGES},
    ),
)
