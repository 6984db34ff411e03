"""Takes needless work out of the attention and the layer norms that Keras writes."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from tfrewrite.ir import traits
from tfrewrite.ir.analysis import formulas
from tfrewrite.ir.analysis.constants import Folding
from tfrewrite.ir.analysis.size_rules import PRODUCTS
from tfrewrite.ir.analysis.sizes import Sizes
from tfrewrite.ir.builder import Builder
from tfrewrite.ir.graph import Node, Value
from tfrewrite.ir.module import Module
from tfrewrite.ir.patterns import Op, Var, match
from tfrewrite.passes.context import Context

_HIGHEST_MASK = -1e8
_MEAN = Op("Mean", Var("x"), Var("axes"), name="mean", shared=True)
_CENTRED = Op("Sub", Var("x"), _MEAN | Op("StopGradient", _MEAN, shared=True), shared=True)
_CORRECTED_VARIANCE = Var("variance") - Op("Square", Op("Mean", _CENTRED, Var("same axes")))


def simplify_attention(module: Module, context: Context) -> bool:
    """Drops a layer norm's third mean and a mask's broadcast, and masks with an op that XNNPACK has.

    Before: mean(d * d) - mean(d) ** 2, where d = x - mean(x);   softmax(where(ones_like(s) & mask, s, -1e9))
    After:  mean(d * d);                                         softmax(minimum(s, where(mask, 1e9, -1e9)))
    """
    nodes, changed = module.editable(), False
    if not any(node.op in ("Softmax", "Rsqrt") for node in nodes):
        return False
    known = Folding(context.options.time_limit).certain.array
    sizes = Sizes(module) if any(map(_unspread, (x for node in nodes for x in node.inputs))) else None
    for node in (node for node in nodes if not node.controls):
        if node.op == "Sub" and (found := match(_CORRECTED_VARIANCE, node.outputs[0], known)):
            is_same = found["axes"].fact.is_constant and found["axes"].fact.items == found["same axes"].fact.items
            if (
                is_same
                and found["mean"].node.attr("keep_dims")
                and found["variance"].fact.dims == node.outputs[0].fact.dims
            ):
                node.replace_with([found["variance"]])
                changed = True
        elif node.op in traits.BROADCASTING:
            changed |= bool(sizes and _drop_broadcasts(node, sizes))
            if node.op == "SelectV2" and context.can.floats:
                changed |= _mask_with_minimum(Builder.replacing(module, node), node, known)
    return changed


def _unspread(value: Value) -> Value | None:
    """The smaller tensor that this one only repeats."""
    node = value.node
    if node.op == "BroadcastTo" or (node.op == "Fill" and node.inputs[1].dtype == tf.bool):
        return node.inputs[node.op == "Fill"]
    if node.op == "LogicalAnd":
        return next((b for a, b in (node.inputs, node.inputs[::-1]) if _is_all_true(a)), None)
    return None


def _is_all_true(value: Value) -> bool:
    return value.node.op == "Fill" and value.node.inputs[1].fact.items == (1,)


def _drop_broadcasts(node: Node, sizes: Sizes) -> bool:
    """Another operand must have the result's whole shape."""
    result, changed = sizes.dims.get(node.outputs[0]), False
    for place, operand in enumerate(node.inputs):
        others = [each for number, each in enumerate(node.inputs) if number != place]
        if (small := _unspread(operand)) and result and len(result) <= 4 and small in sizes.dims:
            candidates = (
                _broadcast(sizes.dims[small], sizes.dims.get(each, ())) for each in others if not _unspread(each)
            )
            if result in candidates:
                node.set_input(place, small)
                changed = True
    return changed


def _broadcast(a: Any, b: Any) -> tuple[formulas.Formula, ...]:
    one = (formulas.of(1),)
    return tuple(map(formulas.broadcast, zip(one * (len(b) - len(a)) + a, one * (len(a) - len(b)) + b)))


def _mask_with_minimum(b: Builder, node: Node, known: Any) -> bool:
    """Every masked score still becomes the same number, so a row that is masked throughout answers as before."""
    keeps, scores, filler = node.inputs
    is_for_softmax = [each.op for each in node.outputs[0].uses()] == ["Softmax"] and scores.dtype == tf.float32
    if not is_for_softmax or _maker(scores).op not in (*PRODUCTS, "Einsum"):  # their results are taken to be finite
        return False
    if filler.shape != () or (number := known(filler)) is None or number > _HIGHEST_MASK:
        return False
    node.replace_with([b.minimum(scores, b.select(keeps, -_HIGHEST_MASK * 10, filler))])
    return True


def _maker(scores: Value) -> Node:
    """Behind a scale and a bias."""
    while (node := scores.source().node).op in ("Mul", "RealDiv", "AddV2", "Cast", "Reshape", "Transpose"):
        scores = node.inputs[0]
    return node
