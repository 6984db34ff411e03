"""Gives an op one more axis in front, so that it does the work of many: of a chunk's trips, or of two twin cells.

An operand that has this axis is a block. The others are the same for every entry, and stay as they are.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from tfrewrite.ir import traits
from tfrewrite.ir.analysis import indices, slices
from tfrewrite.ir.builder import Builder, Operand
from tfrewrite.ir.graph import Node, Value

RESHAPES = ("Reshape", "ExpandDims", "Squeeze")
_PRODUCTS = ("MatMul", "BatchMatMul", "BatchMatMulV2")
_AXIS_OPERAND = {**dict.fromkeys(traits.REDUCTIONS, 1), "ConcatV2": -1, "Split": 0, "SplitV": 2}


def can_vectorize(node: Node, is_block: Sequence[bool]) -> bool:
    """Whether `vectorize` takes the node if these of its operands are blocks."""
    op, inputs = node.op, node.inputs
    if op in RESHAPES:  # inference has the sizes, so the other operand does not count
        return is_block[0]
    if not any(is_block) or any(value.rank is None for value in inputs):
        return False
    settings = [value for value, has_axis in zip(inputs, is_block) if not has_axis]
    if op in ("Transpose", "Tile", "StridedSlice", *_AXIS_OPERAND):
        data = inputs[:-1] if op == "ConcatV2" else [inputs[op == "Split"]]
        are_constant = len(settings) + len(data) == len(inputs) and all(each.fact.is_constant for each in settings)
        return are_constant and all(is_block[inputs.index(each)] and each.rank for each in data)
    if op in _PRODUCTS:
        return all(value.rank == 2 and value.dtype == tf.float32 for value in inputs)
    if op == "GatherV2":
        return inputs[2].fact.scalar == 0 and not node.attr("batch_dims") and not is_block[0]
    if op in ("Softmax", "LogSoftmax", "Pack"):
        return all(is_block) and bool(node.outputs[0].rank)
    return op in traits.UNARY | traits.BROADCASTING or (op == "BiasAdd" and node.attr("data_format") == "NHWC")


def vectorize(
    b: Builder, node: Node, operands: list[Value], count: Operand, is_weight: Callable[[Value], bool]
) -> list[Value]:
    """The node's results as blocks of `count` entries. `is_weight` tells an input that the converter will fold."""
    op, result = node.op, node.outputs[0]
    if op == "TensorListGetItem":
        block = b.op("TensorListGather", *operands, element_dtype=result.dtype)
        return [indices.mark_in_range(block) if node.attr(indices.IN_RANGE) else block]
    if op in RESHAPES:
        return [b.reshape(operands[0], [count, *map(b.evaluate, result.fact.dims or ())])]
    is_block = [(new.rank or 0) > (old.rank or 0) for new, old in zip(operands, node.inputs)]
    if op in _PRODUCTS:
        return [_product(b, node, operands, is_block, is_weight)]
    if op in traits.BROADCASTING or op == "BiasAdd":  # the axes that broadcasting adds go behind the new one
        for place, value in enumerate(operands):
            for _ in range((result.rank or 0) + 1 - (value.rank or 0) if is_block[place] else 0):
                operands[place] = b.expand(operands[place], 1)
        return [b.add(*operands)] if op == "BiasAdd" else _like(b, node, operands)
    if op in _AXIS_OPERAND:
        axes, rank = node.inputs[_AXIS_OPERAND[op]], node.inputs[op == "Split"].rank
        moved = [axis % rank + 1 for axis in _items(axes)]
        operands[_AXIS_OPERAND[op]] = b.constant(moved if axes.rank else moved[0], axes.dtype)
    if op == "SplitV":
        operands[1] = b.constant(_items(node.inputs[1]), node.inputs[1].dtype)
    if op == "Transpose":
        return [b.transpose(operands[0], [0, *(axis % result.rank + 1 for axis in _items(node.inputs[1]))])]
    if op == "Tile":
        return [b.op("Tile", operands[0], [1, *_items(node.inputs[1])])]
    if op == "StridedSlice":
        bounds = [b.constant([first, *_items(each)], each.dtype) for first, each in zip((0, 0, 1), node.inputs[1:])]
        masks = {name: node.attr(name) << 1 | (name in ("begin_mask", "end_mask")) for name in slices.MASKS}
        return _like(b, node, [operands[0], *bounds], **masks)
    return _like(b, node, operands, **({"axis": node.attr("axis") % result.rank + 1} if op == "Pack" else {}))


def _items(value: Value) -> list[Any]:
    return list(value.fact.items or ())


def _like(b: Builder, node: Node, inputs: Sequence[Value], **attrs: Any) -> list[Value]:
    """The same op on other inputs."""
    copy = b.body.add(node.op, node.name, node.origin, inputs, node.proto)
    copy.changed_attrs = {**node.changed_attrs, "_output_shapes": None}
    for name, value in attrs.items():
        copy.set_attr(name, value)
    for value in node.outputs:
        copy.add_output(value.dtype)
    b.infer(copy)
    return copy.outputs


def _product(
    b: Builder, node: Node, operands: list[Value], is_block: list[bool], is_weight: Callable[[Value], bool]
) -> Value:
    (left, right), flips = operands, [node.attr(f"transpose_{x}", node.attr(f"adj_{y}")) for x, y in ("ax", "by")]
    if all(is_block) or (is_block[0] and not flips[0] and is_weight(node.inputs[1])):  # the last is FULLY_CONNECTED
        return b.op("BatchMatMulV2", left, right, adj_x=flips[0], adj_y=flips[1])
    if is_block[0]:
        return _with_matrix(b, left, flips[0], right, flips[1])
    return _flipped(b, _with_matrix(b, right, not flips[1], left, not flips[0]))


def _with_matrix(b: Builder, block: Value, flips_block: bool, matrix: Value, flips_matrix: bool) -> Value:
    block = _flipped(b, block) if flips_block else block
    count, rows, width = b.dims(block)
    product = b.op("MatMul", b.reshape(block, [b.mul(count, rows), width]), matrix, transpose_b=flips_matrix)
    return b.reshape(product, [count, rows, b.dims(product)[1]])


def _flipped(b: Builder, block: Value) -> Value:
    if 1 not in (block.shape or ())[1:]:
        return b.transpose(block, [0, 2, 1])
    count, rows, columns = b.dims(block)
    return b.reshape(block, [count, columns, rows])
