"""The builder that rules get: more arithmetic, and ways round the converter's own rewrites."""

from __future__ import annotations

import inspect
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import Any

import numpy as np
import tensorflow as tf

from tfrewrite.ir.analysis.constants import Folding
from tfrewrite.ir.builder import Builder, Operand
from tfrewrite.ir.facts import is_static
from tfrewrite.ir.graph import Body, Node, Value
from tfrewrite.ir.module import Module
from tfrewrite.passes.context import Context
from tfrewrite.passes.repairs import tracer
from tfrewrite.passes.rule import Rule
from tfrewrite.support import tf_private
from tfrewrite.support.diagnostics import Declined

LARGEST = float(np.finfo(np.float32).max)

MAX_TABLE_SIZE = 2**18
"""The most elements in one constant that a rule makes."""
_MAX_TRACED_CONSTANT = 256


def grouped_inputs(node: Node, op_def: Any) -> list[Any]:
    """One entry for each operand of the op's definition, which may be a list. Without one, each input is an operand."""
    inputs = iter(node.inputs)
    operands: list[Any] = [] if op_def else list(inputs)
    for arg in op_def.input_arg if op_def else ():
        count = len(node.attr(arg.type_list_attr)) if arg.type_list_attr else node.attr(arg.number_attr)
        operands.append(next(inputs) if count is None else list(itertools.islice(inputs, count)))
    return operands


def have_one_shape(a: Value, b: Value) -> bool:
    """Whether that is certain. Two unknown sizes may differ, unless one is known to be the other."""
    if a is b or (a.fact.dims is not None and a.fact.dims == b.fact.dims and None not in a.fact.dims):
        return True
    return _is_spread_over(a, b) and _is_spread_over(b, a)


def _is_spread_over(a: Value, b: Value) -> bool:
    """Whether `RepairBuilder.broadcast` gave `a` the shape of `b`, which inference cannot tell."""
    if a.node.op != "Sub" or b.node.op != "Sub":
        return False
    zeros, other = a.node.inputs[1], b.node.inputs[0]
    shape = zeros.node.inputs[0].node if zeros.node.op == "Fill" else None
    return have_one_shape(zeros, other) or (shape is not None and shape.op == "Shape" and shape.inputs[0] is other)


