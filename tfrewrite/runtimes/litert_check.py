"""Finds what converts and then fails in LiteRT."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from tfrewrite.lite import lone_ops
from tfrewrite.lite.flatbuffer import read
from tfrewrite.runtimes.reply import Reply
from tfrewrite.support.diagnostics import Cause, Complaint, first_line
from tfrewrite.support.isolation import jobs
from tfrewrite.support.tf_private import lite

# A lone operator may have made-up shapes, so only these faults are its own.
_OWN_FAULT = re.compile(r"\btype\b|IsPowerOfTwo|Didn't find op|unresolved", re.IGNORECASE)
_SIZES = (1, 8, 32, 64, 224, 1024, 16000, *range(2, 8), 10, 12, 16, 28, 128, 256, 299, 512)
_PLAIN_KERNELS = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
_MAX_ELEMENTS = 2**24


def operator_faults(flatbuffer: Path, seconds: float) -> Iterator[Complaint]:
    """An operator that kills its process is a complaint, and the next process goes on behind it."""
    tried, has_died = 0, True
    while has_died:
        try:
            steps = jobs.collect(_try_operators, flatbuffer, tried, seconds=seconds)
            has_died = False
        except jobs.ChildFailed as failure:
            steps = failure.values
            has_died = bool(steps) and not steps[-1][0] and failure.is_crash
        tried += sum(not is_done for is_done, _ in steps)
        yield from (complaint for is_done, complaints in steps if is_done for complaint in complaints)
        yield from steps[-1][1] if has_died else ()


def _try_operators(flatbuffer: Path, skipped: int) -> Iterator[tuple[bool, list[Complaint]]]:
    """Yields for each kind of operator (False, what it means if the process now dies) and (True, the complaints)."""
    for lone in lone_ops.lone_ops(read(flatbuffer))[skipped:]:
        yield False, _complaints(lone, "it aborts the process") if lone.is_safe_to_run else []
        yield True, _complaints(lone, fault) if (fault := _fault(lone)) else []


def _complaints(lone: lone_ops.LoneOp, fault: str) -> list[Complaint]:
    return [op.complaint(Cause.RUNTIME, f"{Cause.RUNTIME.value}: {fault}") for op in lone.ops]


def _fault(lone: lone_ops.LoneOp) -> str | None:
    try:
        interpreter = Interpreter(model_content=lone.content, experimental_op_resolver_type=_PLAIN_KERNELS)
        interpreter.allocate_tensors()
        if lone.is_safe_to_run:
            for detail in interpreter.get_input_details():
                fill = np.zeros if lone.ops[0].name.startswith("STABLEHLO_") else np.ones  # an index, or a divisor
                interpreter.set_tensor(detail["index"], fill(detail["shape"], detail["dtype"]))
            interpreter.invoke()
    except (RuntimeError, ValueError) as error:
        is_own = _OWN_FAULT.search(str(error)) and not str(error).startswith("Cannot set tensor")
        return _cause(error) if is_own else None
    return None


def prepare(flatbuffer: Path, likely_shapes: list[dict[str, tuple[int, ...]]]) -> Reply:
    """Allocates each signature, in a child process. A sound model may fail with sizes of 1, so others are tried."""
    try:
        keys = list(Interpreter(str(flatbuffer)).get_signature_list())
    except (RuntimeError, ValueError) as error:
        return Reply(stopped=f"the model converts, and LiteRT cannot load it: {_cause(error)}")
    for key in keys or [None]:
        errors: list[Exception] = []
        for shapes in _shapes_to_try(_inputs(Interpreter(str(flatbuffer)), key), likely_shapes):
            if not (error_with_delegate := _allocation_error(flatbuffer, key, shapes, OpResolverType.AUTO)):
                break
            # XNNPACK has one message for every fault, and the plain kernels name theirs.
            errors.append(_allocation_error(flatbuffer, key, shapes, _PLAIN_KERNELS) or error_with_delegate)
        else:
            return _failure(flatbuffer, errors)
    return Reply()


def _inputs(interpreter: Any, key: str | None) -> dict[str, Any]:
    if key is None:
        return {detail["name"]: detail for detail in interpreter.get_input_details()}
    return dict(interpreter.get_signature_runner(key).get_input_details())


def _allocation_error(
    flatbuffer: Path, key: str | None, shapes: dict[str, tuple[int, ...]], kernels: Any
) -> Exception | None:
    try:
        interpreter = Interpreter(str(flatbuffer), experimental_op_resolver_type=kernels)
        lite.allocate(interpreter, key, {_inputs(interpreter, key)[name]["index"]: shapes[name] for name in shapes})
    except (RuntimeError, ValueError, MemoryError) as error:
        return error
    return None


def _shapes_to_try(
    inputs: dict[str, Any], likely: list[dict[str, tuple[int, ...]]]
) -> Iterator[dict[str, tuple[int, ...]]]:
    yield {}
    # The converter writes an unknown rank as a scalar.
    yield from ({name: each[name] for name in inputs} for each in likely if inputs.keys() <= each.keys())
    declared = {name: detail["shape_signature"] for name, detail in inputs.items() if -1 in detail["shape_signature"]}
    for size, batch in [(each, first) for each in _SIZES for first in (1, each) if declared]:
        shapes = {
            name: tuple(int(dim) if dim >= 0 else size if axis else batch for axis, dim in enumerate(shape))
            for name, shape in declared.items()
        }
        if sum(map(math.prod, shapes.values())) <= _MAX_ELEMENTS:
            yield shapes


def _failure(flatbuffer: Path, errors: list[Exception]) -> Reply:
    named = re.search(r"Node number (\d+) \((\w+)\)", str(errors[0]))
    cause, count = Counter(map(_cause, errors)).most_common(1)[0]
    if len(errors) > 1:
        text = f"LiteRT cannot prepare the converted model with any input sizes that were tried: {cause}"
        if count <= len(errors) / 2:  # a fault that changes with the sizes is theirs
            return Reply(warning=f"{text}. --verify_inputs would try real ones.")
        return Reply(doubt=f"{text}. Give --verify_inputs, or pin them with --input_shapes")
    if not named:
        return Reply(stopped=f"the model converts, and LiteRT cannot prepare it: {cause}")
    op = read(flatbuffer).op_at(named.group(2), int(named.group(1)))
    return Reply((op.complaint(Cause.RUNTIME, f"{Cause.RUNTIME.value}: {cause}"),))


def _cause(error: Exception) -> str:
    return first_line(re.sub(r"\S+\.(cc|h):\d+ |Node number \d+ .*", "", str(error)) or error, 160).rstrip(" .")
