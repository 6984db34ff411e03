"""Tries generated inputs on the original until it accepts some. Runs in a child process."""

from __future__ import annotations

import hashlib
import itertools
import pickle
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from tfrewrite.runtimes.running import Answer, Feed, Rejection, Runner, start
from tfrewrite.verifying.feeds import FLOAT_STYLES, ROUNDS, Generator, Recipe

_FIRST_ATTEMPTS, _LATER_ATTEMPTS = 200, 40


def find_feeds(original: Runner, generators: list[Generator]) -> Iterator[tuple[Feed, Answer] | Rejection]:
    """For each signature and round, a feed that the model accepts with its answer, or else its first objection."""
    run = start(original)
    for generator in generators:
        good: list[Recipe] = []
        for round_ in range(len(ROUNDS)):
            attempts = _LATER_ATTEMPTS if good or round_ > 1 else _FIRST_ATTEMPTS
            found = _search(run, generator, round_, good, attempts)
            yield found
            if isinstance(found, Rejection) and found.is_at_loading:
                return


def _search(
    run: Callable[[Feed], Answer], generator: Generator, round_: int, good: list[Recipe], attempts: int
) -> tuple[Feed, Answer] | Rejection:
    rejections, seen = [], set()
    recipes = generator.recipes(round_)
    for recipe in itertools.islice(itertools.chain([next(recipes)], list(good), recipes), attempts):
        feed = generator.make(round_, recipe)
        if feed is None or (digest := hashlib.sha256(pickle.dumps(feed.arrays)).digest()) in seen:
            continue
        seen.add(digest)
        if isinstance(answer := run(feed), Rejection):
            if answer.is_at_loading:
                return answer
            rejections.append(answer)
            continue
        good += [recipe] * (recipe not in good)
        # NaN hides differences, and empty outputs have none, so values that avoid them are better.
        for style in FLOAT_STYLES[1:] if not _is_telling(answer) else ():
            other = generator.make(round_, replace(recipe, floats=style))
            if other and _is_telling(better := run(other)):
                return other, better
        return feed, answer
    return next(iter(rejections), Rejection("the inputs would be too large"))


def _is_telling(answer: Answer) -> bool:
    if isinstance(answer, Rejection):
        return False
    return all(array.size and (array.dtype.kind not in "fc" or np.isfinite(array).all()) for array in answer.values())
