import numpy as np
import pytest
import tensorflow as tf

from tests.helpers import ints
from tests.helpers.indexing import assert_matches, generators, longs, parts, raw, sparse_feed
from tests.helpers.repairs import f32

SHAPES = [((3, 4, 2), 0.5), ((1, 2, 1), 1), ((2, 2, 3), 0), ((9, 6, 5), 0.1)]
RANK_3 = {f"{name}_{part}": shape for name in "ab" for part, shape in [("indices", [None, 3]), ("shape", [3])]}


def pairs(shuffled=False, shapes=SHAPES):
    return [
        sparse_feed(rng, shape, "a", density, shuffled) | sparse_feed(rng, shape, "b", density)
        for rng, (shape, density) in generators(*shapes)
    ]


VAST = {
    "a_indices": longs([[2**20 - 1, 2**21 - 1, 5], [0, 7, 2**20], [3, 1, 1]]),
    "a_values": f32(1, 2, 3),
    "a_shape": longs([2**20, 2**21, 2**20 + 1]),
}


@pytest.mark.slow
def test_moving_entries():
    def program(**inputs):
        a, b = parts(inputs), parts(inputs, "b")
        return (
            raw("SparseReorder", *a),
            raw("SparseReshape", a[0], a[2], longs([2, -1])),
            raw("SparseReshape", a[0], a[2], a[2][::-1]),
            raw("SparseSlice", *a, longs([1, 0, 1]), longs([2, 2**62, 1])),
            raw("SparseSplit", np.int64(-2), *b, num_split=2),
            raw("SparseConcat", *map(list, zip(b, b, b)), concat_dim=-2),
        )

    feeds = pairs(shuffled=True)
    bad = [{"a_shape": longs([3, 5, 3])}]
    ops = "SparseReorder SparseReshape SparseSlice SparseSplit SparseConcat"
    assert_matches(ops, program, [*feeds, feeds[0] | VAST], bad)


@pytest.mark.slow
def test_filling_empty_rows():
    def program(**inputs):
        indices, values, shape = parts(inputs)
        filled = raw("SparseFillEmptyRows", indices, values, shape + 2, 9.0)
        ragged = raw("RaggedFillEmptyRows", indices[:, 1], values, shape[1], 8.0)
        return filled, ragged, raw("SparseFillEmptyRowsGrad", filled[3], filled[1] * 2)

    feeds = pairs(shuffled=True)
    bad = [{"a_indices": feeds[0]["a_indices"] + [5, 0, 0]}]
    assert_matches("SparseFillEmptyRows RaggedFillEmptyRows SparseFillEmptyRowsGrad", program, feeds, bad)


@pytest.mark.slow
def test_operands_out_of_order_merge_as_in_tensorflow():
    def program(**inputs):
        a, b = parts(inputs), parts(inputs, "b")
        return raw("SparseAdd", *a, *b, 0.5), raw("SparseSparseMaximum", *a, *b)

    feeds = pairs(shuffled=True)
    repeated = {name: np.concatenate([each, each]) if "shape" not in name else each for name, each in feeds[0].items()}
    assert_matches("SparseAdd SparseSparseMaximum", program, [*feeds, repeated], shapes=RANK_3, pinned=feeds[:1])


@pytest.mark.slow
def test_elementwise_arithmetic():
    def program(**inputs):
        a, b = parts(inputs), parts(inputs, "b")
        total, sliced = raw("SparseAdd", *a, *b, 1.5), raw("SparseSlice", *a, longs([1, 0, 1]), a[2])
        row = tf.range(1.0, tf.cast(a[2][1] + 1, tf.float32))[:, None]
        return (
            total,
            raw("SparseAddGrad", total[1], a[0], b[0], total[0]),
            raw("SparseSliceGrad", sliced[1], a[0], longs([1, 0, 1]), sliced[0]),
            [raw(f"SparseSparse{kind}", *a, *b) for kind in ("Maximum", "Minimum")],
            [raw(f"SparseDenseCwise{kind}", *a, row) for kind in ("Add", "Mul", "Div")],
            raw("SparseTensorDenseAdd", *a, tf.broadcast_to(row, a[2])),
        )

    ops = "SparseAdd SparseAddGrad SparseSliceGrad SparseSparseMaximum SparseDenseCwiseDiv SparseTensorDenseAdd"
    assert_matches(ops, program, pairs(), [{"b_shape": longs([4, 4, 2])}], RANK_3)


