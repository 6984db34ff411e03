"""Runs a streaming model over whole sequences, as an app would: block by block, with the states copied back."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from tfrewrite.ir.stream import Stream
from tfrewrite.runtimes.editing.program import Program
from tfrewrite.runtimes.running import Call, Feed, Runner


def zero_states(stream: Stream, program: Program) -> dict[str, np.ndarray]:
    tensors = {name: program.inputs[name] for name in stream.states}
    return {name: np.full(each.shape, each.grid.zero if each.grid else 0, each.dtype) for name, each in tensors.items()}


def streamed(runner: Runner, stream: Stream, zeros: Mapping[str, np.ndarray], tail: Runner | None = None) -> Runner:
    return replace(runner, load=partial(_load, runner.load, stream, zeros, tail and tail.load))


def _load(load: Callable[[], Call], stream: Stream, zeros: Mapping[str, np.ndarray], tail: Any) -> Call:
    return Streamed(load(), stream, zeros, tail and tail())


@dataclass(frozen=True)
class Streamed:
    call: Call
    stream: Stream
    zeros: Mapping[str, np.ndarray]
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
