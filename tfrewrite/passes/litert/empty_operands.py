"""Builtins that refuse an empty operand, or make up a value for one that is too short.

These rules fire only where [a size can be that small](empty_tensors.md).
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from tfrewrite.ir.analysis import slices
from tfrewrite.ir.analysis.size_rules import RESIZES
from tfrewrite.ir.analysis.sizes import Sizes, accepted_sizes
from tfrewrite.ir.analysis.windows import windows_of
from tfrewrite.ir.graph import Node, Value
from tfrewrite.ir.module import Module
from tfrewrite.passes.context import Context
from tfrewrite.passes.litert.padding import padded_to, unless_short
from tfrewrite.passes.repairs.repair_builder import RepairBuilder
from tfrewrite.passes.repairs.repairer import apply_rules
from tfrewrite.passes.rule import EDITED, FLOAT32, RuleSet, Stage

RULES = RuleSet()

_GUARDED = "_tfrewrite_guarded"


def guard_empty_operands(module: Module, context: Context) -> bool:
    """Applies the rules of this file, from the last node to the first, so that each sees the operands it had."""
    rules = context.rules.at(Stage.EMPTY_OPERANDS)
    ops = {op for rule in rules for op in rule.ops}
    nodes = [node for node in reversed(module.editable()) if node.op in ops and not node.attr(_GUARDED)]
    if not (nodes := [node for node in nodes if any(None in (value.shape or ()) for value in node.inputs)]):
        return False
    context = replace(context, sizes=Sizes(module))
    return apply_rules(module, context, rules + context.rules.at(Stage.AFTER_LISTS), nodes=nodes)


def _sizes(b: RepairBuilder) -> Sizes:
    assert b.context.sizes is not None
    return b.context.sizes


def _follow_with(node: Node, make: Callable[[Value], Value]) -> Any:
    """The node's users read what `make` makes of its result."""
    result = node.outputs[0]
    users, new = list(result.users), make(result)
    for user in users:
        user.set_inputs([new if each is result else each for each in user.inputs])
    node.set_attr(_GUARDED, True, "bool")
    return EDITED


@RULES.add("Unpack", action="replaced by Gather", when="Its operand may be empty.", stage=Stage.EMPTY_OPERANDS)
def unpack(b: RepairBuilder, node: Node, x: Value) -> list[Value] | None:
    if not _sizes(b).empty_axes(x):
        return None
    return [b.gather(x, place, node.attr("axis") % (x.rank or 1)) for place in range(len(node.outputs))]


@RULES.add(
    "StridedSlice",
    action="checks that the entry is there",
    when="It takes one entry of an axis that may be too short, as `boxes[0]` does. The builtin reads past the end.",
    stage=Stage.EMPTY_OPERANDS,
)
def strided_slice(b: RepairBuilder, node: Node, x: Value, *_: Value) -> Any:
    if not (needs := _sizes(b).unproved(node, accepted_sizes(node))):
        return None
    for axis, cut in enumerate(slices.cuts(node, x.rank or 0) or ()):
        if axis in needs:  # just the entries up to that one
            places = b.range(needs[axis])
            x = b.gather(x, places if cut.start >= 0 else places + (b.dim(x, axis) + cut.start), axis)
    node.set_input(0, x)
    return EDITED


@RULES.add(
    *("MaxPool", "AvgPool"),
    action="fails if no window fits",
    when="Its operand may be smaller than the window, and no later op would fail for that. XNNPACK makes up a window.",
    types=FLOAT32,
    stage=Stage.EMPTY_OPERANDS,
)
def pool(b: RepairBuilder, node: Node, x: Value) -> Any:
    sizes = _sizes(b)
    needs = sizes.unproved(node, {axis: window.span for axis, window in windows_of(node).items() if window.span > 1})
    # What is made up is one entry long, so a later op that needs two fails by itself.
    if not any(sizes.least(sizes.dims[node.outputs[0]][axis]) < 2 for axis in needs):
        return None
    return _follow_with(node, lambda result: b.mul(result, unless_short(b, x, needs, 1, x.dtype)))


@RULES.add(
    *RESIZES,
    action="fails if it has no pixel to read",
    when="Its operand may be empty, and is no whole picture. TensorFlow raises an error, and LiteRT ends the process.",
    stage=Stage.EMPTY_OPERANDS,
)
def resize(b: RepairBuilder, node: Node, x: Value, _: Value) -> Any:
    if _sizes(b).is_picture(node) or not (needs := _sizes(b).unproved(node, accepted_sizes(node))):
        return None
    node.set_input(0, x * unless_short(b, x, needs, 1, x.dtype))
    node.set_attr(_GUARDED, True, "bool")
    return EDITED


@RULES.add(
    *("Max", "Min"),
    action="gives an infinity if there is nothing to compare",
    when="An axis that it reduces may be empty. Without XNNPACK the builtin gives the largest float.",
    types=FLOAT32,
    stage=Stage.EMPTY_OPERANDS,
)
def extreme(b: RepairBuilder, node: Node, x: Value, axes: Value) -> Any:
    listed = b.known(axes)
    reduced = range(x.rank or 0) if listed is None else np.ravel(listed) % (x.rank or 1)
    if listed is None or not (empty := [axis for axis in _sizes(b).empty_axes(x) if axis in reduced]):
        return None
    count = b.product(b.dim(x, axis) for axis in empty)
    nothing = -math.inf if node.op == "Max" else math.inf
    return _follow_with(node, lambda result: b.select(b.op("Equal", count, 0), nothing, result))


@RULES.add(
    *("Conv2DBackpropInput", "Conv3DBackpropInputV2"),
    action="runs on zeros if its operand is empty",
    when="Its operand may be empty.",
    types=FLOAT32,
    stage=Stage.EMPTY_OPERANDS,
)
def transposed_convolution(b: RepairBuilder, node: Node, shape: Value, filters: Value, x: Value) -> Any:
    if not (empty := _sizes(b).empty_axes(x)) or shape.shape != (x.rank,) or None in (filters.shape or [None]):
        return None
    window = [1, *(filters.shape or ())[:-2], 1] if node.attr("padding") == "VALID" else [1] * (x.rank or 0)
    asked = [b.gather(shape, axis) for axis in range(len(window))]
    for axis in empty:
        x = padded_to(b, x, axis, b.maximum(b.dim(x, axis), 1))
    node.set_input(0, b.tensor([b.maximum(n, window[axis]) if axis in empty else n for axis, n in enumerate(asked)]))
    node.set_input(2, x)
    b.infer(node)
    return _follow_with(node, lambda result: b.op("Slice", result, [0] * len(asked), asked))
