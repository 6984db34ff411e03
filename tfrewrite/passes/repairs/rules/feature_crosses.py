"""Hashed crosses of integer features."""

from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow as tf

from tfrewrite.ops import Tensor
from tfrewrite.ops import indexing as ix
from tfrewrite.ops.shapes import size_of
from tfrewrite.passes.rule import RuleSet, has_plain_operands

RULES = RuleSet(traced=True, only_if=has_plain_operands)

_MULTIPLIER = 0xC6A4A7935BD1E995 - 2**64

_Feature = tuple[Any, Any]
"""Row splits and values."""


def _mixed(x: Tensor) -> Tensor:
    """x ^ (x >> 47), without a sign."""
    return ix.xor(x, ix.int64(tf.bitcast(x, tf.int32)[:, 1] // 2**15 % 2**17))


def _joined(fingerprint: Tensor, feature: Tensor) -> Tensor:
    """TensorFlow's FingerprintCat64."""
    multiplier = tf.fill(tf.shape(feature), np.int64(_MULTIPLIER))
    result = ix.xor(ix.xor(fingerprint, multiplier), _mixed(feature * _MULTIPLIER) * _MULTIPLIER)
    return _mixed(_mixed(result * _MULTIPLIER) * _MULTIPLIER)


def _crossed(features: list[_Feature], buckets: int, key: int) -> tuple[Tensor, Tensor]:
    """The row splits and hashes of all combinations within a row. The last feature varies fastest."""
    height = size_of(features[0][0]) - 1
    rows, hashes = tf.range(height), tf.fill([height], np.int64(key))
    for splits, values in features:
        parents, steps = ix.rows_of(ix.splits_of(tf.gather(ix.lengths_of(splits), rows)))
        rows = tf.gather(rows, parents)
        hashes = _joined(tf.gather(hashes, parents), tf.gather(ix.int64(values), tf.gather(splits, rows) + steps))
    modulus = buckets or tf.int64.max
    # A negative hash stands for one that is 2**64 larger.
    unsigned = (hashes % modulus - ix.int64(hashes < 0) * (-(2**64) % modulus)) % modulus
    return ix.splits_of(ix.counts(rows, height)), unsigned


def _dense(x: Tensor) -> _Feature:
    return tf.range(size_of(x) + 1) * size_of(x, 1), ix.flat(x)


def _sparse(indices: Tensor, values: Tensor, shape: Tensor) -> _Feature:
    return ix.splits_of(ix.counts(ix.int32(indices[:, 0]), ix.scalar(shape[0]))), values


@RULES.add("SparseCross", action="replaced by integer arithmetic", when="It hashes integers.")
def sparse_cross(*operands: list[Tensor], hashed_output: bool, num_buckets: int, hash_key: int) -> Tensor:
    if not hashed_output:
        return None
    splits, hashes = _crossed([*map(_sparse, *operands[:3]), *map(_dense, operands[3])], num_buckets, hash_key)
    shape = tf.stack([size_of(splits) - 1, ix.largest(ix.lengths_of(splits))])
    return ix.int64(tf.stack(ix.rows_of(splits), 1)), hashes, ix.int64(shape)


@RULES.add("RaggedCross", action="replaced by integer arithmetic", when="It hashes integers.")
def ragged_cross(
    *operands: list[Tensor],
    input_order: str,
    hashed_output: bool,
    num_buckets: int,
    hash_key: int,
    out_row_splits_type: tf.DType,
) -> Tensor:
    if not hashed_output:
        return None
    sources = {
        "R": zip(map(ix.int32, operands[1]), operands[0]),
        "S": map(_sparse, *operands[2:5]),
        "D": map(_dense, operands[5]),
    }
    splits, hashes = _crossed([next(sources[kind]) for kind in tf.compat.as_str(input_order)], num_buckets, hash_key)
    return hashes, tf.cast(splits, out_row_splits_type)
