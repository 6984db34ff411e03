"""A module's value while it is raised. StableHLO spells out each broadcast, and here one costs nothing until needed."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import tensorflow as tf

from tfrewrite.ir.analysis.formulas import Formula, of
from tfrewrite.ops import Size, Tensor, indexing
from tfrewrite.passes.stablehlo.sizes import Arithmetic

ONE = of(1)
_SMALL = 64
_LARGEST_ITEM = 2**20
"""A larger constant may be meant to overflow."""


@dataclass(eq=False)
class Array:
    sizes: Arithmetic
    dtype: tf.DType
    dims: tuple[Formula, ...]
    axes: tuple[int, ...]
    """The axes that `core` has, in order. Along the others the array only repeats."""
    tensor: Tensor = None
    value: np.ndarray | None = None
    """The core, if it is a small constant."""
    items: np.ndarray | None = None
    """Every element as a formula, for shapes, indices and counters."""
    implies: tuple[Formula, ...] = ()
    """What is not negative if this scalar is true."""
    curve: tuple[Array, Tensor] | None = None
    """The one array that this is an elementwise function of, and that function's samples."""

    @staticmethod
    def of(sizes: Arithmetic, tensor: Tensor, dims: Sequence[Formula | None] = ()) -> Array:
        """`dims` are the sizes that the caller knows."""
        known = dims or [None] * tensor.shape.rank
        tensor.set_shape([None if each is None or each.terms else each.constant for each in known])
        found = (
            of(size) if size is not None else dim or sizes.unknown(tensor, axis)
            for axis, (size, dim) in enumerate(zip(tensor.shape, known))
        )
        return Array(sizes, tensor.dtype, tuple(found), tuple(range(len(known))), tensor)

    @staticmethod
    def constant(sizes: Arithmetic, value: np.ndarray) -> Array:
        if value.size > _SMALL:
            return Array.of(sizes, tf.constant(value))
        made = Array(
            sizes, tf.as_dtype(value.dtype), tuple(map(of, value.shape)), tuple(range(value.ndim)), None, value
        )
        if made.dtype in (tf.int32, tf.int64) and ((value > -_LARGEST_ITEM) & (value < _LARGEST_ITEM)).all():
            made.items = np.array([of(int(each)) for each in value.flat], object).reshape(value.shape)
        return made

    @staticmethod
    def of_items(sizes: Arithmetic, items: Any, dtype: tf.DType) -> Array:
        items = np.array(items, object)
        if not any(each.terms for each in items.flat):
            numbers = np.array([each.constant for each in items.flat], np.int64).reshape(items.shape)
            return Array.constant(sizes, numbers.astype(dtype.as_numpy_dtype))
        return Array(sizes, dtype, tuple(map(of, items.shape)), tuple(range(items.ndim)), items=items)

    @property
    def rank(self) -> int:
        return len(self.dims)

    @property
    def shape(self) -> list[Size]:
        return self.sizes.numbers(self.dims)

    @property
    def scalar(self) -> Any:
        """The one number that every element is, if that is known."""
        return self.value.item() if self.value is not None and self.value.size == 1 else None

    @property
    def core(self) -> Tensor:
        if self.value is not None:
            return tf.constant(self.value)
        if self.tensor is not None:
            return self.tensor
        assert self.items is not None
        nested = tf.nest.map_structure(self.sizes.number, self.items.tolist())
        return tf.cast(tf.convert_to_tensor(nested, tf.int32), self.dtype)

    def aligned(self, axes: Sequence[int], keeps_rank: bool = False) -> Tensor:
        """The core, to broadcast against a tensor that has these axes."""
        core, first = self.core, -1 if keeps_rank else min(self.axes, default=math.inf)
        for place, axis in enumerate(each for each in axes if each >= first):
            core = core if axis in self.axes else tf.expand_dims(core, place)
        return core

    @property
    def full(self) -> Tensor:
        if all(dim == ONE for axis, dim in enumerate(self.dims) if axis not in self.axes):
            return self.aligned(range(self.rank), keeps_rank=True)
        return (
            tf.broadcast_to(self.aligned(range(self.rank)), self.shape) if self.axes else tf.fill(self.shape, self.core)
        )

    def like(self, tensor: Tensor, dims: Sequence[Formula | None] | None = None) -> Array:
        return Array.of(self.sizes, tensor, self.dims if dims is None else dims)

    def placed(self, places: Sequence[int | None], dims: Sequence[Formula]) -> Array:
        """Each axis moves to its place among `dims`. One without a place has size 1."""
        moved, made = [places[axis] for axis in self.axes], self
        axes = [place for place in moved if place is not None]
        if len(axes) < len(moved) or axes != sorted(axes):
            gone, order = [n for n, place in enumerate(moved) if place is None], np.argsort(axes).tolist()
            if self.value is not None:
                made = Array(self.sizes, self.dtype, (), (), value=self.value.squeeze(tuple(gone)).transpose(order))
            else:
                core = tf.squeeze(self.core, gone) if gone else self.core
                made = Array(self.sizes, self.dtype, (), (), transposed(core, order))
        tensor = made.core if made.value is None else None
        return Array(self.sizes, self.dtype, tuple(dims), tuple(sorted(axes)), tensor, made.value)

    def reshaped(self, dims: Sequence[Formula]) -> Array:
        if (items := self.formulas()) is not None and not any(dim.terms for dim in dims):
            return Array.of_items(self.sizes, items.reshape([dim.constant for dim in dims]), self.dtype)
        old, new = ([axis for axis, dim in enumerate(each) if dim != ONE] for each in (self.dims, dims))
        if len(old) == len(new) and all(self.sizes.are_equal(self.dims[a], dims[b]) for a, b in zip(old, new)):
            return self.placed([dict(zip(old, new)).get(axis) for axis in range(self.rank)], dims)
        if not self.axes:
            return replace(self, dims=tuple(dims), curve=None)
        return self.like(tf.reshape(self.full, self.sizes.numbers(dims) or tf.zeros([0], tf.int32)), dims)

    def formulas(self) -> np.ndarray | None:
        """`items`, which a lone int32 gets here, since it may be on its way into a shape."""
        if self.items is None and self.dtype == tf.int32 and self.value is None and set(self.dims) <= {ONE}:
            self.items = np.array(self.entries(), object).reshape([1] * self.rank)
        return self.items

    def entries(self) -> list[Formula]:
        """The elements of a shape or of indices."""
        if self.items is not None:
            return list(self.items.flat)
        vector = as_int32(self.full)
        if (known := tf.get_static_value(vector)) is not None:
            return [of(int(each)) for each in np.ravel(known)]
        count = math.prod(vector.shape)
        scalars = [indexing.flat(vector)[place] for place in range(count)] if self.rank else [vector]
        return [self.sizes.unknown(each, None, -math.inf) for each in scalars]


def as_int32(indices: Tensor) -> Tensor:
    """Larger numbers saturate."""
    if indices.dtype in (tf.uint32, tf.uint64):
        indices = tf.cast(indices, tf.int64)
        indices = tf.where(indices < 0, tf.constant(2**31 - 1, tf.int64), indices)
    return indexing.int32(indices)


def transposed(x: Tensor, order: Sequence[int]) -> Tensor:
    return x if list(order) == sorted(order) else tf.transpose(x, list(order))
