"""What is known while a graph is rebuilt for streaming, and the states that it has gained."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import tensorflow as tf

from tfrewrite.ir.analysis.constants import Folding
from tfrewrite.ir.builder import Builder
from tfrewrite.ir.facts import is_static
from tfrewrite.ir.graph import Node, Value
from tfrewrite.ir.module import Module
from tfrewrite.passes.streaming.axes import Place
from tfrewrite.support.diagnostics import Blocker, Cause, Origin, Refusal

LATER = "it needs later frames"
UNBOUNDED = 2**31 - 1
"""No sequence is this long, so such a bound is a way to write "to the end"."""


@dataclass(frozen=True)
class Frames:
    """A value that has entries for each frame. In each call it is a window of the original's value."""

    place: Place
    count: int
    """How far the window moves from call to call."""
    whole: tuple[int, ...]
    """The shape in the original."""
    history: int = 0
    """The frames by which the window is longer than that, as behind causal padding."""
    dilation: int = 1
    """Between a SpaceToBatchND and its BatchToSpaceND, only every so many frames are neighbours."""
    filler: int = 0
    """The frames that the original adds there to fill a multiple."""

    @property
    def axis(self) -> int:
        return self.place.axis

    @property
    def is_plain(self) -> bool:
        return self.place[1:] == (1, 1) and self.dilation == 1

    def at(self, axis: int) -> Frames:
        return replace(self, place=self.place._replace(axis=axis))


@dataclass
class State:
    current: Value
    following: Callable[[Builder], Value] | None = None
    """Builds the next value. It is called only if something turns out to read the state."""


def refusal(node: Node, reason: str, hint: str = "") -> Refusal:
    hint = hint or "stream the part before it with --output_arrays, or drop --stream_frames"
    return Refusal(Blocker(node.op, node.origin, f"it cannot be streamed: {reason}", hint, cause=Cause.FORM))


class Streaming:
    def __init__(self, module: Module, varying: set[Value], has_any_length: bool, seconds: float) -> None:
        self.module, self.varying, self.has_any_length = module, varying, has_any_length
        self.frames: dict[Value, Frames] = {}
        self.final: dict[Value, Node] = {}
        """The values that are right only after the last frame, each with the node that sums the frames up."""
        self.states: list[State] = []
        self.first_call: dict[Value, Value] = {}
        """For a value that a state keeps from the first call, what it is in that call."""
        self._constants = Folding(seconds).certain

    def state(self, b: Builder, dtype: tf.DType, shape: Any) -> State:
        self.states.append(State(b.node("Placeholder", dtype=dtype, shape=tuple(shape)).outputs[0]))
        value = self.states[-1].current
        value.declared = tuple(shape)
        b.infer(value.node)
        return self.states[-1]

    def starting_at(self, b: Builder, initial: Value) -> tuple[State, Value]:
        """A state, and the value that is `initial` in the first call and the state's own after that."""
        initial = self.first_call.get(initial.source(), initial)
        state, known = self.state(b, initial.dtype, initial.shape), self.constant(initial)
        if known is not None and not np.any(known):
            return state, state.current
        return state, b.select(self.has_started, state.current, initial)

    @cached_property
    def has_started(self) -> Value:
        b = Builder(self.module, self.module.graph, "has_started", Origin("has_started"))
        flag = self.state(b, tf.float32, [1])
        flag.following = lambda b: b.maximum(flag.current, 1.0)
        return b.reshape(b.op("Greater", flag.current, 0.5), [])

    def constant(self, value: Value) -> np.ndarray | None:
        """None also for what is constant only because a length was assumed."""
        made = (each for node in value.body.ordered([value.node]) for each in node.outputs)
        return None if self.varying.intersection(made) or not is_static(value.shape) else self._constants.array(value)


def resized(shape: Any, axis: int, size: int) -> list[int]:
    return [*shape[:axis], size, *shape[axis + 1 :]]
