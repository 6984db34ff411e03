"""The operators that LiteRT 2.4's GPU accelerator takes and gets wrong. `forms/accelerator.py` has ways round them."""

from __future__ import annotations

from tfrewrite.lite.builder import BINARY, COMPARISONS
from tfrewrite.lite.program import Op


def answers_wrongly(op: Op) -> bool:
    """Whether the accelerator takes the op, and then gives other values than the CPU."""
    if op.name == "DYNAMIC_UPDATE_SLICE":
        return len(op.inputs[0].shape) < 4
    if op.name in ("PAD", "PADV2", "MIRROR_PAD"):
        return len(op.inputs[0].shape) == 3 and op.inputs[0].shape[0] > 1 and op.inputs[0].dtype != "int32"
    if op.name in BINARY:
        return misreads_its_constant(op)
    shape: tuple[int, ...] = op.inputs[0].shape if op.inputs and op.inputs[0] else ()
    if op.name in ("SOFTMAX", "FULLY_CONNECTED"):  # it takes the one axis for a batch
        return len(shape) == 1
    if op.name == "TOPK_V2":  # it keeps the last axis in groups of four, and skips the rest
        return op.inputs[0].dtype == "float32" and bool(shape) and (len(shape) == 1 or shape[-1] % 4 != 0)
    if op.name in ("ARG_MAX", "REVERSE_V2"):  # these read the rest of the last group too
        return len(shape) > 1 and shape[-1] % 4 != 0 and _axis_of(op) == len(shape) - 1
    if op.name == "CUMSUM":
        return bool(op.options.exclusive or op.options.reverse) or (len(shape) < 4 and _axis_of(op) == 0)
    return False


def _axis_of(op: Op) -> int | None:
    x, axis = op.inputs
    return axis.array.item() % len(x.shape) if axis.data is not None and axis.size == 1 and x.shape else None


def misreads_its_constant(op: Op) -> bool:
    varying, fixed = sorted(op.inputs, key=lambda each: each.data is not None)
    if fixed.data is None or varying.data is not None or not op.outputs[0].is_static or fixed.quantization:
        return False
    if fixed.size == 1:  # it passes through a float
        return fixed.dtype == "int32" and varying.size > 1 and abs(fixed.array.item()) > 2**24
    if fixed.dtype == "bool" or (fixed.dtype == "int32" and len(fixed.shape) == 1):
        return True
    if len(fixed.shape) == len(op.outputs[0].shape) < 4 and fixed.shape[0] > 1:  # it reads only the first row
        return True
    return varying.size != op.outputs[0].size or (op.name in COMPARISONS and fixed is op.inputs[0])
