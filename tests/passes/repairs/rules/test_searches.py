import numpy as np
import pytest
import tensorflow as tf

from tests.helpers import ints
from tests.helpers.indexing import EDGES, assert_matches, generators, longs, raw
from tests.helpers.repairs import assert_left_alone

WITH_NAN = np.append(EDGES, np.float32(np.nan))


@pytest.mark.slow
def test_bounds():
    def program(rows, values, keys):
        return [
            (tf.searchsorted(rows, values, side), tf.searchsorted(keys, keys[:, ::-1] + 1, side, tf.int64))
            for side in ("left", "right")
        ]

    feeds = [
        {
            "rows": np.sort(rng.choice(EDGES, (batch, length))),
            "values": rng.choice(WITH_NAN, (batch, count)),
            "keys": np.sort(rng.integers(-3, 3, (batch, length)) + 2**50),
        }
        for rng, (batch, length, count) in generators((3, 7, 9), (1, 1, 1), (2, 0, 3), (2, 3, 0), (2, 64, 20))
    ]
    assert_matches("LowerBound UpperBound", program, feeds, pinned=feeds[:1])


def test_in_top_k():
    def program(x, targets, k):
        return raw("InTopKV2", x, targets, k), raw("InTopK", x, tf.cast(targets, tf.int32), k=2)

    feeds = [
        {"x": rng.choice(np.r_[WITH_NAN, [1, 2, 3] * 6], (count, 4)).astype("f"), "targets": rng.integers(-1, 5, count)}
        for rng, count in generators(40, 1, 0)
    ]
    assert_matches("InTopK InTopKV2", program, [feed | {"k": longs(k)} for feed in feeds for k in (0, 1, 3)])


def test_nth_element():
    def program(x, whole, n):
        return [raw("NthElement", each, n, reverse=reverse) for each in (x, whole) for reverse in (False, True)]

    feeds = [
        {"x": rng.choice(EDGES, shape), "whole": ints(rng.choice([-(2**31), 0, 5, 2**31 - 1], shape)), "n": ints(n)}
        for (rng, shape), n in zip(generators((2, 3, 6), (1, 1, 1), (0, 2, 4), (4, 1, 9)), (2, 0, 1, 8))
    ]
    assert_matches("NthElement", program, feeds, [{"n": ints(6)}, {"n": ints(-1)}])


@pytest.mark.slow
def test_distinct_values_and_differences():
    def program(x, grid):
        whole = tf.reshape(grid, [-1])
        return (
            tf.unique(x),
            tf.unique(x > 0),
            tf.unique_with_counts(whole, tf.int64),
            raw("UniqueV2", x, longs([])),
            [raw("UniqueWithCountsV2", grid, [axis]) for axis in (0, -2)],
            raw("ListDiff", x, x[:3]),
            raw("ListDiff", whole, whole[:1], out_idx=tf.int64),
        )

    feeds = [
        {"x": rng.choice(WITH_NAN, shape[0]), "grid": rng.integers(0, 2, shape) << 40}
        for rng, shape in generators((20, 3, 1), (1, 1, 1), (0, 2, 2), (2, 30, 2), (9, 1, 2))
    ]
    assert_matches("Unique UniqueV2 UniqueWithCounts UniqueWithCountsV2 ListDiff", program, feeds, pinned=feeds[:1])
    assert_left_alone(lambda x: tuple(tf.unique(x)), {"x": ints([3, 1, 3])})


def test_unravel_index_is_exact_for_large_numbers():
    feeds = [
        {"keys": rng.integers(0, np.prod(dims), 50), "dims": longs(dims)}
        for rng, dims in generators([3, 4, 5], [2**31 + 11, 2**30 + 3], [2**61, 3], [7])
    ]

    def program(keys, dims):
        return tf.unravel_index(keys, dims), tf.unravel_index(keys[0], dims)

    assert_matches("UnravelIndex", program, feeds, [{"keys": longs([60])}])
