"""Each op on bytes against TensorFlow's own, on chosen strings and on random UTF-8."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import LiteRunner
from tests.helpers.repairs import examples
from tests.helpers.text import TextPrograms, as_bytes, strings

S, raw = tf.strings, tf.raw_ops
PUNCTUATION = r'[!"#$%&()\*\+,-\./:;<=>?@\[\\\]^_`{|}~\']'
CHOSEN = [
    ["Hello,  World!", "", " a b\tc\n", "aaaaa,,a,", "ΟΔΟΣ Σ aΣ.b İß ǅ", "日本語 🙂<br />x", " "],
    [],
    [""],
    ["", ""],
    ["a"],
    ["aa", "a", "aa ", "<br", " />"],
]
BROKEN = [b"\xff", b"a\xc3", b"\xa9b", b"\xe2\x82", b"\xf0\x9f\x99x", b"\xed\xa0\x80", b"\xc0\xaf", b"\xf4\x90\x80\x80"]
CHARACTERS = st.one_of(st.sampled_from("aaabA ,.\t\nΣé"), st.characters(codec="utf-8", min_codepoint=1))
TEXTS = st.lists(st.text(CHARACTERS, max_size=24), max_size=5)


def rows_of(x):
    """Up to three strings in each row, and an empty row."""
    count = tf.size(x, tf.int64)
    return tf.minimum(tf.constant([0, 1, 1, 4, 2**20], tf.int64), count)


def ngrams(x, widths, pad_width=0, keeps_short=False):
    return raw.StringNGrams(
        data=x,
        data_splits=rows_of(x),
        separator="_ ",
        ngram_widths=widths,
        left_pad="<",
        right_pad=">>",
        pad_width=pad_width,
        preserve_short_sequences=keeps_short,
    )


def some(x):
    """Substr refuses positions without elements."""
    return tf.concat([x, ["end"]], 0)


def middles(x, unit):
    lengths = S.length(x, unit=unit)
    return S.substr(x, lengths // 2, lengths % 3, unit=unit), S.substr(x, -(lengths // 2), lengths % 4, unit=unit)


def decoded(x, errors, controls=False):
    return raw.UnicodeDecodeWithOffsets(
        input=x, input_encoding="UTF-8", errors=errors, replacement_char=63, replace_control_characters=controls
    )


def table(keys, values, default):
    handle = raw.HashTableV2(key_dtype=keys.dtype, value_dtype=values.dtype, shared_name=f"{keys.dtype}{values.dtype}")
    with tf.control_dependencies([raw.LookupTableImportV2(table_handle=handle, keys=keys, values=values)]):
        handle = tf.identity(handle)
    return lambda wanted: raw.LookupTableFindV2(table_handle=handle, keys=wanted, default_value=default)


KEYS = ["", "a", "b", "aa", "ab", "ba", "A", "é", "Σ", "a\0", "Hello,", "c", *(f"a{n}" for n in range(300))]
ANY_BYTES = {
    "case": lambda x: (S.lower(x), S.upper(x[::-1])),
    "length": lambda x: (S.length(x), S.length(x, unit="UTF8_CHAR")),
    "strip": lambda x: S.strip(x),
    "substr": lambda x: (S.substr(x, 0, 2), S.substr(x, 0, -1), middles(some(x), "BYTE")),
    "whitespace": lambda x: [raw.StringSplitV2(input=x, sep="", maxsplit=n) for n in (-1, 0, 2)],
    "separator": lambda x: [
        raw.StringSplitV2(input=x, sep=s, maxsplit=n) for s, n in ((",", -1), ("aa", -1), ("a", 1))
    ],
    "delimiters": lambda x: [
        raw.StringSplit(input=x, delimiter=d, skip_empty=s) for d, s in (("", True), (", ", True), (", ", False))
    ],
    "decode": lambda x: (decoded(x, "replace"), decoded(x, "ignore", controls=True)),
    "punctuation": lambda x: S.regex_replace(x, PUNCTUATION, ""),
    "literal": lambda x: (S.regex_replace(x, "<br />", " "), S.regex_replace(x, r"a\x61", r"\\\0")),
    "join": lambda x: (S.join([x, "é", x[::-1]], "--"), x[:, None] + x),
    "reduce": lambda x: [
        S.reduce_join(tf.stack([x, x[::-1]]), a, k, "+")
        for a, k in ((0, False), (-1, True), (None, False), ([0, 1], False))
    ],
    "segments": lambda x: S.unsorted_segment_join(x, S.length(x) % 3, 4, "|"),
    "ngrams": lambda x: (ngrams(x, [1, 2]), ngrams(x, [3, 2], -1), ngrams(x, [5], 1, keeps_short=True)),
    "equal": lambda x: (tf.equal(x[:, None], x), tf.not_equal(x, "a"), tf.equal(x, "")),
    "lookup": lambda x: table(tf.constant(KEYS), tf.range(len(KEYS), dtype=tf.int64), tf.constant(-1, tf.int64))(
        S.split(x, " ").values
    ),
    "reverse lookup": lambda x: table(tf.constant([5, 1, 0], tf.int64), tf.constant(["five", "", "é"]), "?")(
        tf.cast(S.length(x), tf.int64)
    ),
    "translation": lambda x: table(tf.constant(["a", ""]), tf.constant(["one", "none"]), "other")(x),
}
UTF8 = {
    "unicode case": lambda x: (S.lower(x, "utf-8"), S.upper(x, "utf-8")),
    "substr": lambda x: middles(some(x), "UTF8_CHAR"),
    "characters": lambda x: S.unicode_split(x, "UTF-8"),
    "transcode": lambda x: S.unicode_transcode(x, "UTF-8", "UTF-8", "strict"),
    "negated": lambda x: S.regex_replace(x, "[^ a-z.?!,¿]", ""),
    "marked": lambda x: S.regex_replace(x, r"(\p{P})", r" \1 "),
    "runs": lambda x: (S.regex_replace(x, r"\s+", " "), S.regex_replace(x, r"\s+", "_", replace_global=False)),
    "full match": lambda x: (S.regex_full_match(x, r"\s+"), S.regex_full_match(x, "a")),
}
HASHES = {
    "fast": lambda x: S.to_hash_bucket_fast(x, 2**63 - 1),
    "cross": lambda x: tf.ragged.cross_hashed([x[:, None], tf.cast(S.length(x), tf.int64)[:, None]], 1000),
    "strong": lambda x: S.to_hash_bucket_strong(x, 2**63 - 25, [133, 2**62 + 7]),
}


@pytest.mark.parametrize(("programs", "more"), [(ANY_BYTES, [BROKEN]), (UTF8, [])], ids=["any bytes", "utf8"])
@pytest.mark.slow
def test_ops_agree_with_tensorflow(programs, more):
    converted = TextPrograms(programs, {"x": strings([""])})
    for texts in [*CHOSEN, *more]:
        converted.check(x=strings(texts))

    @examples(12)
    @given(TEXTS)
    def on_random_text(texts):
        converted.check(x=strings(texts))

    on_random_text()


@pytest.mark.slow
def test_hashes_agree_at_every_length():
    converted, rng = TextPrograms(HASHES, {"x": strings([""])}), np.random.default_rng(0)
    every_length = [rng.integers(1, 256, size, np.uint8).tobytes() for size in [*range(200), 1000, 4097]]
    for texts in [every_length, *CHOSEN, every_length[::-7]]:
        converted.check(x=strings(texts))


@pytest.mark.slow
def test_integers_are_written_and_read():
    programs = {
        "plain": lambda n: (S.as_string(n), S.as_string(tf.cast(n % 100, tf.int8)), S.as_string(n > 0)),
        "padded": lambda n: (S.as_string(n, width=6), S.as_string(n, width=24, fill="0")),
        "read": lambda x: S.to_number(x, tf.int64),
    }
    converted = TextPrograms(programs, {"n": np.zeros(1, np.int64), "x": strings([""])})
    edges = [sign * 10**power + step for power in range(19) for step in (-1, 0, 1) for sign in (1, -1)]
    random = np.random.default_rng(0).integers(-(2**63), 2**63, 300) >> np.arange(300) % 64
    for numbers in ([-(2**63), 2**63 - 1, *edges], [], random.tolist()):
        converted.check(n=np.array(numbers, np.int64), x=strings([str(each) for each in numbers]))
    converted.check(n=np.zeros(1, np.int64), x=strings([" 12 ", "-0", "0" * 30 + "7"]))
    for bad in ["", "-", "1.0", "1 2", "a", str(2**63), str(-(2**63) - 1), "1" + "0" * 19]:
        assert_both_refuse(converted, n=np.zeros(1, np.int64), x=strings(["1", bad]))


@pytest.mark.slow
def test_floats_are_read():
    converted, rng = TextPrograms({"read": lambda x: S.to_number(x)}, {"x": strings([""])}), np.random.default_rng(0)
    chosen = "3 -0 +1.5 .5 5. 0.000 1E3 1e-3 2.5e+2 00012.3400 1e39 -4e38 3.4e38 123e-39 1e-99 0e99 inf -Infinity NaN"
    random = [
        f"{x:.{n % 14}{'ef'[n % 2]}}" for n, x in enumerate(rng.normal(size=300) * 10.0 ** rng.integers(-9, 9, 300))
    ]
    ties = "16777217 16777219 8388608.5 8388609.5 1767225664 1767225665 3.4028235e38 3.4028236e38 7e-46 8e-46 1e-45"
    whole_range = [f"{x:.{n % 24}e}" for n, x in enumerate(10.0 ** rng.uniform(-47, 40, 2000))]
    for texts in (chosen.split(), [" 7 "], [], random, ties.split(), whole_range):
        converted.check(x=strings(texts))
    whole = LiteRunner(converted.flatbuffer)(**as_bytes({"x": strings([str(n * 37) for n in range(999)])}))
    assert next(iter(whole.values())).tolist() == [n * 37 for n in range(999)]
    for bad in ["", ".", "e5", "1e", "1.2.3", "1e2.5", "1-2", "x"]:
        assert_both_refuse(converted, x=strings([bad]))


def test_code_points_are_encoded():
    programs = {
        "encode": lambda n: S.unicode_encode(tf.RaggedTensor.from_row_splits(n, rows_of(n), validate=False), "UTF-8")
    }
    converted = TextPrograms(programs, {"n": np.zeros(1, np.int32)})
    edges = [1, 0x7F, 0x80, 0x7FF, 0x800, 0xD7FF, 0xE000, 0xFDD0, 0xFFFE, 0xFFFF, 0x10000, 0x10FFFF]
    for codes in (edges, [0xD800, 65, 0xDFFF, 0x110000, -1], []):
        converted.check(n=np.array(codes, np.int32))


def test_a_position_outside_the_string_fails():
    converted = TextPrograms({"substr": lambda x: S.substr(x, -2, 1)}, {"x": strings([""])})
    converted.check(x=strings(["ab", "abc"]))
    assert_both_refuse(converted, x=strings(["ab", "a"]))


def assert_both_refuse(converted, **feed):
    with pytest.raises(tf.errors.OpError):
        converted.original(**feed)
    with pytest.raises(RuntimeError):
        LiteRunner(converted.flatbuffer)(**as_bytes(feed))
