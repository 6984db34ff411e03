"""The one verdict on a quantized file: how far it is off, beside how much the float answers vary between inputs."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tfrewrite.ir.feed import Call, Feed
from tfrewrite.ir.stream import Stream, Streamed
from tfrewrite.lite import flatbuffer
from tfrewrite.report.findings import Quantization
from tfrewrite.runtimes.runner import Answer, Rejection, Runner
from tfrewrite.support.accuracy import OutputError
from tfrewrite.support.config.options import Options
from tfrewrite.support.config.quantization import Mode
from tfrewrite.verification.agreement import agreement
from tfrewrite.verification.comparison import is_inexact, scale_of

GENERATED = "generate_inputs"
"""The `source` of a measurement for which the user gave no inputs."""
_MAX_ERROR = 0.25
_UNRELATED = 0.9
"""An answer that is the same for every input has an error of 1 or more."""
_LEAST_AGREEMENT = 0.9
_SCORES = re.compile("logit|score|prob|softmax|class|pred", re.IGNORECASE)
_MASK_OVER_SCALE = 1e3
_DRAWS = 8

Pair = tuple[np.ndarray, np.ndarray]
"""The quantized file's output, and the float one's."""
Errors = tuple[tuple[OutputError, ...], str | None]
"""Each output's error, and why the quantized file does not run, if it does not."""


def fault_of(measured: Quantization, options: Options) -> str | None:
    """Why the quantized file is a mismatch, if it is."""
    if measured.failure:
        return f"in {measured.runtime}, the model fails where the float one answers: {measured.failure}"
    for each in measured.outputs:
        if each.largest is not None and options.atol is not None and each.largest <= options.atol:
            continue
        if options.rtol is None and not each.follows_input:
            return f"in {measured.runtime}, output '{each.name}' no longer follows its input. {_advice(options)}"
        if _is_too_far(each, options) and not measured.has_random_ids:
            return f"in {measured.runtime}, output {each}, more than {_limit(options):.0%}. {_advice(options)}"
    return None


def doubts(measured: Quantization, options: Options) -> list[str]:
    """Random ids are no text, and a model may be far more sensitive on them than on what it was trained for."""
    far = [each for each in measured.outputs if measured.has_random_ids and _is_too_far(each, options)]
    return [f"On random ids, {each}. That says little: give real ones with --verify_inputs." for each in far]


def _limit(options: Options) -> float:
    return _MAX_ERROR if options.rtol is None else options.rtol


def _is_too_far(output: OutputError, options: Options) -> bool:
    """One wrong token changes all that a decoder gives after it, so sequences get twice the room."""
    keeps_its_classes = output.best_class is not None and output.best_class >= _LEAST_AGREEMENT
    return output.error > _limit(options) * (1 + output.is_decoded) and not (keeps_its_classes and options.rtol is None)


def _advice(options: Options) -> str:
    if options.stated_ranges:
        return "Try --quantize=int8 with --calibration_inputs, or a wider --rtol"
    wider = {Mode.INT8: "int16x8", Mode.INT4: "dynamic_range", Mode.DYNAMIC_RANGE: "float16"}.get(options.quantize)  # type: ignore[arg-type]
    others = [f"--quantize={wider}"] * bool(wider) + ["other --calibration_inputs"] * bool(options.calibration_inputs)
    return f"Try {', '.join([*others, '--keep_float'])}, or a wider --rtol"


def has_ids(feed: Feed) -> bool:
    return any(array.dtype.kind in "iO" and array.ndim for array in feed.arrays.values())


def over_input_ranges(file: Path, key: str, shapes: dict[str, tuple[int, ...]]) -> tuple[Feed, ...]:
    """Feeds whose numbers fill the range of each integer input."""
    rng, inputs = np.random.default_rng(0), flatbuffer.read(file).inputs

    def drawn(name: str) -> np.ndarray:
        if not (grid := inputs[name].grid):
            return rng.random(shapes[name]).astype(inputs[name].dtype)
        return grid.decode(rng.integers(np.iinfo(grid.dtype).min, np.iinfo(grid.dtype).max + 1, shapes[name]))

    return tuple(Feed(key, {name: drawn(name) for name in inputs}) for _ in range(_DRAWS))


def in_floats(path: Path, runner: Runner, stream: Stream | None) -> Runner:
    """The file with float inputs and outputs, and whole sequences."""
    return replace(runner, load=partial(_load_in_floats, path, runner.load, stream))


