"""Measures an integer model against the float one that it was made from. Runs in a child process."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tfrewrite.ir.feed import Call, Feed
from tfrewrite.ir.stream import Stream, Streamed
from tfrewrite.lite import flatbuffer
from tfrewrite.report.findings import Quantization
from tfrewrite.runtimes.runner import Runner
from tfrewrite.support.accuracy import OutputError
from tfrewrite.support.config.options import Options
from tfrewrite.support.config.quantization import Mode
from tfrewrite.support.isolation import jobs

_MAX_ERROR = 0.25
"""The relative error beyond which an integer model is a mismatch, unless --rtol says otherwise."""
_DRAWS = 8

Form = tuple[Path, Runner]
Errors = tuple[tuple[OutputError, ...], str | None]
"""Each output's error, and why the integer model does not run, if it does not."""


def measure(exact: Form, integer: Form, stream: Stream | None, feeds: Sequence[Feed], seconds: float) -> Errors:
    try:
        errors: Errors = jobs.call(errors_of, exact, integer, stream, feeds, seconds=seconds)
    except jobs.ChildFailed as failure:
        return (), f"it {failure}"
    return errors


def fault_of(measured: Quantization, options: Options) -> str | None:
    """Why the integer model is a mismatch, if it is."""
    if measured.failure:
        return f"in {measured.runtime}, the model fails where the float one answers: {measured.failure}"
    limit = _MAX_ERROR if options.rtol is None else options.rtol
    for each in measured.outputs:
        if each.error > limit and (each.largest is None or options.atol is None or each.largest > options.atol):
            wider = "--quantize=int16x8, " * (options.quantize is Mode.INT8)
            other = (
                "--quantize=int8 with --calibration_inputs" if options.stated_ranges else "other --calibration_inputs"
            )
            return (
                f"in {measured.runtime}, output '{each.name}' is off by {each.error:.1%}, more than {limit:.1%}. "
                f"Try {wider}{other}, or a wider --rtol"
            )
    return None


def over_input_ranges(file: Path, key: str, shapes: dict[str, tuple[int, ...]]) -> tuple[Feed, ...]:
    """Feeds whose numbers fill the range of each integer input."""
    rng, inputs = np.random.default_rng(0), flatbuffer.read(file).inputs

    def drawn(name: str) -> np.ndarray:
        if not (grid := inputs[name].grid):
            return rng.random(shapes[name]).astype(inputs[name].dtype)
        return grid.decode(rng.integers(np.iinfo(grid.dtype).min, np.iinfo(grid.dtype).max + 1, shapes[name]))

    return tuple(Feed(key, {name: drawn(name) for name in inputs}) for _ in range(_DRAWS))


def errors_of(exact: Form, integer: Form, stream: Stream | None, feeds: Sequence[Feed]) -> Errors:
    pairs = defaultdict(list)
    try:
        calls = [_in_floats(*form, stream) for form in (exact, integer)]
        for feed in feeds:
            wanted, got = (call(feed) for call in calls)
            for name in wanted:
                pairs[name].append((wanted[name], got[name]))
    except (RuntimeError, ValueError) as error:
        return (), str(error).strip().splitlines()[0]
    return tuple(_error(name, found) for name, found in pairs.items()), None


def _in_floats(path: Path, runner: Runner, stream: Stream | None) -> Call:
    """States stay integers between the calls, so that a wrong scale shows."""
    program, call = flatbuffer.read(path), runner.load()
    if stream:
        call = Streamed(call, stream, {name: program.inputs[name].zeros() for name in stream.states})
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
