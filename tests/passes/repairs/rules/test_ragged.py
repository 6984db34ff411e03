import numpy as np
import pytest
import tensorflow as tf

from tests.helpers import ints
from tests.helpers.indexing import assert_matches, generators, longs, raw
from tests.helpers.repairs import f32


def ragged_feed(rng, rows, longest):
    outer = np.cumsum([0, *rng.integers(0, longest + 1, rows)])
    inner = np.cumsum([0, *rng.integers(0, longest + 1, outer[-1])])
    values = rng.normal(size=(inner[-1], 2)).astype(np.float32)
    return {"outer": outer, "inner": inner, "values": values, "picks": rng.integers(0, max(rows, 1), (min(rows, 2), 3))}


FEEDS = [ragged_feed(rng, *sizes) for rng, sizes in generators((4, 3), (1, 1), (3, 0), (0, 0), (20, 5))]


@pytest.mark.slow
def test_to_tensor():
    def program(outer, inner, values, **_):
        def padded(shape, values, default, partitions, kinds=("ROW_SPLITS", "ROW_SPLITS")):
            return raw("RaggedTensorToTensor", shape, values, default, partitions, row_partition_types=kinds)

        rows = [tf.cast(tf.ragged.row_splits_to_segment_ids(each), tf.int32) for each in (outer, inner)]
        height = tf.size(outer) - 1
        return (
            padded(np.int64(-1), values, [7.0, 8.0], [outer, inner]),
            padded([5, -1, 2, -1], values > 0, True, [outer, inner]),
            padded([height // 2, -1], values[:, 0], 0.0, [inner], ["ROW_SPLITS"]),
            padded(-1, values, -1.0, [height, *rows], ["FIRST_DIM_SIZE", "VALUE_ROWIDS", "VALUE_ROWIDS"]),
        )

    assert_matches("RaggedTensorToTensor", program, FEEDS, pinned=FEEDS[:1])


@pytest.mark.slow
def test_gather_and_to_sparse():
    def program(outer, inner, values, picks):
        return (
            raw("RaggedGather", [outer, inner], values, picks, OUTPUT_RAGGED_RANK=3),
            raw("RaggedGather", [tf.cast(outer, tf.int32)], inner[1:], picks[:, 0], OUTPUT_RAGGED_RANK=1),
            raw("RaggedTensorToSparse", [outer, inner], values),
            raw("RaggedTensorToSparse", [inner], values[:, 0]),
        )

    bad = [{"picks": longs([[4]])}, {"picks": longs([[-1]])}, {"outer": FEEDS[0]["outer"][::-1]}]
    assert_matches("RaggedGather RaggedTensorToSparse", program, FEEDS, bad)


@pytest.mark.slow
def test_ranges():
    def program(starts, limits, deltas, ends):
        wide = [tf.cast(each, tf.int64) * 2**35 for each in (starts, limits, deltas)]
        return (
            raw("RaggedRange", starts, limits, deltas, Tsplits=tf.int32),
            raw("RaggedRange", *wide),
            raw("RaggedRange", 0, limits, 1),
            raw("RaggedRange", 0.0, ends, 0.1),
            raw("RaggedRange", ends, 0.5, -0.3),
        )

    feeds = [
        {
            "starts": ints(rng.integers(-9, 9, count)),
            "limits": ints(rng.integers(-9, 9, count)),
            "deltas": ints(rng.choice([-3, -1, 1, 2, 7], count)),
            "ends": f32(*rng.integers(-3, 30, count)) / 10,
        }
        for rng, count in generators(40, 1, 0)
    ]
    assert_matches("RaggedRange", program, feeds, [{"deltas": ints([0] * 40)}])
