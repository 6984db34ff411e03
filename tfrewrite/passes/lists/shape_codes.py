"""Partly known shapes as int32 vectors of one length: [rank + 1, size + 1, ..., 0, ...].

Zero means unknown, so a buffer of zeros describes unset rows, and Maximum merges two shapes that agree.
"""

from __future__ import annotations

from dataclasses import dataclass

import tensorflow as tf

from tfrewrite.ir.builder import Builder, Operand
from tfrewrite.ir.graph import Value
from tfrewrite.support.shapes import Shape

MAX_RANK = 8


@dataclass(frozen=True)
class ShapeCodes:
    rank: int | None

    @property
    def width(self) -> int:
        return 1 + (MAX_RANK if self.rank is None else max(self.rank, 1))

    def unknown(self, b: Builder) -> Value:
        return b.constant([0] * self.width)

    def encode(self, b: Builder, shape: Value) -> Value:
        """From a shape vector with -1 for unknown sizes, or the scalar -1 for an unknown rank."""
        if shape.rank == 0:
            return self.unknown(b)
        sizes = b.reshape(b.cast(shape, tf.int32), [-1]) if shape.rank is None else b.cast(shape, tf.int32)
        rank = b.dim(sizes, 0)
        if self.rank is None:
            rank = b.guarded(rank, b.op("Greater", rank, MAX_RANK))
        code = b.add(b.concat([[rank], sizes]), 1)
        if shape.rank is None:
            code = b.mul(code, b.op("Rank", shape))
        if code.shape == (self.width,):
            return code
        return b.op("Slice", b.concat([code, self.unknown(b)]), [0], [self.width])

    def sizes(self, b: Builder, code: Value) -> Value:
        """The shape vector, with -1 for unknown sizes. That of an unknown rank is [-1]."""
        count: Operand = self.rank
        if count is None:
            rank = b.sub(b.gather(code, 0), 1)
            count = b.select(b.op("Less", rank, 0), 1, rank)
        return b.sub(b.op("Slice", code, [1], [count]), 1)

    def decode(self, b: Builder, code: Value, is_vector: bool) -> Value:
        """The inverse of `encode`."""
        if is_vector:
            return self.sizes(b, code)
        sizes = ShapeCodes(None).sizes(b, code)
        return b.reshape(sizes, b.op("Slice", b.shape(sizes), [0], [b.minimum(b.gather(code, 0), 1)]))


def with_known(b: Builder, sizes: Value, known: Shape) -> Operand:
    """`sizes`, spelled so that the converter sees the entries that are known."""
    if known is None or all(size is None for size in known):
        return b.reshape(sizes, [len(known)]) if known is not None and sizes.shape != (len(known),) else sizes
    return [b.gather(sizes, axis) if size is None else size for axis, size in enumerate(known)]


def conform(b: Builder, value: Value, wanted: list[Operand | None]) -> Value:
    """`value`, with an error at run time unless it has these sizes. None takes any."""
    if not wanted:
        return b.reshape(value, [])
    actual = b.shape(value) if value.rank is not None else b.reshape(b.shape(value), [len(wanted)])
    sizes = [b.gather(actual, axis) if size is None else size for axis, size in enumerate(wanted)]
    sizes[0] = b.guarded(sizes[0], b.op("NotEqual", actual, sizes))
    reshaped = b.reshape(value, sizes)
    # The guard hides the first size from the converter.
    return b.reshape(reshaped, [wanted[0], *sizes[1:]]) if isinstance(wanted[0], int) else reshaped
