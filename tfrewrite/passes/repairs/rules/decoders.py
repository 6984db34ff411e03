"""CTC decoders and the edit distance."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from tfrewrite.ops import Tensor, beam_search
from tfrewrite.ops import indexing as ix
from tfrewrite.ops.control import failing_if, repeat_while
from tfrewrite.ops.shapes import size_of
from tfrewrite.passes.rule import RuleSet, has_plain_operands

RULES = RuleSet(traced=True, only_if=has_plain_operands)


def _as_sparse(labels: Tensor, merges: bool = False) -> tuple[Tensor, Tensor, Tensor]:
    """Closes the gaps, which are -1, in each row. `merges` then drops a label that repeats the one before."""
    kept = ix.places(ix.flat(labels) >= 0)
    rows, values = kept // tf.maximum(size_of(labels, 1), 1), tf.gather(ix.flat(labels), kept)
    if merges:
        kept = ix.places(ix.starts_run(rows) | ix.starts_run(values))
        rows, values = tf.gather(rows, kept), tf.gather(values, kept)
    ids, starts = ix.runs(ix.starts_run(rows))
    columns = tf.range(size_of(rows)) - tf.gather(starts, ids)
    shape = tf.stack([size_of(labels), ix.largest(columns, -1) + 1])
    return ix.int64(tf.stack([rows, columns], 1)), ix.int64(values), ix.int64(shape)


def _checked_lengths(logits: Tensor, lengths: Tensor) -> Tensor:
    lengths = failing_if(tf.not_equal(tf.size(lengths), size_of(logits, 1)), ix.flat(lengths))
    return failing_if(lengths > size_of(logits), lengths)


@RULES.add("CTCGreedyDecoder", action="replaced by ArgMax, Where and Gather", error=1e-5)
def ctc_greedy_decoder(logits: Tensor, lengths: Tensor, *, merge_repeated: bool, blank_index: int) -> Tensor:
    is_frame = tf.expand_dims(tf.range(size_of(logits)), 1) < _checked_lengths(logits, lengths)
    best = tf.argmax(logits, 2, tf.int32)
    is_kept = is_frame & tf.not_equal(best, blank_index % size_of(logits, 2))
    if merge_repeated:
        is_kept &= tf.not_equal(best, tf.concat([best[:1] - 1, best], 0)[:-1])
    cost = -tf.reduce_sum(tf.where(is_frame, tf.reduce_max(logits, 2), 0), 0)
    return *_as_sparse(tf.transpose(tf.where(is_kept, best, -1))), tf.expand_dims(cost, 1)


@RULES.add(
    "CTCBeamSearchDecoder",
    action="replaced by a loop that prunes as TensorFlow does",
    when="Of paths that are equally likely, within rounding, it may keep another. A logit below -1e28 is impossible.",
    error=1e-5,
)
def ctc_beam_search_decoder(logits: Any, lengths: Any, *, beam_width: int, top_paths: int, merge_repeated: bool) -> Any:
    paths, scores = beam_search.best_paths(logits, _checked_lengths(logits, lengths), beam_width, top_paths)
    return *zip(*(_as_sparse(labels, merge_repeated) for labels in paths)), scores


@RULES.add("EditDistance", action="replaced by a loop over the diagonals of all tables at once", error=2e-7)
def edit_distance(*operands: Tensor, normalize: bool) -> Tensor:
    guess_indices, guess_values, guess_shape, truth_indices, truth_values, truth_shape = operands
    shape = ix.flat(tf.maximum(guess_shape, truth_shape))[:-1]
    count, border = ix.int32(tf.reduce_prod(shape, 0)), size_of(guess_values)
    guess_lengths, truth_lengths = (
        ix.counts(ix.int32(ix.flat(ix.raveled(indices[:, :-1], shape))), count)
        for indices in (guess_indices, truth_indices)
    )
    symbols = ix.groups(ix.flat(tf.concat([guess_values, truth_values], 0))).ids
    distances = tf.cast(_levenshtein(symbols[:border], guess_lengths, symbols[border:], truth_lengths), tf.float32)
    if normalize:  # infinite if only the truth is empty
        distances /= tf.where(distances > 0, tf.cast(truth_lengths, tf.float32), 1.0)
    return tf.reshape(distances, ix.int32(shape))


def _levenshtein(guess: Tensor, guess_lengths: Tensor, truth: Tensor, truth_lengths: Tensor) -> Tensor:
    """One diagonal of each pair's table lies in one vector, with a cell for each prefix of the truth and no padding."""
    splits = ix.splits_of(truth_lengths + 1)
    pairs, columns = ix.rows_of(splits)
    cells = tf.range(size_of(pairs))
    left = tf.maximum(cells - 1, 0)
    # Both get a spare symbol in front, so that the empty prefix has a last one too.
    guess, wanted = tf.concat([[-1], guess], 0), tf.gather(tf.concat([[-1], truth], 0), cells - pairs)
    origins, heights = tf.gather(ix.splits_of(guess_lengths), pairs), tf.gather(guess_lengths, pairs)

    def advance(diagonal: Tensor, above: Tensor, corner: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        rows, beside = diagonal - columns, tf.gather(above, left)
        differs = tf.not_equal(tf.gather(guess, origins + tf.maximum(tf.minimum(rows, heights), 0)), wanted)
        cheapest = tf.minimum(tf.minimum(above, beside) + 1, corner + tf.cast(differs, tf.int32))
        current = tf.where(tf.minimum(rows, columns) <= 0, diagonal, cheapest)
        return diagonal + 1, tf.where(rows > heights, above, current), beside

    last, zeros = ix.largest(guess_lengths + truth_lengths), tf.fill(tf.shape(cells), 0)
    final, _ = repeat_while(lambda diagonal: diagonal <= last, advance, tf.constant(1), zeros, zeros)
    return tf.gather(final, splits[1:] - 1)
