"""Puts the page together: a table for several models, and for one its graph, findings and errors."""

from __future__ import annotations

import base64
import hashlib
import math
import shlex
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from importlib import resources
from xml.etree.ElementTree import Element, tostring

from tfrewrite.report import text
from tfrewrite.report.findings import Findings
from tfrewrite.report.html import svg
from tfrewrite.report.html.elements import add, shortened
from tfrewrite.support.diagnostics import Origin

_MAX_PLACES = 6
_DECADES = range(-9, 2)
_Cards = dict[tuple[str, str | None], dict[str, str]]


def render_html(models: Sequence[Findings]) -> str:
    style, script = (resources.files(__package__).joinpath(name).read_text("ascii") for name in ("page.css", "page.js"))
    root = Element("html", lang="en")
    head, body = add(root, "head"), add(root, "body")
    add(head, "meta", charset="utf-8")
    policy = f"default-src 'none'; style-src {_digest(style)}; script-src {_digest(script)}"
    add(head, "meta", http_equiv="Content-Security-Policy", content=policy)
    add(head, "meta", name="viewport", content="width=device-width, initial-scale=1")
    add(head, "title", f"tfrewrite: {models[0].path if len(models) == 1 else f'{len(models)} models'}")
    add(head, "style").text = style
    if len(models) > 1:
        _table(body, models)
    for number, model in enumerate(models):
        _model(add(body, "article", id=f"model{number}"), model, f"card{number}-")
    add(body, "script").text = script
    return "<!doctype html>\n" + tostring(root, "us-ascii", "html").decode()


def _digest(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


def _table(parent: Element, models: Sequence[Findings]) -> None:
    add(parent, "h1", f"{len(models)} models, {sum(model.ok for model in models)} ok")
    table = add(parent, "table")
    header = add(table, "tr")
    for title in ("Model", "Status", "Findings"):
        add(header, "th", title)
    for number, model in enumerate(models):
        row = add(table, "tr")
        add(add(row, "td"), "a", model.path, href=f"#model{number}")
        add(add(row, "td"), "span", model.status, f"status {model.status}")
        add(row, "td", text.summary(model))


def _model(parent: Element, model: Findings, prefix: str) -> None:
    title = add(parent, "h1")
    add(title, "span", model.status, f"status {model.status}").tail = f" {text.printable(model.path)}"
    add(parent, "p", text.summary(model))
    lines = [model.message or ""] * bool(model.failing_by_op) + [*text.interface_lines(model, verbose=True)]
    lines += [*text.device_lines(model.device), *text.verification_lines(model, False), *text.written_lines(model)]
    facts = add(parent, "ul", kind="facts")
    for line in filter(None, [*lines, *(f"warning: {each}" for each in model.warnings)]):
        add(facts, "li", line.strip())
    columns = add(parent, "div", kind="columns")
    graph = add(columns, "section", kind="graph") if model.outline else None
    cards = _cards(add(columns, "aside"), model, prefix)
    if graph is not None and model.outline:
        legend = add(graph, "p", "Click a group to open it, or a marked op for its reason. ", "legend")
        for kind, word in svg.MARKS.items():
            add(legend, "span", word, kind)
        keys = enumerate((each.name, each.function) for each in model.outline.origins)
        svg.draw(graph, model.outline, {node: cards[key] for node, key in keys if key in cards})
    if model.verification and model.verification.errors:
        add(parent, "h2", "The largest absolute error of each output")
        _plot(parent, model.verification.errors)


def _cards(parent: Element, model: Findings, prefix: str) -> _Cards:
    """One for each kind of finding. Tells which of them speak of each node."""
    found: _Cards = defaultdict(dict)
    flags = model.remedy.flags if model.remedy else ()

    def card(kind: str, title: str, origins: Sequence[Origin], why: str, hint: str = "") -> None:
        box = add(parent, "div", kind=f"card {kind}", id=f"{prefix}{len(parent)}")
        add(box, "h3", title + f" ({len(origins)})" * (len(origins) > 1))
        add(box, "p", why)
        if hint:
            add(box, "p", f"Try: {hint.removesuffix(shlex.join(flags))}")
        if flags and hint.endswith(shlex.join(flags)):
            line = add(box, "p", kind="flags")
            add(line, "code", shlex.join(flags))
            add(line, "button", "Copy", data_copy="")
        more = [f"and {len(origins) - _MAX_PLACES} more"] * (len(origins) > _MAX_PLACES)
        for place in [*map(text.place, origins[:_MAX_PLACES]), *more]:
            add(box, "p", place, "place")
        for origin in origins:
            found[origin.name, origin.function][kind] = box.attrib["id"]

    blockers, repairs = defaultdict(list), defaultdict(list)
    for each in model.blockers:
        blockers[each.op, each.reason, "" if each.op in model.allowed else each.hint].append(each.origin)
    uses = Counter(hint for _, _, hint in blockers if hint)
    shared = [hint for hint, count in uses.items() if count > 1]
    if (remedy := model.remedy) and remedy.share:
        shown = min((hint for hint in uses if hint.endswith(shlex.join(flags))), key=len, default="")
        card("cut", "The proposed cut", (*remedy.starts, *remedy.ends), "It leaves every blocker outside.", shown)
        shared, uses[shown] = [hint for hint in shared if hint != shown], 0
    for hint in shared:
        served = ", ".join(dict.fromkeys(op for op, _, its in blockers if its == hint))
        card("remedy", "One remedy for several blockers", (), f"For {served}.", hint)
    for (op, reason, hint), origins in blockers.items():
        card("blocker", op + " (allowed)" * (op in model.allowed), origins, f"Why: {reason}", hint * (uses[hint] == 1))
    for repair in model.repairs:
        repairs[text.kind_of(repair)].append(repair)
    for alike in repairs.values():
        card("repair", alike[0].op, [each.origin for each in alike], f"Repaired: {alike[0].action}")
    if model.rewritten:
        add(parent, "p", text.rewritten_text(model.rewritten), "place")
    return found


def _plot(parent: Element, errors: Mapping[str, Mapping[str, float]]) -> None:
    """Bars on a logarithmic axis."""
    rows = [(f"{name}, in {runtime}", error) for name, each in errors.items() for runtime, error in each.items()]
    left, decade, height = 300, 46, 22 * len(rows)
    width = left + decade * len(_DECADES) + 40
    plot = add(parent, "svg", kind="plot", viewBox=f"0 0 {width} {height + 24}", width=width)
    for place, power in enumerate(_DECADES):
        add(plot, "path", d=f"M{left + place * decade} 0v{height}")
        add(plot, "text", f"1e{power}", "minor", x=left + place * decade, y=height + 16)
    for place, (label, error) in enumerate(rows):
        exponent = (
            math.log10(min(max(error, 10.0 ** _DECADES[0]), 10.0 ** _DECADES[-1])) if error >= 0 else _DECADES[-1]
        )
        length = round((exponent - _DECADES[0]) * decade) + 2
        add(plot, "text", shortened(label, 42), "label", x=left - 8, y=22 * place + 15)
        add(plot, "rect", x=left, y=22 * place + 4, width=length, height=14, rx=2)
        add(plot, "text", f"{error:.2g}", "value", x=left + length + 6, y=22 * place + 15)
