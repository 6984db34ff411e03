"""Finds the loops of a flatbuffer that LiteRT would run wrongly, without any error."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from tfrewrite.runtimes import flatbuffer
from tfrewrite.runtimes.complaints import Complaint
from tfrewrite.support.diagnostics import Cause

_DETAIL = "it hands a variable to another, and LiteRT overwrites that one first and answers wrongly"


def overwritten_variables(path: Path) -> Iterator[Complaint]:
    """WHILE writes its body's results over the arguments in their order."""
    model = flatbuffer.read(path)
    for each in flatbuffer.operators(model):
        if each.name == "WHILE":
            body = model.subgraphs[each.op.builtinOptions.bodySubgraphIndex]
            overwritten = [arg if arg != result else None for arg, result in zip(body.inputs, body.outputs)]
            if any(result in overwritten[:slot] for slot, result in enumerate(body.outputs)):
                yield Complaint("tfl.while", Cause.RUNTIME, each.output_names, _DETAIL)
