"""Decides whether a result answers as the original does."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from tfrewrite.frontend.exporting import export_model
from tfrewrite.ir.model import Model
from tfrewrite.ir.module import Module, Signature
from tfrewrite.report.findings import Comparison, Verification
from tfrewrite.runtimes import safety
from tfrewrite.runtimes.model_files import custom_op_defs, write_files
from tfrewrite.runtimes.running import Answer, Feed, Rejection, Runner, run_all
from tfrewrite.runtimes.tensorflow_runner import tensorflow_runner
from tfrewrite.support import progress
from tfrewrite.support.config.options import Options
from tfrewrite.support.isolation import jobs
from tfrewrite.verifying import original
from tfrewrite.verifying.comparison import Difference, Tolerance, is_inexact, peak_of
from tfrewrite.verifying.searching import find_feeds

_NUDGE_ULPS = (4, 8, 12, 16, 24, 32)
_MAX_FLIPPED_SHARE = 0.1


class _Undecided(Exception):
    """The verification cannot finish, or cannot tell."""


@dataclass(frozen=True)
class _Fault:
    run: int
    output: str | None
    difference: Difference


class Verifier:
    """`module` is `source` as the import flags bind it, and `signatures` are the result's."""

    def __init__(
        self, source: Model, module: Module, signatures: dict[str, Signature], options: Options, scratch: Path
    ) -> None:
        self._source, self._module, self._signatures = source, module, signatures
        self._options, self._scratch = options, scratch
        self._outcome = Verification()
        self._feeds: list[Feed] = []
        self._wanted: list[Answer] = []
        self._has_state = original.has_state(module)
        self._reference: Runner

    def verify(self, result: Model, converted: list[Runner], given: list[Feed]) -> Verification:
        doubts = []
        try:
            if fault := self._interface_fault():
                return replace(self._outcome, status="mismatch", message=fault)
            progress.step("running the original")
            self._run_original(given)
            for subject in [self._in_tensorflow(result), *converted]:
                progress.step(f"running the result in {subject.runtime}")
                try:
                    if fault := self._hold_against(subject):
                        return replace(self._outcome, status="mismatch", message=fault)
                except _Undecided as doubt:
                    doubts.append(str(doubt))
            self._require_something_compared()
        except _Undecided as doubt:
            doubts.append(str(doubt))
        if doubts:
            return replace(self._outcome, status="incomplete", message=f"not verified: {doubts[0]}")
        return self._outcome

    def _interface_fault(self) -> str | None:
        for key, wanted in self._module.signatures.items():
            if key not in self._signatures:
                return f"the result has no signature '{key}'"
            for side in ("inputs", "outputs"):
                old, new = (sorted(getattr(each, side)) for each in (wanted, self._signatures[key]))
                if old != new:
                    return f"the {side} of '{key}' are {', '.join(new)}, not {', '.join(old)}"
        return None

    def _run(self, who: str, function: Callable[..., Any], *args: Any) -> list[Any]:
        try:
            return jobs.collect(function, *args, seconds=self._options.time_limit)
        except jobs.ChildFailed as failure:
            feeds = [each for each in args[-1][len(failure.values) :] if isinstance(each, Feed)]
            raise _Undecided(f"{who} {failure}" + (f" on {feeds[0]}" if feeds else "")) from None

    def _in_tensorflow(self, model: Model) -> Runner:
        if not self._options.allow_unsafe_ops and (objection := safety.objection(model, runs_signatures=True)):
            raise _Undecided(objection)
        custom_ops = custom_op_defs(model, self._module.graph)
        return tensorflow_runner(write_files(model, self._scratch, custom_ops, as_graph_def=True))

    def _references(self) -> Iterator[Model]:
        """The user's own graph is the better witness. TensorFlow may refuse it for a part that the flags cut off."""
        if own := original.untouched(self._source, self._module):
            yield own
        yield export_model(self._module, self._source)

    def _run_original(self, given: list[Feed]) -> None:
        for model in self._references():
            self._reference = self._in_tensorflow(model)
            feeds, known, rejections = self._choose_feeds(given)
            is_known = not feeds or (not self._has_state and not given)
            answers = [known[feed] for feed in feeds] if is_known else self._answers_of_original(feeds)
            rejections = [*(each for each in answers if isinstance(each, Rejection)), *rejections]
            if not any(each.is_at_loading for each in rejections):
                break
        else:
            raise _Undecided(f"TensorFlow cannot load the original: {rejections[0].cause}")
        self._feeds = [feed for feed, answer in zip(feeds, answers) if not isinstance(answer, Rejection)]
        for key in self._module.signatures:
            if not any(feed.signature == key for feed in self._feeds):
                advice = "" if any(feed.signature == key for feed in given) else ". Give real ones with --verify_inputs"
                raise _Undecided(f"the original rejects every input tried for '{key}': {rejections[0].cause}{advice}")
        for feed, answer in zip(feeds, answers):
            if isinstance(answer, Rejection) and feed.source != Feed.source:
                self._warn(f"The original rejects {feed}, so it was left out: {answer.cause}.")
        if len(self._feeds) < len(feeds):  # a run that failed may have changed the model's state
            answers = self._answers_of_original(self._feeds)
        self._wanted, self._outcome = answers, replace(self._outcome, runs=len(self._feeds))

    def _answers_of_original(self, feeds: list[Feed]) -> list[Answer]:
        return self._run("the original", run_all, self._reference, feeds)

    def _choose_feeds(self, given: list[Feed]) -> tuple[list[Feed], dict[Feed, Answer], list[Rejection]]:
        keys = [key for key in self._module.signatures if not any(feed.signature == key for feed in given)]
        generators = [original.generator(self._module, key, self._signatures[key]) for key in keys]
        if obstacle := next(filter(None, (each.obstacle() for each in generators)), None):
            raise _Undecided(obstacle)
        found = self._run("the original", find_feeds, self._reference, generators) if keys else []
        known = dict(each for each in found if not isinstance(each, Rejection))
        feeds = [*given, *known]
        for generator in generators:
            sizes = {str(feed) for feed in feeds if feed.signature == generator.key}
            if generator.is_dynamic and len(sizes) == 1:
                self._warn(f"The original accepted only one size of input, {min(sizes)}. Add --verify_inputs.")
        firsts = {feed.signature: feed for feed in reversed(feeds)}
        # Each first call is made again, so that state which leaks from call to call shows even with one input.
        return [*feeds, *reversed(firsts.values())], known, [each for each in found if isinstance(each, Rejection)]

    def _warn(self, text: str) -> None:
        self._outcome = replace(self._outcome, warnings=tuple(dict.fromkeys([*self._outcome.warnings, text])))

    def _hold_against(self, subject: Runner) -> str | None:
        """How the subject differs, if the difference is its own."""
        who = f"the result in {subject.runtime}"
        answers = self._run(who, run_all, subject, self._feeds)
        self._outcome = replace(self._outcome, runtimes=(*self._outcome.runtimes, subject.runtime))
        tolerance = Tolerance(self._options, subject.quantize)
        compared = list(self._compare(answers, tolerance))
        self._note_worst(compared, subject.runtime)
        faults = [each for each in compared if each.difference.fault]
        if subject.quantize:
            faults = self._without_flips(faults)
        if not faults:
            return None
        fault = self._own_fault(faults, subject)
        self._outcome = replace(self._outcome, worst=self._describe(fault, subject.runtime))
        output = f"output '{fault.output}' of " if fault.output else ""
        feed = self._feeds[fault.run]
        return (
            f"in {subject.runtime}, {output}'{feed.signature}' {fault.difference.fault}, in run {fault.run + 1}: {feed}"
        )

    def _compare(self, answers: list[Answer], tolerance: Tolerance) -> Iterator[_Fault]:
        peaks: dict[tuple[str, str], float] = defaultdict(float)
        runs = [(run, each) for run, each in enumerate(self._wanted) if not isinstance(each, Rejection)]
        for run, wanted in runs if tolerance.quantize else ():
            for name, array in wanted.items():
                peaks[self._feeds[run].signature, name] = max(peaks[self._feeds[run].signature, name], peak_of(array))
        for run, wanted in runs:
            if isinstance(answer := answers[run], Rejection):
                yield _Fault(
                    run, None, Difference(fault=f"fails where the original answers ({answer.cause})", excess=math.inf)
                )
                continue
            for name, array in sorted(wanted.items()):
                if name in answer:
                    yield _Fault(
                        run, name, tolerance.compare(answer[name], array, peaks[self._feeds[run].signature, name])
                    )
                else:
                    yield _Fault(run, name, Difference(fault="is missing", excess=math.inf))

    def _note_worst(self, compared: list[_Fault], runtime: str) -> None:
        worst = max(compared, key=lambda each: each.difference.error, default=None)
        if worst and (worst.difference.error > self._outcome.max_abs_error or not self._outcome.worst):
            self._outcome = replace(
                self._outcome, max_abs_error=worst.difference.error, worst=self._describe(worst, runtime)
            )

    def _describe(self, fault: _Fault, runtime: str) -> Comparison:
        feed = self._feeds[fault.run]
        shapes = {name: array.shape for name, array in feed.arrays.items()}
        return Comparison(runtime, feed.signature, fault.output, fault.run + 1, shapes, feed.source)

    def _without_flips(self, faults: list[_Fault]) -> list[_Fault]:
        """Quantization flips a close call, such as an argmax, now and then."""
        answers = [each for each in self._wanted if not isinstance(each, Rejection)]
        discrete = {name for each in answers for name, array in each.items() if not is_inexact(array)}
        flips = [each for each in faults if each.output in discrete and each.difference.wrong]
        flipped = sum(each.difference.wrong for each in flips)
        total = sum(array.size for each in answers for name, array in each.items() if name in discrete)
        if not flips or flipped > max(_MAX_FLIPPED_SHARE * total, 2 * (total > 2)):
            return faults
        self._warn(f"Quantization changed {flipped} of the {total} integer, bool or text values that were compared.")
        return [each for each in faults if each not in flips]

    def _own_fault(self, faults: list[_Fault], subject: Runner) -> _Fault:
        """The worst fault that the original's own unsteadiness does not explain."""
        faults = sorted(faults, key=lambda each: (each.output is not None, -each.difference.excess))
        if faults[0].output is None:
            return faults[0]
        random_op = original.random_op(self._module)
        deviations = self._deviations([self._feeds, *([_nudged(f, ulps) for f in self._feeds] for ulps in _NUDGE_ULPS)])
        unsteady = next(deviations)
        faults = [each for each in faults if (each.run, each.output) not in unsteady]
        if not faults or (random_op and subject.runtime != "TensorFlow"):  # no seed gives TensorFlow's numbers there
            raise _Undecided(f"the original is random ({random_op or 'two runs of it differ'})")
        first = faults[0]
        for moved in deviations:
            faults = [each for each in faults if not _is_explained(each.difference, moved.get((each.run, each.output)))]
            if not faults:
                raise _Undecided(
                    f"in {subject.runtime}, output '{first.output}' {first.difference.fault} on "
                    f"{self._feeds[first.run]}, but the original amplifies rounding errors as much. "
                    "Give --verify_inputs, or a wider --rtol or --atol"
                )
        return faults[0]

    def _deviations(self, series: list[list[Feed]]) -> Iterator[dict[tuple[int, str | None], Difference]]:
        """Where the original, run again on each series, strays from its first answers by a tenth of the tolerance."""
        strict = Tolerance(replace(self._options, rtol=1e-4, atol=1e-5))
        at_once = iter([] if self._has_state else self._answers_of_original([*itertools.chain(*series)]))
        for feeds in series:
            answers = self._answers_of_original(feeds) if self._has_state else [next(at_once) for _ in feeds]
            strayed = (each for each in self._compare(answers, strict) if each.difference.fault)
            yield {(each.run, each.output): each.difference for each in strayed}

    def _require_something_compared(self) -> None:
        arrays = [array for each in self._wanted if not isinstance(each, Rejection) for array in each.values()]
        if not any(array.size and not (is_inexact(array) and np.isnan(array).all()) for array in arrays):
            raise _Undecided("the original gave nothing but NaN or empty outputs. Give --verify_inputs")


def _is_explained(found: Difference, noise: Difference | None) -> bool:
    return noise is not None and noise.excess >= found.excess / 4


def _nudged(feed: Feed, ulps: int) -> Feed:
    """The feed, moved by as much as a few roundings would move it."""
    rng = np.random.default_rng(ulps)

    def nudge(array: np.ndarray) -> np.ndarray:
        if array.dtype.kind not in "fc" or (array == np.round(array)).all():  # ids and counts must stay whole
            return array
        step = ulps * max(float(np.finfo(array.dtype).eps), float(np.finfo(np.float32).eps))
        return np.asarray(array * (1 + step * rng.choice([-1, 1], array.shape))).astype(array.dtype)

    return replace(feed, arrays={name: nudge(array) for name, array in feed.arrays.items()})
