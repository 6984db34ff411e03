"""Nested TF1 loops and conds that append to, read and unstack TensorArrays."""

import pytest
import tensorflow as tf
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from tests.helpers import floats, ints
from tests.helpers.tf1 import assert_upgrades

FEEDS = [{"x": floats(rows, width), "n": ints(n)} for rows, width, n in ((3, 2, 2), (1, 3, 0), (2, 1, 3))]


def blocks(statement):
    return st.lists(statement, min_size=1, max_size=3)


STATEMENTS = st.recursive(
    st.tuples(st.sampled_from(["shift", "swap", "append", "last", "total", "row"])),
    lambda inner: st.one_of(
        st.tuples(st.sampled_from(["n times", "twice", "map"]), blocks(inner)),
        st.tuples(st.sampled_from(["if sign", "if n", "if size"]), blocks(inner), blocks(inner)),
    ),
    max_leaves=8,
)


class Program:
    """The state is two vectors and one growing array."""

    def __init__(self, x, n):
        self.x, self.n, self.is_long = x, n, n > 1
        self.rows = tf.TensorArray(tf.float32, tf.shape(x)[0], clear_after_read=False).unstack(x)

    def fresh(self, row):
        return tf.TensorArray(tf.float32, 0, dynamic_size=True, clear_after_read=False).write(0, row)

    def run(self, block, *state):
        for kind, *inner in block:
            state = self.step(kind, inner, *state)
        return list(state)

    def step(self, kind, inner, a, b, items):
        if kind == "append":  # the write waits for the earlier reads of the array's size
            with tf.control_dependencies([a, b]):
                return a, b, items.write(items.size(), a)
        if kind == "map":
            mapped = tf.map_fn(lambda row: self.run(inner[0], row, b, self.fresh(a))[0], self.x)
            return tf.reduce_mean(mapped, 0), b, items
        if kind in ("n times", "twice"):
            count = self.n if kind == "n times" else 2
            return tf.while_loop(
                lambda i, *_: i < count, lambda i, *state: [i + 1, *self.run(inner[0], *state)], [0, a, b, items]
            )[1:]
        if inner:
            tests = {"if sign": lambda: a[0] > b[0], "if n": lambda: self.is_long, "if size": lambda: items.size() > 2}
            return tf.cond(tests[kind](), *(lambda block=block: self.run(block, a, b, items) for block in inner))
        added = {
            "shift": lambda: tf.sin(a),
            "swap": lambda: -b,
            "last": lambda: items.read(items.size() - 1),
            "total": lambda: tf.reduce_mean(items.stack(), 0),
            "row": lambda: self.rows.read(self.n % tf.shape(self.x)[0]),
        }[kind]()
        return b, tf.reshape(a * 0.5 + added, [-1]), items


def program_of(block):
    def program(x, n):
        each = Program(x, n)
        a, b, items = each.run(block, x[0], tf.cos(x[-1]), each.fresh(x[0]))
        return a + b, items.stack()

    return program


@settings(
    max_examples=15,
    derandomize=True,
    database=None,
    deadline=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)
@given(blocks(STATEMENTS), st.booleans())
@pytest.mark.slow
def test_in_tensorflow(block, add_shapes):
    assert_upgrades(program_of(block), *FEEDS, add_shapes=add_shapes, litert=False)


@pytest.mark.slow
def test_every_statement_in_litert():
    inner = [("if sign", [("append",), ("last",)], [("twice", [("row",), ("append",)])]), ("shift",)]
    assert_upgrades(program_of([("n times", inner), ("if n", [("map", inner)], [("swap",)]), ("total",)]), *FEEDS)
