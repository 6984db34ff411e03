import numpy as np
import pytest
import tensorflow as tf

from tests.helpers import LiteRunner, assert_lowers, assert_rewrites, convert, floats, ints, trace
from tests.helpers import lists as L


def test_fibonacci():
    def program(n):
        return L.repeat(n, lambda _, pair: (pair[0] + pair[1], pair[0]), (1, 0))[0]

    result = assert_rewrites(*trace(program, {"n": ints(1)}), [{"n": ints(n)} for n in (0, 1, 5)])
    assert LiteRunner(convert(result))(n=ints(10))["Identity"] == 89


@pytest.mark.parametrize("static", [False, True])
@pytest.mark.parametrize(
    "disguise",
    [
        lambda x: x,
        lambda x: tf.reshape(x, tf.shape(x)) * 1.0 + 0.0,
        lambda x: tf.function(tf.identity)(x),
        lambda x: tf.cond(tf.constant(True), lambda: x, lambda: -x),
    ],
    ids=["plain", "arithmetic", "call", "branch"],
)
def test_variables_that_swap(disguise, static):
    def program(a, b, n):
        return L.repeat(n, lambda _, pair: (disguise(pair[1]), disguise(pair[0])), (a, b))

    feeds = [{"a": floats(3), "b": floats(3) + 9 if static else floats(5), "n": ints(n)} for n in (3, 2)]
    assert_rewrites(*trace(program, feeds[0], {"a": [3], "b": [3]} if static else None), feeds)


def test_strings_that_swap():
    def program(a, b, n):
        return L.repeat(n, lambda _, pair: (pair[1], pair[0]), (a, b))

    feed = {"a": np.array([b"x", b"yy"], object), "b": np.array([b"zzz", b""], object), "n": ints(3)}
    assert_rewrites(*trace(program, feed), [feed])


def test_lists_that_swap_are_right_without_repairs():
    def program(x, n):
        pair = L.repeat(n, lambda i, pair: (pair[1], L.push_back(pair[0], x[0])), (L.from_tensor(x), L.from_tensor(-x)))
        return tuple(map(L.stack, L.repeat(n, lambda _, pair: (pair[1], pair[0]), pair)))

    assert_lowers(program, {"x": floats(2, 3), "n": ints(3)}, repair_ops=False)
