"""Bincount in its forms, and histograms."""

from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow as tf

from tfrewrite.ops import Tensor
from tfrewrite.ops import indexing as ix
from tfrewrite.ops.control import failing_if
from tfrewrite.ops.shapes import rank_of, size_of
from tfrewrite.passes.repairs.repair_builder import MAX_TABLE_SIZE
from tfrewrite.passes.rule import RuleSet, has_plain_operands
from tfrewrite.support.diagnostics import Declined

RULES = RuleSet(traced=True, only_if=has_plain_operands)

_COUNTED = "replaced by UnsortedSegmentSum"


def _totals(ids: Tensor, count: Tensor, weights: Tensor, is_binary: bool) -> Tensor:
    """Weights without elements stand for ones."""
    if is_binary or weights.shape.num_elements() == 0:
        counts = ix.counts(ids, count)
        return tf.cast(tf.minimum(counts, 1) if is_binary else counts, weights.dtype)
    weights = ix.flat(weights)
    if weights.shape[0] is None:
        missing = tf.where(tf.equal(tf.size(weights), 0), size_of(ids), 0)
        weights = tf.concat([weights, tf.fill([missing], tf.constant(1, weights.dtype))], 0)
    return ix.combined("Sum", weights, ids, count)


def _bins(
    values: Tensor, width: Tensor, weights: Tensor, is_binary: bool, rows: Tensor = None, height: Tensor = None
) -> Tensor:
    values, width = ix.int32(ix.flat(values)), ix.scalar(width)
    values = failing_if(values < 0, values)
    if rows is None:
        return _totals(tf.where(values < width, values, -1), width, weights, is_binary)
    ids = tf.where(values < width, rows * width + values, -1)
    return tf.reshape(_totals(ids, height * width, weights, is_binary), [height, width])


def _dense_rows(values: Tensor) -> tuple[Tensor, Tensor]:
    """The row of each value and the number of rows, or two Nones for a vector."""
    if rank_of(values, "values") < 2:
        return None, None
    return tf.range(tf.size(values)) // tf.maximum(size_of(values, 1), 1), size_of(values)


def _sparse_rows(indices: Tensor, shape: Tensor) -> tuple[Tensor, Tensor]:
    rank = size_of(shape) if isinstance(size_of(shape), int) else size_of(indices, 1)
    if not isinstance(rank, int):
        raise Declined("the rank of its sparse tensor is unknown")
    if rank == 1:
        return None, None
    height = ix.scalar(shape[0])
    return ix.within(ix.int32(indices[:, 0]), height), height


def _ragged_rows(splits: Tensor) -> tuple[Tensor, Tensor]:
    return ix.rows_of(ix.int32(splits))[0], size_of(splits) - 1


@RULES.add("Bincount", action=_COUNTED, error=1e-6)
def bincount(values: Any, width: Any, weights: Any) -> Any:
    return _bins(values, width, weights, False)


@RULES.add("DenseBincount", action=_COUNTED, error=1e-6)
def dense_bincount(values: Any, width: Any, weights: Any, *, binary_output: bool) -> Any:
    return _bins(values, width, weights, binary_output, *_dense_rows(values))


@RULES.add("SparseBincount", action=_COUNTED, error=1e-6)
def sparse_bincount(indices: Any, values: Any, shape: Any, width: Any, weights: Any, *, binary_output: bool) -> Any:
    return _bins(values, width, weights, binary_output, *_sparse_rows(indices, shape))


@RULES.add("RaggedBincount", action=_COUNTED, error=1e-6)
def ragged_bincount(splits: Any, values: Any, width: Any, weights: Any, *, binary_output: bool) -> Any:
    return _bins(values, width, weights, binary_output, *_ragged_rows(splits))


@RULES.add(
    *("DenseCountSparseOutput", "SparseCountSparseOutput", "RaggedCountSparseOutput"),
    action="replaced by a sort and UnsortedSegmentSum",
    error=1e-6,
)
def sparse_counts(*operands: Tensor, op: str, minlength: int, maxlength: int, binary_output: bool) -> Tensor:
    if op.startswith("Dense"):
        values, (rows, height) = operands[0], _dense_rows(operands[0])
    elif op.startswith("Sparse"):
        values, (rows, height) = operands[1], _sparse_rows(operands[0], operands[2])
    else:
        values, (rows, height) = operands[1], _ragged_rows(operands[0])
    values = ix.int64(ix.flat(values))
    values = failing_if(values < 0, values)
    keys = (
        values if rows is None else ix.int64(rows) * ix.int64(size_of(values)) + ix.int64(ix.sorted_groups(values).ids)
    )
    ids, firsts = ix.sorted_groups(keys)
    totals, values = _totals(ids, size_of(firsts), operands[-1], binary_output), tf.gather(values, firsts)
    width = tf.maximum(ix.largest(values) + 1, minlength) if maxlength < 0 else tf.constant(maxlength, tf.int64)
    indices = tf.stack([values] if rows is None else [ix.int64(tf.gather(rows, firsts)), values], 1)
    kept = ix.places(values < width)
    shape = tf.stack([width] if rows is None else [ix.int64(height), width])
    return tf.gather(indices, kept), tf.gather(totals, kept), shape


@RULES.add(
    "HistogramFixedWidth",
    action="replaced by a search and UnsortedSegmentSum",
    when="Unless the range and the number of bins are constant, a value within rounding of an edge may count in the "
    "bin beside TensorFlow's.",
)
def histogram_fixed_width(values: Tensor, limits: Tensor, bins: Tensor, *, dtype: tf.DType) -> Tensor:
    bins, known = ix.scalar(bins), tf.get_static_value(limits)
    wide = tf.int64 if values.dtype.is_integer else tf.float32
    values, low, high = (tf.cast(each, wide) for each in (ix.flat(values), limits[0], limits[1]))
    values = failing_if(tf.not_equal(values, values) | (low >= high), values)
    if known is not None and isinstance(bins, int) and 0 < bins <= MAX_TABLE_SIZE and known[0] < known[1]:
        edges = tf.constant(_edges(known.astype(wide.as_numpy_dtype), bins)[None])
        ids = ix.flat(ix.search(edges, tf.expand_dims(values, 0), is_after_equals=True))
    else:
        scaled = (tf.minimum(tf.maximum(values, low), high) - low) * tf.cast(bins, wide)
        ids = tf.cast(ix.quotient(scaled, high - low) if wide.is_integer else scaled / (high - low), tf.int32)
    return tf.cast(ix.counts(tf.minimum(ids, bins - 1), bins), dtype)


def _edges(limits: np.ndarray, bins: int) -> np.ndarray:
    """The least value of each bin but the first, by bisection. TensorFlow finds a bin by a division in float64."""
    low, high = map(float, limits)
    step, numbers = high / bins - low / bins, np.arange(1, bins)
    below, above = (np.full(bins - 1, each) for each in limits)
    while True:
        middle = below / 2 + above / 2 if limits.dtype.kind == "f" else below // 2 + above // 2 + (below & above & 1)
        if np.all((middle == below) | (middle == above)):
            return above
        reaches = (middle.astype(np.float64) - low) / step >= numbers
        below, above = np.where(reaches, below, middle), np.where(reaches, middle, above)
