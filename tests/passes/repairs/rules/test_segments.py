import numpy as np
import pytest
import tensorflow as tf

from tests.helpers import ints
from tests.helpers.indexing import EDGES, assert_matches, generators, longs, raw


def segment_feeds():
    for rng, count in generators(9, 1, 0, 40):
        yield {
            "x": rng.normal(size=(count, 2, 3)).astype(np.float32),
            "whole": rng.integers(-(2**40), 2**40, (count, 2)),
            "edges": rng.choice(EDGES, count),
            "ids": np.sort(ints(rng.integers(0, count + 2, count))),
            "picks": rng.integers(0, max(count, 1), count),
        }


FEEDS = list(segment_feeds())


@pytest.mark.slow
def test_sorted_segments_with_gaps():
    ops = [f"Segment{kind}" for kind in ("Sum", "Mean", "Prod", "Max", "Min")]

    def program(x, whole, edges, ids, **_):
        small = tf.cast(whole % 7 - 3, tf.int32)
        return [raw(op, data, ids) for op in ops for data in (x, small)], [
            *(raw(op, edges, tf.cast(ids, tf.int64)) for op in ops[3:]),
            *(raw(op, whole, ids) for op in ops[:4]),
        ]

    bad = [{"ids": FEEDS[0]["ids"][::-1]}, {"ids": FEEDS[0]["ids"] - 9}]
    assert_matches(" ".join(ops), program, FEEDS, bad)


def test_unsorted_segments_of_int64_skip_negative_ids():
    ops = [f"UnsortedSegment{kind}" for kind in ("Sum", "Prod", "Min")]
    assert_matches(" ".join(ops), lambda whole, picks, **_: [raw(op, whole, picks % 5 - 1, 6) for op in ops], FEEDS)


@pytest.mark.slow
def test_sparse_segments_and_their_gradients():
    ops = [f"SparseSegment{kind}" for kind in ("Sum", "Mean", "SqrtN")]

    def program(x, ids, picks, **_):
        count = tf.size(ids)
        counted = [raw(f"{op}WithNumSegments", x, picks, ids, count + 3) for op in ops]
        gradients = [raw(f"{op}Grad{end}", counted[0], picks, ids, count) for op in ops for end in ("", "V2")]
        return [raw(op, x, picks, ids) for op in ops], counted, gradients

    names = " ".join(op + end for op in ops for end in ("", "WithNumSegments", "Grad", "GradV2"))
    assert_matches(names, program, FEEDS, [{"picks": longs([9] * 9)}])


def test_partitions_and_sums():
    def program(x, picks, **_):
        picks = tf.cast(picks, tf.int32)
        return (
            tf.dynamic_partition(x, picks % 3, 3),
            tf.dynamic_partition(x, picks % 11, 11),
            tf.dynamic_partition(x, tf.cast(x[:, :, 0] > 0, tf.int32), 2),
            raw("AccumulateNV2", [x, x * x, x], shape=[None, 2, 3]),
        )

    assert_matches("DynamicPartition AccumulateNV2", program, FEEDS, shapes={"x": [None, 2, 3]})


def test_parallel_concat():
    def program(x):
        return tf.parallel_stack([x, -x])

    assert_matches("ParallelConcat", program, [{"x": EDGES}], shapes={"x": [8]})
