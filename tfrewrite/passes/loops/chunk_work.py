"""Finds the work of a loop body that can be done once for a whole chunk of iterations."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from typing import Any

import tensorflow as tf

from tfrewrite.ir import calls, clones
from tfrewrite.ir.analysis.indices import is_in_range
from tfrewrite.ir.builder import Builder
from tfrewrite.ir.facts import certain_broadcast, is_static
from tfrewrite.ir.graph import Node, Value
from tfrewrite.ir.loop import Loop
from tfrewrite.passes.loops.vectorizer import can_vectorize, vectorize

_LINEAR = ("MatMul", "Add", "AddV2", "Sub", "Mul", "BiasAdd", "Identity")
COSTLY = ("MatMul", "BatchMatMul", "BatchMatMulV2", "BatchMatMulV3", "Conv2D", "Einsum", "Transpose")

_ANY_SIZE = ("Transpose", "ExpandDims", "Tile", "Sum", "Mean", "Pad")
_DEMANDING = ("Squeeze", "Unpack", "EnsureShape", "MaxPool", "AvgPool")


class Hoisting:
    """Two kinds: values that no iteration changes, and matrix products of the rows that the loop reads in turn.

    Both move into the body of the loop over chunks. That runs only if the loop itself would, so nothing is computed
    on a guess, a variable is still read inside a loop, and the products take the memory of one chunk.
    """

    def __init__(self, loop: Loop, read_only_lists: Collection[Value]) -> None:
        self._body, self._args, self._order = loop.body, loop.body.args[:], loop.body.ordered()
        reads = (node for node in self._order if node.op == "TensorListGetItem")
        self._counters = {node: counter for node in reads if (counter := loop.counter(node.inputs[1]))}
        self.fixed = set(loop.invariants)
        """The values that no trip changes."""
        # The converter folds what comes from constants and variables alone.
        self._runtime = {arg for arg in self.fixed if arg.dtype != tf.resource and not _is_weight(arg)}
        self._find_fixed(writes_variables=any(map(writes_variable, self._order)))
        self._invariants = [value for node in self._order for value in node.outputs if self._is_worth_moving(value)]
        self._rows: dict[Value, bool] = {}
        """Each value that is one row of something computable for a chunk, and whether that takes a product."""
        if loop.is_counted:
            self._find_rows(read_only_lists)
        self._row_results = [value for value in self._rows if self._is_worth_batching(value)]

    @property
    def pays_alone(self) -> bool:
        """Whether it is reason enough to nest the loop."""
        moved = self._body.ordered(value.node for value in self._invariants)
        is_costly = any(node.op in COSTLY and node.outputs[0] in self._runtime for node in moved)
        return is_costly or any(self._rows[value] for value in self._row_results)

    def is_row(self, value: Value) -> bool:
        return value in self._rows

    def is_weight(self, value: Value) -> bool:
        return value in self.fixed and value not in self._runtime

    def apply(self, b: Builder, inner: Builder, count: Value, step: Value) -> None:
        """`b` builds in the loop over chunks, whose arguments are this loop's. `step` counts within a chunk."""
        for row, block in zip(self._row_results, self.blocks(b, inner, count, self._row_results)):
            row.replace_with(inner.gather(inner.capture(block), step))

    def blocks(self, b: Builder, inner: Builder, count: Value, rows: Sequence[Value]) -> list[Value]:
        """Moves what no trip changes, and computes each of the rows for all trips of the chunk."""
        steps = b.range(count)
        values = dict(zip(self._args, b.body.args))
        needed = self._body.ordered(value.node for value in (*self._invariants, *rows))
        clones.copy_nodes([node for node in needed if set(node.outputs) <= self.fixed], b.body, values)
        for node in needed:
            if node.outputs and node.outputs[0] in self._rows:
                operands = [values.get(each, values.get(each.source(), each)) for each in node.inputs]
                if counter := self._counters.get(node):
                    first = b.body.args[counter.slot] + counter.offset
                    operands[1] = first + steps if counter.step > 0 else first - steps
                values.update(zip(node.outputs, vectorize(b, node, operands, count, self.is_weight)))
        for value in self._invariants:
            value.replace_with(inner.capture(values[value]))
        return [values[row] for row in rows]

    def _find_fixed(self, writes_variables: bool) -> None:
        fixed_nodes: set[Node] = set()
        for node in self._order:
            is_pure = not calls.is_stateful(node) or (node.op == "ReadVariableOp" and not writes_variables)
            is_plain = not node.bodies and not calls.carries(node, tf.variant, None) and _fits_any_sizes(node)
            if is_pure and is_plain and self.fixed.issuperset(node.inputs) and fixed_nodes.issuperset(node.controls):
                fixed_nodes.add(node)
                self.fixed.update(node.outputs)
                if not self._runtime.isdisjoint(node.inputs):
                    self._runtime.update(value for value in node.outputs if not value.fact.is_constant)

    def _is_worth_moving(self, value: Value) -> bool:
        """Integers stay: they are mostly shapes, which the converter must see beside their use."""
        if value not in self._runtime or not value.dtype.is_floating or value.source().node is self._body.entry:
            return False
        return any(not user.outputs or user.outputs[0] not in self.fixed for user in value.users)

    def _find_rows(self, read_only_lists: Collection[Value]) -> None:
        for node in self._order:
            if node.controls or len(node.outputs) != 1 or node.outputs[0].rank is None:
                continue
            if self._reads_a_row(node, read_only_lists):
                self._rows[node.outputs[0]] = False
            elif self._works_on_a_row(node):
                self._rows[node.outputs[0]] = node.op == "MatMul" or any(map(self._rows.get, node.inputs))

    def _reads_a_row(self, node: Node, read_only_lists: Collection[Value]) -> bool:
        if node not in self._counters or node.inputs[0] not in read_only_lists or node.inputs[2] not in self.fixed:
            return False
        return node.inputs[0].source() in self.fixed and node.outputs[0].dtype in (tf.float32, tf.bool)

    def _works_on_a_row(self, node: Node) -> bool:
        is_row = [value in self._rows for value in node.inputs]
        if node.op not in _LINEAR or not all(each in self._rows or each in self.fixed for each in node.inputs):
            return False
        is_input_product = is_row == [True, False] and not node.attr("transpose_a")
        return can_vectorize(node, is_row) and (node.op != "MatMul" or is_input_product)

    def _is_worth_batching(self, value: Value) -> bool:
        """A product that the loop goes on with, or a read whose index can then be checked once for the chunk."""
        if value.node.op == "TensorListGetItem":
            return not is_in_range(value.node)
        return self._rows[value] and any(not user.outputs or user.outputs[0] not in self._rows for user in value.users)


