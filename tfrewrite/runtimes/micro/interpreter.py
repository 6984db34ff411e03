"""Runs a flatbuffer in the real TFLite Micro, in a child process: it may hang or abort."""

from __future__ import annotations

import contextlib
import importlib.util
import os
import re
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from tfrewrite.runtimes import flatbuffer, lone_ops
from tfrewrite.runtimes.complaints import Reply
from tfrewrite.runtimes.editing.program import Program
from tfrewrite.runtimes.running import Feed, Runner

_SPARE_BYTES, _BYTES_PER_TENSOR = 2**20, 512


@dataclass(frozen=True)
class Trial(Reply):
    arena_bytes: int | None = None


def is_installed() -> bool:
    return importlib.util.find_spec("tflite_micro") is not None


def micro_runner(path: Path, quantize: str | None = None) -> Runner:
    return Runner(f"TFLite Micro ({quantize})" if quantize else "TFLite Micro", partial(_Loaded, path), quantize)


def prepare(path: Path) -> Reply:
    """Loads the model, which lays out its arena. A run on made-up inputs could loop for ever, so there is none."""
    with _log() as log:
        try:
            _Loaded(path).interpreter.print_allocations()
        except RuntimeError as error:
            return _failure(path, _text_of(log) or str(error))
        return Trial(arena_bytes=int(re.findall(r"Arena allocation total (\d+)", _text_of(log))[0]))


class _Loaded:
    def __init__(self, path: Path) -> None:
        from tflite_micro import runtime

        program = Program.of(flatbuffer.read(path))
        tensors = {each for op in program.ops() for each in op.tensors} | set(program.inputs.values())
        enough = sum(8 * each.size * (each.data is None) + _BYTES_PER_TENSOR for each in tensors)
        self._interface = program.interfaces[0]
        self.interpreter = runtime.Interpreter.from_bytes(path.read_bytes(), arena_size=enough + _SPARE_BYTES)

    def __call__(self, feed: Feed) -> dict[str, Any]:
        for name, place in self._interface.inputs.items():
            self.interpreter.set_input(np.array(feed.arrays[name], order="C"), place)
        self.interpreter.invoke()
        return {name: np.array(self.interpreter.get_output(place)) for name, place in self._interface.outputs.items()}


def _failure(path: Path, log: str) -> Reply:
    cause = re.sub(r"\S+\.(cc|h):\d+ ", "", log.strip().splitlines()[0]).rstrip(" .")
    if not (named := re.search(r"Node (\w+) \(number (\d+)\w?\)", log)):
        return Reply(stopped=f"the model converts, and TFLite Micro cannot load it: {cause}")
    complaint = lone_ops.complaint_for(named.group(1), f"TFLite Micro cannot prepare it: {cause}")
    return Reply((replace(complaint, names=lone_ops.names_of(path, named.group(1), int(named.group(2)))),))


@contextlib.contextmanager
def _log() -> Iterator[IO[bytes]]:
    """Micro gives its reasons and its sizes on the process's standard error only."""
    saved = os.dup(2)
    with tempfile.TemporaryFile() as file:
        os.dup2(file.fileno(), 2)
        try:
            yield file
        finally:
            os.dup2(saved, 2)
            os.close(saved)


def _text_of(log: IO[bytes]) -> str:
    log.seek(0)
    return log.read().decode(errors="replace")