@pytest.mark.slow
def test_reductions():
    def program(axes, **inputs):
        a = parts(inputs)
        return (
            raw("SparseReduceSum", *a, 1),
            raw("SparseReduceSum", *a, [0, 1, 2]),
            raw("SparseReduceMax", *a, [-1, 0], keep_dims=True),
            raw("SparseReduceMax", *a, axes),
            raw("SparseReduceSumSparse", *a, axes, keep_dims=True),
            raw("SparseReduceMaxSparse", *a, [1]),
            raw("SparseSoftmax", a[0], a[1] * 40, a[2]),
        )

    feeds = [feed | {"axes": ints(axes)} for feed, axes in zip(pairs(shuffled=True), ([0], [1, 2], [2], [-2]))]
    ops = "SparseReduceSum SparseReduceMax SparseReduceSumSparse SparseReduceMaxSparse SparseSoftmax"
    assert_matches(ops, program, feeds, shapes=RANK_3)


@pytest.mark.slow
def test_matmul():
    def program(dense, **inputs):
        indices, values, shape = parts(inputs)
        swapped = tf.gather(indices, [1, 0], axis=1), values, tf.gather(shape, [1, 0])
        return (
            raw("SparseTensorDenseMatMul", indices, values, shape, dense),
            raw("SparseTensorDenseMatMul", *swapped, tf.transpose(dense), True, True),
        )

    feeds = [
        sparse_feed(rng, shape, "a", density, True) | {"dense": rng.normal(size=(shape[1], 3)).astype(np.float32)}
        for rng, (shape, density) in generators(((4, 5), 0.5), ((1, 1), 1), ((2, 3), 0), ((30, 20), 0.05))
    ]
    assert_matches("SparseTensorDenseMatMul", program, feeds, [{"dense": np.ones((6, 3), "f")}], pinned=feeds[:1])


@pytest.mark.slow
def test_set_operations():
    def program(x, y, **inputs):
        a, b = ([at, tf.cast(values, tf.int32), shape] for at, values, shape in (parts(inputs), parts(inputs, "b")))
        vectors = [tf.cast(each, tf.int64)[:1, 0] * 2**40 for each in (x, y)]
        return (
            [raw("DenseToDenseSetOperation", x, y, set_operation=kind) for kind in ("a-b", "union")],
            raw("DenseToDenseSetOperation", *vectors, set_operation="intersection"),
            raw("DenseToSparseSetOperation", x, *b, set_operation="b-a"),
            raw("SparseToSparseSetOperation", *a, *b, set_operation="intersection"),
            raw("SetSize", *a),
        )

    rng, feeds = np.random.default_rng(0), pairs()
    for feed, widths in zip(feeds, [(5, 3), (1, 1), (0, 0), (0, 7)]):
        feed |= {name: ints(rng.integers(-3, 4, (*feed["a_shape"][:2], n))) for name, n in zip("xy", widths)}
    ops = "DenseToDenseSetOperation DenseToSparseSetOperation SparseToSparseSetOperation SetSize"
    assert_matches(ops, program, feeds, [{"y": np.ones((2, 4, 3), np.int32)}], RANK_3)


@pytest.mark.slow
def test_hashed_crosses():
    def program(x, **inputs):
        indices, values, shape = parts(inputs)
        sparse = tf.SparseTensor(indices, tf.cast(values, tf.int64), shape)
        ragged = tf.RaggedTensor.from_value_rowids(sparse.values, indices[:, 0], shape[0], validate=False)
        crosses = tf.sparse.cross_hashed([x, sparse], 1000), tf.sparse.cross_hashed([x, x], hash_key=7)
        crossed = tf.ragged.cross_hashed([x, ragged, sparse], 2**62 + 1)
        return [(each.indices, each.values, each.dense_shape) for each in crosses], crossed.values, crossed.row_splits

    feeds = [
        sparse_feed(rng, (rows, 3)) | {"x": rng.integers(-(2**62), 2**62, (rows, 2))} for rng, rows in generators(6, 1)
    ]
    assert_matches("SparseCross RaggedCross", program, feeds)
