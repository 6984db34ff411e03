"""How the calls of a streaming model make up one call of the model that it was made from."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tfrewrite.ir.feed import Call, Feed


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


@dataclass(frozen=True)
class Streamed:
    """Runs a streaming model over a whole sequence, as an app would: block by block, with the states copied back."""

    call: Call
    stream: Stream
    zeros: Mapping[str, np.ndarray]
    """The states at the start."""
    tail: Call | None = None
    """The same model for the frames behind the last whole block. Without it they are left out."""

    def __call__(self, feed: Feed) -> dict[str, Any]:
        stream, states, answers = self.stream, dict(self.zeros), []
        length = stream.length_of(feed.arrays)
        for start in range(0, length, stream.frames):
            if call := self.call if start + stream.frames <= length else self.tail:
                block = stream.cut(feed.arrays, start, start + stream.frames)
                answers.append({name: np.array(v) for name, v in call(replace(feed, arrays=block | states)).items()})
                states = {name: answers[-1].pop(following) for name, following in stream.states.items()}
        axes = stream.output_axes
        return answers[-1] | {name: np.concatenate([each[name] for each in answers], axes[name]) for name in axes}
