"""Measures what fp16 does to a verified file on the GPU. It is what an app gets, unless it asks for fp32."""

from __future__ import annotations

import math
from dataclasses import replace
from pathlib import Path

import numpy as np

from tfrewrite.ir.feed import Feed
from tfrewrite.lite import flatbuffer
from tfrewrite.lite.quantize.calibration import Calibrator
from tfrewrite.report.findings import Verification
from tfrewrite.runtimes import litert_runner
from tfrewrite.runtimes.runner import Answer, Rejection, Runner, answers_of
from tfrewrite.support.isolation import jobs
from tfrewrite.verification.adapter import Adapter

_NOTABLE_ERROR = 0.05
_LARGEST_HALF = 65504


def measured(verification: Verification, file: Path, half: Runner, adapter: Adapter, seconds: float) -> Verification:
    """With the error for one input, and a warning if that is large."""
    if not (feed := next(iter(verification.examples), None)):
        return verification
    try:
        runners = (adapter.runner(each) for each in (litert_runner.runner(file), half))
        error = _error(*(answers_of(each, [[feed]], seconds)[0][0] for each in runners))
        (culprit,) = jobs.collect(_overflowing, file, feed, seconds=seconds) if error > _NOTABLE_ERROR else [None]
    except (jobs.ChildFailed, RuntimeError) as failure:
        return replace(verification, warnings=(*verification.warnings, f"The error in fp16 is unknown: it {failure}."))
    why = f" '{culprit}' is beyond the range of fp16." if culprit else ""
    warning = f"In fp16 the GPU gives other answers.{why} Let the app ask for fp32 (enforce_f32)."
    warnings = (*verification.warnings, *[warning] * (error > _NOTABLE_ERROR))
    return replace(verification, fp16_error=min(error, 1.0), warnings=warnings)


def _error(wanted: Answer, got: Answer) -> float:
    if isinstance(wanted, Rejection) or isinstance(got, Rejection):
        return math.inf
    errors = [0.0]
    for name, array in wanted.items():
        if got[name].shape != array.shape:
            return math.inf
        old, new = (each[np.isfinite(array)].astype(float) for each in (array, got[name]))
        errors.append(np.nan_to_num(np.abs(new - old), nan=math.inf).max(initial=0) / (np.abs(old).max(initial=0) or 1))
    return float(max(errors))


def _overflowing(file: Path, feed: Feed) -> str | None:
    """The first tensor that a run on the CPU fills with numbers too large for fp16."""
    calibrator = Calibrator(program := flatbuffer.read(file))
    inputs = program.inputs.items()
    calibrator(Feed("", {n: feed.arrays[n].astype(x.dtype) if n in feed.arrays else x.zeros() for n, x in inputs}))
    spreads = calibrator.spreads()
    tensors = (each for op in program.ops() for each in op.tensors if each in spreads)
    return next((x.name for x in tensors if max(-spreads[x].low, spreads[x].high) > _LARGEST_HALF), None)
