"""Measures an integer model against the float one that it was made from. Runs in a child process."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tfrewrite.ir.stream import Stream
from tfrewrite.runtimes import flatbuffer, streaming
from tfrewrite.runtimes.editing.program import Program
from tfrewrite.runtimes.running import Call, Feed, Runner
from tfrewrite.support.accuracy import OutputError

Form = tuple[Path, Runner]


def measure(exact: Form, integer: Form, stream: Stream | None, feeds: Sequence[Feed]) -> tuple[OutputError, ...] | str:
    """Each output's error, or why the integer model does not run."""
    pairs = defaultdict(list)
    try:
        calls = [_in_floats(*form, stream) for form in (exact, integer)]
        for feed in feeds:
            wanted, got = (call(feed) for call in calls)
            for name in wanted:
                pairs[name].append((wanted[name], got[name]))
    except (RuntimeError, ValueError) as error:
        return str(error).strip().splitlines()[0]
    return tuple(_error(name, found) for name, found in pairs.items())


def _in_floats(path: Path, runner: Runner, stream: Stream | None) -> Call:
    """States stay integers between the calls, so that a wrong scale shows."""
    program, call = Program.of(flatbuffer.read(path)), runner.load()
    if stream:
        call = streaming.Streamed(call, stream, streaming.zero_states(stream, program))
    inputs, outputs = ({name: each.grid for name, each in side.items()} for side in (program.inputs, program.outputs))

    def run(feed: Feed) -> dict[str, Any]:
        arrays = {name: grid.encode(x) if (grid := inputs[name]) else x for name, x in feed.arrays.items()}
        answers = call(replace(feed, arrays=arrays)).items()
        return {name: grid.decode(y) if (grid := outputs[name]) else np.array(y) for name, y in answers}

    return run


def _error(name: str, pairs: list[tuple[np.ndarray, np.ndarray]]) -> OutputError:
    """A loop that stops on a threshold may give a result of another length, and that counts as all wrong."""
    alike = [(wanted, got if got.shape == wanted.shape else np.zeros_like(wanted)) for wanted, got in pairs]
    wanted, got = (np.concatenate(side, axis=None) for side in zip(*alike))
    if wanted.dtype.kind != "f":
        return OutputError(name, float(np.mean(wanted != got)) if wanted.size else 0.0, None)
    is_finite = np.isfinite(wanted)
    wanted, errors = wanted[is_finite].astype(float), (got[is_finite] - wanted[is_finite]).astype(float)
    relative = math.sqrt(np.square(errors).sum() / (np.square(wanted).sum() or 1))
    return OutputError(name, relative, float(np.abs(errors).max(initial=0)))
