"""Runs passes in order. Between them it removes dead code and infers shapes, where a change calls for that."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterable
from typing import Any

from tfrewrite.ir import verifier
from tfrewrite.ir.module import Module
from tfrewrite.passes.cleanup.dead_code import remove_dead_code
from tfrewrite.passes.cleanup.fresh_facts import update_facts
from tfrewrite.passes.context import Context, Pass

_MAX_COMPARED_NODES = 150
"""In a larger graph, the check takes a pass's word that it changed nothing."""

AfterPass = Callable[[Pass, bool, float], object]
"""Takes the pass, whether it changed anything, and its seconds with those of the inference that it needed."""


def run_passes(module: Module, passes: Iterable[Pass], context: Context, after: AfterPass | None = None) -> None:
    """Leaves the module without dead code, and with current facts."""
    is_checked, has_facts = bool(os.environ.get("TFREWRITE_VERIFY_IR")), False
    checked = _checked(module, "the import", None) if is_checked else ()
    for each in passes:
        if not each.when(context):
            continue
        start = time.perf_counter()
        if each.needs_facts and not has_facts:
            update_facts(module)
            has_facts = True
        if changed := each.run(module, context):
            remove_dead_code(module.graph)
            has_facts &= each.keeps_facts
        seconds = time.perf_counter() - start
        if is_checked and (changed or checked[0] < _MAX_COMPARED_NODES):
            checked = _checked(module, each.name, None if changed else checked)
        if after:
            after(each, changed, seconds)
    if not has_facts:
        update_facts(module)


def _structure(module: Module) -> tuple[Any, ...]:
    nodes = list(module.graph.walk())
    bodies = [module.graph, *(body for node in nodes for body in node.bodies)]
    return (
        len(nodes),
        dict(module.pinned),
        {
            node: (
                *(node.op, node.name, *node.inputs, *node.bodies, set(node.controls), dict(node.changed_attrs)),
                [(value, value.dtype, dict(value.users)) for value in node.outputs],
            )
            for node in (*nodes, *(end for body in bodies for end in (body.entry, body.exit)))
        },
    )


def _checked(module: Module, step: str, unchanged: object) -> tuple[Any, ...]:
    """The structure of a sound graph. `unchanged` is the last such, if the step said that it changed nothing."""
    if (structure := _structure(module)) == unchanged:
        return structure
    faults = verifier.faults_of(module)
    if unchanged is not None:
        faults.append("it changed the graph, and said that it did not")
    if faults:
        raise AssertionError(f"After {step}: {'; '.join(faults[:5])}")
    return structure
