"""Finds the loops of a flatbuffer that LiteRT would run wrongly, without any error."""

from __future__ import annotations

from collections.abc import Iterator

from tfrewrite.lite.program import Program
from tfrewrite.support.diagnostics import Cause, Complaint

_DETAIL = "it hands a variable to another, and LiteRT overwrites that one first and answers wrongly"


def overwritten_variables(program: Program) -> Iterator[Complaint]:
    """WHILE writes its body's results over the arguments in their order."""
    for op in program.ops():
        if op.name == "WHILE":
            body = program.graphs[op.called[1]]
            overwritten = [arg if arg is not result else None for arg, result in zip(body.inputs, body.outputs)]
            if any(result in overwritten[:slot] for slot, result in enumerate(body.outputs)):
                yield op.complaint(Cause.RUNTIME, _DETAIL)