class RepairBuilder(Builder):
    folding: Folding
    context: Context
    _tracer: tracer.Tracer

    @classmethod
    def at(cls, module: Module, node: Node, folding: Folding, tracer: tracer.Tracer, context: Context) -> RepairBuilder:
        builder = cls(module, node.body, node.name, node.origin, node.controls)
        builder.folding, builder._tracer, builder.context = folding, tracer, context
        return builder

    def inside(self, body: Body) -> RepairBuilder:
        builder = RepairBuilder(self.module, body, self._prefix, self._origin)
        builder.folding, builder._tracer, builder.context = self.folding, self._tracer, self.context
        return builder

    def trace(self, function: Callable[..., Any], *operands: Value | list[Value], **keywords: Any) -> Any:
        """The list of what a plain TensorFlow function makes of the operands, or None if it returns None.

        It sees their static shapes, and small constants through `tf.get_static_value`. It may hold loops and lists.
        """
        arguments = tf.nest.map_structure(self._argument, list(operands))
        traced = self._tracer.trace(function, arguments, keywords)
        pairs = zip(tf.nest.flatten(list(operands)), tf.nest.flatten(arguments))
        return traced and tracer.splice(self, traced, [v for v, each in pairs if isinstance(each, tf.TensorSpec)])

    def _argument(self, value: Value) -> tracer.Argument:
        is_small = is_static(value.shape) and math.prod(value.shape) <= _MAX_TRACED_CONSTANT  # type: ignore[arg-type]
        array = self.known(value) if is_small else None
        if array is None or value.dtype.is_quantized:
            return tf.TensorSpec(value.shape, value.dtype)
        return np.asarray(array, value.dtype.as_numpy_dtype)

    def traced_rule(self, rule: Rule, node: Node) -> Any:
        """A list of inputs is one argument. The function gets the attributes that it names as keywords, and `op`."""
        op_def = tf_private.op_def(node.op)
        parameters = inspect.signature(rule.apply).parameters.values()
        names = [attr.name for attr in op_def.attr] if op_def else sorted(node.proto.attr)
        if not any(each.kind is each.VAR_KEYWORD for each in parameters):
            names = [each.name for each in list(parameters) if each.name in names and each.kind is each.KEYWORD_ONLY]
        attrs = {name: node.attr(name) for name in names if not name.startswith("_")}
        if any(each.name == "op" and each.kind is each.KEYWORD_ONLY for each in parameters):
            attrs.setdefault("op", node.op)
        return self.trace(rule.apply, *grouped_inputs(node, op_def), **attrs)

    def wait_for(self, nodes: Iterable[Node]) -> None:
        """The nodes made from now on run after these."""
        self._controls += nodes

    def like(self, node: Node, inputs: Sequence[Value], old: tf.DType = None, new: tf.DType = None) -> list[Value]:
        """The same op on other inputs, with the type `old` replaced by `new`."""
        copy = self.bare_node(node.op, inputs)
        for attr in tf_private.op_def(node.op).attr:
            if attr.type == "type" and node.attr(attr.name) == old:
                copy.set_attr(attr.name, new)
            else:
                copy.changed_attrs[attr.name] = node.raw_attr(attr.name)
        for value in node.outputs:
            copy.add_output(new if value.dtype == old else value.dtype)
        self.infer(copy)
        return copy.outputs

    # Constants

    def known(self, value: Value) -> Any:
        """The value as a NumPy array, or None if it is not constant."""
        if value.fact.is_constant:
            return np.reshape(value.fact.items, value.shape)  # type: ignore[arg-type]
        return self.folding.certain.array(value)

    def required(self, value: Value, name: str) -> Any:
        """A constant as Python numbers."""
        if (array := self.known(value)) is None:
            raise Declined(f"its {name} is not constant")
        return array.tolist()

    def table(self, array: np.ndarray) -> Value:
        """A generated constant, as float32 or int32."""
        if array.size > MAX_TABLE_SIZE:
            raise Declined(f"it needs a table of {array.size:,} numbers, and the limit is {MAX_TABLE_SIZE:,}")
        return self.constant(array, tf.float32 if array.dtype.kind == "f" else tf.int32)

    # Arithmetic

    def exact_div(self, a: Value, b: Operand) -> Value:
        """The converter multiplies by the reciprocal of a constant, which rounds otherwise. This hides the constant."""
        return a / self.select(self.op("Equal", a, a), b, a)

    def abs(self, value: Value) -> Value:
        return self.op("Abs", value)

    def square(self, value: Value) -> Value:
        return self.mul(value, value)

    def clip(self, value: Operand, low: Operand, high: Operand) -> Value:
        return self.maximum(self.minimum(value, high), low)

    def float(self, value: Operand) -> Value:
        return self.cast(value, tf.float32) if isinstance(value, Value) else self.constant(value, tf.float32)

    def polynomial(self, x: Value, coefficients: Sequence[Any]) -> Value:
        """The constant term comes first."""
        return reduce(lambda total, term: self.add(self.mul(total, x), term), reversed(coefficients))

    def product(self, sizes: Iterable[Operand]) -> Value:
        return self.tensor(reduce(self.mul, list(sizes) or [1]))

    # Shapes

    def sizes(self, value: Value, rank: int | None = None) -> list[Operand]:
        """Each dimension. `rank` is what the op demands, if it does."""
        if value.rank is not None:
            return self.dims(value)
        if rank is None:
            raise Declined("the rank of its input is unknown")
        return [self.dim(value, axis) for axis in range(rank)]

    def around_axis(self, value: Value, axis: Operand) -> tuple[Value, Value]:
        """The value as [before, along, behind] the axis, which may be known only at run time. Also the axis, from 0."""
        shape, axis = self.shape(value), self.cast(self.tensor(axis), tf.int32)
        axis = self.op("FloorMod", self.reshape(axis, []) if axis.rank != 0 else axis, self.dim(shape, 0))
        if value.rank is not None and isinstance(place := axis.fact.scalar, int):
            sizes = self.dims(value)
            return self.reshape(
                value, [self.product(sizes[:place]), sizes[place], self.product(sizes[place + 1 :])]
            ), axis
        axes = self.range(self.dim(shape, 0))
        before, behind = (self.op("Prod", self.select(each, shape, 1), 0) for each in (axes < axis, axis < axes))
        return self.reshape(value, [before, self.gather(shape, axis), behind]), axis

    def shaped_like(self, value: Value, other: Value) -> Value:
        """A reshape that keeps the other's static dimensions for the converter."""
        return self.reshape(value, self.shape(other) if other.rank is None else self.dims(other))

    def zeros_like(self, value: Value) -> Value:
        """Not ZerosLike, which the converter drops from a sum that it should broadcast."""
        return self.zeros(self.shape(value), value.dtype)

    def broadcast(self, a: Value, b: Value) -> tuple[Value, Value]:
        """Two floats in their common shape. Subtracting zero keeps every value, and -0 too."""
        if have_one_shape(a, b):
            return a, b
        return self.sub(a, self.zeros_like(b)), self.sub(b, self.zeros_like(a))

    def pad_axis(self, value: Value, rank: int, axis: int, before: Operand, after: Operand) -> Value:
        if all(self.tensor(amount).fact.items == (0,) for amount in (before, after)):
            return value
        return self.op("Pad", value, [[before, after] if each == axis else [0, 0] for each in range(rank)])
