"""The inputs of a verification, with the original's answers. None of this depends on the result."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from tfrewrite.frontend.exporter import export_model, finish
from tfrewrite.ir.analysis.sizes import Limit
from tfrewrite.ir.analysis.variables import Checkpoint
from tfrewrite.ir.feed import Feed
from tfrewrite.ir.model import Model, SavedModel
from tfrewrite.ir.module import Module, Signature
from tfrewrite.runtimes import safety
from tfrewrite.runtimes.model_files import custom_op_defs, write_files
from tfrewrite.runtimes.plain_graph import as_plain
from tfrewrite.runtimes.runner import Answer, Rejection, Runner, answers_of
from tfrewrite.runtimes.tensorflow_runner import tensorflow_runner
from tfrewrite.support.config.options import Options
from tfrewrite.support.diagnostics import Error
from tfrewrite.support.isolation import jobs
from tfrewrite.verification import coverage, original, text
from tfrewrite.verification.budget import Budget
from tfrewrite.verification.feeds import Generator
from tfrewrite.verification.input_search import Found, Search, find_feeds
from tfrewrite.verification.original import Character

_NUDGE_ULPS = (4, 8, 12, 16, 24, 32)
_REDRAWS = 24
_MAX_CRASHES = 8
_UNMEASURED = coverage.Goal("unknown, since the copy of the model that keeps the tally does not run", False)

Outputs = dict[str, np.ndarray]
Limits = dict[str, dict[str, Limit]]


class Undecided(Exception):
    """The verification cannot finish, or cannot tell."""


@dataclass(frozen=True)
class Reference:
    runner: Runner
    character: Character
    feeds: list[Feed]
    answers: list[Outputs]
    unreached: tuple[coverage.Goal, ...]
    reached: int
    warnings: tuple[str, ...]
    seconds: float
    limits: Limits
    """For each signature and input."""

    @cached_property
    def redrawn(self) -> list[list[Answer]]:
        """More series of answers to the same feeds, for an original that is random."""
        return self._again([self.feeds] * (2 if self.character.has_state else _REDRAWS))

    def only(self, is_kept: Callable[[Feed], bool], most: int | None = None) -> Reference:
        """With some of the feeds. Where calls change a state, those before the first that is left out."""
        pairs = zip(self.feeds, self.answers)
        choose: Any = itertools.takewhile if self.character.has_state else filter
        kept = list(choose(lambda pair: is_kept(pair[0]), pairs))[:most]
        if len(kept) == len(self.feeds):
            return self
        return replace(self, feeds=[feed for feed, _ in kept], answers=[answer for _, answer in kept])

    def is_below_limit(self, feed: Feed) -> bool:
        """Whether it is an empty batch, or a picture that is too small."""
        return any(
            size < least
            for name, limit in self.limits.get(feed.signature, {}).items()
            if name in feed.arrays
            for size, least in zip(feed.arrays[name].shape, limit.shape)
        )

    def nudged(self, runs: Collection[int]) -> dict[int, list[Answer]]:
        """The answers to these feeds, each moved several times by as much as a few roundings would move it."""
        chosen = range(max(runs) + 1) if self.character.has_state else sorted(runs)
        series = self._again([[_nudged(self.feeds[run], ulps) for run in chosen] for ulps in _NUDGE_ULPS])
        return dict(zip(chosen, map(list, zip(*series))))

    def _again(self, series: list[list[Feed]]) -> list[list[Answer]]:
        if self.character.has_state:
            return [_run(self.runner, feeds, self.seconds) for feeds in series]
        answers = iter(_run(self.runner, [*itertools.chain(*series)], self.seconds))
        return [[next(answers) for _ in feeds] for feeds in series]


@dataclass(frozen=True)
class Original:
    """The user's model, and the ways to run it."""

    source: Model
    module: Module
    """`source` as the import flags bind it."""
    opened: Module
    """The same with the ops inside JAX's modules. It is only looked at, to choose inputs."""
    with_functional_control_flow: Callable[[], Module]
    """Makes another such module, in which TF1's frames are raised."""
    options: Options
    scratch: Path

    def in_tensorflow(self, model: Model, as_served: bool = False) -> Runner:
        """`as_served` loads a SavedModel as a server does, without the slow revival of its Python objects."""
        if not self.options.allow_unsafe_ops and (objection := safety.objection(model, runs_signatures=True)):
            raise Undecided(objection)
        custom_ops = custom_op_defs(model, self.module.graph)
        files = write_files(as_plain(model), self.scratch, custom_ops, as_graph_def=True)
        return tensorflow_runner(replace(files, has_objects=False) if as_served else files)

    def reference(self, signatures: dict[str, Signature], given: list[Feed], limits: Limits) -> Reference:
        """`signatures` and `limits` are the result's, whose shapes may be narrower. Raises Undecided."""
        generators, character = self._generators(signatures, given), self.character
        goals, guided = self._guided_search(generators, given) if character.has_choices else ([], None)
        for runner in self._witnesses(character):
            found = guided or (self._search(runner, generators, given, []) if generators else Found())
            feeds = _in_order([*given, *found.answers])
            known = {} if guided or character.has_state else dict(found.answers)
            if character.has_state:
                answers = _run(runner, feeds, self.options.time_limit)
            else:
                unknown = [feed for feed in dict.fromkeys(feeds) if feed not in known]
                known.update(zip(unknown, _run(runner, unknown, self.options.time_limit)))
                answers = [known[feed] for feed in feeds]
            rejections = [each for each in (*answers, *found.objections.values()) if isinstance(each, Rejection)]
            if not any(each.is_at_loading for each in rejections):
                break
        else:
            raise Undecided(f"TensorFlow cannot load the original: {rejections[0].cause}")
        accepted = [feed for feed, answer in zip(feeds, answers) if not isinstance(answer, Rejection)]
        self._require_each_signature(accepted, given, rejections)
        warnings = (*_left_out(feeds, answers), *_with_one_size(generators, accepted))
        if character.has_state and accepted != feeds:  # a run that failed may have changed the state
            answers = _run(runner, accepted, self.options.time_limit)
        outputs = [answer for answer in answers if not isinstance(answer, Rejection)]
        if len(outputs) != len(accepted):
            raise Undecided("the original rejects an input that it had accepted. Give real ones with --verify_inputs")
        hit = {goal for index, goal in enumerate(goals) if goal and index in found.reached}
        unreached = tuple(dict.fromkeys(goal for goal in goals if goal and goal not in hit))
        seconds = self.options.time_limit
        return Reference(runner, character, accepted, outputs, unreached, len(hit), warnings, seconds, limits)

    @cached_property
    def character(self) -> Character:
        return original.character(self.opened)

    def _generators(self, signatures: dict[str, Signature], given: list[Feed]) -> list[Generator]:
        """Where nothing can be generated for a signature, its real inputs decide alone."""
        has_real = {feed.signature for feed in given}
        keys = [key for key in self.module.signatures if self.options.generate_inputs or key not in has_real]
        words = text.vocabulary(self.source, self.module, self.options.time_limit) if keys else ()
        generators = [original.generator(self.opened, key, signatures[key], words) for key in keys]
        obstacles = {each.key: each.obstacle() for each in generators}
        if obstacle := next((each for key, each in obstacles.items() if each and key not in has_real), None):
            raise Undecided(obstacle)
        return [each for each in generators if not obstacles[each.key]]

    def may_be_served(self, model: Model) -> bool:
        """Whether the model answers alike without its Python objects. Seeded draws and state advance otherwise."""
        is_plain = not self.character.random_op and not self.character.has_state
        return is_plain and bool(model.saved_model)

    def _witnesses(self, character: Character) -> Iterator[Runner]:
        """The user's own graph is the better witness. TensorFlow may refuse it for a part that the flags cut off."""
        if own := original.untouched(self.source, self.module):
            if own.saved_model and self.may_be_served(own) and self._is_restored(own.saved_model):
                yield self.in_tensorflow(own, as_served=True)
            yield self.in_tensorflow(own)
        yield self.in_tensorflow(export_model(self.module, self.source))

    def _is_restored(self, saved: SavedModel) -> bool:
        """Whether the saver alone restores every variable, as it does not for Keras 3 with `tf.saved_model.save`."""
        checkpoint, nodes = Checkpoint(saved), self.module.graph.ordered(self.module.roots())
        return all(checkpoint.restores(node.name) for node in nodes if node.op == "VarHandleOp")

    def _guided_search(
        self, generators: list[Generator], given: list[Feed]
    ) -> tuple[list[coverage.Goal | None], Found | None]:
        """No inputs if the copy with the tally does not run. The original itself is then searched."""
        try:
            module = self.with_functional_control_flow()
        except Error:
            return [_UNMEASURED], None
        thresholds = original.thresholds(module)
        if not any(goals := coverage.instrument(module)):
            return [], None
        finish(module)
        runner = self.in_tensorflow(export_model(module, self.source))
        found = self._search(runner, generators, given, goals, thresholds)
        is_usable = {feed.signature for feed in (*found.answers, *given)} >= {each.key for each in generators}
        return (goals, found) if is_usable and found.reached else ([_UNMEASURED], None)

    def _search(
        self,
        runner: Runner,
        generators: list[Generator],
        given: list[Feed],
        goals: list[coverage.Goal | None],
        thresholds: tuple[float, ...] = (),
    ) -> Found:
        trace = self.scratch / "running"
        budget = Budget(original.weight_bytes(self.module), len(list(self.module.walk())), self.options.time_limit)
        search = Search(runner, generators, given, goals, thresholds, budget, self.character.has_selections, trace)
        while True:
            trace.write_text("")
            try:
                found: Found = jobs.call(find_feeds, search, seconds=self.options.time_limit)
                return found
            except jobs.ChildFailed as failure:
                if failure.is_crash and trace.read_text() and len(search.deadly) < _MAX_CRASHES:
                    search = replace(search, deadly=search.deadly | {trace.read_text()})
                elif (goals and failure.is_crash) or {each.key for each in generators} <= {f.signature for f in given}:
                    return Found()
                else:
                    raise Undecided(f"the original {failure}. Give real inputs with --verify_inputs") from None

    def _require_each_signature(self, accepted: list[Feed], given: list[Feed], rejections: list[Rejection]) -> None:
        for key in self.module.signatures:
            if not any(feed.signature == key for feed in accepted):
                advice = "" if any(feed.signature == key for feed in given) else ". Give real ones with --verify_inputs"
                cause = rejections[0].cause if rejections else "the time ran out"
                raise Undecided(f"the original rejects every input tried for '{key}': {cause}{advice}")


