"""Asks TensorFlow's own shape function about one node."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfrewrite.ir import traits
from tfrewrite.ir.facts import Dim, Dims, Fact, Symbol, is_static
from tfrewrite.ir.graph import Node
from tfrewrite.support import tf_private
from tfrewrite.support.diagnostics import first_line
from tfrewrite.support.shapes import Shape

_Operand = tuple[Any, Shape, tuple[int | None, ...] | None]
_Answer = list[Shape] | str

# These cut a size off at a limit, so that no probe shows where it stops passing through.
_CLAMPING_OPS = ("StridedSlice",)
_MAX_PROBED_SYMBOLS = 8
_MAX_PACKED_ITEMS = 16


class ShapeConflict(Exception):
    """TensorFlow rejects the node with these operand shapes."""


class ShapeFunctions:
    """Builds each distinct node once in a scratch graph, and remembers the answer."""

    def __init__(self) -> None:
        self._graph = tf.Graph()
        self._operands: dict[_Operand, Any] = {}
        self._answers: dict[Any, _Answer] = {}

    def output_dims(self, node: Node) -> list[Dims]:
        """Unknown dimensions that equal an operand's come back as that operand's symbols."""
        op_def = tf_private.op_def(node.op)
        if op_def is None or traits.takes_reference(node.op) or not all(v.dtype for v in node.inputs):
            return [None] * len(node.outputs)
        attrs = {attr.name: found for attr in op_def.attr if (found := node.raw_attr(attr.name)) is not None}
        key = (node.op, *(attr.SerializeToString() for attr in attrs.values()))

        def ask(sizes: dict[Symbol, int]) -> _Answer:
            operands = tuple(_operand(node, value.dtype, value.fact, sizes) for value in node.inputs)
            if (key, operands) not in self._answers:
                self._answers[key, operands] = self._build(node, attrs, operands)
            return self._answers[key, operands]

        shapes = ask({})
        if isinstance(shapes, str):
            raise ShapeConflict(shapes)
        if node.op in _CLAMPING_OPS or all(shape is None or is_static(shape) for shape in shapes):
            return list(shapes)
        return _probe(node, shapes, ask)

    def _build(self, node: Node, attrs: dict[str, Any], operands: Sequence[_Operand]) -> _Answer:
        with self._graph.as_default():
            try:
                inputs = [self._tensor(operand) for operand in operands]
                outputs = self._graph.create_op(node.op, inputs, attrs=attrs, name="n").outputs
            except ValueError as error:
                return first_line(error).split(" for '{{node")[0]
            except (NotImplementedError, TypeError, tf.errors.OpError):  # an op that this release has retired
                return [None] * len(node.outputs)
        return [None if tensor.shape.rank is None else tuple(tensor.shape.as_list()) for tensor in outputs]

    def _tensor(self, operand: _Operand) -> Any:
        if operand not in self._operands:
            dtype, shape, items = operand
            if items is None:
                tensor = tf.raw_ops.Placeholder(dtype=dtype, shape=shape)
            elif None not in items:
                tensor = tf.constant(np.array(items, dtype.as_numpy_dtype).reshape(shape))  # type: ignore[arg-type]
            else:  # shape functions read a partly known shape through Pack
                scalars = [self._tensor((dtype, (), None if item is None else (item,))) for item in items]
                tensor = tf.raw_ops.Pack(values=scalars)
            self._operands[operand] = tensor
        return self._operands[operand]


def _operand(node: Node, dtype: tf.DType, fact: Fact, sizes: dict[Symbol, int]) -> _Operand:
    def number(dim: Dim) -> int | None:
        return sizes.get(dim) if isinstance(dim, Symbol) else dim

    shape = None if fact.dims is None else tuple(map(number, fact.dims))
    if fact.items is None:
        return dtype, shape, None
    items = tuple(number(item) if _may_stand_for_size(node, item) else None for item in fact.items)
    is_packable = len(fact.dims or ()) == 1 and len(items) <= _MAX_PACKED_ITEMS and set(items) != {None}
    return dtype, shape, items if None not in items or is_packable else None


def _may_stand_for_size(node: Node, item: Dim) -> bool:
    """A plain scalar may be -1, which Reshape and others read as "the rest". Fill rejects it."""
    return not isinstance(item, Symbol) or item.is_size or node.op == "Fill"


def _probe(node: Node, shapes: list[Shape], ask: Callable[[dict[Symbol, int]], _Answer]) -> list[Dims]:
    """Tries small rising and large falling sizes. A dimension that follows one symbol both times is that symbol."""
    entries = (entry for value in node.inputs for entry in (*(value.fact.dims or ()), *(value.fact.items or ())))
    symbols = list(dict.fromkeys(entry for entry in entries if isinstance(entry, Symbol)))
    if not symbols or len(symbols) > _MAX_PROBED_SYMBOLS:
        return list(shapes)
    most = max(sum(isinstance(dim, Symbol) for dim in value.fact.dims or ()) for value in node.inputs)
    large = 2 ** min(30, 36 // max(most, len(symbols), 1)) + 101  # products must stay within int64
    small_sizes = dict(zip(symbols, (3, 5, 7, 11, 13, 17, 19, 23)))
    large_sizes = {symbol: large - 6 * index for index, symbol in enumerate(symbols)}
    with_small, with_large = ask(small_sizes), ask(large_sizes)
    if isinstance(with_small, str) or isinstance(with_large, str):
        return list(shapes)
    followed = {(small_sizes[symbol], large_sizes[symbol]): symbol for symbol in symbols}
    found: list[Dims] = []
    for shape, first, second in zip(shapes, with_small, with_large):
        if shape is None or first is None or second is None:
            found.append(shape)
        else:
            found.append(tuple(followed.get(pair) if size is None else size  # type: ignore[arg-type]
                               for size, pair in zip(shape, zip(first, second))))  # fmt: skip
    return found
