"""What a target can run. Passes and lowerings ask this, and never a target's name."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from tfrewrite.support.config.quantization import Mode


@dataclass(frozen=True)
class Kernel:
    """The operands for which a runtime has one builtin. None is no limit."""

    types: frozenset[str] | None = None
    """Those of the operand that holds the data."""
    max_rank: int | None = None
    max_version: int | None = None
    constant_operands: tuple[int, ...] = ()
    int32_operands: tuple[int, ...] = ()
    scales_per_channel: bool = True
    """Whether integer weights may have one for each output channel."""
    limit: Callable[[Any], str | None] | None = None
    """Any further condition: takes the `lite` op, and says why the kernel refuses it. Child processes import it."""


@dataclass(frozen=True, kw_only=True)
class Capabilities:
    tflite: bool = False
    """Whether it takes a .tflite file."""
    loops: bool = True
    """Loops and branches."""
    dynamic_shapes: bool = True
    """Inputs and tensors whose sizes are known only at run time."""
    resizing_loops: bool = True
    """Loops whose tensors change size from step to step, which the rewrites for speed need."""
    many_signatures: bool = True
    floats: bool = True
    """Arithmetic in floats, and so NaN and infinity. A model that is quantized to integers has none."""
    int64: bool = True
    interface_types: frozenset[str] | None = None
    """Those that inputs and outputs may have. None is any."""
    select_ops: bool = False
    """TensorFlow's own kernels, for ops that have no builtin."""
    quantizations: frozenset[Mode] = frozenset()
    ops: Mapping[str, Kernel] | None = None
    """The builtins that it has, by name. None is all of LiteRT's."""

    runtime: tuple[int, int] | None = None
    """The oldest version of TFLite that must run the file."""
    too_new: frozenset[str] = frozenset()
    """The builtins that came after that version."""

    def has(self, builtin: str) -> bool:
        return (self.ops is None or builtin in self.ops) and builtin not in self.too_new
