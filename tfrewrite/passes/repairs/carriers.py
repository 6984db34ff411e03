"""Runs an op in another type than its own, the carrier. Integers stay exact, or the model fails at run time."""

from __future__ import annotations

import operator
from collections.abc import Collection, Iterable, Mapping
from functools import reduce
from typing import Any

import numpy as np
import tensorflow as tf

from tfrewrite.ir.graph import Node, Value
from tfrewrite.passes.repairs.repair_builder import RepairBuilder
from tfrewrite.support import tf_private

HALVES = (tf.float16, tf.bfloat16)
SMALL_INTEGERS = (tf.bool, tf.uint8, tf.int8, tf.uint16, tf.int16)

MOVING_OPS = frozenset(
    {
        *("Shape", "Size", "Reshape", "ExpandDims", "Squeeze", "Transpose", "Tile", "BroadcastTo", "Fill", "OneHot"),
        *("Slice", "StridedSlice", "Concat", "ConcatV2", "Pack", "Unpack", "Split", "SplitV", "XlaDynamicUpdateSlice"),
        *("Gather", "GatherV2", "GatherNd", "Select", "SelectV2", "Pad", "PadV2", "MirrorPad", "ZerosLike", "OnesLike"),
        *("ReverseV2", "ReverseSequence", "DepthToSpace", "SpaceToDepth", "SpaceToBatchND", "BatchToSpaceND"),
        *("MatrixBandPart", "MatrixDiag", "MatrixSetDiag", "SparseToDense", "TensorScatterUpdate"),
    }
)
"""They copy their elements, and compute nothing."""
# These give the same bits whether they take an integer as signed or not.
_SIGNLESS_OPS = MOVING_OPS | {
    *("Add", "AddV2", "AddN", "Sub", "Mul", "Neg", "Square", "SquaredDifference", "BiasAdd"),
    *("Equal", "NotEqual", "Where", "Unique"),
    *("Sum", "Prod", "Cumsum", "Cumprod", "ScatterNd", "TensorScatterAdd", "MatMul", "BatchMatMul", "BatchMatMulV2"),
    *("SegmentSum", "UnsortedSegmentSum", "UnsortedSegmentProd", "BitwiseAnd", "BitwiseOr", "BitwiseXor", "Invert"),
}
# A result of these can be far larger than any operand.
_GROWING_OPS = ("Conv2D", "Conv2DBackpropInput")
# These only compare their elements, so a uint64 may be moved down by 2**63 into the range of int64.
_ORDERING_OPS = (
    *("Less", "LessEqual", "Greater", "GreaterEqual", "Maximum", "Minimum", "ClipByValue", "Max", "Min", "TopKV2"),
    *("UnsortedSegmentMax", "UnsortedSegmentMin"),
)
# Of no elements, these give the end of their type's range.
_EXTREME_OPS = ("Max", "Min", "UnsortedSegmentMax", "UnsortedSegmentMin")
# On integers, these give the same in float32, as long as it holds every number.
_EXACT_IN_FLOAT = ("MaxPool", "ResizeNearestNeighbor", "ResizeBilinear", "Conv2D", "Conv2DBackpropInput")
_LARGEST_EXACT = {tf.int32: 2**31 - 1, tf.float32: 2**24, tf.int64: 2**63 - 1}


def is_index(node: Node, attr: str) -> bool:
    """Whether the type attribute is that of sizes, axes or places, and not of the data."""
    return attr not in ("T", "Tparams") and node.op != "Range" and node.attr(attr).is_integer


def choose(node: Node, attr: str, available: Collection[tf.DType]) -> tf.DType | None:
    """The carrier for the type that the attribute names."""
    dtype = node.attr(attr)
    if dtype in HALVES:
        wanted = [tf.float32]
    elif not (dtype.is_integer or dtype.is_bool):
        return None
    elif is_index(node, attr):
        wanted = [tf.int32]
    elif dtype == tf.uint64:
        return tf.int64 if tf.int64 in available or tf.int32 in available else None
    else:
        is_int32_enough = dtype in SMALL_INTEGERS or (dtype == tf.uint32 and node.op in _SIGNLESS_OPS)
        wanted = [tf.int32, tf.int64] if is_int32_enough else [tf.int64, tf.int32]
        wanted += [tf.float32] * (node.op in _EXACT_IN_FLOAT)
    return next((each for each in wanted if each in available), None)


