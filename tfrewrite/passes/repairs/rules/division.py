"""Exact division, remainders and powers over the whole range of each type."""

from __future__ import annotations

import tensorflow as tf

from tfrewrite.ops import Tensor
from tfrewrite.ops import indexing as ix
from tfrewrite.ops.control import failing_if, iterate
from tfrewrite.ops.floats import divide
from tfrewrite.passes.rule import FLOAT32, RuleSet

RULES = RuleSet()

_TOP_BIT = -(2**63)


@RULES.add(
    "FloorDiv",
    action="replaced by Floor of a division",
    when="float32. The builtin fails on a zero divisor, and gives 4 for `0.5 // 0.1`, where TensorFlow gives 5.",
    types=FLOAT32,
    traced=True,
)
def floor_div(x: Tensor, y: Tensor) -> Tensor:
    return tf.floor(x / y if tf.get_static_value(y) is None else divide(x, y))


@RULES.add(
    *("FloorDiv", "Div", "TruncateDiv"),
    action="replaced by three rounds of long division",
    when="int64",
    types=(tf.int64,),
    traced=True,
)
def int64_div(x: Tensor, y: Tensor, *, op: str) -> Tensor:
    floored = ix.quotient(x, y)
    return floored if op == "FloorDiv" else floored + ix.int64((floored < 0) & tf.not_equal(floored * y, x))


@RULES.add(
    *("FloorDiv", "Div", "TruncateDiv", "FloorMod", "Mod", "TruncateMod"),
    action="computed from its half in int64",
    when="uint64",
    types=(tf.uint64,),
    traced=True,
)
def uint64_div_or_mod(x: Tensor, y: Tensor, *, op: str) -> Tensor:
    """Twice the quotient of the half is at most one short. A divisor with the top bit fits once at most."""
    x, y = _signed(x), _signed(y)
    half = tf.bitwise.right_shift(x, 1) + ix.int64(x < 0) * _TOP_BIT
    quotient = ix.quotient(half, tf.where(y < 0, tf.ones_like(y), y)) * (2 * ix.int64(y >= 0))
    quotient += ix.int64(x - quotient * y + _TOP_BIT >= y + _TOP_BIT)
    return tf.bitcast(quotient if "Div" in op else x - quotient * y, tf.uint64)


def _signed(x: Tensor) -> Tensor:
    known = tf.get_static_value(x)
    return tf.bitcast(x, tf.int64) if known is None else tf.constant(known.view("int64"))


@RULES.add(
    "Pow",
    action="replaced by repeated squaring",
    when="Integers. The builtin lacks int64, and does not wrap as TensorFlow does.",
    types=(tf.int32, tf.int64),
    traced=True,
)
def pow_(x: Tensor, exponent: Tensor) -> Tensor:
    known = tf.get_static_value(exponent)
    if known is not None and known.shape == () and known > 0:
        result = x
        for bit in f"{known:b}"[1:]:
            result = result * result * x if bit == "1" else result * result
        return result

    def take_bit(_: Tensor, result: Tensor, square: Tensor, rest: Tensor) -> list[Tensor]:
        return [tf.where(rest % 2 > 0, result * square, result), square * square, tf.bitwise.right_shift(rest, 1)]

    shape = tf.shape(x + exponent)
    start = (tf.broadcast_to(each, shape) for each in (tf.ones([], x.dtype), x, failing_if(exponent < 0, exponent)))
    # One more entry keeps every tensor of the loop from being empty.
    flat = [tf.pad(tf.reshape(each, [-1]), [[0, 1]]) for each in start]
    return tf.reshape(iterate(lambda *now: tf.reduce_max(now[3]) > 0, take_bit, *flat)[0][:-1], shape)
