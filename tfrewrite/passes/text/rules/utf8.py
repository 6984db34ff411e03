"""Between UTF-8 and code points."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfrewrite.ops import Tensor
from tfrewrite.ops import indexing as ix
from tfrewrite.ops.control import failing_if
from tfrewrite.ops.shapes import size_of
from tfrewrite.passes.text.rules.registry import RULES
from tfrewrite.passes.text.values import (
    Rows,
    Text,
    ahead,
    bytes_of,
    filtered,
    is_among,
    is_first,
    sliced,
    spread,
    text_from,
    totals_before,
    translated,
)
from tfrewrite.support.diagnostics import Declined

CODE_POINTS = 0x110000
SURROGATES = range(0xD800, 0xE000)
TRAILING_BYTES = range(0x80, 0xC0)
ILL_FORMED = -1

_BYTES = np.arange(256, dtype=np.int32)
# By a character's first byte: its size or 0, the bits that it gives, and the range of the second byte.
_SIZES = np.array([1, 0, 2, 3, 4, 0], np.int32)[np.digitize(_BYTES, [0x80, 0xC2, 0xE0, 0xF0, 0xF5])]
_FIRST_BITS = _BYTES % np.array([1, 128, 32, 16, 8], np.int32)[_SIZES]
_LOWEST_SECOND = np.array([{0xE0: 0xA0, 0xF0: 0x90}.get(first, 0x80) for first in range(256)], np.int32)
_HIGHEST_SECOND = np.array([{0xED: 0x9F, 0xF4: 0x8F}.get(first, 0xBF) for first in range(256)], np.int32)


class Characters(NamedTuple):
    codes: Any
    """ILL_FORMED for a stray byte, and for the start of a character that breaks off."""
    edges: Any
    """The byte at which each starts, and then the end of the last."""
    splits: Any


def decoded(rows: Rows) -> Characters:
    data = tf.cast(rows.data, tf.int32)
    wanted, codes, may_go_on = translated(data, _SIZES), translated(data, _FIRST_BITS), ~is_first(rows.splits)[:-1]
    second = ahead(data, 1)
    goes_on = (second >= translated(data, _LOWEST_SECOND)) & (second <= translated(data, _HIGHEST_SECOND))
    is_trailing, is_inner = is_among(data, TRAILING_BYTES) & may_go_on, None
    for step in (1, 2, 3):
        goes_on &= (wanted > step) & ahead(is_trailing, step)
        codes = tf.where(goes_on, codes * 64 + ahead(data, step) - 0x80, codes)
        is_inner = ahead(goes_on, -step) if is_inner is None else is_inner | ahead(goes_on, -step)
    is_start = tf.logical_not(is_inner)
    edges = ix.places(tf.concat([is_start, [True]], 0))
    codes, wanted = (tf.gather(ix.with_spare_row(each), edges[:-1]) for each in (codes, wanted))
    codes = tf.where(tf.equal(wanted, ix.lengths_of(edges)), codes, ILL_FORMED)
    return Characters(codes, edges, totals_before(is_start, rows.splits))


def encoded(rows: Rows) -> Rows:
    """The data must be valid code points."""
    codes = rows.data
    extra = sum(tf.cast(codes >= limit, tf.int32) for limit in (0x80, 0x800, 0x10000))
    first = codes // tf.gather([1, 2**6, 2**12, 2**18], extra) + tf.gather([0, 0xC0, 0xE0, 0xF0], extra)
    later = [codes // 64**power % 64 + 0x80 for power in (2, 1, 0)]
    # Four cells for each character, of which it uses the last ones.
    cells = [first, *(tf.where(tf.equal(extra, 2 - index), first, each) for index, each in enumerate(later))]
    data, edges = sliced(
        ix.with_spare_row(ix.flat(tf.stack(cells, 1))), tf.range(size_of(codes)) * 4 + 3 - extra, extra + 1
    )
    return Rows(data, tf.gather(edges, rows.splits))


def is_in_set(codes: Any, members: np.ndarray) -> Any:
    """`members` has a bool for each code point. The graph holds only the places at which that changes."""
    changes = np.flatnonzero(np.diff(members, prepend=False, append=False)).astype(np.int32)
    return tf.equal(count_up_to(codes, np.append(changes, np.int32(CODE_POINTS + 1))) % 2, 1)


def count_up_to(codes: Any, ascending: np.ndarray) -> Any:
    return ix.flat(ix.search(tf.constant(ascending[None]), tf.expand_dims(codes, 0), is_after_equals=True))


def _require_utf8(encoding: bytes) -> None:
    if encoding.lower().replace(b"-", b"") != b"utf8":
        raise Declined(f"its encoding is {encoding.decode(errors='replace')}, and only UTF-8 is covered")


@RULES.add("UnicodeDecode", "UnicodeDecodeWithOffsets")
def decode(
    text: Text,
    *,
    op: str,
    input_encoding: bytes,
    errors: bytes,
    replacement_char: int,
    replace_control_characters: bool,
    Tsplits: tf.DType,
) -> list[Tensor]:
    _require_utf8(input_encoding)
    rows = bytes_of(text)
    codes, edges, splits = decoded(rows)
    offsets = edges[:-1] - spread(rows.splits[:-1], splits)
    if errors == b"strict":
        splits, codes = (failing_if(codes < 0, each) for each in (splits, codes))
    is_good = codes >= (0x20 if replace_control_characters else 0)
    if errors == b"ignore":
        offsets, (codes, splits) = filtered(Rows(offsets, splits), is_good).data, filtered(Rows(codes, splits), is_good)
    else:
        codes = tf.where(is_good, codes, replacement_char)
    return [tf.cast(splits, Tsplits), codes, ix.int64(offsets)][: 3 if "Offsets" in op else 2]


@RULES.add("UnicodeEncode")
def encode(codes: Tensor, splits: Tensor, *, output_encoding: bytes, errors: bytes, replacement_char: int) -> Text:
    _require_utf8(output_encoding)
    codes, splits = ix.flat(codes), ix.int32(ix.flat(splits))
    is_surrogate = (codes >= SURROGATES.start) & (codes < SURROGATES.stop)
    is_good = (codes >= 0) & (codes < CODE_POINTS) & ~is_surrogate
    if errors == b"replace":
        return text_from(encoded(Rows(tf.where(is_good, codes, replacement_char), splits)))
    # Told to ignore errors, TensorFlow writes what ICU makes of the number. That is no text to agree with.
    return text_from(encoded(Rows(codes, failing_if(~is_good, splits))))


@RULES.add("UnicodeTranscode")
def transcode(
    text: Text,
    *,
    input_encoding: bytes,
    output_encoding: bytes,
    errors: bytes,
    replacement_char: int,
    replace_control_characters: bool,
) -> Text:
    _require_utf8(output_encoding)
    splits, codes = decode(
        text,
        op="UnicodeDecode",
        input_encoding=input_encoding,
        errors=errors,
        replacement_char=replacement_char,
        replace_control_characters=replace_control_characters,
        Tsplits=tf.int32,
    )
    return text_from(encoded(Rows(codes, splits)), text.spans)
