"""Derives the sizes that a graph needs from its objections, which name the size found and the size wanted."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator

from tfrewrite.ir.analysis.input_shapes import MAX_FREE_ELEMENTS
from tfrewrite.runtimes.runner import Rejection
from tfrewrite.verification.feeds import Generator, Plan

_NUMBER = re.compile(r"(?<![\w/:.-])\d+(?![\w/])")
_AXIS = re.compile(r"(?:dim|dimension|axis):? \d+", re.IGNORECASE)
_MAX_NUMBERS, _MAX_GROUPS = 8, 16


def obstacle(rejection: Rejection) -> object:
    """What stays the same while only the sizes change. A new one shows that the run got further."""
    return rejection.node, _NUMBER.sub("", rejection.cause), *_AXIS.findall(rejection.cause)


def resized_for(rejection: Rejection, plan: Plan, generator: Generator) -> Iterator[Plan]:
    """Plans that may meet the objection, the likeliest first."""
    yield from _with_shapes_matched(rejection.cause, plan, generator)
    numbers = map(int, _NUMBER.findall(_AXIS.sub("", rejection.cause)))
    sizes = list(dict.fromkeys(number for number in numbers if 0 < number <= MAX_FREE_ELEMENTS))[:_MAX_NUMBERS]
    pairs = list(itertools.permutations(sizes, 2))
    ways = (
        lambda size: (wanted for found, wanted in pairs if found == size),
        lambda size: (size * wanted // found for found, wanted in pairs if not size * wanted % found),
        lambda size: (size * wanted for wanted in sizes),
        lambda size: (size + wanted - found for found, wanted in pairs),
    )
    groups = generator.groups(plan)[:_MAX_GROUPS]
    for way in ways:
        for group in groups:
            yield from (plan.resized(dict.fromkeys(group, size)) for size in way(plan.size(group[0])) if size > 0)


def _with_shapes_matched(cause: str, plan: Plan, generator: Generator) -> Iterator[Plan]:
    """For "[2,3,4] vs. [2,8,9]", all dimensions at once."""
    shapes = [tuple(map(int, text.split(","))) for text in re.findall(r"\[(\d+(?:, ?\d+)*)\]", cause)]
    for found, wanted in itertools.permutations(shapes[:3], 2):
        changes = {old: new for old, new in zip(reversed(found), reversed(wanted)) if old != new and new}
        yield plan.resized({slot: changes.get(plan.size(slot), plan.size(slot)) for slot in generator.slots(plan)})
