"""Ops on each element. Where StableHLO defines what TensorFlow leaves open, such as x / 0, the form follows XLA."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfrewrite.ir.analysis.formulas import Formula, of
from tfrewrite.ops import Tensor, floats
from tfrewrite.passes.stablehlo import activations
from tfrewrite.passes.stablehlo.arrays import Array
from tfrewrite.passes.stablehlo.interpreter import Interpreter, rule
from tfrewrite.passes.stablehlo.sizes import Arithmetic
from tfrewrite.passes.stablehlo.vhlo import Op
from tfrewrite.support.diagnostics import Declined


def each_element(function: Callable[..., Tensor], *operands: Array) -> Array:
    """An axis along which every operand only repeats stays so."""
    axes = tuple(sorted({axis for each in operands for axis in each.axes}))
    # A broadcast has the size in the module's own terms, in which later ops will state it too.
    dims = tuple(
        min((x for x in operands if x.rank), key=lambda x: (bool(x.dims[axis].terms), axis in x.axes)).dims[axis]
        for axis in range(max(each.rank for each in operands))
    )
    curve = activations.curve_of(function, operands)
    if curve and (activation := activations.activation_with(curve[1])):
        tensor = activation(curve[0].aligned(axes))
    else:
        tensor = function(*(each.aligned(axes) for each in operands))
    return Array(operands[0].sizes, tensor.dtype, dims, axes, tensor, curve=curve)


def _known(x: Tensor) -> Any:
    return tf.get_static_value(x)


def _divide(x: Tensor, y: Tensor) -> Tensor:
    return _by_nonzero(tf.truncatediv, x, y, tf.cast(-1, x.dtype)) if x.dtype.is_integer else x / y


def _remainder(x: Tensor, y: Tensor) -> Tensor:
    if x.dtype.is_floating:
        return tf.truncatemod(x, y)
    return _by_nonzero(lambda a, b: a - tf.truncatediv(a, b) * b, x, y, x)


def _by_nonzero(divide: Callable[..., Tensor], x: Tensor, y: Tensor, otherwise: Tensor) -> Tensor:
    if (divisor := _known(y)) is not None and np.all(divisor):
        return divide(x, y)
    return tf.where(is_zero := tf.equal(y, 0), otherwise, divide(x, tf.where(is_zero, tf.ones([], y.dtype), y)))


def _bits(x: Tensor, signed: bool) -> Tensor:
    dtype = tf.as_dtype(f"{'' if signed else 'u'}int{8 * x.dtype.size}")
    return x if x.dtype == dtype else tf.bitcast(x, dtype)


def _shift(shift: Callable[..., Tensor], signed: bool | None) -> Callable[..., Tensor]:
    """TensorFlow shifts by at most one less than the width, and XLA shifts every bit out."""

    def apply(x: Tensor, count: Tensor) -> Tensor:
        width, as_type = 8 * x.dtype.size, (lambda y: y) if signed is None else (lambda y: _bits(y, signed))
        is_within = (known := _known(count)) is not None and np.all((known >= 0) & (known < width))
        is_beyond = is_within or (tf.cast(count, tf.int64) < 0) | (tf.cast(count, tf.int64) >= width)
        count = count if is_within else tf.where(is_beyond, tf.cast(width - 1, x.dtype), count)
        shifted = _bits(shift(as_type(x), as_type(count)), not x.dtype.is_unsigned)
        return shifted if is_within or signed else tf.where(is_beyond, tf.zeros([], x.dtype), shifted)

    return apply


def _leading_zeros(x: Tensor) -> Tensor:
    smeared = _bits(x, signed=False)
    for step in range(x.dtype.size.bit_length() + 2):
        smeared |= tf.bitwise.right_shift(smeared, 2**step)
    return tf.cast(8 * x.dtype.size - tf.cast(tf.raw_ops.PopulationCount(x=smeared), tf.int32), x.dtype)


def _round_away(x: Tensor) -> Tensor:
    whole = tf.floor(tf.abs(x))
    return floats.with_sign_of(x, whole + tf.cast(tf.abs(x) - whole >= 0.5, x.dtype))


_FORMS: dict[str, Callable[..., Tensor]] = {
    **{"add": tf.add, "subtract": tf.subtract, "multiply": tf.multiply, "divide": _divide, "remainder": _remainder},
    **{"maximum": tf.maximum, "minimum": tf.minimum, "power": tf.pow, "atan2": tf.atan2, "abs": tf.abs},
    **{"exponential": tf.exp, "exponential_minus_one": tf.math.expm1, "log": tf.math.log, "sign": tf.sign},
    **{"log_plus_one": tf.math.log1p, "logistic": tf.sigmoid, "tanh": tf.tanh, "sine": tf.sin, "cosine": tf.cos},
    **{"tan": tf.tan, "sqrt": tf.sqrt, "rsqrt": tf.math.rsqrt, "floor": tf.floor, "ceil": tf.math.ceil},
    **{"round_nearest_even": tf.round, "round_nearest_afz": _round_away, "is_finite": tf.math.is_finite},
    **{"complex": tf.complex, "real": tf.math.real, "imag": tf.math.imag, "count_leading_zeros": _leading_zeros},
    **{"and": tf.bitwise.bitwise_and, "or": tf.bitwise.bitwise_or, "xor": tf.bitwise.bitwise_xor},
    **{"not": tf.bitwise.invert, "@mhlo.erf": tf.math.erf, "@chlo.erf": tf.math.erf, "@mhlo.tan": tf.tan},
    **{f"@chlo.{name}": getattr(tf, name) for name in ("asin", "acos", "asinh", "acosh", "atanh", "sinh", "cosh")},
    "negate": lambda x: 0 - x if x.dtype.is_unsigned else -x,
    "cbrt": lambda x: floats.with_sign_of(x, tf.abs(x) ** (1 / 3)),
    "clamp": lambda low, x, high: tf.minimum(tf.maximum(x, low), high),
    "popcnt": lambda x: tf.cast(tf.raw_ops.PopulationCount(x=x), x.dtype),
    "shift_left": _shift(tf.bitwise.left_shift, None),
    "shift_right_logical": _shift(tf.bitwise.right_shift, False),
    "shift_right_arithmetic": _shift(tf.bitwise.right_shift, True),
}
_ON_BOOL: dict[str, Callable[..., Tensor]] = {
    **dict.fromkeys(("or", "add", "maximum"), tf.logical_or),
    **dict.fromkeys(("and", "multiply", "minimum"), tf.logical_and),
    **{"xor": tf.not_equal, "not": tf.logical_not},
}
_NEUTRAL = {"maximum": -math.inf, "minimum": math.inf, "multiply": 1, "and": True, "or": False}


def form(name: str, dtype: tf.DType) -> Callable[..., Tensor]:
    return _ON_BOOL[name] if dtype == tf.bool and name in _ON_BOOL else _FORMS[name]


@rule(*_FORMS)
def _formula(run: Interpreter, op: Op, *operands: Array) -> Array:
    name = op.name if op.name in _FORMS else f"@{op.attrs.get('call_target_name') or op['name']}"
    dtype, formulas = operands[0].dtype, [each.items for each in operands if each.items is not None]
    if len(formulas) == len(operands) and (name != "multiply" or dtype == tf.int32):
        columns = np.broadcast(*formulas)
        if None not in (items := [_on_sizes(run.sizes, name, *each) for each in columns]):
            return Array.of_items(run.sizes, np.array(items, object).reshape(columns.shape), dtype)
    for x, y in (operands, operands[::-1]) if name in _NEUTRAL and (dtype == tf.bool or dtype.is_floating) else ():
        if x.scalar is not None and (x.scalar == _NEUTRAL[name] or dtype == tf.bool):
            return (
                y
                if x.scalar == _NEUTRAL[name]
                else x
                if name in ("and", "or")
                else each_element(form(name, dtype), x, y)
            )
    made = each_element(form(name, dtype), *operands)
    made.implies = operands[0].implies + operands[1].implies if name == "and" else ()
    return made


def _on_sizes(sizes: Arithmetic, name: str, x: Formula, *others: Formula) -> Formula | None:
    if name in ("divide", "remainder"):
        if others[0].terms or (divisor := others[0].constant) < 1 or not sizes.at_most(0, x):
            return None
        return x // divisor if name == "divide" else x - x // divisor * divisor
    if name == "sign":
        return sizes.minimum(x, 1) if sizes.at_most(0, x) else None
    known: dict[str, Any] = {"add": operator.add, "subtract": operator.sub, "multiply": operator.mul}
    known |= {"maximum": sizes.maximum, "minimum": sizes.minimum, "clamp": sizes.clamp}
    return known[name](x, *others) if name in known else None


_COMPARISONS = {
    **{"EQ": tf.equal, "NE": tf.not_equal, "LT": tf.less},
    **{"LE": tf.less_equal, "GT": tf.greater, "GE": tf.greater_equal},
}


@rule("compare")
def _compare(run: Interpreter, op: Op, x: Array, y: Array) -> Array:
    direction, implies = op["comparison_direction"], tuple[Formula, ...]()
    if x.items is not None and y.items is not None and not x.rank:
        gap = y.items.item() - x.items.item()
        implies = {"LT": (gap - 1,), "LE": (gap,), "GT": (gap * -1 - 1,), "GE": (gap * -1,)}.get(
            direction, (gap, gap * -1)
        )
        holds = all(run.sizes.at_most(0, each) for each in implies)
        if holds or any(run.sizes.at_most(each, -1) for each in implies):
            return Array.constant(run.sizes, np.array(holds != (direction == "NE")))

    def compare(a: Tensor, b: Tensor) -> Tensor:
        if a.dtype == tf.bool or (a.dtype.is_floating and op["compare_type"] == "TOTALORDER"):
            a, b = ordinal(a), ordinal(b)
        return _COMPARISONS[direction](a, b)

    is_nan_test = x is y and direction == "NE" and x.dtype.is_floating and op["compare_type"] != "TOTALORDER"
    made = each_element(tf.math.is_nan, x) if is_nan_test else each_element(compare, x, y)
    made.implies = () if direction == "NE" else implies
    return made


def ordinal(x: Tensor) -> Tensor:
    """A signed integer in the same order. Floats are in IEEE's total order: -NaN, -inf, -0, 0, inf, NaN."""
    if x.dtype in (tf.uint32, tf.uint64):
        return _bits(x, signed=True) + _bits(x, signed=True).dtype.min
    if not x.dtype.is_floating:
        return x if x.dtype == tf.int64 else tf.cast(x, tf.int32)
    bits = _bits(x if x.dtype == tf.float64 else tf.cast(x, tf.float32), signed=True)
    return tf.where(bits < 0, -1 - (tf.minimum(bits, -1) - bits.dtype.min), bits)


