"""Puts together again the reductions that JAX spells out, since LiteRT has a quick kernel for each."""

from __future__ import annotations

import math

from tfrewrite.ir.analysis.constants import Folding
from tfrewrite.ir.builder import Builder
from tfrewrite.ir.graph import Node, Value
from tfrewrite.ir.module import Module
from tfrewrite.ir.patterns import Known, Op, Var, match
from tfrewrite.passes.context import Context

_X = Var("x")
_SHIFTED = Op("Sub", _X, Op("ExpandDims", Op("Max", _X, Var("max")), Var("put")), name="shifted", shared=True)
_EXP = Op("Exp", _SHIFTED, name="exp", shared=True)
_TOTAL = Op("Sum", _EXP, Var("sum"), shared=True)
_SOFTMAX = _EXP / Op("ExpandDims", _TOTAL, Var("back"))
_LOG_SOFTMAX = _SHIFTED - Op("ExpandDims", Op("Log", _TOTAL), Var("back"))
_MEAN = Op("Sum", _X, Var("axes")) / Var("count")
_KEPT_MEAN = Op("ExpandDims", Op("Mean", _X, Var("axes")), Var("back"))


def recognise_reductions(module: Module, context: Context) -> bool:
    """Finds softmax, log-softmax and means.

    Before: e = Exp(x - ExpandDims(Max(x, -1), -1));  e / ExpandDims(Sum(e, -1), -1)
    After:  Softmax(x)
    """
    known, changed = Folding(context.options.time_limit).certain.array, False
    for node in module.editable():
        if node.op in ("RealDiv", "Sub", "ExpandDims") and (whole := _whole(module, node, known)):
            node.replace_with([whole])
            changed = True
    return changed


def _whole(module: Module, node: Node, known: Known) -> Value | None:
    value, b = node.outputs[0], Builder.replacing(module, node)
    for op, pattern in (("Softmax", _SOFTMAX), ("LogSoftmax", _LOG_SOFTMAX)):
        if (found := match(pattern, value, known)) and (rank := found["x"].rank):
            is_last = {found[name].fact.items for name in ("max", "put", "sum", "back")} == {(rank - 1,)}
            return b.op(op, found["x"]) if is_last and value.rank == rank else None
    if (found := match(_MEAN, value, known)) and found["count"].shape == () and (shape := found["x"].shape):
        sizes = [shape[axis] or 0 if isinstance(axis, int) else 0 for axis in found["axes"].fact.items or [None]]
        count = math.prod(sizes)
        return b.op("Mean", found["x"], found["axes"]) if count and known(found["count"]) == count else None
    if (found := match(_KEPT_MEAN, value, known)) and found["axes"].fact.items == found["back"].fact.items:
        is_new = value.rank == found["x"].rank
        return b.op("Mean", found["x"], found["axes"], keep_dims=True) if is_new else None
    return None
