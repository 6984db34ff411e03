import numpy as np
import pytest
import tensorflow as tf

import tfrewrite
from benchmarks.census import probes
from benchmarks.census.measure import type_choices, usual_types
from benchmarks.census.trials import Trial, program_of
from tests.helpers import GraphRunner, LiteRunner, convert, floats, trace
from tests.helpers.repairs import assert_repairs
from tfrewrite.support import tf_private

TOLERANCES = {"float16": 4e-3, "bfloat16": 3e-2, "float64": 1e-4}
# For 64 bits and uint32 they fail where a number is beyond the type that their builtin has.
GUARDED = ("Div", "TruncateDiv", "FloorDiv", "MaxPool", "ResizeNearestNeighbor", "Conv2D", "Conv2DBackpropInput")


def every_op(dtype, ops=probes.TYPED):
    """One program of each measured op that has a kernel for the type, and its feed."""
    feeds, programs = [], {}
    for op in ops:
        attr = next((each for each in tf_private.op_def(op).attr if each.name in ("T", "Tparams", "SrcT")), None)
        if attr is None or dtype not in type_choices(attr):
            continue
        start = len(feeds)
        program = program_of(Trial(op, probes.TYPED[op], {**usual_types(op), attr.name: dtype}), feeds, [])
        if dtype in ("uint32", "int64", "uint64") and (op in GUARDED or "Segment" in op):
            feeds[start:] = [np.asarray(np.minimum(each, 1000), each.dtype) for each in feeds[start:]]
        try:
            program([None] * start + [tf.constant(each) for each in feeds[start:]])
            programs[op] = program
        except (tf.errors.NotFoundError, tf.errors.UnimplementedError):
            del feeds[start:]
    return programs, {f"in{place}": each for place, each in enumerate(feeds)}


def assert_every_op_is_right(dtype, ops=probes.TYPED):
    programs, feed = every_op(dtype, ops)
    is_half = dtype in ("float16", "bfloat16")  # LiteRT's Python binding has no bfloat16
    halves = {name for name, each in feed.items() if is_half and each.dtype.name == dtype}
    feed = {name: each.astype(np.float32) if name in halves else each for name, each in feed.items()}
    names = []

    def program(**fed):
        operands = [tf.cast(each, dtype) if name in halves else each for name, each in fed.items()]
        results = [(op, each) for op, run in programs.items() for each in run(operands)]
        names[:] = [op for op, _ in results]
        return [tf.cast(each, tf.float32) if is_half else each for _, each in results]

    shapes = {name: [None, *each.shape[1:]] if each.ndim > 1 else each.shape for name, each in feed.items()}
    graph_def, config = trace(program, feed, shapes)
    result = tfrewrite.rewrite(graph_def, config, narrow_float64=dtype == "float64")
    wanted, answers = GraphRunner(graph_def, config.output_arrays)(**feed), LiteRunner(convert(result))(**feed)
    for op, name in zip(names, config.output_arrays, strict=True):
        if wanted[name].dtype.kind == "f":
            tolerance = TOLERANCES.get(dtype, 1e-6)
            np.testing.assert_allclose(answers[name], wanted[name], tolerance, tolerance, err_msg=op, strict=True)
        else:
            np.testing.assert_array_equal(answers[name], wanted[name], op, strict=True)


@pytest.mark.parametrize("dtype", ["bool", "uint16", "int64", "float16", "float64"])
@pytest.mark.slow
def test_every_measured_op(dtype):
    assert_every_op_is_right(dtype)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.uint16, np.uint32, np.int64, np.uint64])
