"""Holds an op against a target's table of kernels."""

from __future__ import annotations

from collections.abc import Iterator

from tfrewrite.lite import versions
from tfrewrite.lite.program import Op, Program
from tfrewrite.support.capabilities import Capabilities
from tfrewrite.support.diagnostics import Cause, Complaint

_INT64_HINT = "build it with int32, as in tf.argmax(x, output_type=tf.int32)"


def lack(op: Op, can: Capabilities) -> str | None:
    """Why the target cannot run the op, whatever its sizes. The words follow the runtime's name."""
    if can.runtime and (needed := versions.first_runtime(op)) > can.runtime:
        return f"{versions.as_text(can.runtime)} has no such {op.name}, which came with {versions.as_text(needed)}"
    if can.ops is None or op.name == "CUSTOM":
        return None
    if (kernel := can.ops.get(op.name)) is None:
        return f"has no {op.name}"
    if (
        kernel.types is not None
        and (dtype := op.inputs[versions.DATA_OPERAND.get(op.name, 0)].dtype) not in kernel.types
    ):
        return f"has no {op.name} for {dtype}"
    if kernel.max_rank is not None and any(len(each.shape) > kernel.max_rank for each in op.tensors):
        return f"has no {op.name} for more than {kernel.max_rank} axes"
    if kernel.max_version is not None and (version := versions.version_of(op)) > kernel.max_version:
        return f"has {op.name} up to version {kernel.max_version}, and this needs {version}"
    if any(op.inputs[place].dtype != "int32" for place in kernel.int32_operands):
        return f"has {op.name} for int32 indices only"
    if any(op.inputs[place].data is None for place in kernel.constant_operands):
        return f"has {op.name} for constant sizes and axes only"
    return kernel.limit(op) if kernel.limit else None


def complaints(program: Program, can: Capabilities, runtime: str, cause: Cause = Cause.KERNEL) -> Iterator[Complaint]:
    """One for each op that the target lacks. A size that is not fixed is blamed on the op at which it starts."""
    unsized = [op for op in program.ops() if not can.dynamic_shapes and not all(e.is_static for e in op.outputs)]
    starts = {op for op in unsized if all(each.is_static for each in op.inputs if each)} or set(unsized[:1])
    for op in program.ops():
        if reason := lack(op, can):
            hint = _INT64_HINT if any(each.dtype == "int64" for each in op.tensors) else ""
            yield op.complaint(cause, f"{runtime} {reason}", hint)
        elif op in starts:
            yield op.complaint(Cause.KERNEL, f"the size of its result is not fixed, as {runtime} needs")
