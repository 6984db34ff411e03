"""Forms that older versions of LiteRT run."""

from __future__ import annotations

from typing import Any

from tfrewrite.lite.builder import Builder
from tfrewrite.lite.forms.registry import form
from tfrewrite.lite.program import Op, Tensor


@form("QUANTIZE", types=("int16",))
def _widened_through_int32(e: Builder, op: Op, x: Tensor) -> Any:
    if x.dtype != "int8":
        return None
    wide = e.cast(x, "int32")
    wide.quantization = x.quantization
    return e.op("QUANTIZE", [wide], op.outputs[0].like())


@form("DYNAMIC_UPDATE_SLICE")
def _with_int32_operands(e: Builder, op: Op, buffer: Tensor, update: Tensor, starts: Tensor) -> Any:
    if starts.dtype == "int64":
        return e.again(op, [buffer, update, e.cast(starts, "int32")])
    if buffer.dtype != "int16":
        return None
    wide = e.op(op.name, [e.cast(buffer, "int32"), e.cast(update, "int32"), starts], buffer.like(dtype="int32"))
    return e.op("CAST", [wide], op.outputs[0].like())
