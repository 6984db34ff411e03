"""Finds literals and classes of characters in strings, and the stretches between them."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfrewrite.ops import Tensor
from tfrewrite.ops import indexing as ix
from tfrewrite.ops.control import repeat_while
from tfrewrite.ops.shapes import size_of
from tfrewrite.passes.text.rules import utf8
from tfrewrite.passes.text.values import Rows, ahead, counting_from, is_among, is_first, spread, totals_before


class Stretches(NamedTuple):
    """Ranges of the data of some Rows, in order."""

    starts: Any
    ends: Any
    splits: Any
    """Which of them belong to each string."""

    def where(self, is_kept: Tensor) -> Stretches:
        return self._at(ix.places(is_kept), totals_before(is_kept, self.splits))

    def first(self, counts: Tensor) -> Stretches:
        """At most so many of each string."""
        splits = ix.splits_of(tf.minimum(ix.lengths_of(self.splits), counts))
        return self._at(counting_from(self.splits[:-1], splits), splits)

    def _at(self, places: Tensor, splits: Tensor) -> Stretches:
        starts, ends = (tf.gather(ix.with_spare_row(each), places) for each in (self.starts, self.ends))
        return Stretches(starts, ends, splits)


def singles(is_member: Tensor, splits: Tensor) -> Stretches:
    starts = ix.places(is_member)
    return Stretches(starts, starts + 1, totals_before(is_member, splits))


def runs(is_member: Tensor, splits: Tensor) -> Stretches:
    """The longest runs of members within each string."""
    before, after = tf.concat([[False], is_member], 0), tf.concat([is_member, [False]], 0)
    is_edge = ~(before & after) | is_first(splits)
    is_start = after & is_edge
    return Stretches(ix.places(is_start), ix.places(before & is_edge), totals_before(is_start, splits))


def of_class(rows: Rows, members: np.ndarray, repeats: bool) -> Stretches:
    """`members` has a bool for each code point."""
    find = runs if repeats else singles
    if is_ascii(members):
        return find(is_among(rows.data, np.flatnonzero(members).tolist()), rows.splits)
    codes, edges, splits = utf8.decoded(rows)
    found = find(utf8.is_in_set(codes, members), splits)
    return Stretches(tf.gather(edges, found.starts), tf.gather(edges, found.ends), found.splits)


def is_ascii(members: np.ndarray) -> bool:
    return not members[128:].any()


def of_literal(rows: Rows, literal: bytes) -> Stretches:
    """From left to right, without overlaps."""
    is_match = is_among(rows.data, literal[:1])
    if len(literal) > 1:
        data = tf.where(is_first(rows.splits)[:-1], -1, tf.cast(rows.data, tf.int32))  # no match runs on into a string
        for step, byte in enumerate(literal[1:], 1):
            is_match &= tf.equal(ahead(data + 1, step), byte + 1)
    starts, _, splits = singles(is_match, rows.splits)
    found = Stretches(starts, starts + len(literal), splits)
    if not any(literal.endswith(literal[:size]) for size in range(1, len(literal))):
        return found
    return found.where(_reached_from_first(totals_before(is_match, found.ends)))


def _reached_from_first(successors: Tensor) -> Tensor:
    """Follows a chain of places whose end is the place past the last. Each round doubles the stride."""
    count = tf.size(successors)

    def double(stride: Tensor, reached: Tensor, jumps: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return stride * 2, tf.maximum(reached, ix.combined("Max", reached, jumps, count + 2)), tf.gather(jumps, jumps)

    first, jumps = tf.concat([[1], tf.fill([count + 1], 0)], 0), tf.concat([successors, [count, count]], 0)
    reached, _ = repeat_while(lambda stride: stride < count, double, tf.constant(1), first, jumps)
    return reached[:count] > 0


def between(matches: Stretches, splits: Tensor) -> Stretches:
    """What lies before, between and behind the matches. Each string has one more of these than it has matches."""
    own = matches.splits + tf.range(size_of(splits))
    following, edges = counting_from(matches.splits[:-1], own), is_first(own)
    starts = tf.where(edges[:-1], spread(splits[:-1], own), tf.gather(tf.concat([[0], matches.ends], 0), following))
    ends = tf.where(edges[1:], spread(splits[1:], own), tf.gather(ix.with_spare_row(matches.starts), following))
    return Stretches(starts, ends, own)
