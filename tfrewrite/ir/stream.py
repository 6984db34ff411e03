"""How the calls of a streaming model make up one call of the model that it was made from."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Stream:
    frames: int
    """In each call."""
    length: int | None
    """The frames of the original, if it fixes their number."""
    input_axes: Mapping[str, int]
    """The time axis of each input that has one."""
    output_axes: Mapping[str, int]
    """The same for the outputs. Each of the others is the answer so far."""
    states: Mapping[str, str]
    """For each state's input, the output that holds its next value."""

    def length_of(self, arrays: Mapping[str, np.ndarray]) -> int:
        return min(arrays[name].shape[axis] for name, axis in self.input_axes.items())

    def cut(self, arrays: Mapping[str, np.ndarray], start: int, stop: int) -> dict[str, np.ndarray]:
        def part(name: str, axis: int) -> np.ndarray:
            return np.ascontiguousarray(arrays[name][(slice(None),) * axis + (slice(start, stop),)])

        return {**arrays, **{name: part(name, axis) for name, axis in self.input_axes.items()}}
