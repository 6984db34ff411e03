"""Runs a flatbuffer in the real TFLite Micro, in a child process: it may hang or abort."""

from __future__ import annotations

import importlib.util
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tfrewrite.ir.feed import Feed
from tfrewrite.lite import flatbuffer
from tfrewrite.runtimes.messages import standard_error
from tfrewrite.runtimes.reply import Reply, ask
from tfrewrite.runtimes.runner import Runner
from tfrewrite.support.diagnostics import Cause
from tfrewrite.support.isolation import jobs

_SPARE_BYTES, _BYTES_PER_TENSOR, _ALIGNMENT = 2**20, 512, 16


@dataclass(frozen=True)
class Trial(Reply):
    arena_bytes: int = 0


def is_installed() -> bool:
    return importlib.util.find_spec("tflite_micro") is not None


def runner(path: Path) -> Runner:
    return Runner("TFLite Micro", partial(_Loaded, path))


def prepare(path: Path, seconds: float) -> Reply:
    """Loads the model, and finds the smallest arena. A run on made-up inputs could loop for ever, so there is none."""
    if not isinstance(reply := ask("TFLite Micro", _load_once, path, seconds=seconds), Trial):
        return reply
    lacking, enough = 0, reply.arena_bytes
    while enough - lacking > _ALIGNMENT:
        try:
            bounds = jobs.collect(_bisect, path, lacking, enough, seconds=seconds)
        except jobs.ChildFailed as failure:  # some kernels do not check what they are given
            if not failure.is_crash or not failure.values:
                break
            bounds = failure.values
        lacking, enough = bounds[-1]
    return Trial(arena_bytes=enough)


def _load_once(path: Path) -> Reply:
    with standard_error() as log:
        try:
            return Trial(arena_bytes=_Loaded(path).arena_bytes)
        except RuntimeError as error:
            log.seek(0)
            return _failure(path, log.read().decode(errors="replace") or str(error))


def _bisect(path: Path, lacking: int, enough: int) -> Iterator[tuple[int, int]]:
    """Micro's own count leaves out what it needs while it plans. Each yield is what holds if the process now dies."""
    content = path.read_bytes()
    with standard_error():
        while enough - lacking > _ALIGNMENT:
            size = (lacking + enough) // (2 * _ALIGNMENT) * _ALIGNMENT
            yield size, enough
            try:
                _interpreter(content, size)
                enough = size
            except RuntimeError:
                lacking = size
    yield lacking, enough


def _interpreter(content: bytes, arena_bytes: int) -> Any:
    from tflite_micro import runtime

    return runtime.Interpreter.from_bytes(content, arena_size=arena_bytes)


class _Loaded:
    def __init__(self, path: Path) -> None:
        program = flatbuffer.read(path)
        tensors = {each for op in program.ops() for each in op.tensors} | set(program.inputs.values())
        enough = sum(8 * each.size * (each.data is None) + _BYTES_PER_TENSOR for each in tensors)
        self._interface = program.interfaces[0]
        self.arena_bytes = enough // _ALIGNMENT * _ALIGNMENT + _SPARE_BYTES
        self.interpreter = _interpreter(path.read_bytes(), self.arena_bytes)

    def __call__(self, feed: Feed) -> dict[str, Any]:
        for name, place in self._interface.inputs.items():
            self.interpreter.set_input(np.array(feed.arrays[name], order="C"), place)
        self.interpreter.invoke()
        return {name: np.array(self.interpreter.get_output(place)) for name, place in self._interface.outputs.items()}


def _failure(path: Path, log: str) -> Reply:
    cause = re.sub(r"\S+\.(cc|h):\d+ ", "", log.strip().splitlines()[0]).rstrip(" .")
    if not (named := re.search(r"Node (\w+) \(number (\d+)\w?\)", log)):
        return Reply(stopped=f"the model converts, and TFLite Micro cannot load it: {cause}")
    op = flatbuffer.read(path).op_at(named.group(1), int(named.group(2)))
    return Reply((op.complaint(Cause.RUNTIME, f"TFLite Micro cannot prepare it: {cause}"),))
