"""The report for people."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from tfrewrite.support.config.grammar import format_shape

if TYPE_CHECKING:
    from tfrewrite.report.findings import Report

_COLOURS = {"ok": "32", "incomplete": "33"}
_MAX_OPERANDS = 4
_MAX_REPAIRS = 8


def render_text(reports: Sequence[Report], verbose: bool = False, colour: bool = False) -> str:
    lines = []
    for report in reports:
        first, *rest = map(printable, [headline(report), *details(report, verbose)])
        lines += [f"\x1b[1;{_COLOURS.get(report.status, '31')}m{first}\x1b[0m" if colour else first, *rest]
    if len(reports) > 1:
        counts = Counter(report.status for report in reports)
        lines.append(f"{len(reports)} models: " + ", ".join(f"{n} {status}" for status, n in sorted(counts.items())))
    return "\n".join(lines)


def printable(text: str) -> str:
    """Names come from the model, and must not move a terminal's cursor or start a line of their own."""
    return re.sub("[\0-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]", lambda c: ascii(c.group())[1:-1], text)


def headline(report: Report) -> str:
    return f"{report.path}: {summary(report)}"


def summary(report: Report) -> str:
    failing = [entry for entry in report.unsupported if not entry["allowed"]]
    if failing:
        total = sum(entry["count"] for entry in failing)
        subject = "1 operation is" if total == 1 else f"{total} operations are"
        return f"{subject} unsupported for {report.target}: {_counts(failing)}"
    return f"ok for {report.target}" if report.ok else f"{report.status}: {report.message}"


def details(report: Report, verbose: bool) -> Iterator[str]:
    failing = [entry for entry in report.unsupported if not entry["allowed"]]
    if failing and report.message:
        yield f"  {report.status}: {report.message}"
    by_hint: dict[str, dict[str, list[dict[str, Any]]]] = defaultdict(lambda: defaultdict(list))
    for entry in failing:
        by_hint[entry["hint"]][entry["reason"]].append(entry)
    for hint, by_reason in by_hint.items():
        for reason, entries in by_reason.items():
            for entry in entries:
                yield from (
                    f"  {_example(entry['op'], node, verbose)}" for node in entry["nodes"][: None if verbose else 1]
                )
            yield f"    why: {reason}"
        if hint:
            yield f"    try: {hint}"
    if allowed := [entry for entry in report.unsupported if entry["allowed"]]:
        yield f"  allowed: {_counts(allowed)}"
    if report.rewritten:
        yield "  rewritten: " + "; ".join(f"{op} ({count})" for op, count in report.rewritten.items())
    yield from _repairs(report.repairs, verbose)
    if report.verification and report.verification["runtimes"]:
        yield f"  {verification_text(report.verification)}"


def verification_text(verification: dict[str, Any]) -> str:
    word = "verified" if verification["status"] == "ok" else "compared"
    text = f"{word}: {verification['runs']} runs in {', '.join(verification['runtimes'])}"
    text += f"; largest error {verification['max_abs_error']:.2g}"
    if (worst := verification["worst"]) and verification["max_abs_error"] and verification["status"] != "mismatch":
        inputs = ", ".join(f"{name} {format_shape(shape)}" for name, shape in worst["inputs"].items())
        text += f", in '{worst['output']}' for {inputs or 'no input'} ({worst['source']})"
    return text


def place(node: dict[str, Any]) -> str:
    return " > ".join([*node["calls"], node["name"]])


def _counts(entries: list[dict[str, Any]]) -> str:
    return "; ".join(f"{entry['op']} (count: {entry['count']})" for entry in entries)


def _example(op: str, node: dict[str, Any], verbose: bool) -> str:
    types = node["types"]
    if not verbose and len(types) > _MAX_OPERANDS:
        types = [*types[: _MAX_OPERANDS - 1], f"{len(types) - _MAX_OPERANDS + 1} more"]
    function = f" (in {node['function']})" if verbose and node["function"] else ""
    return f"{op}({', '.join(types)}) at {place(node)}{function}"


def _repairs(repairs: list[dict[str, Any]], verbose: bool) -> Iterator[str]:
    by_kind = defaultdict(list)
    for repair in repairs:
        by_kind[repair["op"], repair["action"]].append(repair["name"])
    lines = []
    for (op, action), names in sorted(by_kind.items()):
        shown = ", ".join(names) if verbose or len(names) == 1 else f"{names[0]} and {len(names) - 1} more"
        lines.append(f"  repaired: {op} at {shown}: {action}")
    yield from lines if verbose else lines[:_MAX_REPAIRS]
    if not verbose and (others := sorted(by_kind)[_MAX_REPAIRS:]):
        yield f"  repaired too: {', '.join(dict.fromkeys(op for op, _ in others))}"
