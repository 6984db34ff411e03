"""Operations along the first axis of a buffer, which has one entry for each row that a list has room for."""

from __future__ import annotations

import tensorflow as tf

from tfrewrite.ir.builder import Builder, Operand
from tfrewrite.ir.graph import Value


def blank(b: Builder, like: Value, count: Operand) -> Value:
    """`count` rows of zeros that fit `like`."""
    return b.zeros([count, *b.dims(like)[1:]], like.dtype)


def extend(b: Builder, buffer: Value, count: Operand) -> Value:
    count = b.tensor(count)
    return buffer if count.fact.scalar == 0 else b.concat([buffer, blank(b, buffer, count)])


def rows(b: Builder, buffer: Value, start: Operand, count: Operand) -> Value:
    return b.slice_axis(buffer, 0, start, count)


def pick(b: Builder, buffer: Value, indices: Operand) -> Value:
    """Gather checks its indices in LiteRT, where StridedSlice reads past the end. Only GatherNd takes strings."""
    return b.op("GatherNd", buffer, b.expand(indices, -1)) if buffer.dtype == tf.string else b.gather(buffer, indices)


def update(b: Builder, buffer: Value, start: Value, new_rows: Value, dynamic_update_slice: bool) -> Value:
    """The caller has checked that the rows fit: XlaDynamicUpdateSlice would move them silently."""
    assert buffer.rank is not None
    if dynamic_update_slice:
        return b.op("XlaDynamicUpdateSlice", buffer, new_rows, [start, *[0] * (buffer.rank - 1)])
    end = b.add(start, b.dim(new_rows, 0))
    return b.concat([rows(b, buffer, 0, start), new_rows, rows(b, buffer, end, -1)])
