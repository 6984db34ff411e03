"""Attributes as Python values."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import tensorflow as tf
from tensorflow.core.framework.attr_value_pb2 import AttrValue
from tensorflow.core.framework.tensor_shape_pb2 import TensorShapeProto

from tfrewrite.support.diagnostics import ModelError
from tfrewrite.support.shapes import Shape, format_shape

_FIELDS = {"string": "s", "int": "i", "float": "f", "bool": "b"}
_LIST_FIELDS = ("s", "i", "f", "b", "type", "shape", "tensor", "func")


def shape_from_proto(proto: TensorShapeProto) -> Shape:
    if proto.unknown_rank:
        return None
    shape = tuple(dim.size if dim.size >= 0 else None for dim in proto.dim)
    if math.prod(filter(None, shape)) >= 2**63:
        raise ModelError(f"The model states the shape {format_shape(shape)}, which has too many elements for a tensor.")
    return shape


def shape_to_proto(shape: Shape) -> TensorShapeProto:
    if shape is None:
        return TensorShapeProto(unknown_rank=True)
    return TensorShapeProto(dim=[{"size": -1 if size is None else size} for size in shape])


def dtype_from_enum(enum: int) -> tf.DType:
    """The type without its reference flag, or None for DT_INVALID."""
    try:
        return tf.as_dtype(enum).base_dtype if enum else None
    except TypeError:
        raise ModelError(f"The model uses data type {enum}, which TensorFlow {tf.__version__} lacks.") from None


def decode(attr: AttrValue) -> Any:
    """Strings come as str, types as tf.DType, shapes as tuples, functions as names. Tensors stay protos."""
    field = attr.WhichOneof("value")
    if field == "list":
        return [_decode(kind, entry) for kind in _LIST_FIELDS for entry in getattr(attr.list, kind)]
    return _decode(field, getattr(attr, field)) if field else None


def _decode(field: str, entry: Any) -> Any:
    if field == "s":
        return entry.decode(errors="surrogateescape")
    if field == "type":
        return dtype_from_enum(entry)
    if field == "shape":
        return shape_from_proto(entry)
    return entry.name if field == "func" else entry


def encode(kind: str, value: Any) -> AttrValue:
    """`kind` is an OpDef's attribute type, such as "int" or "list(shape)"."""
    if kind.startswith("list("):
        field = _FIELDS.get(kind[5:-1], kind[5:-1])
        return AttrValue(list={field: [_encode(field, entry) for entry in value]})
    field = _FIELDS.get(kind, kind)
    return AttrValue(**{field: _encode(field, value)})


def _encode(field: str, entry: Any) -> Any:
    if field == "s" and isinstance(entry, str):
        return entry.encode(errors="surrogateescape")
    if field == "type":
        return entry.as_datatype_enum
    if field == "shape":
        return shape_to_proto(entry)
    return {"name": entry} if field == "func" else entry


def functions_named(node_def: Any) -> Iterator[str]:
    """Every name by which a NodeDef may refer to a function; an op can be one too."""
    yield node_def.op
    for attr in node_def.attr.values():
        yield from _functions_in(attr)


def _functions_in(attr: AttrValue) -> Iterator[str]:
    field = attr.WhichOneof("value")
    for function in [attr.func] if field == "func" else attr.list.func if field == "list" else ():
        yield function.name
        for nested in function.attr.values():
            yield from _functions_in(nested)
