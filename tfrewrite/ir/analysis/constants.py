"""Which values are constant, and what they hold."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
import tensorflow as tf

from tfrewrite.ir import calls, traits
from tfrewrite.ir.analysis import evaluator
from tfrewrite.ir.facts import is_static
from tfrewrite.ir.graph import Node, Value

# The converter folds a larger result only if the operands are about as large.
_MAX_GROWN_SIZE = 2**17
_UNFOLDED_OPS = (
    "Placeholder",
    "Xla",
    "Enter",
    "RefEnter",
    "Switch",
    "Merge",
    "PreventGradient",
    "CheckNumerics",
    "Stateless",
)


def as_converted(value: Value) -> Value:
    """The value behind Identity nodes and calls, which the converter removes, public or not."""
    while True:
        value = value.source()
        owner = value.body.owner
        if calls.is_call(value.node):
            value = value.node.bodies[0].results[value.index]
        elif value.node is value.body.entry and owner and calls.is_call(owner):
            value = owner.inputs[value.index]
        else:
            return value


def as_converted_in_loops(value: Value) -> Value:
    while (further := as_converted(calls.outermost(value))) is not value:
        value = further
    return value


def literal(value: Value) -> Any:
    """What a Const holds, as Python values, or None for any other op. It needs no inference."""
    node = calls.outermost(value).node
    return np.asarray(_array_of(node)).tolist() if node.op == "Const" else None


def _array_of(constant: Node) -> Any:
    """TensorFlow writes `tf.zeros([0], tf.string)` with one value, and then cannot read that in Python."""
    tensor = constant.attr("value")
    shape = [dim.size for dim in tensor.tensor_shape.dim]
    return np.empty(shape, object) if tensor.string_val and 0 in shape else tf.make_ndarray(tensor)


class Variables(Protocol):
    def includes(self, variable: Node) -> bool: ...

    def read(self, variable: Node) -> np.ndarray | None: ...


class Folding:
    """Three views of what is constant. `seconds` limits each kernel that has to run."""

    def __init__(self, seconds: float, frozen: Variables | None = None) -> None:
        self.certain = Constants(calls.outermost, seconds)
        """Constant for every caller."""
        self.likely = Constants(as_converted_in_loops, seconds, frozen)
        """All that the converter may take for constant. A public function can still be called with other values."""
        self._folded = Constants(as_converted, seconds)

    def converter_folds(self, node: Node) -> bool:
        return bool(node.outputs) and self._folded.includes(node.outputs[0])


class Constants:
    """`resolve` finds the value that another one stands for."""

    def __init__(self, resolve: Callable[[Value], Value], seconds: float, frozen: Variables | None = None) -> None:
        self.resolve = resolve
        self._seconds = seconds
        self._frozen = frozen
        self._is_constant: dict[Node, bool] = {}
        self._arrays: dict[Node, list[np.ndarray] | None] = {}

    def includes(self, value: Value) -> bool:
        def decide(node: Node, inputs: list[Value]) -> bool:
            if self._frozen and (variable := self._variable_read_by(node)):
                return self._frozen.includes(variable)
            return _can_fold(node) and all(self._is_constant[each.node] for each in inputs)

        return bool(self._compute(self.resolve(value).node, self._is_constant, decide))

    def array(self, value: Value) -> np.ndarray | None:
        def evaluate(node: Node, inputs: list[Value]) -> list[np.ndarray] | None:
            if self._frozen and (variable := self._variable_read_by(node)):
                return None if (array := self._frozen.read(variable)) is None else [array]
            operands = [arrays[each.index] for each in inputs if (arrays := self._arrays[each.node])]
            return _evaluate(node, operands, self._seconds) if len(operands) == len(inputs) else None

        if not self.includes(value):
            return None
        value = self.resolve(value)
        arrays = self._compute(value.node, self._arrays, evaluate)
        return arrays and arrays[value.index]

    def _variable_read_by(self, node: Node) -> Node | None:
        variable = self.resolve(node.inputs[0]).node if node.op == "ReadVariableOp" else node
        return variable if variable.op in traits.VARIABLES else None

    def _compute(self, root: Node, done: dict[Node, Any], compute: Callable[[Node, list[Value]], Any]) -> Any:
        pending = [root]
        while pending:
            node = pending.pop()
            if node in done:
                continue
            inputs = list(map(self.resolve, node.inputs)) if _can_fold(node) and not _is_known_shape(node) else []
            if missing := [each.node for each in inputs if each.node not in done]:
                pending += [node, *missing]
            else:
                done[node] = compute(node, inputs)
        return done[root]


def _is_known_shape(node: Node) -> bool:
    return node.op in ("Shape", "Size", "Rank", "ZerosLike", "OnesLike") and is_static(node.inputs[0].shape)


def _size(value: Value) -> int:
    return math.prod(size or 0 for size in value.shape or ())


def _can_fold(node: Node) -> bool:
    if node.op == "Const":
        return bool(node.outputs[0].dtype.is_numpy_compatible)
    if not node.inputs or node.bodies or node.op.startswith(_UNFOLDED_OPS) or not traits.is_pure(node.op):
        return False
    limit = max(_MAX_GROWN_SIZE, *map(_size, node.inputs))
    is_dense = not calls.carries(node, tf.variant, tf.resource)
    return is_dense and all(is_static(value.shape) and _size(value) <= limit for value in node.outputs)


def _evaluate(node: Node, operands: list[np.ndarray], seconds: float) -> list[np.ndarray] | None:
    if node.op == "Const":
        return [_array_of(node)]
    if all(value.fact.is_constant for value in node.outputs):
        return [np.array(v.fact.items, v.dtype.as_numpy_dtype).reshape(v.shape or ()) for v in node.outputs]  # type: ignore[arg-type]
    if _is_known_shape(node):
        like = np.broadcast_to(0, node.inputs[0].shape)  # type: ignore[arg-type]
        result = {"Shape": like.shape, "Size": like.size, "Rank": like.ndim}.get(node.op, int(node.op == "OnesLike"))
        output = node.outputs[0]
        return [np.broadcast_to(np.array(result, output.dtype.as_numpy_dtype), output.shape)]  # type: ignore[arg-type]
    return evaluator.evaluate(node, operands, seconds)
