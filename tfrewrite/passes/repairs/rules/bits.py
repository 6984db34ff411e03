"""Bit operations, from the two that TFLite has: BitwiseXor and RightShift, of at most 32 bits."""

from __future__ import annotations

import numpy as np
import tensorflow as tf

from tfrewrite.ir.graph import Node, Value
from tfrewrite.passes.repairs.carriers import as_signed
from tfrewrite.passes.repairs.repair_builder import RepairBuilder
from tfrewrite.passes.rule import RuleSet

RULES = RuleSet()

_INT32, _LONG = (tf.int32,), (tf.int64, tf.uint64)


@RULES.add("BitwiseAnd", "BitwiseOr", action="replaced by BitwiseXor and sums", types=_INT32)
def and_or(b: RepairBuilder, node: Node, x: Value, y: Value) -> Value:
    """x + y is xor + 2 * and. Halves cannot overflow, and the lowest bit is put back."""
    differing = b.op("BitwiseXor", x, y)
    half_x, half_y, half_differing = (b.op("RightShift", each, 1) for each in (x, y, differing))
    lowest = b.minimum(x % 2, y % 2)
    common = half_x + half_y - half_differing + lowest
    return common if node.op == "BitwiseAnd" else b.op("BitwiseXor", differing, common)


@RULES.add("Invert", action="replaced by Sub", types=(tf.int32, tf.int64))
def invert(b: RepairBuilder, node: Node, x: Value) -> Value:
    return -1 - x


def _halves(b: RepairBuilder, x: Value) -> Value:
    """The low and the high 32 bits, along a new last axis."""
    if (array := b.known(x)) is not None:
        return b.constant(np.array(array)[..., None].view(np.int32), tf.int32)
    return b.op("Bitcast", x, type=tf.int32)


@RULES.add("BitwiseAnd", "BitwiseOr", "BitwiseXor", action="applied to each half", when="64 bits", types=_LONG)
def on_halves(b: RepairBuilder, node: Node, x: Value, y: Value) -> Value:
    return b.op("Bitcast", b.op(node.op, _halves(b, x), _halves(b, y)), type=x.dtype)


def _shift_count(b: RepairBuilder, bits: Value) -> Value:
    """As int32, within the width of the type, as TensorFlow clamps it."""
    last = 8 * bits.dtype.size - 1
    if bits.dtype == tf.uint64:
        signed = as_signed(b, bits)
        bits = b.select(signed < 0, last, signed)
    return b.cast(b.clip(b.cast(bits, tf.int64) if bits.dtype != tf.int32 else bits, 0, last), tf.int32)


def _power_of_two(b: RepairBuilder, exponent: Value, dtype: tf.DType) -> Value:
    return b.gather(b.constant(np.uint64(1) << np.arange(8 * dtype.size, dtype=np.uint64), dtype), exponent)


@RULES.add("LeftShift", action="replaced by Mul")
def left_shift(b: RepairBuilder, node: Node, x: Value, bits: Value) -> Value:
    factor = _power_of_two(b, _shift_count(b, bits), tf.int64 if x.dtype in _LONG else tf.int32)
    if x.dtype == tf.uint64:
        return b.op("Bitcast", as_signed(b, x) * factor, type=x.dtype)
    return b.cast(b.cast(x, factor.dtype) * factor, x.dtype)


@RULES.add("RightShift", action="applied to each half", when="64 bits", types=_LONG)
def right_shift(b: RepairBuilder, node: Node, x: Value, bits: Value) -> Value:
    count, halves = _shift_count(b, bits), _halves(b, x)
    low, high = (b.gather(halves, half, -1) for half in (0, 1))

    def shifted(half: Value, by: Value, is_signed: bool) -> Value:
        dtype = tf.int32 if is_signed else tf.uint32
        return b.cast(b.op("RightShift", b.cast(half, dtype), b.cast(b.clip(by, 0, 31), dtype)), tf.int64)

    top = shifted(high, count - 32, x.dtype == tf.int64)
    kept = top * _power_of_two(b, b.maximum(32 - count, 0), tf.int64)
    result = b.select(count < 32, kept + shifted(low, count, False), top)
    return result if x.dtype == tf.int64 else b.op("Bitcast", result, type=x.dtype)


@RULES.add("PopulationCount", action="replaced by a table of bytes")
def population_count(b: RepairBuilder, node: Node, x: Value) -> Value:
    octets = b.op("Bitcast", x, type=tf.uint8) if x.dtype.size > 1 else b.cast(x, tf.uint8)
    counts = b.gather(b.table(np.array([byte.bit_count() for byte in range(256)])), b.cast(octets, tf.int32))
    return b.cast(b.op("Sum", counts, -1) if x.dtype.size > 1 else counts, tf.uint8)
