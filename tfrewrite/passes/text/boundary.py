"""Text to and from what the app sees, and to and from the strings of an op that has no form on bytes."""

from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow as tf

from tfrewrite.ops import indexing as ix
from tfrewrite.ops.shapes import sizes
from tfrewrite.passes.text.values import Text, bounds, sliced, text_from


def from_padded(padded: Any) -> Text:
    """Each string ends at its first zero byte, or with its row."""
    shape = tf.shape(padded) if padded.shape.rank is None else sizes(padded)
    count = tf.reduce_prod(shape[:-1], 0) if padded.shape.rank != 1 else 1
    matrix = tf.concat([tf.reshape(padded, [count, shape[-1]]), tf.fill([count, 1], np.uint8(0))], 1)
    rows = sliced(ix.with_spare_row(ix.flat(matrix)), tf.range(count) * (shape[-1] + 1), tf.argmin(matrix, 1, tf.int32))
    text = text_from(rows)
    return text._replace(spans=tf.reshape(text.spans, shape[:-1]))


def to_padded(text: Text) -> Any:
    """As wide as the longest string, and at least one byte: LiteRT's Python binding cannot read a tensor of none."""
    starts, lengths = bounds(text.spans)
    width = ix.largest(ix.with_spare_row(lengths), 1)
    steps, last = tf.range(width), tf.size(text.pool) - 1
    places = tf.where(steps < tf.expand_dims(lengths, 1), tf.expand_dims(starts, 1) + steps, last)
    shape = (
        tf.concat([tf.shape(text.spans), [width]], 0) if text.spans.shape.rank is None else [*sizes(text.spans), width]
    )
    return tf.reshape(tf.gather(text.pool, ix.flat(places)), shape)


def to_strings(text: Text) -> Any:
    characters = np.array([b"", *(bytes([code]) for code in range(1, 256))], object)
    return tf.strings.reduce_join(tf.gather(characters, tf.cast(to_padded(text), tf.int32)), -1)


def from_strings(strings: Any) -> Text:
    lengths = ix.flat(tf.strings.length(strings))
    width = ix.largest(lengths, 1)
    pool = ix.flat(tf.io.decode_raw(ix.flat(strings), tf.uint8, fixed_length=width))
    return text_from(sliced(pool, tf.range(tf.size(lengths)) * width, lengths), strings)
