"""Makes a result look like its original: whole sequences for blocks, strings for bytes, and outputs without padding."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from tfrewrite.ir.feed import Call, Feed
from tfrewrite.ir.module import Module, Port, Signature
from tfrewrite.ir.stream import Stream, Streamed
from tfrewrite.runtimes.runner import Runner
from tfrewrite.support.diagnostics import UsageError
from tfrewrite.verification import text

_VERIFIED_FRAMES = 48


@dataclass(frozen=True)
class Adapter:
    module: Module
    """The result."""
    with_strings: Mapping[str, Signature] | None = None
    """The original's signatures, if the result takes their strings as bytes."""

    @property
    def last_frames(self) -> int:
        """How many frames of a fixed length fill no block."""
        stream = self.module.stream
        return (stream.length or 0) % stream.frames if stream else 0

    def signatures(self, fixes_length: bool = False) -> dict[str, Signature]:
        """The result's, as the original's callers see them. `fixes_length` picks some blocks for an open length."""
        signatures = {key: self._as_original(each) for key, each in self.module.signatures.items()}
        if stream := self.module.stream:
            blocks = max(3, math.ceil(_VERIFIED_FRAMES / stream.frames))
            length = stream.length or (blocks * stream.frames if fixes_length else None)
            signatures = {key: _whole(each, stream, length) for key, each in signatures.items()}
        return text.with_strings(signatures, self.with_strings) if self.with_strings else signatures

    def _as_original(self, signature: Signature) -> Signature:
        types, added = self.module.narrowed_ports, self.module.shape_outputs.values()
        inputs, outputs = (
            {name: replace(port, dtype=types.get(name, port.dtype)) for name, port in side.items() if name not in added}
            for side in (signature.inputs, signature.outputs)
        )
        return replace(signature, inputs=inputs, outputs=outputs)

    def can_take(self, feed: Feed) -> bool:
        """A generated number may be too large for an input that has become int32."""
        narrowed = (array for name, array in feed.arrays.items() if name in self.module.narrowed_ports)
        return not feed.is_generated or all((array.astype(np.int32) == array).all() for array in narrowed)

    def in_whole_blocks(self, feeds: Iterable[Feed], flag: str) -> tuple[Feed, ...]:
        """Where a streaming model takes any length, the frames behind the last whole block are left out."""

        def cut(feed: Feed, stream: Stream) -> Feed:
            if (length := stream.length_of(feed.arrays)) < stream.frames:
                raise UsageError(f"--{flag}: {feed} is shorter than --stream_frames={stream.frames}.")
            return replace(feed, arrays=stream.cut(feed.arrays, 0, length - length % stream.frames))

        stream = self.module.stream
        return tuple(cut(feed, stream) if stream and not stream.length else feed for feed in feeds)

    def runner(self, runner: Runner, tail: Runner | None = None) -> Runner:
        """`tail` runs the same model for `last_frames`."""
        if stream := self.module.stream:
            ports: Any = next(iter(self.module.signatures.values())).inputs
            zeros = {name: np.zeros(ports[name].shape, ports[name].dtype.as_numpy_dtype) for name in stream.states}
            runner = replace(runner, load=partial(_load_stream, runner.load, stream, zeros, tail and tail.load))
        return self.unstreamed(runner)

    def unstreamed(self, runner: Runner) -> Runner:
        """For a runner that takes whole sequences already."""
        if self.module.narrowed_ports or self.module.shape_outputs:
            types = {name: dtype.as_numpy_dtype for name, dtype in self.module.narrowed_ports.items()}
            runner = replace(runner, load=partial(_load_fixed, runner.load, types, self.module.shape_outputs))
        return text.taking_strings(runner, self.with_strings) if self.with_strings else runner


def _whole(signature: Signature, stream: Stream, length: int | None) -> Signature:
    def whole(name: str, port: Port) -> Port:
        sizes = enumerate(port.shape or ())
        return replace(port, shape=tuple(length if axis == stream.input_axes.get(name) else n for axis, n in sizes))

    inputs = {name: whole(name, port) for name, port in signature.inputs.items() if name not in stream.states}
    outputs = {name: port for name, port in signature.outputs.items() if name not in stream.states.values()}
    return replace(signature, inputs=inputs, outputs=outputs)


def _load_fixed(load: Callable[[], Call], types: Mapping[str, Any], shape_outputs: Mapping[str, str]) -> Call:
    call = load()

    def run(feed: Feed) -> dict[str, Any]:
        arrays = {name: array.astype(np.int32) if name in types else array for name, array in feed.arrays.items()}
        answer = {name: np.asarray(array) for name, array in call(replace(feed, arrays=arrays)).items()}
        for name, shape_name in shape_outputs.items():
            answer[name] = answer[name][tuple(map(slice, answer.pop(shape_name)))]
        return {name: array.astype(types[name]) if name in types else array for name, array in answer.items()}

    return run


def _load_stream(load: Callable[[], Call], stream: Stream, zeros: Mapping[str, np.ndarray], tail: Any) -> Call:
    return Streamed(load(), stream, zeros, tail and tail())
