"""CTC prefix beam search in plain TensorFlow, for all sequences of a batch at once.

A beam holds `width` prefixes for each sequence, the most likely first, all in one vector. At each frame a prefix stays
or grows by a label, which makes an offer. The best of both kinds are the next beam.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import tensorflow as tf

from tfrewrite.ops import Tensor
from tfrewrite.ops import indexing as ix
from tfrewrite.ops.control import failing_if, repeat_while
from tfrewrite.ops.shapes import size_of

_NEVER = -1e30
"""The logarithm of 0. The converter has no infinite constants."""
_BARELY = -1e29
# A prefix is known by two polynomial hashes, each a prime and a factor, which make a key of 62 bits.
_HASHES = ((2_147_483_647, 1_103_515_245), (2_147_483_629, 1_664_525_017))


class _Beam(NamedTuple):
    total: Any
    """The log probability of each prefix."""
    on_blank: Any
    """The part of it whose paths end in a blank."""
    on_label: Any
    last: Any
    """Its last label, or -1."""
    first_hash: Any
    second_hash: Any
    parent_key: Any
    """The key of the prefix without its last label."""

    @property
    def key(self) -> Any:
        return self.first_hash * 2**31 + self.second_hash


def best_paths(logits: Tensor, lengths: Tensor, width: int, count: int) -> tuple[list[Tensor], Tensor]:
    """For each of the `count` best paths its labels [batch, frames], with -1 for none; and their log probabilities."""
    batch, classes = size_of(logits, 1), size_of(logits, 2)
    frames = ix.largest(lengths, 1)
    # Past its end a sequence gets certain blanks, which change nothing.
    is_frame = tf.expand_dims(tf.expand_dims(tf.range(size_of(logits)), 1) < lengths, 2)
    silence = tf.where(tf.range(classes) < classes - 1, _NEVER, 0.0)
    chances = tf.where(is_frame, tf.nn.log_softmax(tf.maximum(logits, _NEVER)), silence)
    slots = tf.range(batch * width)

    def step(frame: Tensor, beam: _Beam, history: Tensor) -> tuple[Tensor, _Beam, Tensor]:
        beam, choices = _advanced(beam, tf.reshape(tf.gather(chances, frame), [batch, classes]), slots, width)
        return frame + 1, _Beam(*(tf.reshape(each, tf.shape(slots)) for each in beam)), history.write(frame, choices)

    certain, none = tf.where(tf.equal(slots % width, 0), 0.0, _NEVER), tf.fill(tf.shape(slots), -1)
    never, sequences = tf.fill(tf.shape(slots), _NEVER), ix.int64(slots // width)
    start = _Beam(certain, certain, never, none, sequences, sequences + 1, ix.int64(none))
    _, beam, history = tf.while_loop(
        lambda frame, *_: frame < frames, step, (0, start, tf.TensorArray(tf.int32, frames, element_shape=[None]))
    )
    scores = tf.reshape(beam.total, [batch, width])[:, :count]
    labels = _traced_back(history.stack(), frames, batch, classes, width, count)
    is_short = scores < _BARELY  # there are fewer prefixes than paths were asked for
    return [failing_if(is_short, labels[path]) for path in range(count)], failing_if(is_short, scores)


def _log_sum(x: Tensor, y: Tensor) -> Tensor:
    return tf.maximum(tf.maximum(x, y) + tf.math.log(1 + tf.exp(-tf.abs(x - y))), _NEVER)


def _decoded(choices: Tensor, classes: Tensor, width: int) -> tuple[Tensor, Tensor]:
    """The place in the old beam that a choice comes from, and the label that it adds, or -1."""
    stays, offer, labels = choices < width, choices - width, tf.maximum(classes - 1, 1)
    return tf.where(stays, choices, offer // labels), tf.where(stays, -1, offer % labels)


def _advanced(old: _Beam, chances: Tensor, slots: Tensor, width: int) -> tuple[_Beam, Tensor]:
    """The next beam, and what each of its prefixes was chosen from."""
    batch, classes = size_of(chances), size_of(chances, 1)
    sequences, labels = slots // width, classes - 1
    is_used = old.total > _BARELY
    parents = ix.positions(old.parent_key, tf.where(is_used, old.key, ix.int64(-2 - slots)))
    has_parent = is_used & (parents < batch * width)
    parents = tf.where(has_parent, parents, slots)
    own_chances = tf.gather(chances, sequences)

    # A label that repeats the last one makes a longer prefix only after a blank.
    is_repeat = tf.equal(tf.expand_dims(old.last, 1), tf.range(labels))
    offers = tf.where(is_repeat, tf.expand_dims(old.on_blank, 1), tf.expand_dims(old.total, 1))
    offers = ix.flat(offers + own_chances[:, :-1])
    # An offer of a prefix that the beam already has is added to that one.
    merged = tf.where(has_parent, parents * labels + old.last, size_of(offers))
    chance_of_last = tf.gather(ix.flat(chances), sequences * classes + tf.maximum(old.last, 0))
    on_label = _log_sum(old.on_label + chance_of_last, tf.gather(ix.with_spare_row(offers, _NEVER), merged))
    on_blank = tf.maximum(old.total + own_chances[:, -1], _NEVER)
    total = _log_sum(on_blank, on_label)
    is_merged = ix.counts(merged, size_of(offers) + 1)[:-1] > 0
    offers = tf.reshape(tf.where(is_merged, _NEVER, offers), [batch * width, labels])

    grows = _may_grow(total, offers, parents, old.last, batch, width)
    offers = tf.reshape(tf.where(tf.expand_dims(grows, 1), offers, _NEVER), [batch, width * labels])
    best, choices = map(ix.flat, tf.math.top_k(tf.concat([tf.reshape(total, [batch, width]), offers], 1), width))
    sources, added = _decoded(choices, classes, width)
    kept = old._replace(on_blank=on_blank, on_label=on_label)
    kept = _Beam(best, *(tf.gather(each, sequences * width + sources) for each in kept[1:]))
    hashes = (
        (each * factor + ix.int64(added + 1)) % prime
        for each, (prime, factor) in zip((kept.first_hash, kept.second_hash), _HASHES)
    )
    grown = (_NEVER, best, added, *hashes, kept.key)
    return _Beam(best, *(tf.where(added < 0, *pair) for pair in zip(kept[1:], grown))), choices


def _may_grow(total: Tensor, offers: Tensor, parents: Tensor, last: Tensor, batch: Tensor, width: int) -> Tensor:
    """Which prefixes make offers at all.

    TensorFlow takes the offers one by one, by prefix and then by label, and each good one pushes the worst prefix out.
    If one is out by the time that its parent comes to its label, and its own turn is still to come, it loses that turn.
    """
    slots, labels = tf.range(batch * width), size_of(offers, 1)
    origins = slots // width * width
    ranked, order = tf.math.top_k(tf.reshape(total, [batch, width]), width)
    order = ix.flat(order) + origins
    ranks = ix.inverse(order) - origins

    # beaten[sequence, prefix, rank] counts the offers of a prefix that are better than the prefix of that rank.
    firsts = ix.search(-ranked, -tf.reshape(offers, [batch, width * labels]), is_after_equals=True)
    cells = tf.reshape(firsts, [batch * width, labels]) + tf.expand_dims(slots * (width + 1), 1)
    tally = tf.reshape(ix.counts(ix.flat(cells), batch * width * (width + 1)), [batch, width, width + 1])
    beaten = tf.cast(tf.cumsum(tally, 2)[:, :, :-1], tf.float32)
    parent_by_rank = tf.reshape(tf.gather(parents - origins, order), [batch, 1, width])
    beaten *= tf.cast(tf.reshape(tf.range(width), [1, width, 1]) < parent_by_rank, tf.float32)
    is_sibling_ahead = (tf.gather(offers, parents) > tf.expand_dims(total, 1)) & (
        tf.range(labels) < tf.expand_dims(last, 1)
    )
    room = tf.cast(width - ranks - tf.reduce_sum(tf.cast(is_sibling_ahead, tf.int32), 1), tf.float32)

    def revise(_: Tensor, grows: Tensor) -> tuple[Tensor, Tensor]:
        """A prefix depends only on those before it, so this settles, and mostly at once."""
        ahead = tf.matmul(tf.reshape(tf.cast(grows, tf.float32), [batch, 1, width]), beaten)
        is_out = tf.gather(ix.flat(ahead), origins + ranks) >= room
        revised = ~((parents < slots) & tf.gather(grows, parents) & is_out)
        return tf.reduce_any(tf.not_equal(revised, grows)), revised

    return repeat_while(lambda has_changed: has_changed, revise, tf.constant(True), slots >= 0)[0]


def _traced_back(history: Tensor, frames: Tensor, batch: Tensor, classes: Tensor, width: int, count: int) -> Tensor:
    """The label that each frame added to each path: [path, batch, frames]."""
    paths = tf.range(batch * count)
    origins = paths // count * width

    def step(back: Tensor, places: Tensor, labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        sources, added = _decoded(tf.gather(tf.gather(history, frames - 1 - back), origins + places), classes, width)
        return back + 1, tf.reshape(sources, tf.shape(paths)), labels.write(back, added)

    empty = tf.TensorArray(tf.int32, frames, element_shape=[None])
    labels = tf.while_loop(lambda back, *_: back < frames, step, (0, paths % count, empty))[2].stack()
    return tf.transpose(tf.reshape(tf.gather(labels, frames - 1 - tf.range(frames)), [frames, batch, count]))
