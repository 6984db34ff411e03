"""Searches, selections and distinct values."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from tfrewrite.ops import Tensor
from tfrewrite.ops import indexing as ix
from tfrewrite.ops.control import failing_if, repeat_while
from tfrewrite.ops.shapes import rank_of, size_of, sizes
from tfrewrite.passes.repairs.repair_builder import LARGEST
from tfrewrite.passes.rule import RuleSet, has_plain_operands
from tfrewrite.support.diagnostics import Declined

RULES = RuleSet(traced=True, only_if=has_plain_operands)


@RULES.add("LowerBound", "UpperBound", action="replaced by a bisection")
def bounds(rows: Tensor, values: Tensor, *, op: str, out_type: tf.DType) -> Tensor:
    return tf.cast(ix.search(rows, values, is_after_equals=op == "UpperBound"), out_type)


@RULES.add("InTopK", "InTopKV2", action="replaced by a count of the higher scores")
def in_top_k(scores: Tensor, targets: Tensor, limit: Tensor = None, *, k: int = 0) -> Tensor:
    """A row with an infinity or a NaN is false, and so is a target out of range."""
    targets, classes = ix.int32(ix.flat(targets)), size_of(scores, 1)
    is_class = (targets >= 0) & (targets < classes)
    places = tf.where(is_class, tf.range(size_of(targets)) * classes + targets, tf.size(scores))
    own = tf.expand_dims(tf.gather(ix.with_spare_row(ix.flat(scores)), places), 1)
    higher = tf.reduce_sum(tf.cast(scores > own, tf.int32), 1)
    finite = tf.reduce_sum(tf.cast(tf.abs(scores) <= LARGEST, tf.int32), 1)
    return is_class & tf.equal(finite, classes) & (higher < (k if limit is None else ix.scalar(limit)))


@RULES.add("NthElement", action="replaced by TopKV2")
def nth_element(x: Tensor, n: Tensor, *, reverse: bool) -> Tensor:
    def flipped(y: Tensor) -> Tensor:
        return y if reverse else -y if y.dtype.is_floating else -1 - y

    n, wide = ix.scalar(n), x if x.dtype.is_floating or x.dtype == tf.int32 else ix.int64(x)
    best = tf.math.top_k(flipped(wide), n + 1).values
    return tf.cast(flipped(tf.gather(best, n, axis=-1)), x.dtype)


@RULES.add("ListDiff", action="replaced by Unique and Gather")
def list_diff(x: Tensor, y: Tensor, *, out_idx: tf.DType) -> Tensor:
    kept = ix.places(tf.equal(ix.positions(ix.flat(x), ix.flat(y)), size_of(y)))
    return tf.gather(x, kept), tf.cast(kept, out_idx)


@RULES.add(
    *("Unique", "UniqueV2", "UniqueWithCounts", "UniqueWithCountsV2"),
    action="replaced by Unique of integers, and Gather",
    when="The axis must be constant. Plain Unique only for floats and bools: LiteRT's takes a NaN for any number.",
)
def unique(x: Tensor, axes: Tensor = None, *, op: str, out_idx: tf.DType) -> Tensor:
    if op == "Unique" and x.dtype.is_integer:
        return None
    axis = 0
    if axes is None or axes.shape.num_elements() == 0 or x.shape.rank == 1:
        ids, firsts = ix.groups(ix.flat(x))
    elif (known := tf.get_static_value(axes)) is None:
        raise Declined("its axis is not constant")
    else:
        rank = rank_of(x, "input")
        axis = int(known.item()) % rank
        ids, firsts = _distinct_slices(tf.transpose(x, [*(each for each in range(rank) if each != axis), axis]))
    results = [tf.gather(x, firsts, axis=axis), tf.cast(ids, out_idx)]
    return [*results, tf.cast(ix.counts(ids, size_of(firsts)), out_idx)] if "Counts" in op else results


def _distinct_slices(x: Tensor) -> ix.Runs:
    """Along the last axis. Each round numbers the pairs of two halves of a slice, until one number stands for it."""
    *others, count = sizes(x)
    width: Any = 1
    for each in others:
        width *= each

    def pair(width: Tensor, codes: Tensor) -> tuple[Tensor, Tensor]:
        half = (width + 1) // 2
        front, back = ix.int64(codes[: half * count]), ix.int64(codes[(width - half) * count :])
        return half, tf.unique(front * 2**31 + back).idx

    codes = tf.concat([tf.fill([count], 0), ix.groups(ix.flat(x)).ids], 0)  # so that an empty slice has a number too
    return ix.groups(*repeat_while(lambda width: width > 1, pair, width + 1, codes))


@RULES.add("UnravelIndex", action="replaced by divisions")
def unravel_index(indices: Tensor, dims: Tensor) -> Tensor:
    keys, shape = ix.int64(ix.flat(indices)), ix.int64(dims)
    keys = failing_if(shape <= 0, failing_if(keys >= tf.reduce_prod(shape, 0), keys))
    coordinates = tf.cast(tf.transpose(ix.unraveled(keys, shape)), indices.dtype)
    return coordinates if rank_of(indices, "indices") else ix.flat(coordinates)
