"""Between numbers and their decimal digits."""

from __future__ import annotations

import math
from fractions import Fraction

import numpy as np
import tensorflow as tf

from tfrewrite.ops import Tensor
from tfrewrite.ops import indexing as ix
from tfrewrite.ops.control import failing_if
from tfrewrite.ops.shapes import size_of
from tfrewrite.passes.text.rules.equality import are_equal
from tfrewrite.passes.text.rules.letter_case import change_case
from tfrewrite.passes.text.rules.registry import RULES
from tfrewrite.passes.text.rules.substrings import strip
from tfrewrite.passes.text.values import (
    Rows,
    Text,
    bounds,
    bytes_of,
    constant_text,
    is_among,
    pool_of,
    row_sums,
    shaped,
    spans_of,
    spread,
    translated,
)
from tfrewrite.support.diagnostics import Declined

_POWERS = 10 ** np.arange(19, dtype=np.int64)
_DIGITS = np.array([max(b"0123456789".find(byte), 0) for byte in range(256)], np.int32)
_MAX_WIDTH = 256
_FLOAT_DIGITS = 18
_LOWEST_POWER, _HIGHEST_POWER = -70, 40
"""Beyond these, the leading digits times that power of ten are zero or infinite in float32."""
_INFINITY_BITS, _NAN_BITS, _SIGN_BIT = 0x7F800000, 0x7FC00000, -(2**31)


@RULES.add("AsString")
def as_string(x: Tensor, *, width: int, fill: bytes) -> Text:
    if isinstance(x, Text) or x.dtype == tf.uint64 or not (x.dtype.is_integer or x.dtype == tf.bool):
        raise Declined("only bools and integers up to int64 are written as text")
    if fill not in (b"", b" ", b"0") or width > (0 if x.dtype == tf.bool else _MAX_WIDTH):
        raise Declined(f"only numbers are padded: on the left, with spaces or zeros, to at most {_MAX_WIDTH} bytes")
    if x.dtype == tf.bool:
        words = constant_text([b"false", b"true"])
        return Text(tf.gather(words.spans, tf.cast(x, tf.int32)), tf.constant(words.pool))
    numbers, field = tf.expand_dims(ix.int64(ix.flat(x)), 1), max(width, _POWERS.size + 1)
    # The lowest int64 has no positive twin, and LiteRT cannot divide int64. A digit is small enough for a float.
    negated = tf.minimum(numbers, -numbers)
    tails = tf.concat([negated, negated % -_POWERS[:0:-1]], 1)
    parts = tails - tf.pad(tails[:, 1:], [[0, 0], [0, 1]])
    digits = tf.cast(tf.round(tf.cast(parts, tf.float32) * -(1 / _POWERS[::-1].astype(np.float32))), tf.int32)
    count = tf.expand_dims(tf.reduce_sum(tf.cast(negated <= -_POWERS[1:], tf.int32), 1), 1) + 1
    lengths = tf.maximum(count + tf.cast(numbers < 0, tf.int32), width)
    from_end = np.arange(field, 0, -1, dtype=np.int32)
    cells = tf.where(
        count >= from_end, tf.pad(digits, [[0, 0], [field - _POWERS.size, 0]]) + ord("0"), ord(fill or b" ")
    )
    cells = tf.where((numbers < 0) & tf.equal(lengths if fill == b"0" else count + 1, from_end), ord("-"), cells)
    starts = tf.range(1, size_of(numbers) + 1) * field - ix.flat(lengths)
    return Text(shaped(spans_of(starts, ix.flat(lengths)), x), pool_of(ix.flat(cells)))


@RULES.add("StringToNumber")
def to_number(text: Text, *, out_type: tf.DType) -> Tensor:
    """Text that is no decimal number of that type is an error at run time."""
    if out_type not in (tf.float32, tf.int32, tf.int64, tf.uint32):
        raise Declined(f"it reads {out_type.name}, and only float32, int32, uint32 and int64 are covered")
    stripped = strip(Text(ix.flat(text.spans), text.pool, text.is_packed))
    starts, lengths = bounds(stripped.spans)
    first = tf.gather(stripped.pool, starts)
    is_negative, signs = is_among(first, b"-"), tf.cast(is_among(first, b"+-") & (lengths > 0), tf.int32)
    unsigned = Text(spans_of(starts + signs, lengths - signs), stripped.pool)
    if out_type == tf.float32:
        return shaped(_float(unsigned, is_negative), text.spans)
    rows = bytes_of(unsigned)
    magnitudes, is_bad = _whole_number(rows, spread(rows.splits[1:], rows.splits) - tf.range(rows.splits[-1]) - 1)
    numbers = tf.where(is_negative, -magnitudes, magnitudes)
    is_bad |= (lengths <= signs) | (row_sums(~is_among(rows.data, b"0123456789"), rows.splits) > 0)
    is_bad |= tf.where(is_negative, numbers > 0, numbers < 0) | (numbers < out_type.min) | (numbers > out_type.max)
    return shaped(tf.cast(failing_if(is_bad, numbers), out_type), text.spans)


