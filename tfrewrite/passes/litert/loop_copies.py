"""Copies a loop variable that moves to another one, as in `previous, current = current, new`.

LiteRT's WHILE writes a body's results over its arguments one by one. A result that is another argument may have been
overwritten by then, and the loop goes on with the wrong value. The converter folds many forms down to such a move, so
every result is copied unless it is certain to stay the output of an op.
"""

from __future__ import annotations

import tensorflow as tf

from tfrewrite.ir import calls, traits
from tfrewrite.ir.analysis.constants import as_converted_in_loops
from tfrewrite.ir.builder import Builder
from tfrewrite.ir.facts import compatible
from tfrewrite.ir.graph import Body, Node, Value
from tfrewrite.ir.loop import Loop
from tfrewrite.ir.module import Module
from tfrewrite.passes.context import Context
from tfrewrite.passes.lists import buffers, carriers
from tfrewrite.passes.repairs.repairer import record
from tfrewrite.support.words import words

_COPY = "_tfrewrite_copy"
# No simplification turns one of these into any of the values before it, or into a constant while an operand varies.
_COMPUTING = ("Tanh", "Sigmoid", "Softmax", "Sin", "Cos", "MatMul", "BatchMatMulV2", "Conv2D", "ArgMax", "TopKV2")
# These become one operand only if another is constant, and for the last four if the two are the same.
_COMBINING = ("Add", "AddV2", "AddN", "BiasAdd", "Sub", "Mul", "RealDiv", "Maximum", "Minimum", "Select", "SelectV2")
# These vary if their first operand does.
_KEEPING = words("Reshape ExpandDims Squeeze Transpose Tile BroadcastTo Cast Neg Exp Relu LogicalNot").union(
    traits.PASS_THROUGH
)
_PICKING = ("GatherV2", "GatherNd", "ResourceGather", "Slice", "StridedSlice", "Split", "SplitV", "Unpack")


def copy_moved_loop_variables(module: Module, context: Context) -> bool:
    """Copies each loop variable that moves to another, which LiteRT would overwrite too early.

    Before: previous, current = current, new
    After:  previous, current = copy(current), new
    """
    if not (module.has_lowered_lists or context.rules):
        return False
    changed = False
    for loop in Loop.among(module.walk()):
        body, folds = loop.body, _Folds(loop)
        slots = [slot for slot, result in enumerate(body.results) if folds.may_be_another_variable(slot, result)]
        b = Builder(module, body, loop.node.name, loop.node.origin)
        for slot in slots:
            body.exit.set_input(slot, _copy(b, body.results[slot]))
        if slots:
            record(module, loop.node, "copies a variable that it hands to another")
            changed = True
    return changed


def _copy(b: Builder, value: Value) -> Value:
    if value.dtype == tf.float32:  # XNNPACK does this together with the step's arithmetic
        same = b.maximum(value, value)
        same.node.set_attr(_COPY, True, "bool")
        return same
    stacked = b.expand(carriers.encode(b, value))
    # Row 1 of two, since the converter sees through row 0 of one.
    rows = stacked if value.dtype == tf.string else b.concat([stacked, stacked])
    row = buffers.pick(b, rows, int(rows is not stacked))
    row.node.set_attr(_COPY, True, "bool")
    return carriers.decode(b, row, value.dtype)


class _Folds:
    """For each value of a loop's body, the variables that the converter may fold it into."""

    def __init__(self, loop: Loop) -> None:
        variables = loop.variables
        self._into: dict[Value, frozenset[Value]] = {arg: frozenset([arg]) for arg in variables}
        self._varying = set(variables)
        """Certain to be no constant."""
        self._follow(loop.body)

    def may_be_another_variable(self, slot: int, result: Value) -> bool:
        others = (arg for arg in self._into.get(result, ()) if arg.index != slot and arg.dtype == result.dtype)
        return carriers.has_carrier(result.dtype) and any(compatible(arg.shape, result.shape) for arg in others)

    def _follow(self, body: Body) -> None:
        for node in body.ordered():
            if calls.is_loop(node):  # the converter evaluates no loop, but may see that a variable does not change
                for operand, output in zip(node.inputs, node.outputs):
                    self._into[output] = self._any_of([operand])
            elif node.bodies:
                self._follow_call(node)
            else:
                self._into.update(dict.fromkeys(node.outputs, self._folds_of(node)))
                self._varying.update(node.outputs if self._varies(node) else ())

    def _follow_call(self, node: Node) -> None:
        for body in node.bodies:
            for operand, arg in zip(calls.operands(node), body.args):
                self._into[arg] = self._any_of([operand])
                self._varying.update([arg] if operand in self._varying else ())
            self._follow(body)
        for output in node.outputs:
            results = [body.results[output.index] for body in node.bodies]
            self._into[output] = self._any_of(results)
            self._varying.update([output] if self._varying.issuperset(results) else ())

    def _any_of(self, values: list[Value]) -> frozenset[Value]:
        return frozenset().union(*(self._into.get(value, ()) for value in values))

    def _folds_of(self, node: Node) -> frozenset[Value]:
        if node.op in (*_COMPUTING, *traits.COMPARISONS, "Shape", "Size") or node.attr(_COPY):
            return frozenset()
        operands = node.inputs[1:] if node.op.startswith("Select") else node.inputs
        deciding = node.inputs[:1] if node.op.startswith("Select") else node.inputs
        if node.op in _COMBINING and self._varying.issuperset(deciding):
            return frozenset.intersection(*(self._any_of([operand]) for operand in operands))
        if node.op in _PICKING and not self._varying.isdisjoint(node.inputs[1:]) and node.op != "Split":
            return frozenset()  # its place is known only at run time
        return self._any_of(node.inputs[:2] if node.op == "XlaDynamicUpdateSlice" else node.inputs)

    def _varies(self, node: Node) -> bool:
        varying = [value in self._varying for value in node.inputs]
        if node.op in _KEEPING:
            return varying[0]
        if node.op in ("Mul", "RealDiv", "Sub", *traits.COMPARISONS) and all(varying):
            return node.inputs[0].source() is not node.inputs[1].source()
        if node.op in ("Mul", "RealDiv"):
            return any(varying) and _is_nonzero_constant(node.inputs[varying.index(False)])
        if node.op in _PICKING:  # a constant part of what was put together may be constant
            return any(varying) and node.inputs[node.op == "Split"].source().node.op not in ("ConcatV2", "Pack", "Pad")
        return any(varying) and node.op in (*_COMPUTING, *_COMBINING, *traits.COMPARISONS, "ConcatV2", "Pack")


def _is_nonzero_constant(value: Value) -> bool:
    node = as_converted_in_loops(value).node
    return node.op == "Const" and bool(tf.make_ndarray(node.attr("value")).any())
