"""The ways in which a .tflite file can be quantized."""

from __future__ import annotations

import enum
from dataclasses import dataclass


class Mode(enum.Enum):
    """Each value is the word for --quantize, but for the last, which tflite_convert's flags ask for."""

    DYNAMIC_RANGE = "dynamic_range"
    FLOAT16 = "float16"
    INT4 = "int4"
    INT8 = "int8"
    INT16X8 = "int16x8"
    STATED_RANGES = "stated ranges"

    @property
    def is_calibrated(self) -> bool:
        """Whether the ranges of its activations are measured on real inputs."""
        return self in (Mode.INT8, Mode.INT16X8)

    @property
    def is_integer(self) -> bool:
        """Whether its activations are integers, and not only its weights."""
        return self.is_calibrated or self is Mode.STATED_RANGES


INTERFACE_TYPES = {Mode.INT8: ("int8", "uint8"), Mode.INT16X8: ("int16",)}
"""The types besides float32 that the inputs and outputs of a calibrated model may have."""


@dataclass(frozen=True)
class StatedRanges:
    """Ranges for integers that come from flags and FakeQuant nodes, in place of a calibration."""

    inference_type: str
    input_type: str
    input_stats: tuple[tuple[float, float], ...]
    """For each input, the mean and the deviation: real = (integer - mean) / deviation."""
    default_range: tuple[float, float] | None = None
