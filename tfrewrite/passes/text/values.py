"""A string tensor as numbers, and the plain TensorFlow that every form builds on.

The strings of a tensor are spans of one vector of bytes, its pool. The spans have the tensor's own shape, so an op
that only moves strings about runs on them unchanged.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfrewrite.ops import indexing as ix
from tfrewrite.ops.shapes import sizes

START = 2**32
"""A span is `start * START + length`. Zero is the empty string, which is what TensorFlow pads with."""
SLACK = np.zeros(2, np.uint8)
"""Ends every pool: LiteRT mishandles a loop variable that grows from no entry to one."""


class Text(NamedTuple):
    """Holds Values in the pass, and tensors in a form."""

    spans: Any
    """int64, or a list of such tensors."""
    pool: Any
    """A uint8 vector."""
    is_packed: bool = False
    """Whether the pool holds just these strings, in their order."""


class Rows(NamedTuple):
    """A ragged matrix: most often the bytes of each string."""

    data: Any
    splits: Any


def constant_text(strings: Any) -> Text:
    """As NumPy arrays."""
    strings = np.asarray(strings, object)
    lengths = np.array([len(each) for each in strings.flat], np.int64)
    spans = np.where(lengths > 0, (np.cumsum(lengths) - lengths) * START + lengths, 0)
    return Text(spans.reshape(strings.shape), np.frombuffer(b"".join(strings.flat) + SLACK.tobytes(), np.uint8), True)


def bounds(spans: Any) -> tuple[Any, Any]:
    """The starts and the lengths, as int32 vectors."""
    halves = tf.bitcast(ix.flat(spans), tf.int32)
    return halves[:, 1], halves[:, 0]  # LiteRT's Unpack refuses a tensor without elements


def spans_of(starts: Any, lengths: Any) -> Any:
    return tf.bitcast(tf.stack([lengths, starts], 1), tf.int64)


def shaped(vector: Any, like: Any) -> Any:
    if like.shape.rank == 1 and like.shape[0] is None:
        return vector
    return tf.reshape(vector, tf.shape(like) if like.shape.rank is None else sizes(like))


def broadcast(*tensors: Any) -> list[Any]:
    shapes = [tf.shape(each) for each in tensors if each.shape.rank != 0]
    if not shapes:
        return list(tensors)
    shape = reduce(tf.broadcast_dynamic_shape, shapes)
    # Not BroadcastTo, which LiteRT refuses for a result without elements.
    return [
        x if len(shapes) == 1 and x.shape.rank != 0 else x - tf.fill(shape, x.dtype.as_numpy_dtype(0)) for x in tensors
    ]


def merged(*texts: Text) -> list[Text]:
    """The same strings in one pool."""
    pool, offset = tf.concat([each.pool for each in texts], 0), 0
    results: list[Text] = []
    for text in texts:
        results.append(Text(text.spans + ix.int64(offset) * START if results else tf.identity(text.spans), pool))
        offset += tf.size(text.pool)
    return results


def spread(values: Any, splits: Any) -> Any:
    """Repeats the int32 value of each row for all its entries."""
    steps = values - tf.concat([[0], values], 0)[:-1]
    return tf.cumsum(ix.combined("Sum", steps, splits[:-1], splits[-1] + 1))[:-1]


def counting_from(firsts: Any, splits: Any) -> Any:
    """For each entry, its place in its row plus that row's number in `firsts`."""
    return spread(firsts - splits[:-1], splits) + tf.range(splits[-1])


def totals_before(numbers: Any, places: Any) -> Any:
    """The sum of the integers, or the count of true values, before each of the places."""
    numbers = tf.cast(numbers, tf.int32) if numbers.dtype == tf.bool else numbers
    return tf.gather(tf.cumsum(tf.concat([tf.zeros([1], numbers.dtype), numbers], 0)), places)


def row_sums(numbers: Any, splits: Any) -> Any:
    return ix.lengths_of(totals_before(numbers, splits))


def sliced(pool: Any, starts: Any, lengths: Any) -> Rows:
    splits = ix.splits_of(lengths)
    return Rows(tf.gather(pool, counting_from(starts, splits)), splits)


def filtered(rows: Rows, is_kept: Any) -> Rows:
    return Rows(tf.gather(ix.with_spare_row(rows.data), ix.places(is_kept)), totals_before(is_kept, rows.splits))


def bytes_of(text: Text) -> Rows:
    starts, lengths = bounds(text.spans)
    if text.is_packed:
        return Rows(text.pool[: -SLACK.size], ix.splits_of(lengths))
    return sliced(text.pool, starts, lengths)


def pool_of(data: Any) -> Any:
    return tf.concat([tf.cast(data, tf.uint8), SLACK], 0)


def text_from(rows: Rows, like: Any = None) -> Text:
    """A vector, or a tensor shaped as `like`."""
    spans = spans_of(rows.splits[:-1], ix.lengths_of(rows.splits))
    return Text(spans if like is None else shaped(spans, like), pool_of(rows.data), True)


def packed(text: Text) -> Text:
    return text_from(bytes_of(text), text.spans)


def translated(data: Any, table: Any) -> Any:
    """Looks each byte up in 256 entries, which LiteRT does faster than one comparison with a scalar."""
    return tf.gather(table, tf.cast(data, tf.int32))


def is_among(data: Any, members: Sequence[int]) -> Any:
    return translated(data, np.isin(np.arange(256), list(members)))


def is_first(splits: Any) -> Any:
    """For each entry and for the place past the last, whether a row starts there."""
    return tf.cast(ix.counts(splits, splits[-1] + 1), tf.bool)


def ahead(vector: Any, steps: int) -> Any:
    """Each entry's neighbour so many places on, or back. Past the ends there are zeros."""
    filler = tf.zeros([abs(steps)], vector.dtype)
    return tf.concat([vector, filler], 0)[steps:] if steps >= 0 else tf.concat([filler, vector], 0)[:steps]
