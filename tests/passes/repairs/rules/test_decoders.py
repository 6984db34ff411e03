import numpy as np
import pytest
import tensorflow as tf

from tests.helpers import ints
from tests.helpers.indexing import assert_matches, generators, parts, raw, sparse_feed


def utterances(*shapes, shortest=0):
    """Flat and peaked distributions: pruning matters in different ways for each."""
    return [
        {
            "logits": (rng.normal(size=shape) * rng.choice([0.5, 2, 6], (shape[1], 1))).astype(np.float32),
            "lengths": ints(rng.integers(shortest, shape[0] + 1, shape[1])),
        }
        for rng, shape in generators(*shapes)
    ]


@pytest.mark.slow
def test_greedy():
    def program(logits, lengths):
        return [
            raw("CTCGreedyDecoder", tf.round(logits), lengths, merge_repeated=merges, blank_index=blank)
            for merges, blank in [(True, -1), (False, 0), (True, -2)]
        ]

    feeds = utterances((9, 4, 3), (1, 1, 2), (40, 6, 7))
    silent = feeds[0] | {"lengths": ints([0] * 4)}
    assert_matches("CTCGreedyDecoder", program, [*feeds, silent], [{"lengths": ints([10] * 4)}], pinned=feeds[:1])


@pytest.mark.parametrize(("width", "paths", "merges"), [(10, 1, True), (4, 3, False)])
@pytest.mark.slow
def test_beam_search_prunes_as_tensorflow_does(width, paths, merges):
    def program(logits, lengths):
        return raw("CTCBeamSearchDecoder", logits, lengths, beam_width=width, top_paths=paths, merge_repeated=merges)

    feeds = utterances((12, 40, 4), (3, 1, 3), (70, 9, 9), (20, 30, 2), shortest=3)
    silent = {"lengths": ints([0] * 40)}  # has one path only
    feeds, bad = ([*feeds, feeds[0] | silent], []) if paths == 1 else (feeds, [silent])
    assert_matches("CTCBeamSearchDecoder", program, feeds, bad)


@pytest.mark.slow
def test_edit_distance():
    def program(**inputs):
        return [raw("EditDistance", *parts(inputs), *parts(inputs, "b"), normalize=each) for each in (False, True)]

    feeds = [
        sparse_feed(rng, first, "a", density) | sparse_feed(rng, second, "b", density)
        for rng, (first, second, density) in generators(
            ((4, 3, 9), (4, 3, 6), 0.6),
            ((1, 1, 1), (1, 1, 1), 1),
            ((5, 2, 2), (3, 4, 3), 0.3),
            ((2, 1, 3), (2, 1, 3), 0),
        )
    ]
    assert_matches("EditDistance", program, feeds, shapes={"a_shape": [3], "b_shape": [3]})
