"""The report for a pull request or a CI job's summary."""

from __future__ import annotations

import html
import re
from collections.abc import Iterator, Sequence

from tfrewrite.report.findings import Findings
from tfrewrite.report.text import (
    NOT_VERIFIED,
    device_lines,
    interface_lines,
    place,
    printable,
    rewritten_text,
    summary,
    verification_text,
    written_lines,
)


def render_markdown(reports: Sequence[Findings], verbose: bool = False) -> str:
    rows = [(report.path, report.target, report.status) for report in reports]
    lines = _table(("Model", "Target", "Status"), rows)
    for report in reports:
        lines += ["", f"### {_text(report.path)}"]
        for block in _blocks(report, verbose):
            lines += ["", *block]
    return "\n".join(lines)


def _blocks(report: Findings, verbose: bool) -> Iterator[list[str]]:
    yield [_text(summary(report))]
    if report.message and report.message not in summary(report):
        yield [_text(f"{report.status}: {report.message}")]
    rows, first_with = [], dict[str, str]()
    for op, blockers in report.blockers_by_op.items():
        for each in blockers[: None if verbose else 1]:
            hint = f"as for {first_with[each.hint]}" if each.hint and each.hint in first_with else each.hint
            first_with.setdefault(each.hint, op)
            title, operands = op + " (allowed)" * (op in report.allowed), ", ".join(map(str, each.operands))
            rows.append((title, str(len(blockers)), place(each.origin), operands, each.reason, hint))
    if rows:
        yield _table(("Op", "Count", "Node", "Operands", "Reason", "What to do"), rows)
    if report.repairs:
        yield _table(("Repaired op", "Node", "How"), [(r.op, r.origin.name, r.action) for r in report.repairs])
    notes = [*device_lines(report.device), *(f"warning: {warning}" for warning in report.warnings)]
    if report.verification and report.verification.runtimes:
        notes.insert(0, verification_text(report.verification))
        notes[1:1] = (f"not reached: {text}" for text in report.verification.unreached)
    elif report.ok:
        notes.insert(0, NOT_VERIFIED)
    if report.rewritten:
        notes.insert(0, rewritten_text(report.rewritten))
    notes = [*interface_lines(report, verbose), *notes, *written_lines(report)]
    if notes:
        yield [f"- {_text(note)}" for note in notes]


def _table(header: tuple[str, ...], rows: Sequence[tuple[str, ...]]) -> list[str]:
    return [f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *(map(_text, row) for row in rows))]


def _text(text: str) -> str:
    """No name or path becomes a link, a mention, a tag, emphasis or another cell. An _ inside a word is harmless."""
    escaped = re.sub(r"[\\`*\[\]|~#$]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.", r"\\\g<0>", printable(text))
    return html.escape(escaped, quote=False).replace("@", "@&#8203;")