def carried(b: RepairBuilder, node: Node, carriers: Mapping[str, tf.DType]) -> list[Value]:
    """The node's results, computed with these types for its type attributes."""
    op_def = tf_private.op_def(node.op)
    input_attrs, output_attrs = _type_attrs(node, op_def.input_arg), _type_attrs(node, op_def.output_arg)
    inputs = [_enter(b, node, x, attr, carriers.get(attr)) for x, attr in zip(node.inputs, input_attrs, strict=True)]
    if (data := next((attr for attr in carriers if _may_not_fit(node, attr, carriers[attr])), None)) is not None:
        place = input_attrs.index(data)
        is_bad = _is_beyond(b, node, [attr == data for attr in input_attrs], carriers[data])
        inputs[place] = b.add(inputs[place], b.cast(b.guarded(0, is_bad), carriers[data]))
    results = _copy(b, node, inputs, carriers)
    return [
        _leave(b, node, new, old.dtype) if attr in carriers else new
        for new, old, attr in zip(results, node.outputs, output_attrs, strict=True)
    ]


def as_signed(b: RepairBuilder, x: Value) -> Value:
    """The bits of a uint64 as int64. LiteRT has no Cast for it."""
    array = b.known(x)
    return b.op("Bitcast", x, type=tf.int64) if array is None else b.constant(array.view(np.int64), tf.int64)


def _type_attrs(node: Node, args: Iterable[Any]) -> list[str]:
    """For each input or output, the attribute that names its type, or nothing."""
    counts = (len(node.attr(a.type_list_attr)) if a.type_list_attr else node.attr(a.number_attr, 1) for a in args)
    return [arg.type_attr for arg, count in zip(args, counts) for _ in range(count)]


def _copy(b: RepairBuilder, node: Node, inputs: list[Value], types: Mapping[str, tf.DType]) -> list[Value]:
    op_def, copy = tf_private.op_def(node.op), b.bare_node(node.op, inputs)
    copy.changed_attrs.update({attr.name: node.raw_attr(attr.name) for attr in op_def.attr})
    for attr, dtype in types.items():
        copy.set_attr(attr, dtype)
    for value, attr in zip(node.outputs, _type_attrs(node, op_def.output_arg)):
        copy.add_output(types.get(attr, value.dtype))
    b.infer(copy)
    return copy.outputs


def _enter(b: RepairBuilder, node: Node, x: Value, attr: str, carrier: tf.DType | None) -> Value:
    if carrier is None:
        return x
    if x.dtype == tf.uint64:
        x = as_signed(b, x)
        x = b.add(x, tf.int64.min) if node.op in _ORDERING_OPS and not is_index(node, attr) else x
    if is_index(node, attr) and x.dtype in (tf.uint32, tf.int64):
        # An index beyond int32 is beyond every tensor, and so is the last one within.
        x = b.clip(b.cast(x, tf.int64), -tf.int32.max, tf.int32.max)
    return b.cast(x, carrier)


def _leave(b: RepairBuilder, node: Node, result: Value, dtype: tf.DType) -> Value:
    """The cast wraps, as the op would have."""
    if dtype == tf.uint64 and node.op in _ORDERING_OPS:
        result = b.add(result, tf.int64.min)
    elif node.op in _EXTREME_OPS and dtype.is_integer:
        is_max = node.op.endswith("Max")
        is_empty = b.op("Equal", result, result.dtype.min if is_max else result.dtype.max)
        end = np.array(dtype.min if is_max else dtype.max, dtype.as_numpy_dtype).astype(np.int64)
        result = b.select(is_empty, end, b.cast(result, tf.int64 if dtype.size >= 4 else tf.int32))
    return b.op("Bitcast", result, type=dtype) if dtype == tf.uint64 else b.cast(result, dtype)


def _may_not_fit(node: Node, attr: str, carrier: tf.DType) -> bool:
    dtype = node.attr(attr)
    if not dtype.is_integer or is_index(node, attr) or node.op == "ResizeBilinear":  # that one computes in floats
        return False
    if dtype == tf.uint64 and node.op in _ORDERING_OPS:
        return False
    if carrier.is_integer and node.op in _SIGNLESS_OPS and carrier.size >= dtype.size:
        return False
    return bool(dtype.max > _LARGEST_EXACT[carrier])


def _is_beyond(b: RepairBuilder, node: Node, is_data: list[bool], carrier: tf.DType) -> Value:
    """Whether an operand or a result may not fit."""
    limit, data = _LARGEST_EXACT[carrier], [x for x, chosen in zip(node.inputs, is_data) if chosen]
    if data[0].dtype == tf.uint64:
        return reduce(operator.or_, [b.any(as_signed(b, x) < 0) for x in data])
    wide = [b.cast(x, tf.int64) for x in data]
    faults = [b.any((x < -limit) | (limit < x)) for x in wide]
    if node.op in _GROWING_OPS:
        sizes = [b.abs(b.float(x)) if chosen else x for x, chosen in zip(node.inputs, is_data)]
        (bound,) = _copy(b, node, sizes, {"T": tf.float32})
        faults.append(b.any((limit * 0.99) < bound))
    return reduce(operator.or_, faults)