def _whole_number(rows: Rows, powers: Tensor) -> tuple[Tensor, Tensor]:
    """Sums the digits whose power of ten is not negative, as int64. Also tells where one is too high for that."""
    digits = tf.where(powers >= 0, translated(rows.data, _DIGITS), 0)
    worth = tf.gather(_POWERS, tf.maximum(tf.minimum(powers, _POWERS.size - 1), 0))
    is_too_high = (digits > 0) & (powers >= _POWERS.size)
    return row_sums(ix.int64(digits) * worth, rows.splits), row_sums(is_too_high, rows.splits) > 0


def _float(unsigned: Text, is_negative: Tensor) -> Tensor:
    lowered = change_case(unsigned, op="StringLower", encoding=b"", seconds=0)
    names = constant_text([b"nan", b"inf", b"infinity"])
    is_named = are_equal(Text(tf.expand_dims(lowered.spans, 1), lowered.pool), Text(*map(tf.constant, names[:2])))
    is_nan, is_infinite = is_named[:, 0], is_named[:, 1] | is_named[:, 2]
    mantissa, power, is_bad = _decimal(bytes_of(lowered))
    bits = tf.where(is_infinite, _INFINITY_BITS, _nearest_float_bits(mantissa, power))
    bits = tf.where(is_nan, _NAN_BITS, bits) + tf.where(is_negative, _SIGN_BIT, 0)
    return tf.bitcast(failing_if(is_bad & ~tf.reduce_any(is_named, 1), bits), tf.float32)


def _nearest_float_bits(mantissa: Tensor, power: Tensor) -> Tensor:
    """Of mantissa * 10^power, through a product of two integers of some 62 bits and a sum of their exponents."""
    tens = [Fraction(10) ** each for each in range(_LOWEST_POWER, _HIGHEST_POWER + 1)]
    scales = [61 - math.floor(math.log2(each)) for each in tens]
    factors = np.array([round(each * Fraction(2) ** scale) for each, scale in zip(tens, scales)], np.int64)
    row = tf.maximum(tf.minimum(power, _HIGHEST_POWER), _LOWEST_POWER) - _LOWEST_POWER
    twos = 2 ** np.arange(62, dtype=np.int64)

    def bits_of(whole: Tensor) -> Tensor:
        return tf.bitcast(tf.cast(whole, tf.float32), tf.int32)

    def high(whole: Tensor) -> Tensor:
        return ix.int64(tf.gather(tf.bitcast(whole, tf.int32), 1, axis=-1))

    shift = 61 + 127 - bits_of(tf.maximum(mantissa, 1)) // 2**23
    left, right = mantissa * tf.gather(twos, shift), tf.gather(factors, row)
    product = high(left) * high(right) + high(left % 2**32 * high(right)) + high(right % 2**32 * high(left))
    product += 8 - (product + 8) % 16  # the last bits are noise, which would decide an exact tie
    exponent = 64 - shift - tf.gather(np.array(scales, np.int32), row)
    biased = bits_of(product) // 2**23 + exponent
    half_step = tf.gather(twos, tf.maximum(tf.minimum(-150 - exponent, 61), 0))  # of the floats below 1.2e-38
    subnormal = tf.cast(ix.quotient(product + half_step, 2 * half_step), tf.int32)
    normal = tf.where(biased >= 255, _INFINITY_BITS, bits_of(product) % 2**23 + biased * 2**23)
    return tf.where(mantissa > 0, tf.where(biased > 0, normal, subnormal), 0)


def _decimal(rows: Rows) -> tuple[Tensor, Tensor, Tensor]:
    """Reads `12.5e-3` as its leading digits and a power of ten, and tells whether it is malformed."""
    data, splits = rows
    lengths, (strings, places) = ix.lengths_of(splits), ix.rows_of(splits)

    def extreme(kind: str, numbers: Tensor, is_counted: Tensor, default: Tensor) -> Tensor:
        found = ix.combined(kind, numbers, tf.where(is_counted, strings, -1), size_of(lengths))
        return tf.where(row_sums(is_counted, splits) > 0, found, default)

    is_digit, is_e, is_point, is_minus = (is_among(data, each) for each in (b"0123456789", b"e", b".", b"-"))
    e_at = extreme("Min", places, is_e, lengths)
    past_e = places - spread(e_at, splits)
    to_point = spread(extreme("Min", places, is_point & (past_e < 0), e_at), splits) - places
    is_marker = (is_e & tf.equal(past_e, 0)) | (is_point & tf.equal(to_point, 0))
    is_bad = row_sums(~(is_digit | is_marker | (is_among(data, b"+-") & tf.equal(past_e, 1))), splits) > 0
    is_bad |= row_sums(is_digit & (past_e < 0), splits) < 1
    is_bad |= (e_at < lengths) & (row_sums(is_digit & (past_e > 0), splits) < 1)
    exponent, is_vast = _whole_number(rows, tf.where(past_e > 0, spread(lengths, splits) - places - 1, -1))
    exponent = tf.where(is_vast | (exponent < 0), 2**30, tf.minimum(ix.int32(exponent), 2**30))
    powers, counts = to_point - tf.cast(to_point > 0, tf.int32), is_among(data, b"123456789") & (past_e < 0)
    lowest = tf.maximum(extreme("Min", powers, counts, 0), extreme("Max", powers, counts, 0) - (_FLOAT_DIGITS - 1))
    mantissa, _ = _whole_number(rows, tf.where(counts, powers - spread(lowest, splits), -1))
    power = lowest + tf.where(row_sums(is_minus, splits) > 0, -exponent, exponent)
    return mantissa, power, is_bad
