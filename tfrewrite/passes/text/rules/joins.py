"""Joins strings."""

from __future__ import annotations

import math

import numpy as np
import tensorflow as tf

from tfrewrite.ops import Tensor
from tfrewrite.ops import indexing as ix
from tfrewrite.ops.control import failing_if
from tfrewrite.ops.shapes import rank_of, size_of, sizes
from tfrewrite.passes.text.rules.registry import RULES
from tfrewrite.passes.text.values import (
    Rows,
    Text,
    bounds,
    broadcast,
    constant_text,
    filtered,
    is_first,
    merged,
    sliced,
    spread,
    text_from,
)
from tfrewrite.support.diagnostics import Declined


def _joined(items: Text, groups: Tensor, separator: bytes) -> Rows:
    """`groups` are the splits of the flattened items."""
    (starts, lengths), pool = bounds(items.spans), items.pool
    if separator:
        gaps = tf.cast(~is_first(groups)[1:], tf.int32) * len(separator)
        starts = ix.flat(tf.stack([starts, tf.fill(tf.shape(starts), tf.size(pool))], 1))
        lengths, groups = ix.flat(tf.stack([lengths, gaps], 1)), groups * 2
        pool = tf.concat([pool, np.frombuffer(separator, np.uint8)], 0)
    data, edges = sliced(pool, starts, lengths)
    return Rows(data, tf.gather(edges, groups))


@RULES.add("StringJoin")
def join(texts: list[Text], *, separator: bytes) -> Text:
    texts = merged(*texts)
    columns = broadcast(*(each.spans for each in texts))
    items = Text(tf.stack([ix.flat(each) for each in columns], 1), texts[0].pool)
    return text_from(_joined(items, tf.range(tf.size(columns[0]) + 1) * len(texts), separator), columns[0])


@RULES.add("Add", "AddV2")
def add(first: Text, second: Text) -> Text:
    return join([first, second], separator=b"")


@RULES.add("ReduceJoin")
def reduce_join(text: Text, axes: Tensor, *, keep_dims: bool, separator: bytes) -> Text:
    rank, known = rank_of(text.spans, "input"), tf.get_static_value(axes)
    if known is None:
        raise Declined("its axis is not constant")
    # The first axis that is named runs fastest.
    reduced = [int(axis) % rank for axis in np.ravel(known)][::-1] if rank else []
    shape, kept = sizes(text.spans), [axis for axis in range(rank) if axis not in reduced]
    order = [*kept, *reduced]
    items = text if order == sorted(order) else Text(tf.transpose(text.spans, order), text.pool)
    count, each = (math.prod(shape[axis] for axis in side) for side in (kept, reduced))
    result = text_from(_joined(items, tf.range(count + 1) * each, separator))
    shape = [size if axis in kept else 1 for axis, size in enumerate(shape) if keep_dims or axis in kept]
    return result._replace(spans=tf.reshape(result.spans, shape))


@RULES.add("UnsortedSegmentJoin")
def segment_join(text: Text, ids: Tensor, count: Tensor, *, separator: bytes) -> Text:
    rank_of(text.spans, "input")
    inner, count = sizes(text.spans)[rank_of(ids, "segment ids") :], ix.scalar(count)
    width = math.prod(inner)
    ids = ix.flat(tf.expand_dims(ix.within(ix.int32(ix.flat(ids)), count), 1) * width + tf.range(width))
    spans = tf.gather(ix.with_spare_row(ix.flat(text.spans)), ix.ascending(ids))
    groups, edges = ix.splits_of(ix.counts(ids, count * width)), ix.splits_of(bounds(spans)[1])
    # TensorFlow puts no separator behind the empty strings with which a segment starts.
    spans, groups = filtered(Rows(spans, groups), edges[1:] > spread(tf.gather(edges, groups[:-1]), groups))
    result = text_from(_joined(Text(spans, text.pool), groups, separator))
    return result._replace(spans=tf.reshape(result.spans, [count, *inner]))


@RULES.add("StringNGrams")
def ngrams(
    text: Text,
    splits: Tensor,
    *,
    separator: bytes,
    ngram_widths: list[int],
    left_pad: bytes,
    right_pad: bytes,
    pad_width: int,
    preserve_short_sequences: bool,
) -> list[Tensor]:
    if not ngram_widths or min(ngram_widths) < 1:
        raise Declined("its widths are not all positive")
    total, rows = tf.size(text.spans), ix.int32(ix.flat(splits))
    lengths = ix.lengths_of(failing_if(tf.not_equal(rows[-1], total), rows))
    # A kind of n-gram has, in each row, a width, a padding and a count. TensorFlow pads nothing if all rows are empty.
    kinds = []
    for width in ngram_widths:
        pad = width - 1 if pad_width < 0 else min(pad_width, width - 1)
        count = tf.maximum(lengths + (2 * pad - width + 1), 0) * tf.minimum(total, 1)
        kinds.append((tf.fill(tf.shape(lengths), width), tf.fill(tf.shape(lengths), pad), count))
    if preserve_short_sequences and pad_width >= 0:
        is_short = tf.equal(sum(count for *_, count in kinds), 0) & (lengths > 0)
        kinds.append((lengths + 2 * pad_width, tf.fill(tf.shape(lengths), pad_width), tf.cast(is_short, tf.int32)))
    widths, pads, counts = (ix.flat(tf.stack(column, 1)) for column in zip(*kinds))
    cell_splits = ix.splits_of(counts)
    cells, numbers = ix.rows_of(cell_splits)
    groups = ix.splits_of(tf.gather(ix.with_spare_row(widths), cells))
    grams, steps = ix.rows_of(groups)
    columns = tf.gather(ix.with_spare_row(numbers - tf.gather(ix.with_spare_row(pads), cells)), grams) + steps
    owners = tf.gather(ix.with_spare_row(cells // len(kinds)), grams)
    places = tf.gather(rows, owners) + columns
    places = tf.where(columns < 0, total, tf.where(places < tf.gather(rows, owners + 1), places, total + 1))
    text, padding = merged(text, constant_text([left_pad, right_pad]))
    items = Text(tf.gather(tf.concat([ix.flat(text.spans), padding.spans], 0), places), text.pool)
    own_splits = tf.gather(cell_splits, tf.range(size_of(rows)) * len(kinds))
    return [text_from(_joined(items, groups, separator)), tf.cast(own_splits, splits.dtype)]