def _load_in_floats(path: Path, load: Callable[[], Call], stream: Stream | None) -> Call:
    """States stay integers between the calls, so that a wrong scale shows."""
    program, call = flatbuffer.read(path), load()
    if stream:
        call = Streamed(call, stream, {name: program.inputs[name].zeros() for name in stream.states})
    inputs, outputs = ({name: each.grid for name, each in side.items()} for side in (program.inputs, program.outputs))

    def run(feed: Feed) -> dict[str, Any]:
        arrays = {name: grid.encode(x) if (grid := inputs.get(name)) else x for name, x in feed.arrays.items()}
        answers = call(replace(feed, arrays=arrays)).items()
        return {name: grid.decode(y) if (grid := outputs.get(name)) else np.array(y) for name, y in answers}

    return run


def errors_of(
    got: Sequence[Answer], wanted: Sequence[Answer], decoded: Collection[str] = (), skipped: Collection[str] = ()
) -> Errors:
    """`decoded` are the outputs that follow from a loop's choices. Floats behind a changed choice are left out."""
    pairs = defaultdict(list)
    for new, old in zip(got, wanted, strict=True):
        if isinstance(old, Rejection):
            continue
        if isinstance(new, Rejection):
            return (), new.cause
        choices = [name for name in old if name in decoded and not is_inexact(old[name])]
        has_turned = not all(np.array_equal(new[name], old[name]) for name in choices)
        for name in old:
            if name not in skipped and not (has_turned and name in decoded and name not in choices):
                pairs[name].append((new[name], old[name]))
    return tuple(_error(name, found, name in decoded) for name, found in pairs.items()), None


def _error(name: str, pairs: list[Pair], is_decoded: bool) -> OutputError:
    if not is_inexact(pairs[0][1]):
        agreeing, total, _ = agreement(pairs, is_decoded)
        new, old = (len({str(each.tolist()) for each in side}) for side in zip(*pairs))
        return OutputError(name, 1 - agreeing / total if total else 0.0, None, new > 1 or old < 3, None, is_decoded)
    # A loop that stops on a threshold may give a result of another length, and that counts as all wrong.
    pairs = [(got if got.shape == wanted.shape else np.zeros_like(wanted), wanted) for got, wanted in pairs]
    mask = _MASK_OVER_SCALE * scale_of(np.concatenate([wanted for _, wanted in pairs], axis=None))
    plain = [
        tuple(np.where(np.abs(wanted) <= mask, each, 0).astype(complex) for each in (got, wanted))
        for got, wanted in pairs
    ]
    errors = np.nan_to_num(np.abs(np.concatenate([got - wanted for got, wanted in plain], axis=None)), nan=math.inf)
    spread = _spread([wanted for _, wanted in plain])
    error = min(math.sqrt(np.mean(np.square(errors))) / spread, 1e6) if errors.size else 0.0
    largest = min(float(errors.max(initial=0)), float(np.finfo(np.float32).max))
    best_class = _best_class(name, pairs)
    follows = error < _UNRELATED or _spread([got for got, _ in plain], 0) > spread / 2
    return OutputError(name, error, largest, follows and error < 2 * _UNRELATED, best_class, False)


def _spread(arrays: list[np.ndarray], default: float | None = None) -> float:
    """The deviation of each entry from its mean over the examples. Where no two have one shape, over the rows."""
    size = math.sqrt(np.mean(np.square(np.abs(np.concatenate([*arrays, [0]], axis=None)))))
    examples = [row for each in arrays for row in (each if each.ndim > 1 else [each]) if row.size]
    for samples in (
        examples,
        [row for each in examples for row in each.reshape(-1, each.shape[-1] if each.ndim else 1)],
    ):
        groups = defaultdict(list)
        for each in samples:
            groups[each.shape].append(each)
        squares = sum(np.square(np.abs(group - np.mean(group, 0))).sum() for group in groups.values())
        if count := sum((len(group) - 1) * group[0].size for group in groups.values()):
            if (spread := math.sqrt(squares / count)) > 1e-6 * size or default is not None:
                return spread
            break
    return size or 1.0


def _best_class(name: str, pairs: list[Pair]) -> float | None:
    """For scores: probabilities, or an output that is called so."""
    rows = [(got, wanted) for got, wanted in pairs if wanted.ndim > 1 and wanted.size and wanted.shape[-1] > 1]
    if not rows or not (_SCORES.search(name) or all(np.allclose(y.sum(-1), 1, atol=1e-3) for _, y in rows)):
        return None
    got, wanted = (np.concatenate([each.argmax(-1) for each in side], axis=None) for side in zip(*rows))
    return float(np.mean(got == wanted)) if len(np.unique(wanted)) > 1 else None
