"""Writes the pages that are made from the code. Run it after changing a rule: python docs/generate.py"""

from __future__ import annotations

import inspect
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

from tfrewrite.advice import op_states
from tfrewrite.passes import litert
from tfrewrite.passes.repairs import builtin_table, rules
from tfrewrite.passes.rule import ANY_OP

_INTRODUCTION = """\
# Rules

`docs/generate.py` writes this page from the rules. [Repairs](repairs.md) explains the error bounds.
An empty **When** means always."""

_OPS_INTRODUCTION = """\
# Ops

What becomes of each of the {} ops on TensorFlow 2.22's Select TF allowlist. `docs/generate.py` writes this page.

| State | Ops | Means |
|---|---|---|
| [Converts](#converts) | {} | The stock converter makes builtins of it, and LiteRT answers as TensorFlow does. \
That is [measured](repairs.md#types), with its usual types and attributes and an unknown batch. \
Other forms may need a rule. |
| [Repaired](#repaired) | {} | A [rule](rules.md) gives it a builtin form, within the limits stated there; \
or it is a [list](lists.md), [TF1 control flow](tf1.md) or a constant table, which passes replace. |
| [No builtin form](#no-builtin-form) | {} | It blocks a model that needs it at run time, and the report says why. \
Cut the graph around it, or write [a replacement](replacements.md). \
Most string ops have a form [on bytes](text.md). |"""


def pages() -> dict[str, str]:
    return {"rules.md": "\n".join(_rules_page()) + "\n", "ops.md": "\n".join(_ops_page()) + "\n"}


def _ops_page() -> Iterator[str]:
    ops = Path(__file__).with_name("select_tf_ops.txt").read_text("utf-8").split()
    converting, repaired = list(filter(builtin_table.converts, ops)), list(filter(op_states.is_repaired, ops))
    left = defaultdict(list)
    for op in sorted(set(ops) - {*converting, *repaired}):
        left[op_states.why_no_form(op) or "nothing is known of it"].append(op)
    yield _OPS_INTRODUCTION.format(len(ops), len(converting), len(repaired), sum(map(len, left.values())))
    yield from ("", "## Converts", "", _names(converting), "", "## Repaired", "", _names(repaired))
    yield from ("", "## No builtin form", "", "| Why | Ops |", "|---|---|")
    yield from (f"| {reason[0].upper()}{reason[1:]}. | {_names(left[reason])} |" for reason in sorted(left))


def _names(ops: list[str]) -> str:
    return " ".join(f"`{op}`" for op in ops)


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