def _fits_any_sizes(node: Node) -> bool:
    """LiteRT prepares the first ops of a body even if it never runs, so a hoisted op must not reject a size."""
    operands: list[Any] = [value.fact.dims for value in node.inputs if value.dtype != tf.resource]
    if all(map(is_static, operands)) or node.op in _ANY_SIZE or (len(operands) == 1 and node.op not in _DEMANDING):
        return True
    if any(dims is None for dims in operands):
        return False
    first, second = (*operands, ())[:2]
    if node.op == "Reshape" and node.inputs[1].fact.is_constant:
        target: Any = node.inputs[1].fact.items
        known = [size for size in first if isinstance(size, int)]
        return -1 in target and not math.prod(known) % max(-math.prod(target), 1)
    if "MatMul" in node.op:
        left, right = (node.attr(f"transpose_{a}") or node.attr(f"adj_{b}") for a, b in ("ax", "by"))
        return (
            first[-2 if left else -1] == second[-1 if right else -2]
            and certain_broadcast(first[:-2], second[:-2]) is not None
        )
    if node.op in ("Conv2D", "Einsum", "Reshape"):  # a Reshape to computed sizes, or a product with weights
        return node.op == "Reshape" or is_static(second)
    return node.op in _LINEAR and certain_broadcast(first, second) is not None


def _is_weight(arg: Value) -> bool:
    return calls.outermost(arg).node.op in ("Const", "ReadVariableOp")


def writes_variable(node: Node) -> bool:
    return calls.carries(node, tf.resource) and calls.has_effects(node)
