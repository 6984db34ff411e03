"""Adds nodes to a body, written the way the ops read. Each new value has its type and shape at once."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache, reduce
from typing import Any, TypeVar

import numpy as np
import tensorflow as tf

from tfrewrite.ir import calls, ports
from tfrewrite.ir.analysis.arithmetic import is_tracked
from tfrewrite.ir.analysis.inference import Inference
from tfrewrite.ir.attrs import encode
from tfrewrite.ir.facts import Dim, Fact, Symbol
from tfrewrite.ir.graph import Body, Node, Value, legal_name
from tfrewrite.ir.module import Module
from tfrewrite.ir.operators import active_builder
from tfrewrite.support import tf_private
from tfrewrite.support.diagnostics import Origin

Operand = Any
"""A Value, a Python or NumPy constant, or a list that mixes scalar Values and numbers."""
_Builder = TypeVar("_Builder", bound="Builder")


class Builder:
    def __init__(self, module: Module, body: Body, prefix: str, origin: Origin, controls: Iterable[Node] = ()) -> None:
        self.module = module
        self.body = body
        self._prefix = legal_name(prefix)
        self._origin = origin
        self._controls = list(controls)
        self._inference = Inference(module)
        self._constants: dict[Any, Value] = {}

    @classmethod
    def replacing(cls, module: Module, node: Node) -> Builder:
        """New nodes are named after `node`, are reported as `node`, and wait for what it waits for."""
        return cls(module, node.body, node.name, node.origin, node.controls)

    def __enter__(self: _Builder) -> _Builder:
        """Within the block, `a + b` and the other operators on values add their nodes through this builder."""
        self._token = active_builder.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        active_builder.reset(self._token)

    def inside(self, body: Body) -> Builder:
        return Builder(self.module, body, self._prefix, self._origin)

    def op(self, op: str, *operands: Operand, **attrs: Any) -> Value:
        """The first output of a new node, or a constant if that is known. Type attributes follow from operands."""
        node = self.node(op, *operands, **attrs)
        value = node.outputs[0]
        if len(node.outputs) > 1 or not value.fact.is_constant or calls.is_stateful(node):
            return value
        self.body.remove(node)
        return self.constant(np.reshape(value.fact.items, value.shape), value.dtype)  # type: ignore[arg-type]

    def node(self, op: str, *operands: Operand, **attrs: Any) -> Node:
        op_def = tf_private.op_def(op)
        inputs = self._bind(op_def, operands, attrs)
        node = self.bare_node(op, inputs)
        for name, value in attrs.items():
            node.set_attr(name, value)
        for _, dtype in ports.output_ports(node, op_def):
            node.add_output(dtype)
        self.infer(node)
        return node

    def bare_node(self, op: str, inputs: Iterable[Value]) -> Node:
        """A node without attributes or outputs."""
        node = self.body.add(op, f"{self._prefix}/{op}", self._origin, inputs)
        if op != "Const":
            node.add_controls(self._controls)
        return node

    def claim(self, node: Node) -> None:
        """Makes a node that was copied into the body one of this builder's own."""
        self.body.rename(node, self.body.unique_name(f"{self._prefix}/{node.op}"))
        node.add_controls(self._controls if node.op != "Const" else ())
        for each in (node, *(inner for body in node.bodies for inner in body.walk())):
            each.origin = self._origin
        self.infer(node)

    def infer(self, node: Node) -> None:
        self._inference.infer_node(node)
        for value in node.outputs:
            if not self.module.uses_shape_functions and value.dtype != tf.resource:
                value.declared = value.shape  # nothing will infer it again

    def _bind(self, op_def: Any, operands: Sequence[Operand], attrs: dict[str, Any]) -> list[Value]:
        groups = [
            (arg, list(operand) if arg.number_attr or arg.type_list_attr else [operand])
            for arg, operand in zip(op_def.input_arg, operands, strict=True)
        ]
        for arg, group in groups:
            dtype = next(filter(None, map(_dtype_of, group)), None)
            if arg.type_attr and dtype:
                attrs.setdefault(arg.type_attr, dtype)
        inputs = []
        for arg, group in groups:
            dtype = tf.as_dtype(arg.type) if arg.type else attrs.get(arg.type_attr)
            values = [self.tensor(operand, dtype) for operand in group]
            if arg.type_attr:
                attrs.setdefault(arg.type_attr, values[0].dtype)
            if arg.number_attr:
                attrs[arg.number_attr] = len(values)
            if arg.type_list_attr:
                attrs[arg.type_list_attr] = [value.dtype for value in values]
            inputs += values
        return inputs

    def tensor(self, operand: Operand, dtype: tf.DType = None) -> Value:
        if isinstance(operand, Value):
            return operand
        if _dtype_of(operand) is not None:
            return self.op("Pack", operand)
        return self.constant(operand, dtype)

    def constant(self, value: Any, dtype: tf.DType = None) -> Value:
        """Python integers, and an empty list, are int32 by default; floats are float32."""
        if dtype is None and isinstance(value, list | tuple) and not value:
            dtype = tf.int32
        array = np.asarray(value)
        if dtype is None and array.dtype.kind in "ib" and not isinstance(value, np.ndarray | np.generic):
            dtype = tf.bool if array.dtype == bool else tf.int32 if np.all(np.abs(array) < 2**31) else tf.int64
        if is_tracked(dtype, array.shape):
            return self._small_constant(dtype, array.shape, tuple(map(int, array.astype(dtype.as_numpy_dtype).flat)))
        proto = tf.make_tensor_proto(value if dtype in (None, tf.string) else array.astype(dtype.as_numpy_dtype), dtype)
        key = proto.SerializeToString()
        if key not in self._constants:
            self._constants[key] = self.node("Const", value=proto, dtype=tf.as_dtype(proto.dtype)).outputs[0]
        return self._constants[key]

    def _small_constant(self, dtype: tf.DType, shape: tuple[int, ...], items: tuple[int, ...]) -> Value:
        """The quick way, for the sizes and indices that are most of what rules build."""
        key = (dtype, shape, items)
        if key not in self._constants:
            node = self.bare_node("Const", [])
            node.changed_attrs.update(_constant_attrs(*key))
            self._constants[key] = node.add_output(dtype, shape)
            self._constants[key].fact = Fact(shape, items)
        return self._constants[key]

    # Arithmetic

    def add(self, a: Operand, b: Operand) -> Value:
        return self.op("AddV2", a, b)

    def sub(self, a: Operand, b: Operand) -> Value:
        return self.op("Sub", a, b)

    def mul(self, a: Operand, b: Operand) -> Value:
        return self.op("Mul", a, b)

    def maximum(self, a: Operand, b: Operand) -> Value:
        return self.op("Maximum", a, b)

    def minimum(self, a: Operand, b: Operand) -> Value:
        return self.op("Minimum", a, b)

    def select(self, condition: Operand, if_true: Operand, if_false: Operand) -> Value:
        return self.op("SelectV2", condition, if_true, if_false)

    def cast(self, value: Value, dtype: tf.DType) -> Value:
        return value if value.dtype == dtype else self.op("Cast", value, DstT=dtype)

    # Shapes

    def shape(self, value: Value) -> Value:
        return self.op("Shape", value)

    def dim(self, value: Value, axis: int) -> Value:
        return self.gather(self.shape(value), axis)

    def dims(self, value: Value) -> list[Operand]:
        """Each dimension of a value of known rank: a number, or a scalar Value."""
        assert value.shape is not None
        return [self.dim(value, axis) if size is None else size for axis, size in enumerate(value.shape)]

    def evaluate(self, dim: Dim, current: Callable[[Value], Value] = lambda value: value) -> Operand:
        """A number, or the int32 scalar that a symbol stands for. `current` maps values that were replaced since."""
        if not isinstance(dim, Symbol):
            return dim
        value = current(dim.value)
        there = self if value.body is self.body else self.inside(value.body)
        return calls.capture(self.body, there.cast(value, tf.int32) if dim.axis is None else there.dim(value, dim.axis))

    # Moving data

    def reshape(self, value: Operand, shape: Operand) -> Value:
        return self.op("Reshape", value, shape)

    def expand(self, value: Operand, axis: int = 0) -> Value:
        return self.op("ExpandDims", value, axis)

    def transpose(self, value: Value, order: Iterable[int]) -> Value:
        axes = list(order)
        return value if axes == sorted(axes) else self.op("Transpose", value, axes)

    def gather(self, params: Operand, indices: Operand, axis: int = 0) -> Value:
        return self.op("GatherV2", params, indices, axis)

    def concat(self, values: Sequence[Operand], axis: int = 0) -> Value:
        if len(values) == 1:
            return self.tensor(values[0])
        joined = self.op("ConcatV2", values, axis)
        if 0 not in (joined.shape or ()) or joined.fact.is_constant:
            return joined
        # The converter drops an operand without elements, and with it what it adds to the axis.
        parts = joined.node.inputs[:-1]
        sizes = self.dims(next(part for part in parts if part.rank is not None))
        sizes[axis] = reduce(self.add, (self.dim(part, axis % len(sizes)) for part in parts))
        return self.zeros(sizes, joined.dtype)

    def zeros(self, shape: Operand, dtype: tf.DType) -> Value:
        return self.op("Fill", shape, self.constant("" if dtype == tf.string else 0, dtype))

    def range(self, count: Operand) -> Value:
        return self.op("Range", 0, count, 1)

    def slice_axis(self, value: Value, axis: int, start: Operand, size: Operand) -> Value:
        """`size` entries from `start` on, or the rest if it is -1. The value's rank must be known."""
        assert value.rank is not None
        begin: list[Operand] = [0] * value.rank
        sizes: list[Operand] = [-1 if known is None else known for known in value.shape or ()]
        begin[axis], sizes[axis] = start, size
        return self.op("Slice", value, begin, sizes)

    # Checks

    def any(self, conditions: Value) -> Value:
        return conditions if conditions.rank == 0 else self.op("Any", self.reshape(conditions, [-1]), 0)

    def guarded(self, value: Operand, is_bad: Value) -> Value:
        """The small integer tensor `value`, or an error at run time if any of `is_bad` is true.

        The converter drops Assert, but TensorFlow and LiteRT both check the index of a Gather.
        """
        value = self.tensor(value)
        if is_bad.fact.is_constant and not any(is_bad.fact.items or ()):
            return value
        index = self.cast(self.any(is_bad), tf.int32)
        if value.rank == 0:
            return self.gather(self.expand(value), index)
        return self.add(value, self.gather(self.constant([0], value.dtype), index))

    # Control flow

    def loop(
        self,
        initial: Sequence[Operand],
        condition: Callable[[Builder, list[Value]], Value],
        step: Callable[[Builder, list[Value]], Sequence[Operand]],
    ) -> list[Value]:
        """A While. Its functions get a builder and the loop variables, and use `capture` for other values."""
        node = self.bare_node("StatelessWhile", [])
        node.adopt(Body(name) for name in ("loop_condition", "loop_body"))
        for value in map(self.tensor, initial):
            calls.add_variable(node, value, () if value.shape == () else None)
        count = len(initial)
        test, body = node.bodies
        test.exit.add_input(condition(self.inside(test), test.args[:count]))
        inner = self.inside(body)
        for slot, result in enumerate(step(inner, body.args[:count])):
            body.exit.set_input(slot, inner.tensor(result))
        self.infer(node)
        return node.outputs[:count]

    def capture(self, value: Value) -> Value:
        return calls.capture(self.body, value)


@lru_cache(maxsize=1024)
def _constant_attrs(dtype: tf.DType, shape: tuple[int, ...], items: tuple[int, ...]) -> dict[str, Any]:
    proto = tf.make_tensor_proto(np.array(items, dtype.as_numpy_dtype).reshape(shape))
    return {"value": encode("tensor", proto), "dtype": encode("type", dtype)}


def _dtype_of(operand: Operand) -> tf.DType:
    if isinstance(operand, list | tuple):
        return next(filter(None, map(_dtype_of, operand)), None)
    return operand.dtype if isinstance(operand, Value) else None