def _run(runner: Runner, feeds: list[Feed], seconds: float) -> list[Answer]:
    try:
        return answers_of(runner, [feeds], seconds)[0]
    except jobs.ChildFailed as failure:
        raise Undecided(f"the original {failure}") from None


def _in_order(feeds: list[Feed]) -> list[Feed]:
    """Marginal feeds may fail, so they come late. Each first call is made again, so that leaked state shows."""
    firsts = {feed.signature: feed for feed in reversed(feeds) if not feed.is_marginal}
    return [*sorted(feeds, key=lambda feed: feed.is_marginal), *reversed(firsts.values())]


def _left_out(feeds: list[Feed], answers: Sequence[Answer]) -> Iterator[str]:
    for feed, answer in dict(zip(feeds, answers)).items():
        if isinstance(answer, Rejection) and not feed.is_generated:
            yield f"The original rejects {feed}, so it was left out: {answer.cause}."


def _with_one_size(generators: list[Generator], feeds: list[Feed]) -> Iterator[str]:
    for generator in generators:
        own = [feed for feed in feeds if feed.signature == generator.key]
        sizes = {str(feed) for feed in own}
        if generator.has_several_sizes and len(sizes) == 1 and own[0].is_generated:
            yield f"The original accepted only one size of input, {min(sizes)}. Add --verify_inputs."


def _nudged(feed: Feed, ulps: int) -> Feed:
    rng = np.random.default_rng(ulps)

    def nudge(array: np.ndarray) -> np.ndarray:
        is_whole = array.dtype.kind not in "fc" or ((array == np.round(array)).all() and not feed.is_extreme)
        if is_whole:  # ids and counts must stay so
            return array
        step = ulps * max(float(np.finfo(array.dtype).eps), float(np.finfo(np.float32).eps))
        return np.asarray(array * (1 + step * rng.choice([-1, 1], array.shape))).astype(array.dtype)

    return replace(feed, arrays={name: nudge(array) for name, array in feed.arrays.items()})
