"""Holds one form of the result against the reference."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np

from tfrewrite.runtimes.runner import Answer, Rejection, Runner, answers_of
from tfrewrite.support.config.options import Options
from tfrewrite.support.isolation import jobs
from tfrewrite.verification import randomness
from tfrewrite.verification.comparison import Difference, Tolerance, is_inexact, unlike, usual_scale
from tfrewrite.verification.reference import Reference

_FRESH_STARTS, _FEW = 3, 3
_REPEATS = 24
_NOISE = 1e-5
"""An output that never exceeds this, and moves as much when the input is nudged, is only rounding."""

Key = tuple[str, str]
"""A signature and one of its outputs."""


@dataclass(frozen=True)
class Compared:
    run: int
    output: str | None
    """None if the whole run failed."""
    difference: Difference
    is_fresh: bool = False
    """Whether the run was the first on a newly loaded model."""
    is_at_loading: bool = False


@dataclass
class Judgement:
    compared: list[Compared] = field(default_factory=list)
    faults: list[Compared] = field(default_factory=list)
    """The worst first."""
    doubt: str | None = None
    has_finished: bool = True
    warnings: list[str] = field(default_factory=list)
    random: set[Key] = field(default_factory=set)
    noise: set[Key] = field(default_factory=set)


def judge(runner: Runner, reference: Reference, options: Options) -> Judgement:
    return _Judge(runner, reference, options).run()


def second_opinion(runner: Runner, reference: Reference, options: Options) -> Judgement:
    """On the first few inputs. A wrong answer is a fault, and a failure is a warning, since the app would see it."""
    few = reference.only(lambda feed: not feed.is_marginal, _FEW)
    found = judge(runner, few, options) if few.feeds else Judgement(has_finished=False)
    if failure := found.doubt or next((each.difference.fault for each in found.faults if not each.output), None):
        warning = f"The file does not run in {runner.runtime}, so the app must use the Interpreter: {failure}."
        return Judgement(has_finished=False, warnings=[warning])
    runs = [next(n for n, each in enumerate(reference.feeds) if each is feed) for feed in few.feeds]
    compared, faults = ([replace(e, run=runs[e.run]) for e in side] for side in (found.compared, found.faults))
    return Judgement(compared, faults, has_finished=found.has_finished)


class _Judge:
    def __init__(self, runner: Runner, reference: Reference, options: Options) -> None:
        self._runner, self._reference, self._feeds = runner, reference, reference.feeds
        self._tolerance = Tolerance(options)
        self._judgement = Judgement()
        self._wanted: dict[Key, list[np.ndarray]] = defaultdict(list)
        for feed, answer in zip(self._feeds, reference.answers):
            for name, array in answer.items():
                self._wanted[feed.signature, name].append(array)
        usual = [(f.signature, answer) for f, answer in zip(self._feeds, reference.answers) if not f.is_extreme]
        self._scales = {key: usual_scale([a[key[1]] for s, a in usual if s == key[0]]) for key in self._wanted}
        self._pool, self._varies = cache(self._all_samples), cache(self._varies_in_any_run)

    def run(self) -> Judgement:
        judgement, fresh = self._judgement, self._fresh_starts()
        sessions = [self._feeds, *([self._feeds[run]] for run in fresh)]
        try:
            answers, *alone = answers_of(self._runner, sessions, self._reference.seconds)
        except jobs.ChildFailed as failure:
            return Judgement(doubt=f"the result in {self._runner.runtime} {failure}", has_finished=False)
        answered = self._without_allowed_failures(answers)
        for run, answer in answered.items():
            judgement.compared += self._compare(run, answer)
        for run, (answer,) in zip(fresh, alone):
            judgement.compared += (replace(each, is_fresh=True) for each in self._compare(run, answer))
        faults = [each for each in judgement.compared if each.difference.fault]
        faults += self._repeated_numbers()
        faults.sort(
            key=lambda each: (each.output is not None, self._feeds[each.run].is_generated, -each.difference.excess)
        )
        judgement.faults = faults if not faults or faults[0].output is None else self._without_amplified(faults)
        return judgement

    def _key(self, compared: Compared) -> Key:
        return self._feeds[compared.run].signature, compared.output or ""

    def _fresh_starts(self) -> list[int]:
        """An interpreter sizes its buffers on the first call, so the smallest and largest inputs come first once."""
        if self._runner.is_tensorflow or self._runner.is_second or self._reference.character.has_state:
            return []
        runs = [run for run, feed in enumerate(self._feeds) if not feed.is_marginal and not feed.is_extreme]
        runs = [run for run in runs if self._feeds[run] is not self._feeds[0]]
        runs.sort(key=lambda run: sum(array.size for array in self._feeds[run].arrays.values()))
        return sorted(
            {runs[index] for index in np.linspace(0, len(runs) - 1, _FRESH_STARTS, dtype=int)} if runs else ()
        )

    def _without_allowed_failures(self, answers: list[Answer]) -> dict[int, Answer]:
        """The result may fail on a picture that is too small, and on an empty batch, which no guard covers."""
        kept = {}
        for run, answer in enumerate(answers):
            is_refusal = isinstance(answer, Rejection) and not answer.is_at_loading
            if not (is_refusal and self._reference.is_below_limit(self._feeds[run])):
                kept[run] = answer
            elif self._reference.character.has_state:
                break
        return kept

    def _compare(self, run: int, answer: Answer) -> Iterator[Compared]:
        if isinstance(answer, Rejection):
            fails = "does not load" if answer.is_at_loading else "fails where the original answers"
            yield Compared(run, None, unlike(f"{fails} ({answer.cause})"), is_at_loading=answer.is_at_loading)
            return
        for name in sorted(self._reference.answers[run]):
            yield Compared(
                run, name, self._difference(run, name, answer[name]) if name in answer else unlike("is missing")
            )

    def _difference(self, run: int, name: str, got: np.ndarray) -> Difference:
        feed, wanted = self._feeds[run], self._reference.answers[run][name]
        key = (feed.signature, name)
        if not got.size and not wanted.size and self._reference.is_below_limit(self._feeds[run]):
            return Difference()
        if feed.is_extreme and key in self._reference.character.ranked_outputs and wanted.any():
            return Difference()  # which of several scores of 1.0 wins is a matter of the last bit
        if self._is_random(run, name):
            self._judgement.random.add(key)
            return randomness.compare_to_samples(got, self._samples(run, key), self._pool(key))
        return self._tolerance.compare(got, wanted, self._scales[key], takes_any_for_nan=feed.is_generated)

    def _samples(self, run: int, key: Key) -> list[np.ndarray]:
        if self._feeds[run].signature != key[0]:
            return []
        answers: list[Answer] = [self._reference.answers[run], *(series[run] for series in self._reference.redrawn)]
        return [answer[key[1]] for answer in answers if not isinstance(answer, Rejection)]

    def _all_samples(self, key: Key) -> list[np.ndarray]:
        return [np.concatenate([each.ravel() for run in range(len(self._feeds)) for each in self._samples(run, key)])]

    def _varies_in_any_run(self, key: Key) -> bool:
        return any(randomness.varies(self._samples(run, key)) for run in range(len(self._feeds)))

    def _is_random(self, run: int, name: str) -> bool:
        """Dropout that an input turns off is not. A draw that nearly always gives one id is."""
        key, character = (self._feeds[run].signature, name), self._reference.character
        if key not in character.random_outputs:
            return False
        is_float = is_inexact(self._reference.answers[run][name])
        return character.has_state or (randomness.varies(self._samples(run, key)) if is_float else self._varies(key))

    def _repeated_numbers(self) -> Iterator[Compared]:
        """The random outputs that never change from call to call, though the original's mostly do."""
        for key in () if self._runner.is_tensorflow or self._runner.is_second else sorted(self._judgement.random):
            runs = [run for run, feed in enumerate(self._feeds) if feed.signature == key[0] and not feed.is_marginal]
            if not runs or not randomness.is_lively(self._samples(runs[0], key)):
                continue
            # LiteRT starts a seeded generator again on a resize, so another input comes between.
            session = [self._feeds[run] for run in runs[:2]] * _REPEATS
            try:
                (answers,) = answers_of(self._runner, [session], self._reference.seconds)
            except jobs.ChildFailed:
                continue
            got = [each[key[1]] for each in answers[:: len(runs[:2])] if not isinstance(each, Rejection)]
            if len(got) == _REPEATS and not randomness.varies(got):
                yield Compared(runs[0], key[1], unlike("repeats its random numbers on each call, unlike the original"))

    def _without_amplified(self, faults: list[Compared]) -> list[Compared]:
        """The faults that the original's own sensitivity to rounding does not explain."""
        nudged = self._reference.nudged({each.run for each in faults})
        random = self._judgement.random
        own = [each for each in faults if self._key(each) in random or not self._is_amplified(each, nudged[each.run])]
        faults = [each for each in faults if not self._feeds[each.run].is_extreme]  # many a model is not for those
        for key in () if own else dict.fromkeys(map(self._key, faults)):
            unsteady = [each for each in faults if self._key(each) == key]
            first, runs = unsteady[0], len({each.run for each in unsteady})
            if max(each.difference.excess for each in unsteady) < _NOISE and self._scales[key] < _NOISE:
                self._judgement.noise.add(key)
            elif 2 * runs >= len(self._wanted[key]):
                self._judgement.doubt = (
                    f"in {self._runner.runtime}, output '{key[1]}' {first.difference.fault} on "
                    f"{self._feeds[first.run]}, but the original amplifies rounding errors as much. "
                    f"{what_would_settle(unsteady, True)}"
                )
            else:
                self._judgement.warnings.append(
                    f"'{key[1]}' was not compared in {runs} of {len(self._wanted[key])} runs, such as "
                    f"{self._feeds[first.run]}: there the original amplifies rounding errors beyond the tolerance."
                )
        return own

    def _is_amplified(self, fault: Compared, nudged: list[Answer]) -> bool:
        name = fault.output or ""
        wanted, strict = self._reference.answers[fault.run][name], Tolerance(Options(rtol=0, atol=0))
        moves = (strict.compare(each[name], wanted, 0, True) for each in nudged if not isinstance(each, Rejection))
        return any(move.fault and move.excess >= fault.difference.excess / 4 for move in moves)


def what_would_settle(faults: list[Compared], are_inputs_generated: bool) -> str:
    needed = max(each.difference.excess for each in faults)
    advice = ["If real inputs are unlike these, give --verify_inputs and --nogenerate_inputs"] * are_inputs_generated
    if math.isfinite(needed):
        advice.append(f"It would pass with --atol={needed * 1.06:.2g}")
    return ". ".join(advice)
