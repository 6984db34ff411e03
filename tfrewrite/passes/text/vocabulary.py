"""Finds words among the keys of a table: a hash names the one candidate, and its bytes are compared."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np
import tensorflow as tf

from tfrewrite.ops import indexing as ix
from tfrewrite.passes.text.rules.equality import agree
from tfrewrite.passes.text.values import Text, bounds, shaped, spread, totals_before


class Vocabulary:
    """The hash is a sum of bytes, each times a random number for its place. No two keys share one."""

    def __init__(self, keys: np.ndarray) -> None:
        lengths = np.array([len(key) for key in keys], np.int64)
        data, splits = np.frombuffer(b"".join(keys), np.uint8), np.cumsum([0, *lengths])
        places = np.arange(data.size) - np.repeat(splits[:-1], lengths)
        self._longest = int(lengths.max(initial=0))
        for seed in itertools.count():
            # The last weight is for the length, which tells apart keys that end in zero bytes.
            self._weights = np.random.PCG64(seed).random_raw(self._longest + 1).view(np.int64)
            totals = np.concatenate([[0], np.cumsum(data * self._weights[places])])
            hashes = np.diff(totals[splits]) + lengths * self._weights[-1]
            if np.unique(hashes).size == hashes.size and tf.int64.max not in hashes:
                break
        self.order = np.argsort(hashes)
        """The keys, in the order in which `places` numbers them."""
        hashes = hashes[self.order]
        # The top bits of a hash lead to a few neighbours, among which a bisection decides.
        self._bits = max(len(keys).bit_length() - 1, 1)
        sizes = np.bincount((hashes >> 64 - self._bits) + 2 ** (self._bits - 1), minlength=2**self._bits)
        self._firsts = (np.cumsum(sizes) - sizes).astype(np.int32)
        self._rounds = int(sizes.max(initial=1) - 1).bit_length()
        self._hashes = np.append(hashes, np.full(2**self._rounds, tf.int64.max))
        # Behind the last key stand entries of no bytes, and room for a comparison to run on.
        self._splits = np.cumsum([0, *lengths[self.order], *[0] * 2**self._rounds]).astype(np.int32)
        self._data = np.frombuffer(b"".join(keys[self.order]) + bytes(self._longest + 1), np.uint8)

    def places(self, text: Text) -> Any:
        """-1 for a word that is missing."""
        starts, lengths = bounds(text.spans)
        read = tf.minimum(lengths, self._longest)
        splits = ix.splits_of(read)
        steps = tf.range(splits[-1]) - spread(splits[:-1], splits)
        data = tf.gather(text.pool, spread(starts, splits) + steps)
        sums = ix.lengths_of(totals_before(ix.int64(data) * tf.gather(self._weights, steps), splits))
        places = self._candidates(sums + ix.int64(lengths) * self._weights[-1])
        key_splits = tf.constant(self._splits)
        key_starts = tf.gather(key_splits, places)
        is_there = tf.equal(tf.gather(key_splits, places + 1) - key_starts, lengths) & (places < self.order.size)
        is_there &= agree(data, tf.gather(self._data, spread(key_starts, splits) + steps), splits)
        return shaped(tf.where(is_there, places, tf.fill(tf.shape(places), -1)), text.spans)

    def _candidates(self, hashes: Any) -> Any:
        top = tf.bitwise.right_shift(tf.bitcast(hashes, tf.int32)[:, 1], 32 - self._bits)
        places, known = tf.gather(self._firsts, top + 2 ** (self._bits - 1)), tf.constant(self._hashes)
        for power in reversed(range(self._rounds)):
            further = places + 2**power
            places = tf.where(tf.gather(known, further) <= hashes, further, places)
        return places
