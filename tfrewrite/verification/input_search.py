"""Tries generated inputs on the original, and keeps those that it accepts and that reach something new.

It runs in a child process. Every choice is seeded, and the most telling inputs get the budget first.
"""

from __future__ import annotations

import hashlib
import itertools
import math
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from tfrewrite.ir.analysis.input_shapes import MAX_FREE_ELEMENTS
from tfrewrite.ir.analysis.size_solver import Cost, Slot
from tfrewrite.ir.feed import Feed
from tfrewrite.runtimes.runner import Answer, Rejection, Runner, start
from tfrewrite.verification import coverage, objections, variations
from tfrewrite.verification.budget import MAX_TENSOR_BYTES, Budget, fits_in_memory
from tfrewrite.verification.comparison import is_inexact
from tfrewrite.verification.feeds import FLOAT_STYLES, ROUNDS, SMALLEST_ROUND, Generator, Plan

_FIRST_ATTEMPTS, _LATER_ATTEMPTS, _RESIZINGS = 200, 30, 150
_ANSWERS_TO_CHOOSE_FROM = 12
_MAX_EDGES, _MAX_EMPTY, _MAX_GROUPS = 10, 3, 12
_FOR_SIZES, _FOR_VALUES, _FOR_PATHS = 0.6, 1.0, 3.0
"""The share of the budget that may be spent when each kind of input is done. A path that is missed weighs the most."""
_OVER_BUDGET = Rejection("it would take too long")
_OVER_MEMORY = Rejection(f"a tensor would take over {MAX_TENSOR_BYTES >> 20} MiB")
_MIN_AIMED, _MAX_AIMED = 8, 80
_CHEAP = 0.05
"""The seconds below which other values are tried at the usual size, and not at the smallest."""
_MAX_AIMED_WORK = 2e10
"""Bytes of weights times steps, which is roughly what the aimed runs cost."""


@dataclass(frozen=True)
class Search:
    runner: Runner
    """The original, or its copy with a tally."""
    generators: list[Generator]
    given: list[Feed]
    goals: list[coverage.Goal | None]
    thresholds: tuple[float, ...]
    budget: Budget
    has_selections: bool
    trace: Path
    """Always holds a mark of the feed that is running, for whoever finds this process dead."""
    deadly: frozenset[str] = frozenset()


@dataclass
class Found:
    answers: dict[Feed, Answer] = field(default_factory=dict)
    """For the generated feeds that were kept."""
    reached: set[int] = field(default_factory=set)
    objections: dict[str, Rejection] = field(default_factory=dict)
    """The first for each signature."""


@dataclass(frozen=True)
class _Trial:
    plan: Plan
    feed: Feed
    answer: dict[str, np.ndarray]
    reached: frozenset[int]
    steps: int

    @property
    def worth(self) -> int:
        """NaN hides differences, and outputs that are empty or zero show few."""
        sound = [each for each in self.answer.values() if each.size and not (is_inexact(each) and _has_nan(each))]
        return 2 * len(sound) + sum(each.dtype == object or bool(each.any()) for each in sound)


def _has_nan(array: np.ndarray) -> bool:
    finite = np.isfinite(array)
    return bool(np.isnan(array).any() or not finite.any())


def _digest(feed: Feed) -> str:
    digest = hashlib.sha256()
    for name, array in feed.arrays.items():
        digest.update(ascii((name, array.shape)).encode())
        digest.update(ascii(array.tolist()).encode() if array.dtype == object else array.ravel().view(np.uint8).data)
    return digest.hexdigest()


def find_feeds(search: Search) -> Found:
    searcher = _Searcher(search)
    for feed in search.given if search.goals else ():
        searcher.found.reached |= searcher.measure(feed)[1]
    for generator in search.generators:
        searcher.explore(generator)
    return searcher.found


