"""Integer arithmetic that TFLite lacks, or that TensorFlow does in float64."""

from __future__ import annotations

import numpy as np
import tensorflow as tf

from tfrewrite.ir.graph import Node, Value
from tfrewrite.passes.repairs.building import RepairBuilder
from tfrewrite.passes.rule import RuleSet, Stage

RULES = RuleSet()

_INT32 = (tf.int32,)
_DIVIDED_TYPES = (tf.int32, tf.int64)


@RULES.add(
    "Cast",
    action="divided its integers without float64",
    when="Of `i / j` for integers, which TensorFlow divides in float64, with or without `Floor` or `Ceil`",
    error=3e-7,
    types=(tf.float64,),
    stage=Stage.BEFORE_LISTS,
)
def true_division(b: RepairBuilder, node: Node, x: Value) -> Value | None:
    """`tf.cast(i / j, dtype)`, with or without a Floor or Ceil between. An integer result is exact."""
    dtype = node.outputs[0].dtype
    rounding = x.node.op if x.node.op in ("Floor", "Ceil") else None
    quotient = x.node.inputs[0].node if rounding else x.node
    if quotient.op != "RealDiv" or dtype not in (tf.float32, *_DIVIDED_TYPES):
        return None
    top, bottom = (_integer_behind(b, value) for value in quotient.inputs)
    if top is None or bottom is None:
        return None
    b.wait_for([*quotient.controls, *x.node.controls])
    if dtype == tf.float32 and not rounding:
        return b.div(b.float(top), b.float(bottom))
    if tf.int64 in (top.dtype, bottom.dtype):
        return None  # TFLite cannot divide them
    result = b.op("FloorDiv" if rounding else "TruncateDiv", top, bottom)
    if rounding == "Ceil":
        result = b.add(result, b.cast(b.op("NotEqual", b.op("FloorMod", top, bottom), 0), tf.int32))
    return b.cast(result, dtype)


def _integer_behind(b: RepairBuilder, value: Value) -> Value | None:
    if value.node.op == "Cast" and value.node.inputs[0].dtype in _DIVIDED_TYPES:
        b.wait_for(value.node.controls)
        return value.node.inputs[0]
    array = b.known(value)
    is_integer = array is not None and np.all((np.abs(array) < 2**31) & (array == np.floor(array)))
    return b.constant(array, tf.int32) if is_integer else None


@RULES.add(
    "Mod",
    "TruncateMod",
    action="replaced by FloorMod",
    when="float32, int32, int64",
    types=(tf.float32, tf.int32, tf.int64),
)
def truncate_mod(b: RepairBuilder, node: Node, x: Value, y: Value) -> Value:
    if x.dtype == tf.float32:
        rest = b.op("FloorMod", b.abs(x), b.abs(y))
        return b.select(b.less(x, 0), b.neg(rest), rest)
    rest = b.op("FloorMod", x, y)
    has_wrong_sign = b.both(b.op("NotEqual", rest, 0), b.op("NotEqual", b.less(x, 0), b.less(y, 0)))
    return b.select(has_wrong_sign, b.sub(rest, y), rest)


@RULES.add("BitwiseAnd", "BitwiseOr", action="replaced by BitwiseXor and sums", when="int32", types=_INT32)
def and_or(b: RepairBuilder, node: Node, x: Value, y: Value) -> Value:
    """x + y is xor + 2 * and. Halves cannot overflow, and the lowest bit is put back."""
    differing = b.op("BitwiseXor", x, y)
    half_x, half_y, half_differing = (b.op("RightShift", each, 1) for each in (x, y, differing))
    lowest = b.minimum(b.op("FloorMod", x, 2), b.op("FloorMod", y, 2))
    common = b.add(b.sub(b.add(half_x, half_y), half_differing), lowest)
    return common if node.op == "BitwiseAnd" else b.op("BitwiseXor", differing, common)


@RULES.add("Invert", action="replaced by BitwiseXor", when="int32", types=_INT32)
def invert(b: RepairBuilder, node: Node, x: Value) -> Value:
    return b.op("BitwiseXor", x, -1)


@RULES.add("LeftShift", action="replaced by Mul", when="int32", types=_INT32)
def left_shift(b: RepairBuilder, node: Node, x: Value, bits: Value) -> Value:
    return b.mul(x, b.gather(b.table(1 << np.arange(32)), b.clip(bits, 0, 31)))


@RULES.add(
    "FloorDiv", action="computed in int32, and fails at run time for larger numbers", when="int64", types=(tf.int64,)
)
def divide_int64(b: RepairBuilder, node: Node, *operands: Value) -> Value:
    """Mostly an ArgMax that is taken apart into row and column. The range leaves out -2**31, which -1 overflows."""
    limit = 2**31 - 1
    is_bad = b.either(*(b.any(b.either(b.less(each, -limit), b.less(limit, each))) for each in operands))
    x, y = (b.cast(each, tf.int32) for each in operands)
    return b.cast(b.op("FloorDiv", b.add(x, b.guarded(0, is_bad)), y), tf.int64)