@rule("select")
def _select(run: Interpreter, op: Op, condition: Array, x: Array, y: Array) -> Array:
    if condition.scalar is not None:
        return x if condition.scalar else y
    return each_element(tf.where, condition, x, y)


@rule("convert")
def _convert(run: Interpreter, op: Op, x: Array) -> Array:
    dtype = op.results[0].dtype
    if dtype == x.dtype:
        return x
    if dtype in (tf.int32, tf.int64) and x.formulas() is not None:
        return Array.of_items(run.sizes, x.items, dtype)
    if x.value is not None:
        with tf.init_scope():
            return Array.constant(run.sizes, np.asarray(_cast(x.core, dtype))).placed(x.axes, x.dims)
    return each_element(lambda each: _cast(each, dtype), x)


def _cast(x: Tensor, dtype: tf.DType) -> Tensor:
    """XLA saturates, and takes NaN for 0."""
    if not (x.dtype.is_floating and dtype.is_integer):
        return tf.cast(tf.math.real(x) if x.dtype.is_complex and not dtype.is_complex else x, dtype)
    x = x if x.dtype == tf.float64 else tf.cast(x, tf.float32)
    is_high = x >= float(dtype.max + 1)
    within = tf.where(is_high | tf.math.is_nan(x), tf.zeros([], x.dtype), tf.maximum(x, float(dtype.min)))
    return tf.where(is_high, tf.constant(dtype.max, dtype), tf.cast(within, dtype))


@rule("bitcast_convert")
def _bitcast(run: Interpreter, op: Op, x: Array) -> Array:
    if (dtype := op.results[0].dtype).size == x.dtype.size:
        return each_element(lambda each: tf.bitcast(each, dtype), x)
    return x.like(
        tf.bitcast(x.full, dtype),
        x.dims[:-1] if dtype.size > x.dtype.size else (*x.dims, of(x.dtype.size // dtype.size)),
    )


@rule("reduce_precision")
def _reduce_precision(run: Interpreter, op: Op, x: Array) -> Array:
    narrow = {(8, 23): tf.float32, (8, 7): tf.bfloat16, (11, 52): tf.float64}.get(
        (op["exponent_bits"], op["mantissa_bits"])
    )
    if narrow != x.dtype:
        raise Declined("it rounds to fewer bits than its type has")
    return x
