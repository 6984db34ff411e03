"""What quantization costs, as the quantizer finds it and the report tells it."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class OutputError:
    name: str
    error: float
    """The root mean square of the difference, over that of the float model. For integers, the share that differ."""
    largest: float | None
    """The largest difference, for floats."""


@dataclass(frozen=True)
class Loss:
    """What rounding to integers does to one tensor by itself."""

    tensor: str
    holds: str
    """`values`, or the `weights` of the op that makes it."""
    dtype: str
    error: float
