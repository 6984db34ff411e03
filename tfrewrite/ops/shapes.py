"""Sizes and shapes, as Python numbers wherever they are static."""

from __future__ import annotations

from functools import reduce
from typing import Any

import tensorflow as tf

from tfrewrite.ops import Size, Tensor
from tfrewrite.support.diagnostics import Declined


def sizes(x: Any, rank: int | None = None) -> list[Size]:
    """Each dimension. `rank` is what the op demands, and is needed where the tensor's own is unknown."""
    return [size_of(x, axis) for axis in range(rank if x.shape.rank is None else x.shape.rank)]  # type: ignore[arg-type]


def smaller(a: Size, b: Size) -> Size:
    return tf.minimum(a, b) if tf.is_tensor(a) or tf.is_tensor(b) else min(a, b)


def larger(a: Size, b: Size) -> Size:
    return tf.maximum(a, b) if tf.is_tensor(a) or tf.is_tensor(b) else max(a, b)


def unstacked(x: Tensor, count: int, axis: int = 0) -> list[Tensor]:
    """Unlike LiteRT's UNPACK, it takes an empty tensor."""
    return [tf.gather(x, index, axis=axis) for index in range(count)]


def broadcast(*operands: Tensor) -> list[Tensor]:
    """The operands in their common shape."""
    if operands[0].shape.is_fully_defined() and all(each.shape == operands[0].shape for each in operands):
        return list(operands)
    shape = reduce(tf.broadcast_dynamic_shape, map(tf.shape, operands))
    return [tf.broadcast_to(each, shape) for each in operands]


def size_of(x: Tensor, axis: int = 0) -> Size:
    known = None if x.shape.rank is None else x.shape[axis]
    return tf.shape(x)[axis] if known is None else known


def rank_of(x: Any, name: str) -> int:
    if x.shape.rank is None:
        raise Declined(f"the rank of its {name} is unknown")
    return int(x.shape.rank)


def size_entries(shape: Tensor, rank: int) -> list[Size]:
    """The entries of an operand that holds a shape."""
    known = tf.get_static_value(shape)
    return [tf.cast(shape, tf.int32)[axis] for axis in range(rank)] if known is None else known.tolist()
