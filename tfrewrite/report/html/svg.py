"""Draws each level of a folded graph as SVG. The page shows one level at a time."""

from __future__ import annotations

import itertools
import statistics
from collections import Counter, defaultdict
from collections.abc import Mapping
from xml.etree.ElementTree import Element

from tfrewrite.report.findings import Outline
from tfrewrite.report.html.elements import add, shortened
from tfrewrite.report.html.levels import Item, fold

Marks = Mapping[int, Mapping[str, str]]
"""For a node, each kind of mark that it has, with the id of the card that explains it."""
MARKS = {"blocker": "blocked", "cut": "cut", "repair": "repaired"}

_WIDTH, _HEIGHT, _GAP, _PER_ROW, _LETTERS = 172, 40, 22, 4, 23


def draw(parent: Element, outline: Outline, marks: Marks) -> None:
    numbers = itertools.count(1)
    pending = [([(fold(outline), "level0")], list(outline.edges))]
    while pending:
        trail, edges = pending.pop()
        group, level = trail[-1]
        holder = {node: item for item in group.items for node in item.nodes}
        links, inner = set(), defaultdict(list)
        for source, reader in edges:
            if source in holder and holder.get(reader) is holder[source]:
                inner[holder[source]].append((source, reader))
            elif source in holder and reader in holder:
                links.add((holder[source], holder[reader]))
        levels = {item: f"level{next(numbers)}" for item in group.items if item.items}
        pending += [([*trail, pair], inner[pair[0]]) for pair in levels.items()]
        section = add(parent, "div", kind="level" if len(trail) > 1 else "level shown", id=level)
        path = add(section, "nav")
        for each, target in trail:
            add(path, "button", shortened(each.label, 40), data_level=target)
        _draw_level(section, group.items, links, levels, outline, marks)


def _draw_level(
    parent: Element,
    items: list[Item],
    links: set[tuple[Item, Item]],
    levels: dict[Item, str],
    outline: Outline,
    marks: Marks,
) -> None:
    at, order = _positions(items, links), {item: place for place, item in enumerate(items)}
    width, height = _PER_ROW * (_WIDTH + _GAP), max((y for _, y in at.values()), default=0) + _HEIGHT + _GAP
    svg = add(add(parent, "div", kind="canvas"), "svg", viewBox=f"0 0 {width} {height}", width=width)
    for source, reader in sorted(links, key=lambda link: (order[link[0]], order[link[1]])):
        (x0, y0), (x1, y1) = at[source], at[reader]
        x0, x1, y0 = x0 + _WIDTH // 2, x1 + _WIDTH // 2, y0 + _HEIGHT
        bow = _WIDTH * 3 // 4 if abs(y1 - y0) > _GAP and abs(x1 - x0) < _WIDTH // 2 else 0  # around what is between
        add(svg, "path", d=f"M{x0} {y0}C{x0 + bow} {y0 + _GAP} {x1 + bow} {y1 - _GAP} {x1} {y1}")
    for item in items:
        counts = Counter(kind for node in item.nodes for kind in marks.get(node, ()))
        kinds = [kind for kind in MARKS if kind in counts]
        own = marks.get(item.nodes[0], {}) if item.kind else {}
        targets = {"data_level": levels[item]} if item.items else {}
        targets |= {"data_card": next(own[kind] for kind in MARKS if kind in own)} if own else {}
        classes = " ".join(["group" if item.items else "port" if item.kind.islower() else "node", *kinds[:1]])
        box = add(svg, "g", "", classes, transform="translate({} {})".format(*at[item]), **targets)
        if targets:
            box.set("tabindex", "0")
        add(box, "title", item.label if item.items else outline.origins[item.nodes[0]].name or item.label)
        add(box, "rect", width=_WIDTH, height=_HEIGHT, rx=6)
        said = [
            item.kind.removeprefix("Stateless") if item.items else item.kind,
            f"{len(item.nodes):,} ops" * bool(item.items),
        ]
        said += [f"{counts[kind]} {MARKS[kind]}" if item.items else "cut here" * (kind == "cut") for kind in kinds[:1]]
        add(box, "text", shortened(item.label, _LETTERS), x=_WIDTH // 2, y=17)
        add(box, "text", shortened(", ".join(filter(None, said)), 31), "minor", x=_WIDTH // 2, y=32)


def _positions(items: list[Item], links: set[tuple[Item, Item]]) -> dict[Item, tuple[int, int]]:
    """Rows from top to bottom. Two groups may feed each other, so only links from an earlier item count."""
    order = {item: place for place, item in enumerate(items)}
    sources, readers = defaultdict(list), defaultdict(list)
    for source, reader in links:
        if order[source] < order[reader]:
            sources[reader].append(source)
            readers[source].append(reader)
    rank: dict[Item, int] = {}
    for item in items:
        rank[item] = max((rank[each] + 1 for each in sources[item]), default=0)
    for item in items:
        if not sources[item] and item.kind != "input":  # stands right above its first reader
            rank[item] = min((rank[each] - 1 for each in readers[item]), default=0)
    at: dict[Item, tuple[int, int]] = {}
    y = _GAP // 2
    for number in sorted(set(rank.values())):
        layer = [item for item in items if rank[item] == number]
        layer.sort(key=lambda item: statistics.fmean([at[each][0] for each in sources[item]] or [0]))
        for start in range(0, len(layer), _PER_ROW):
            row = layer[start : start + _PER_ROW]
            left = (_PER_ROW - len(row)) * (_WIDTH + _GAP) // 2 + _GAP // 2
            at |= {item: (left + place * (_WIDTH + _GAP), y) for place, item in enumerate(row)}
            y += _HEIGHT + _GAP
    return at