def test_bit_operations(dtype):
    def program(x, y, count):
        bits = tf.bitwise
        binary = [op(x, y) for op in (bits.bitwise_and, bits.bitwise_or, bits.bitwise_xor)]
        shifted = [op(x, count) for op in (bits.left_shift, bits.right_shift)]
        return binary, shifted, bits.invert(x), bits.bitwise_and(x, 0x55), tf.raw_ops.PopulationCount(x=x)

    limits = np.iinfo(dtype)
    x = np.array([limits.min, limits.max, 0, 1, limits.max // 3, limits.max // 2 + 1], dtype)
    counts = np.array([0, 1, 7, 31, 32, 33, limits.bits - 1], dtype) % limits.bits
    assert_repairs("BitwiseAnd LeftShift PopulationCount", program, {"x": x[:, None], "y": x, "count": counts})


def test_each_step_wraps_or_rounds_in_its_own_type():
    def program(x, y):
        half = tf.cast(y, tf.bfloat16)
        return (x + x) // 3, tf.cast(x * x, tf.int32) + 1, tf.cast((half + 100) - 100, tf.float32)

    assert_repairs("AddV2 Mul", program, {"x": np.uint8([200, 7, 255]), "y": floats(9)}, error=0)


def test_int64_sizes_and_indices():
    def program(x, end):
        parts = tf.split(x, tf.constant([1, 3], tf.int64), 1), tf.reduce_mean(x, tf.constant([1], tf.int64))
        return parts, tf.strided_slice(x, 0 * end, end), tf.one_hot(end, 3), tf.math.top_k(x, 2, index_type=tf.int64)

    feeds = [{"x": floats(3, 4), "end": np.int64([end])} for end in (2, 2**32 + 1, 2**63 - 1)]
    assert_repairs("SplitV Mean StridedSlice OneHot TopKV2", program, *feeds, shapes={"end": [1]}, error=1e-6)


def test_uint64_is_exact_or_fails():
    run = LiteRunner(
        convert(assert_repairs("Mean", lambda x: tf.raw_ops.Mean(input=x, axis=0), {"x": np.uint64([9, 7])}))
    )
    with pytest.raises(RuntimeError):
        run(x=np.uint64([2**63, 1]))


@pytest.mark.parametrize("dtype", [np.uint8, np.uint32, np.int64, np.uint64])
def test_extremes_of_nothing(dtype):
    def program(x):
        return tf.math.unsorted_segment_max(x, [2, 0], 3), tf.math.unsorted_segment_min(x, [2, 0], 3)

    assert_repairs("UnsortedSegmentMax", program, {"x": np.array([5, 9], dtype)})


@pytest.mark.parametrize("dtype", [np.float64, np.float16, np.uint16])
def test_cast_stays_before_gather(dtype):
    feed = {"x": np.arange(6).reshape(3, 2).astype(dtype)}
    assert_repairs("GatherV2", lambda x: tf.gather(tf.cast(x, tf.float32), [2, 0]), feed, shapes={"x": [3, 2]})


def test_rows_of_a_float64_table_are_cast_before_they_are_gathered():
    table = np.sin(np.arange(400.0)).reshape(100, 4)
    feeds = [{"ids": np.array(ids, np.int32)} for ids in ([[3, 99], [0, 3]], [[]])]
    assert_repairs("Cast", lambda ids: tf.cast(tf.gather(table, ids), tf.float32), *feeds)


def test_einsum_takes_the_rank_from_its_equation():
    feeds = {"x": floats(2, 3, 4)}, {"x": floats(1, 5, 4)}
    assert_repairs("Einsum", lambda x: tf.einsum("btd,bsd->bts", x, x), *feeds, shapes={"x": None})


@pytest.mark.parametrize("shape", [[None, None], None])
def test_guards_take_empty_operands_and_unknown_ranks(shape):
    def program(x):
        small = tf.cast(x, tf.uint8)
        return x // 3, tf.abs(x), tf.bitwise.bitwise_xor(x, x + 1), small - 1, tf.split(x, 2, -1)

    feeds = [{"x": np.arange(rows * 2, dtype=np.int64).reshape(rows, 2) - 2} for rows in (3, 0, 1)]
    assert_repairs("FloorDiv Abs BitwiseXor Sub Split", program, *feeds, shapes={"x": shape})
