"""Philox 4x32-10, TensorFlow's random generator, in builtin ops. A word is 32 bits, held in an int32."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfrewrite.ops import Tensor

_ROUNDS = 10
_MULTIPLIERS = np.array([[0xCD9E8D57], [0xD2511F53]], np.int64)
"""For the third word of the counter and for the first."""
_KEY_STEPS = np.array([[0x9E3779B9], [0xBB67AE85]], np.uint32).view(np.int32)
_SEEDING_KEY = (0x3EC8F720, 0x02461E29)


def unsigned(words: Tensor) -> Tensor:
    """As int64."""
    return tf.cast(tf.bitcast(words, tf.uint32), tf.int64)


def halves(numbers: Tensor) -> list[Tensor]:
    """The low and the high word of each int64."""
    return list(tf.unstack(tf.bitcast(numbers, tf.int32), 2, axis=-1))


def advanced(counter: Tensor, steps: Tensor) -> Tensor:
    """A sum of 128 bits. The first axis holds its low and its high half."""
    low = counter[0] + steps
    return tf.stack([low, counter[1] + tf.cast((counter[0] < 0) & (low >= 0), tf.int64)])


def _seed_mixed_now(seed: np.ndarray) -> np.ndarray:
    """The same block in NumPy. A hundred constant nodes would each be folded in a process of their own."""
    even, odd = seed.astype(np.int64).view(np.uint32).reshape(2, 2).T
    key = np.array(_SEEDING_KEY, np.uint32)
    for _ in range(_ROUNDS):
        lows, highs = (even[::-1] * _MULTIPLIERS[:, 0]).view(np.uint32).reshape(2, 2).T
        even, odd, key = highs ^ odd ^ key, lows, key + _KEY_STEPS[:, 0].view(np.uint32)
    return np.stack([even, odd], 1).ravel()


class Stream(NamedTuple):
    key: Any
    """Two words."""
    counter: Any
    """Two int64, the low one first."""

    @classmethod
    def seeded(cls, seed: Tensor) -> Stream:
        """One block, with the seed as its counter, gives the key and the high half of the counter."""
        if (known := tf.get_static_value(seed)) is not None:
            words = _seed_mixed_now(known).view(np.int32)
            return cls(tf.constant(words[:2]), tf.constant([0, words[2:].view(np.int64)[0]], tf.int64))
        mixed = cls(tf.constant(_SEEDING_KEY), tf.reshape(tf.cast(seed, tf.int64), [2])).blocks(tf.zeros([1], tf.int32))
        counter = tf.pad(tf.reshape(mixed[0, 2:], [1, 2]), [[1, 0], [0, 0]])
        return cls(mixed[0, :2], tf.bitcast(counter, tf.int64))

    def blocks(self, numbers: Tensor) -> Tensor:
        """The four words of each of these blocks, counted from the counter."""
        even, odd = halves(advanced(self.counter, tf.cast(numbers, tf.int64)))
        # LiteRT broadcasts integers slowly, so it is done once and not in each round.
        constants = tf.reshape(self.key, [2, 1]), _KEY_STEPS, _MULTIPLIERS
        key, key_step, multipliers = (tf.broadcast_to(each, tf.shape(even)) for each in constants)
        for _ in range(_ROUNDS):
            lows, highs = halves(unsigned(tf.gather(even, [1, 0])) * multipliers)
            even, odd, key = tf.bitwise.bitwise_xor(tf.bitwise.bitwise_xor(highs, odd), key), lows, key + key_step
        return tf.stack([even[0], odd[0], even[1], odd[1]], 1)

    def words(self, count: Tensor) -> Tensor:
        return tf.reshape(self.blocks(tf.range(count // 4 + 1)), [-1])[:count]


def fractions(words: Tensor, bits: int = 23) -> Tensor:
    """The low bits of each word as a float in [0, 1)."""
    return tf.cast(words % 2**bits, tf.float32) * 2.0**-bits
