"""Folds a graph by scope and loop, until no level shows more than a reader can take in."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass, field

from tfrewrite.report.findings import Outline

_MAX_ITEMS = 40
_OPEN_UP_TO = 18
_HOLDERS = ("While", "StatelessWhile", "If", "StatelessIf", "Case", "StatelessCase")


@dataclass(eq=False)
class Item:
    """One node, or a group of items."""

    label: str
    nodes: list[int]
    kind: str = ""
    """The op of a node, a loop or a branch."""
    items: list[Item] = field(default_factory=list)


def fold(outline: Outline) -> Item:
    nodes = list(range(len(outline.ops)))
    return _tidied(Item("model", nodes, items=_items(outline, nodes, 0)))


def _items(outline: Outline, nodes: list[int], depth: int) -> list[Item]:
    by_scope: dict[str, list[int]] = defaultdict(list)
    for node in nodes:
        by_scope[outline.places[node][depth]].append(node)
    found = []
    for scope, members in by_scope.items():
        own = [node for node in members if len(outline.places[node]) == depth + 1]
        inner = [node for node in members if len(outline.places[node]) > depth + 1]
        holder = next((node for node in own if outline.ops[node] in _HOLDERS and inner), None)
        found += [Item(scope, [node], outline.ops[node]) for node in own if node != holder]
        items = _items(outline, inner, depth + 1)
        if holder is not None:
            found.append(Item(scope, [holder, *inner], outline.ops[holder], items))
        elif len(items) == 1:
            found += _lifted(Item(scope, inner, items=items))
        elif items:
            found.append(Item(scope, inner, items=items))
    return found


def _lifted(group: Item) -> list[Item]:
    return [Item(f"{group.label}/{each.label}", each.nodes, each.kind, each.items) for each in group.items]


def _tidied(group: Item) -> Item:
    """Small scopes are opened where there is room, and a level that is too full is cut into stretches."""
    items = group.items
    while scopes := [each for each in items if each.items and not each.kind]:
        smallest = min(scopes, key=lambda each: len(each.items))
        if len(items) - 1 + len(smallest.items) > _OPEN_UP_TO:
            break
        items = [each for each in items if each is not smallest] + _lifted(smallest)
    items = sorted(items, key=lambda each: max(each.nodes))
    if len(items) > _MAX_ITEMS:
        size = max(_OPEN_UP_TO, math.ceil(len(items) / _OPEN_UP_TO))
        items = [_stretch(items[start : start + size]) for start in range(0, len(items), size)]
    return Item(group.label, group.nodes, group.kind, [_tidied(each) if each.items else each for each in items])


def _stretch(items: list[Item]) -> Item:
    label = f"{items[0].label} to {items[-1].label}"
    return Item(label, [node for each in items for node in each.nodes], items=items) if len(items) > 1 else items[0]
