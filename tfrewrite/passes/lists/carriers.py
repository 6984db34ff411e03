"""LiteRT's Fill, Concat, Slice, Gather and update ops lack most types, so those ride in one that they have.

Every carrier keeps each bit, and zero stays zero. No float is cast: the converter moves a Cast behind a Gather.
"""

from __future__ import annotations

import tensorflow as tf

from tfrewrite.ir.builder import Builder
from tfrewrite.ir.graph import Value

_NATIVE = (tf.float32, tf.bool, tf.int8, tf.int32, tf.int64, tf.string)
_ROUTES = {
    tf.uint8: (tf.int8,),
    tf.int16: (tf.int32,),
    tf.uint16: (tf.int16, tf.int32),
    tf.float16: (tf.int16, tf.int32),
    tf.bfloat16: (tf.int16, tf.int32),
    tf.uint32: (tf.int32,),
    tf.uint64: (tf.int64,),
    tf.float64: (tf.int64,),
    tf.complex64: (tf.int64,),
}


def has_carrier(dtype: tf.DType) -> bool:
    return dtype in _NATIVE or dtype in _ROUTES


def carrier(dtype: tf.DType) -> tf.DType:
    return _ROUTES.get(dtype, (dtype,))[-1]


def encode(b: Builder, value: Value) -> Value:
    return _convert(b, value, _ROUTES.get(value.dtype, ()))


def decode(b: Builder, value: Value, dtype: tf.DType) -> Value:
    return _convert(b, value, (dtype, *_ROUTES.get(dtype, ()))[-2::-1])


def _convert(b: Builder, value: Value, steps: tuple[tf.DType, ...]) -> Value:
    for dtype in steps:
        value = b.op("Bitcast", value, type=dtype) if dtype.size == value.dtype.size else b.cast(value, dtype)
    return value
