import numpy as np
import pytest
import tensorflow as tf

from tests.helpers import ints
from tests.helpers.indexing import assert_matches, generators, raw
from tests.helpers.repairs import f32

FEEDS = [
    {"x": ints(rng.integers(0, 7, shape)), "w": rng.normal(size=shape).astype(np.float32), "size": ints(size)}
    for (rng, shape), size in zip(generators((3, 5), (1, 1), (0, 4), (2, 0), (6, 30), (2, 2)), (5, 9, 3, 2, 7, 0))
]
NONE = f32()


@pytest.mark.slow
def test_bincounts():
    def program(x, w, size):
        flat, wide = tf.reshape(x, [-1]), tf.cast(x, tf.int64)
        at = tf.where(w > -0.5)
        values, weights, shape = tf.gather_nd(x, at), tf.gather_nd(w, at), tf.shape(x, tf.int64)
        splits = tf.cumsum(tf.concat([[0], tf.reduce_sum(tf.cast(w > -0.5, tf.int64), 1)], 0))
        return [
            raw("Bincount", x, size, w),
            raw("Bincount", flat, 4, np.zeros(0, np.int64)),
            raw("DenseBincount", flat, size, tf.reshape(w, [-1])[: tf.size(w) * (size % 2)]),
            raw("DenseBincount", x, size, w),
            raw("DenseBincount", wide, np.int64(4), NONE, binary_output=True),
            raw("DenseBincount", x, size, wide * 2**40),
            raw("SparseBincount", at, values, shape, size, weights),
            raw("SparseBincount", at[:, :1], values, shape[:1], size, NONE, binary_output=True),
            raw("RaggedBincount", splits, values, size, weights),
        ]

    ops = "Bincount DenseBincount SparseBincount RaggedBincount"
    assert_matches(ops, program, FEEDS, [{"x": FEEDS[0]["x"] - 3}], pinned=FEEDS[:1])


@pytest.mark.slow
def test_counts_as_sparse_tensors():
    def program(x, w, **_):
        return [
            (each.indices, each.values, each.dense_shape)
            for each in (
                tf.sparse.bincount(x, w, axis=-1),
                tf.sparse.bincount(tf.cast(x[0], tf.int64) * 2**40, minlength=3, binary_output=True),
                tf.sparse.bincount(tf.sparse.from_dense(x + 1), axis=-1, maxlength=5),
                tf.sparse.bincount(tf.RaggedTensor.from_tensor(x), axis=-1, minlength=20),
            )
        ]

    ops = "DenseCountSparseOutput SparseCountSparseOutput RaggedCountSparseOutput"
    assert_matches(ops, program, [feed for feed in FEEDS if feed["x"].size])


@pytest.mark.slow
def test_histograms_agree_at_the_edges_of_bins():
    def program(x, limits, bins):
        whole = tf.cast(tf.clip_by_value(x * 10, -99, 99), tf.int32)
        return [
            *(tf.histogram_fixed_width(x, *each) for each in [([-1.0, 1.0], 10), ([0.1, 0.8], 7), ([0.0, 0.3], 1)]),
            tf.histogram_fixed_width(whole, [-7, 9], 6, tf.int64),
            tf.histogram_fixed_width(whole, limits, bins),
            tf.histogram_fixed_width(tf.round(x), tf.cast(limits, tf.float32), bins),
        ]

    tenths = np.arange(-12, 13, dtype=np.float32) / 10
    samples = [np.stack([tenths, np.nextafter(tenths, 9), np.nextafter(tenths, -9)]), f32([np.inf, -np.inf]), f32([])]
    feeds = [{"x": x, "limits": ints([-4, 4]), "bins": ints(bins)} for x in samples for bins in (4, 1)]
    assert_matches("HistogramFixedWidth", program, feeds, [{"x": f32([np.nan])}, {"limits": ints([2, 2])}])
