"""Writes the pages that are made from the code. Run it after changing a rule: python docs/generate.py"""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

from tfrewrite.passes import litert
from tfrewrite.passes.repairs import rules
from tfrewrite.passes.rule import ANY_OP

_INTRODUCTION = """\
# Rules

`docs/generate.py` writes this page from the rules. [Repairs](repairs.md) explains the error bounds, and how to add a
rule. An empty **When** means always."""


def pages() -> dict[str, str]:
    return {"rules.md": "\n".join(_rules_page()) + "\n"}


def _rules_page() -> Iterator[str]:
    yield _INTRODUCTION
    for title, topics in (("Builtin forms", rules.TOPICS), ("Workarounds for the converter and LiteRT", litert.TOPICS)):
        yield from ("", f"## {title}")
        for topic in topics:
            yield from _section(topic)


def _section(topic: ModuleType) -> Iterator[str]:
    title = topic.__name__.rpartition(".")[2].replace("_", " ").capitalize()
    yield from ("", f"### {title}", "", inspect.getdoc(topic) or "", "")
    yield from ("| Ops | When | What is done | Error |", "|---|---|---|---|")
    for rule in topic.RULES:
        ops, error = (
            " ".join("Any" if op == ANY_OP else f"`{op}`" for op in rule.ops),
            f"{rule.error:g}".replace("e-0", "e-"),
        )
        yield f"| {' | '.join(cell.replace('|', '&#124;') for cell in (ops, rule.when, rule.action, error))} |"


if __name__ == "__main__":
    for name, text in pages().items():
        (Path(__file__).parent / name).write_text(text, "utf-8")
