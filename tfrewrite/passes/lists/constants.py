"""A Const that holds a list becomes the list ops that build it."""

from __future__ import annotations

import contextlib
import io
from typing import Any

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError
from tensorflow.core.framework.tensor_pb2 import VariantTensorDataProto
from tensorflow.core.framework.tensor_shape_pb2 import TensorShapeProto

from tfrewrite.ir import attrs
from tfrewrite.ir.builder import Builder
from tfrewrite.ir.graph import Value
from tfrewrite.ir.module import Module
from tfrewrite.passes.context import Context

_TYPE_NAME = "tensorflow::TensorList"


def expand_list_constants(module: Module, context: Context) -> bool:
    """Replaces each constant list by the ops that build it.

    Before: Const(list of a and b)
    After:  TensorListSetItem(TensorListSetItem(TensorListReserve(2), 0, a), 1, b)
    """
    changed = False
    for node in module.walk():
        if node.op == "Const" and node.outputs[0].dtype == tf.variant and (encoded := _list_in(node.attr("value"))):
            node.replace_with([_build(Builder.replacing(module, node), encoded)])
            changed = True
    return changed


def _list_in(tensor: Any) -> Any:
    """The encoded list that a scalar variant tensor holds, or None."""
    encoded = next(iter(tensor.variant_val), None)
    if tensor.tensor_content:  # the other spelling: the size of the message, and then the message
        content = io.BytesIO(tensor.tensor_content)
        _varint(content)
        with contextlib.suppress(DecodeError):
            encoded = VariantTensorDataProto.FromString(content.read())
    if encoded is None or tensor.tensor_shape.dim or encoded.type_name != _TYPE_NAME:
        return None
    return (
        encoded if all(row.dtype != tf.variant.as_datatype_enum or _list_in(row) for row in encoded.tensors) else None
    )


def _build(b: Builder, encoded: Any) -> Value:
    """The metadata is varints (how many rows are unset, which, the type, the limit) and then the element shape."""
    metadata = io.BytesIO(encoded.metadata)
    unset = {_varint(metadata) for _ in range(min(_varint(metadata), len(encoded.metadata)))}
    dtype, limit = attrs.dtype_from_enum(_varint(metadata)), _varint(metadata)
    declared = attrs.shape_from_proto(TensorShapeProto.FromString(metadata.read()))
    shape = b.constant(-1 if declared is None else [-1 if size is None else size for size in declared], tf.int32)
    has_limit, length = limit < 2**31, len(unset) + len(encoded.tensors)
    is_uniform = len({row.tensor_shape.SerializeToString() for row in encoded.tensors}) == 1
    if is_uniform and not unset and not has_limit and dtype != tf.variant:
        return b.op(
            "TensorListFromTensor", b.constant(np.stack([*map(tf.make_ndarray, encoded.tensors)]), dtype), shape
        )
    if has_limit:
        items = b.op("TensorListResize", b.op("EmptyTensorList", shape, limit, element_dtype=dtype), length)
    else:
        items = b.op("TensorListReserve", shape, length, element_dtype=dtype)
    for index, row in zip((index for index in range(length) if index not in unset), encoded.tensors):
        item = _build(b, _list_in(row)) if dtype == tf.variant else b.op("Const", value=row, dtype=dtype)
        items = b.op("TensorListSetItem", items, index, item)
    return items


def _varint(stream: io.BytesIO) -> int:
    number = shift = 0
    while byte := stream.read(1):
        number |= (byte[0] & 0x7F) << shift
        shift += 7
        if byte[0] < 0x80:
            break
    return number
