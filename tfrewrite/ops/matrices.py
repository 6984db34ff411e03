"""Batches of matrices, for the rules of linear algebra. They work on stacks of rank 3."""

from __future__ import annotations

import math

import tensorflow as tf

from tfrewrite.ops import Tensor
from tfrewrite.ops.shapes import sizes


def last_sizes(x: Tensor, count: int) -> list[Tensor]:
    if x.shape.rank is None:
        return [tf.shape(x)[axis] for axis in range(-count, 0)]
    return sizes(x)[-count:]


class Batch:
    """The dimensions of a tensor before its last `inner` ones. Its rank may be unknown."""

    def __init__(self, x: Tensor, inner: int = 2) -> None:
        self._sizes = tf.shape(x)[:-inner] if x.shape.rank is None else sizes(x)[:-inner]
        self._is_flat = x.shape.rank == inner + 1
        self.count = tf.reduce_prod(self._sizes) if x.shape.rank is None else math.prod(self._sizes)

    def stack(self, x: Tensor, inner: int = 2) -> Tensor:
        if self._is_flat and x.shape.rank == inner + 1:
            return x
        return tf.reshape(x, [self.count, *last_sizes(x, inner)])

    def unstack(self, x: Tensor, *inner: Tensor) -> Tensor:
        if isinstance(self._sizes, list):
            return tf.reshape(x, [*self._sizes, *inner] or tf.constant([], tf.int32))
        return tf.reshape(x, tf.concat([self._sizes, inner], 0) if inner else self._sizes)


def row_numbers(count: Tensor) -> Tensor:
    return tf.reshape(tf.range(count), [1, count, 1])


def column_numbers(count: Tensor) -> Tensor:
    return tf.reshape(tf.range(count), [1, 1, count])


def row(stack: Tensor, k: Tensor) -> Tensor:
    return stack[:, k : k + 1] if isinstance(k, int) else tf.gather(stack, [k], axis=1)


def column(stack: Tensor, k: Tensor) -> Tensor:
    return stack[:, :, k : k + 1] if isinstance(k, int) else tf.gather(stack, [k], axis=2)


def transposed(stack: Tensor) -> Tensor:
    return tf.transpose(stack, [0, 2, 1])


def entries(stack: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """[batch, len(rows)]"""
    count, height, width = sizes(stack)
    return tf.gather(tf.reshape(stack, [count, height * width]), rows * width + columns, axis=1)


def diagonal(stack: Tensor) -> Tensor:
    steps = tf.range(sizes(stack)[1])
    return entries(stack, steps, steps)


def identities(count: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    return tf.tile(tf.cast(tf.equal(row_numbers(rows), column_numbers(columns)), tf.float32), [count, 1, 1])


def swapping(k: Tensor, scores: Tensor) -> Tensor:
    """For each line of `scores`, the order that swaps entry k with the first largest one from there on."""
    places = tf.range(sizes(scores)[1])[None]
    best = tf.argmax(tf.where(places >= k, scores, -1.0), 1, tf.int32)[:, None]
    return tf.where(tf.equal(places, k), best, tf.where(tf.equal(places, best), k, places))


def reordered(stack: Tensor, order: Tensor) -> Tensor:
    """The rows of each matrix in its own order."""
    return tf.gather(stack, order, batch_dims=1)
