"""FarmHash's Fingerprint64 and SipHash-2-4, bit for bit. A word is 64 bits in an int64, whose arithmetic wraps."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfrewrite.ops import Tensor
from tfrewrite.ops import indexing as ix
from tfrewrite.ops.control import repeat_while
from tfrewrite.ops.shapes import size_of
from tfrewrite.passes.text.rules.registry import RULES
from tfrewrite.passes.text.values import Text, bounds, shaped

_BLOCK = 64


def _word(number: int) -> int:
    return (number + 2**63) % 2**64 - 2**63


_K0, _K1, _K2 = map(_word, (0xC3A5C85C97CB3127, 0xB492B66FBE98F273, 0x9AE16A3B2F90404F))
_SIP_START = b"somepseudorandomlygeneratedbytes"


def _top(x: Tensor, bits: int) -> Tensor:
    """The highest bits, 32 at most."""
    high = tf.bitcast(x, tf.uint32)[:, 1]
    return ix.int64(high if bits == 32 else tf.bitwise.right_shift(high, np.uint32(32 - bits)))


def _left(x: Any, bits: int) -> Any:
    """Rotates."""
    return _left(_left(x, 32), bits - 32) if bits > 32 else x * 2**bits + _top(x, bits)


def _right(x: Any, bits: int) -> Any:
    return _left(x, 64 - bits)


def _mixed(x: Tensor) -> Tensor:
    return ix.xor(x, _top(x, 17))


def _folded(u: Tensor, v: Tensor, factor: Tensor) -> Tensor:
    return _mixed(ix.xor(v, _mixed(ix.xor(u, v) * factor)) * factor) * factor


def _words(pool: Tensor, starts: Tensor, count: int) -> list[Tensor]:
    """So many words from each start on."""
    data = tf.gather(pool, ix.flat(tf.expand_dims(starts, 1) + np.arange(8 * count, dtype=np.int32)))
    words = tf.bitcast(tf.reshape(data, [-1, count, 8]), tf.int64)
    return [tf.gather(words, index, axis=1) for index in range(count)]


def _up_to_3(pool: Tensor, starts: Tensor, lengths: Tensor) -> Tensor:
    first, middle, last = (ix.int64(tf.gather(pool, starts + each)) for each in (0, lengths // 2, lengths - 1))
    return _mixed(ix.xor((first + middle * 256) * _K2, (ix.int64(lengths) + last * 4) * _K0)) * _K2


def _up_to_7(pool: Tensor, starts: Tensor, lengths: Tensor) -> Tensor:
    head, tail = (_words(pool, each, 1)[0] % 2**32 for each in (starts, starts + lengths - 4))
    return _folded(ix.int64(lengths) + head * 8, tail, ix.int64(lengths) * 2 + _K2)


def _up_to_16(pool: Tensor, starts: Tensor, lengths: Tensor) -> Tensor:
    (head,), (tail,) = (_words(pool, each, 1) for each in (starts, starts + lengths - 8))
    head, factor = head + _K2, ix.int64(lengths) * 2 + _K2
    return _folded(_right(tail, 37) * factor + head, (_right(head, 25) + tail) * factor, factor)


def _up_to_64(pool: Tensor, starts: Tensor, lengths: Tensor) -> Tensor:
    """Past 32 bytes, a second round takes in the middle."""
    is_long, factor = lengths > 32, ix.int64(lengths) * 2 + _K2
    head, tail = _words(pool, starts, 4), _words(pool, starts + lengths - 16, 2)
    inner = _words(pool, starts + tf.maximum(lengths - 32, 0), 2)

    def round_of(a: Tensor, b: Tensor, c: Tensor, d: Tensor, salt: Tensor) -> tuple[Tensor, Tensor]:
        carried = _right(a + b, 43) + _right(c, 30) + d
        return carried, _folded(carried, a + _right(b + salt, 18) + c, factor)

    a = tf.where(is_long, head[0] * _K2, head[0] * _K1)
    carried, first = round_of(a, head[1], tail[1] * factor, tail[0] * _K2, _K2)
    _, second = round_of(head[2] * factor, head[3], (carried + inner[0]) * factor, (first + inner[1]) * factor, a)
    return tf.where(is_long, second, first)


def _absorbed(state: Sequence[Tensor], block: Sequence[Tensor], factor: Tensor, weight: int) -> list[Tensor]:
    def pair(words: Sequence[Tensor], a: Tensor, b: Tensor) -> list[Tensor]:
        a += words[0]
        total = a + words[1] + words[2]
        return [total + words[3], _right(b + a + words[3], 21) + _right(total, 44) + a]

    x, y, z, v0, v1, w0, w1 = state
    x = ix.xor(_right(x + y + v0 + block[1], 37) * factor, w1 * weight)
    y = _right(y + v1 + block[6], 42) * factor + v0 * weight + block[5]
    z = _right(z + w0, 33) * factor
    return [z, y, x, *pair(block[:4], v1 * factor, x + w0), *pair(block[4:], z + w1, y + block[2])]


def _longer(pool: Tensor, starts: Tensor, lengths: Tensor) -> Tensor:
    seed = 81
    y = (seed * _K1 + 113) % 2**64
    z = (y * _K2 + 113) % 2**64
    state = [tf.fill(tf.shape(starts), np.int64(_word(each))) for each in (y, (z ^ z >> 47) * _K2, 0, 0, 0, 0)]
    state.insert(0, _words(pool, starts, 1)[0] + _word(seed * _K2))
    x, y, z, v0, v1, w0, w1 = _for_each_block(
        (lengths - 1) // _BLOCK, state, lambda at, now: _absorbed(now, _words(pool, starts + at * _BLOCK, 8), _K1, 1)
    )
    factor = z % 256 * 2 + _K1
    w0 += ix.int64((lengths - 1) % _BLOCK)
    last = _words(pool, starts + lengths - _BLOCK, 8)
    x, y, z, v0, v1, w0, w1 = _absorbed([x, y, z, v0 + w0, v1, v0 + w0 * 2, w1], last, factor, 9)
    return _folded(_folded(v0, w0, factor) + _mixed(y) * _K0 + z, _folded(v1, w1, factor) + x, factor)


def _for_each_block(
    counts: Tensor, state: list[Tensor], step: Callable[[Tensor, list[Tensor]], list[Tensor]]
) -> list[Tensor]:
    """All strings take their steps together. One that has had its count keeps its state."""
    most = tf.reduce_max(counts, 0)

    def advance(number: Tensor, *now: Tensor) -> tuple[Tensor, ...]:
        later = step(tf.minimum(number, counts - 1), list(now))
        return number + 1, *(tf.where(number < counts, new, old) for new, old in zip(later, now))

    return repeat_while(lambda number: number < most, advance, tf.constant(0), *state)


def fingerprints(text: Text) -> Tensor:
    """Each range of lengths has its own recipe, which sees only its strings and one more, so that it never has none."""
    starts, lengths = bounds(text.spans)
    pool, count = tf.concat([text.pool, np.zeros(_BLOCK + 1, np.uint8)], 0), size_of(starts)
    recipes = ((1, _up_to_3), (4, _up_to_7), (8, _up_to_16), (17, _up_to_64), (_BLOCK + 1, _longer))
    hashes, owners = [tf.constant([_K2], tf.int64)], [tf.constant([-1])]
    for (least, recipe), limit in zip(recipes, [*(least for least, _ in recipes[1:]), tf.int32.max]):
        places = ix.places(tf.concat([(lengths >= least) & (lengths < limit), [True]], 0))
        own = (tf.gather(ix.with_spare_row(*each), places) for each in ((starts, 0), (lengths, least)))
        hashes.append(recipe(pool, *own))
        owners.append(places)
    everyone = tf.concat(owners, 0)
    # No recipe claims an empty string, which so gets the first hash.
    return tf.gather(tf.concat(hashes, 0), ix.combined("Sum", tf.range(size_of(everyone)), everyone, count + 1)[:-1])


def _bucket(hashes: Tensor, count: int) -> Tensor:
    """The remainder of the word read as unsigned."""
    return (hashes % count - ix.int64(hashes < 0) * (-(2**64) % count)) % count


@RULES.add("StringToHashBucketFast")
def fast_bucket(text: Text, *, num_buckets: int) -> Any:
    return shaped(_bucket(fingerprints(text), num_buckets), text.spans)


def _sip_rounds(state: Sequence[Tensor], count: int) -> list[Tensor]:
    a, b, c, d = state
    for _ in range(count):
        a, c = a + b, c + d
        b, d = ix.xor(_left(b, 13), a), ix.xor(_left(d, 16), c)
        a, c = _left(a, 32) + d, c + b
        b, c, d = ix.xor(_left(b, 17), c), _left(c, 32), ix.xor(_left(d, 21), a)
    return [a, b, c, d]


@RULES.add("StringToHashBucketStrong")
def strong_bucket(text: Text, *, num_buckets: int, key: list[int]) -> Tensor:
    starts, lengths = map(ix.with_spare_row, bounds(text.spans))
    pool, whole = tf.concat([text.pool, np.zeros(8, np.uint8)], 0), lengths // 8
    moduli = 256 ** np.arange(8, dtype=np.int64)
    last = _words(pool, starts + whole * 8, 1)[0] % tf.gather(moduli, lengths % 8) + ix.int64(lengths) * 2**56

    def absorb(number: Tensor, state: list[Tensor]) -> list[Tensor]:
        word = tf.where(number < whole, _words(pool, starts + number * 8, 1)[0], last)
        a, *others = _sip_rounds([*state[:3], ix.xor(state[3], word)], 2)
        return [ix.xor(a, word), *others]

    seeds = (int.from_bytes(_SIP_START[8 * index : 8 * index + 8], "big") ^ key[index % 2] for index in range(4))
    a, b, c, d = _for_each_block(whole + 1, [tf.fill(tf.shape(starts), np.int64(_word(x))) for x in seeds], absorb)
    a, b, c, d = _sip_rounds([a, b, c + 255 - c % 256 * 2, d], 4)  # the sum flips the lowest byte
    return shaped(_bucket(ix.xor(ix.xor(a, b), ix.xor(c, d)), num_buckets)[:-1], text.spans)