class _Searcher:
    def __init__(self, search: Search) -> None:
        self._search, self._run, self.found = search, start(search.runner), Found()
        self._tried: dict[str, _Trial | Rejection] = {}
        self._kept: list[_Trial] = []
        self._generator: Generator
        self._budget, self._share = search.budget, math.inf

    def measure(self, feed: Feed) -> tuple[Answer, frozenset[int], int]:
        if not self._search.goals:
            return self._run(feed), frozenset(), 0
        self._run(Feed(coverage.RESET, {}))
        answer, tally = self._run(feed), self._run(Feed(coverage.READ, {}))
        if isinstance(answer, Rejection) or isinstance(tally, Rejection):
            return answer, frozenset(), 0
        return answer, frozenset(np.flatnonzero(tally["reached"]).tolist()), int(tally["steps"])

    def explore(self, generator: Generator) -> None:
        self._generator, self._tried, self._kept, accepted = generator, {}, [], list[_Trial]()
        self._budget = replace(self._search.budget)
        for round_ in range(len(ROUNDS)):
            if trial := self._for_round(round_, accepted):
                accepted.append(trial)
        if not accepted:
            return
        best = max(trial.worth for trial in accepted)
        for trial in accepted:
            self._keep(trial, is_marginal=trial.worth < best and not all(each.size for each in trial.answer.values()))
        # Sizes that differ from each other tell the axes apart.
        base = max(accepted, key=lambda trial: (trial.worth, trial.plan.round in (0, 2)))
        cheap = min(
            accepted, key=lambda trial: (-trial.worth, max(self._seconds(trial.plan), _CHEAP), trial is not base)
        )
        self._share = math.inf  # the likeliest kind of real data is tried at any price
        for trial in self._sound(variations.usual_data(cheap.plan, generator), cheap):
            self._share = _FOR_VALUES
            self._keep(trial)
        self._share = _FOR_VALUES
        emptying = variations.emptying_values(cheap.plan, generator) if self._search.has_selections else ()
        edges = list(itertools.islice(variations.edge_values(cheap.plan, generator), 2 * _MAX_EDGES))
        for trial in (*self._sound(emptying, cheap), *itertools.islice(self._sound(edges, cheap), _MAX_EDGES)):
            self._keep(trial)
        self._share = _FOR_PATHS if self._search.goals else _FOR_VALUES
        work = (1 + base.steps) * self._budget.weight_bytes
        attempts = int(min(max(_MAX_AIMED_WORK / max(work, 1), _MIN_AIMED), _MAX_AIMED))
        self._aim_at_branches(base, edges, attempts)
        for group in generator.groups(base.plan)[: attempts // 2]:
            self._aim_at_loops(base, group)
        emptied = (base.plan.resized(dict.fromkeys(group, 0)) for group in generator.groups(base.plan)[:_MAX_GROUPS])
        for trial in itertools.islice(self._accepted(emptied), _MAX_EMPTY):
            self._keep(trial)
        # A loop inside a branch needs other lengths of the input that got there.
        paths = {self._branches_of(trial): trial for trial in reversed(self._kept) if not trial.feed.is_marginal}
        paths.pop(self._branches_of(base), None)
        for trial in list(paths.values())[: attempts // _MIN_AIMED]:
            for group in generator.groups(trial.plan)[:_MAX_GROUPS]:
                self._aim_at_loops(trial, group)
        if attempts > _MIN_AIMED:
            self._aim_at_third_chunk(max(self._kept, key=lambda trial: trial.steps))

    def _seconds(self, plan: Plan) -> float:
        return self._budget.seconds_for(self._generator.solver.cost(plan.shapes))

    def _branches_of(self, trial: _Trial) -> frozenset[int]:
        return frozenset(index for index in trial.reached if (goal := self._search.goals[index]) and goal.is_branch)

    def _for_round(self, round_: int, accepted: list[_Trial]) -> _Trial | None:
        """The first that says as much as any did, or else the best of several."""
        # The smallest input is worth a run at any price. Until one is accepted, so are small ones of any round.
        self._share = math.inf if round_ == SMALLEST_ROUND else _FOR_SIZES if accepted else _FOR_PATHS
        plans = self._generator.plans(round_)
        if not self._budget.allows(
            self._generator.solver.cost(next(self._generator.plans(round_)).shapes), self._share
        ):
            return None
        proven = [self._generator.in_round(trial.plan, round_) for trial in accepted]
        usual = list(itertools.chain([next(plans)], proven, itertools.islice(plans, _LATER_ATTEMPTS)))
        derived = self._derived(proven[:1] or usual[:1], _RESIZINGS // (3 if accepted else 1))
        rest = itertools.islice(plans, 0 if accepted or round_ > 1 else _FIRST_ATTEMPTS)
        trials = itertools.chain(self._accepted(usual), derived, self._accepted(rest))
        wanted, best = max((trial.worth for trial in accepted), default=None), None
        for trial in itertools.islice(self._with_other_floats(trials), _ANSWERS_TO_CHOOSE_FROM):
            best = trial if best is None or trial.worth > best.worth else best
            self._share = min(self._share, _FOR_SIZES)
            if best.worth >= (3 * len(best.answer) if wanted is None else wanted):
                break
        return best

    def _with_other_floats(self, trials: Iterable[_Trial]) -> Iterator[_Trial]:
        for trial in trials:
            yield trial
            if any(is_inexact(each) and each.size and _has_nan(each) for each in trial.answer.values()):
                yield from self._accepted(replace(trial.plan, floats=style) for style in FLOAT_STYLES[1:])

    def _derived(self, starts: list[Plan], attempts: int) -> Iterator[_Trial]:
        """Follows the objections, depth first, as long as each is a new one."""
        stack, seen = [iter(starts)], set[object]()
        while stack and (attempts := attempts - 1):
            if (plan := next(stack[-1], None)) is None:
                stack.pop()
            elif isinstance(outcome := self._try(plan), _Trial):
                yield outcome
                return
            elif outcome not in (_OVER_BUDGET, _OVER_MEMORY) and objections.obstacle(outcome) not in seen:
                seen.add(objections.obstacle(outcome))
                stack.append(objections.resized_for(outcome, plan, self._generator))

    def _aim_at_branches(self, base: _Trial, edges: list[Plan], attempts: int) -> None:
        """Also at the loops whose length depends on values."""
        plans = list(variations.aimed_values(base.plan, self._generator, self._search.thresholds))
        mixes = itertools.chain(self._behind_other_branches(base, edges), variations.mixed([base.plan, *edges, *plans]))
        aimed = itertools.chain(
            itertools.takewhile(lambda _: self._missing(), plans),
            itertools.takewhile(lambda _: any(goal.is_branch for goal in self._missing()), mixes),
        )
        for trial in self._sound(itertools.islice(aimed, attempts), base):
            self._keep_if_new(trial)

    def _behind_other_branches(self, base: _Trial, edges: list[Plan]) -> Iterator[Plan]:
        seen = {self._branches_of(base)}
        for trial in self._kept:  # it grows meanwhile
            if self._branches_of(trial) not in seen:
                seen.add(self._branches_of(trial))
                yield from (variations.combined(trial.plan, edge) for edge in edges)

    def _aim_at_loops(self, base: _Trial, group: list[Slot]) -> None:
        """Any axis may be the one that a loop runs over, and strides before the loop may shorten it."""
        shortened = [base.plan.resized(dict.fromkeys(group, size)) for size in (1, 0) if self._missing()]
        for trial in self._sound(shortened, base):
            self._keep_if_new(trial)
        size, steps = max(coverage.LONG_LOOP + 5, 2 * base.plan.size(group[0])), base.steps
        while any(not goal.is_branch for goal in self._missing()):
            longer = self._stretched(base, group, size)
            if longer is None or self._keep_if_new(longer) or not steps < longer.steps < coverage.LONG_LOOP * 4:
                return
            size, steps = size * 4, longer.steps

    def _aim_at_third_chunk(self, longest: _Trial) -> None:
        """A state that the second chunk hands on shows only in the third, and a chunk may have 64 steps."""
        group = max(self._generator.groups(longest.plan), key=lambda each: longest.plan.size(each[0]), default=None)
        if group and longest.steps >= coverage.LONG_LOOP and longest.plan.size(group[0]) >= coverage.LONG_LOOP:
            longer = self._stretched(longest, group, 2 * longest.plan.size(group[0]) + 1)
            if longer and longer.steps > longest.steps:
                self._keep(longer)

    def _stretched(self, base: _Trial, group: list[Slot], size: int) -> _Trial | None:
        plan = base.plan.resized(dict.fromkeys(group, size))
        plan = replace(plan, shapes=self._generator.solver.fitted(plan.shapes, group))
        is_small = sum(map(math.prod, plan.shapes.values())) <= MAX_FREE_ELEMENTS
        return next(self._sound([plan] * is_small, base), None)

    def _missing(self) -> list[coverage.Goal]:
        return [goal for index, goal in enumerate(self._search.goals) if goal and index not in self.found.reached]

    def _keep_if_new(self, trial: _Trial) -> bool:
        if is_new := any(self._search.goals[index] for index in trial.reached - self.found.reached):
            self._keep(trial)
        return is_new

    def _keep(self, trial: _Trial, is_marginal: bool = False) -> None:
        feed = trial.feed.stored_in(self._search.trace.parent)
        self.found.answers[replace(feed, is_marginal=True) if is_marginal else feed] = trial.answer
        self.found.reached |= trial.reached
        self._kept.append(trial)

    def _sound(self, plans: Iterable[Plan], base: _Trial) -> Iterator[_Trial]:
        """Without those that only drive the model into NaN or overflow, where runtimes differ and no user goes."""

        def broken(trial: _Trial) -> set[str]:
            return {name for name, each in trial.answer.items() if is_inexact(each) and not np.isfinite(each).all()}

        return (trial for trial in self._accepted(plans) if broken(trial) <= broken(base))

    def _accepted(self, plans: Iterable[Plan]) -> Iterator[_Trial]:
        return (outcome for outcome in map(self._try, plans) if isinstance(outcome, _Trial))

    def _try(self, plan: Plan) -> _Trial | Rejection:
        if not fits_in_memory(cost := self._generator.solver.cost(plan.shapes)):
            return self._rejected(_OVER_MEMORY)
        if not self._budget.allows(cost, self._share):
            return _OVER_BUDGET
        if (feed := self._generator.make(plan)) is None:
            return self._rejected(Rejection("the inputs would be too large"))
        digest = _digest(feed)
        if digest not in self._tried:
            started = time.monotonic()
            self._tried[digest] = outcome = self._run_once(plan, feed, digest)
            self._budget.spend(cost if isinstance(outcome, _Trial) else Cost(0, 0, 0), time.monotonic() - started)
        return self._tried[digest]

    def _run_once(self, plan: Plan, feed: Feed, digest: str) -> _Trial | Rejection:
        # A kernel that crashes on a size of 0 or 1 will do so whatever else changes.
        tiny = [(slot, plan.size(slot)) for slot in self._generator.slots(plan) if plan.size(slot) < 2]
        if (mark := ascii(tiny) if tiny else digest) in self._search.deadly:
            return self._rejected(Rejection("it crashes"))
        self._search.trace.write_text(mark)
        answer, reached, steps = self.measure(feed)
        return self._rejected(answer) if isinstance(answer, Rejection) else _Trial(plan, feed, answer, reached, steps)

    def _rejected(self, rejection: Rejection) -> Rejection:
        self.found.objections.setdefault(self._generator.key, rejection)
        return rejection
