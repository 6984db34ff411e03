"""Strings through the ops that only move them, and through loops, branches, calls and lists."""

import numpy as np
import pytest
import tensorflow as tf

import tfrewrite
from tests.helpers import LiteRunner, convert, ints, trace
from tests.helpers.text import TextPrograms, strings

S = tf.strings
LABELS = ["no", "yes", "", "peut-être"]


def repeated(n, step, *state):
    shapes = [tf.TensorShape([]), *(tf.TensorShape([None] * each.shape.rank) for each in state)]
    return tf.while_loop(lambda i, *_: i < n, lambda i, *now: (i + 1, *step(i, *now)), (0, *state), tuple(shapes))[1:]


def written(x, n):
    """Every other entry stays unset."""
    items = tf.TensorArray(tf.string, 2 * n + 1, element_shape=[])
    step = lambda i, items: (i + 1, items.write(2 * i, x[0, 0] + S.as_string(i)))  # noqa: E731
    return tf.while_loop(lambda i, _: i < n, step, (0, items))[1].write(2 * n, "end").stack()


def words_of_rows(x):
    items = tf.TensorArray(tf.string, 0, dynamic_size=True, infer_shape=False, element_shape=[None])
    step = lambda i, items: (i + 1, items.write(i, S.split(x[i]).values))  # noqa: E731
    return tf.while_loop(lambda i, _: i < tf.shape(x)[0], step, (0, items))[1].concat()


MOVES = {
    "same": lambda x: x,
    "labels": lambda n: (tf.gather(LABELS, n), tf.constant(LABELS), tf.tile([LABELS], [n + 1, 1])),
    "shapes": lambda x: (tf.reshape(x, [-1]), x[None], tf.transpose(x), tf.shape(x), tf.size(x)),
    "slices": lambda x: (x[:, ::-1], x[-1, 0], tf.gather(x, [0, 0], axis=1), tf.gather_nd(x, [[0, 0]])),
    "joined": lambda x: (tf.concat([x, S.upper(x), x], 1), tf.stack([x[0, 0], "and", x[0, -1]])),
    "chosen": lambda x: tf.where(S.length(x) > 2, x, "short"),
    "filled": lambda x, n: (
        tf.fill([n + 1], x[0, 0]),
        tf.zeros_like(x),
        tf.pad(x, [[1, 0], [0, 2]], constant_values="-"),
    ),
    "ragged": lambda x: S.split(x[0]).to_tensor("?"),
    "sparse": lambda x: tf.sparse.to_dense(S.split(x[0]).to_sparse()),
    "unique": lambda x: tf.unique_with_counts(tf.reshape(x, [-1])),
}
FLOWS = {
    "branch": lambda x, n: tf.cond(n > 1, lambda: x[0] + "!", lambda: tf.constant(LABELS)),
    "cases": lambda x, n: tf.switch_case(n, [lambda: x, lambda: S.lower(x), lambda: x[:1]]),
    "call": lambda x: tf.function(lambda a, b: (b + a, a))(x, tf.constant(">")),
    "swapped": lambda x, n: repeated(n, lambda i, a, b: (b, tf.concat([a, b], 0)), x[0], tf.constant(["b"])),
    "generated": lambda x, n: repeated(n, lambda i, text: [text + tf.gather(LABELS, i) + x[0, 0]], tf.constant("")),
    "collected": lambda x, n: repeated(n, lambda i, a: [tf.concat([a, x[0, :1]], 0)], tf.zeros([0], tf.string)),
    "written": written,
    "concatenated": words_of_rows,
    "mapped": lambda x: tf.map_fn(lambda row: tf.cond(row[0] == "", lambda: row, lambda: S.upper(row)), x),
}
FEEDS = [
    {"x": strings([["a b", "", "Été"], ["", "c  d e", "a b"]]), "n": ints(3)},
    {"x": strings([[""]]), "n": ints(0)},
    {"x": strings([["x" * 300], ["y"], ["Z z"]]), "n": ints(1)},
    {"x": strings([[f"w{n}"] for n in range(70)]), "n": ints(2)},
]


@pytest.mark.slow
def test_strings_pass_through_ops_loops_branches_and_lists():
    converted = TextPrograms(MOVES | FLOWS, FEEDS[0])
    for feed in FEEDS:
        converted.check(**feed)


@pytest.mark.slow
def test_inputs_of_static_shape_and_of_unknown_rank():
    programs = {
        "scalar": lambda s: S.split(s),
        "static": lambda x: (S.lower(x), S.split(x[0]).to_tensor(), x == "a"),
        "unranked": lambda u: S.upper(u),
    }
    feed = {"s": strings("one  two"), "x": strings([["a", "B c"]]), "u": strings([["u"], ["vw"]])}
    converted = TextPrograms(programs, feed, {"x": [1, 2], "u": None})
    converted.check(**feed)
    converted.check(s=strings(""), x=strings([["", ""]]), u=strings(["é"]))


def test_a_zero_byte_ends_the_text():
    graph_def, config = trace(lambda x: S.length(x), {"x": strings([""])})
    runner = LiteRunner(convert(tfrewrite.rewrite(graph_def, config, text_as_bytes=True)))
    (lengths,) = runner(x=np.array([[97, 0, 98, 0], [97, 98, 99, 100], [0, 1, 1, 1]], np.uint8)).values()
    assert lengths.tolist() == [1, 4, 0]
    (lengths,) = runner(x=np.zeros((2, 0), np.uint8)).values()
    assert lengths.tolist() == [0, 0]
