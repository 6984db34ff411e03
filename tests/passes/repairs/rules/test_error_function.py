import math

import pytest
import tensorflow as tf

from tests.helpers import (
    LiteRunner,
    assert_rewrites,
    convert,
    floats,
    trace,
)
from tests.helpers.repairs import assert_left_alone, assert_repairs

ROOT2 = math.sqrt(2)
erf, erfc = tf.math.erf, tf.math.erfc
FEED = {"x": 3 * floats(4, 50)}


def builtins_in(flatbuffer):
    return [
        op["op_name"] for op in LiteRunner(flatbuffer).interpreter._get_ops_details() if op["op_name"] != "DELEGATE"
    ]


@pytest.mark.parametrize(
    "gelu",
    [
        lambda x: tf.nn.gelu(x),
        lambda x: 0.5 * x * (1 + erf(x / ROOT2)),
        lambda x: x * 0.5 * (erf(x * (1 / ROOT2)) + 1),
        lambda x: 0.5 * x * (1 + erf(x / tf.cast(tf.constant(ROOT2, tf.float64), tf.float32))),
    ],
)
def test_gelu_that_the_converter_fuses_stays(gelu):
    assert builtins_in(assert_left_alone(gelu, FEED, {"x": [None, 50]})) == ["GELU"]


@pytest.mark.parametrize(
    "gelu",
    [
        lambda x: x * (0.5 * (1 + erf(x / tf.sqrt(2.0)))),
        lambda x: x * (1 + erf(x / ROOT2)) * 0.5,
        lambda x: (1 + erf(x / ROOT2)) * (0.5 * x),
        lambda x: x * (erfc(x / -ROOT2) * 0.5),
    ],
)
def test_other_spellings_are_fused_too(gelu):
    assert builtins_in(
        convert(
            assert_repairs("Erfc" if "erfc" in gelu.__code__.co_names else "Erf", gelu, FEED, shapes={"x": [None, 50]})
        )
    ) == ["GELU"]


@pytest.mark.parametrize(
    "program",
    [
        lambda x: 0.5 * x * (1 + erf(x / 1.4)),
        lambda x: 0.5 * (x + 1) * (1 + erf(x / ROOT2)),
        lambda x: 0.5 * x * (2 + erf(x / ROOT2)),
        lambda x: 0.5 * x * erfc(x / ROOT2),
        lambda x: 0.5 * x * (1 + erf(-x / ROOT2)),
        lambda x: (0.5 * x * (1 + (shared := erf(x / ROOT2))), shared),
        lambda x: ((half := 0.5 * x) * (1 + erf(x / ROOT2)), half),
        lambda x: (0.5 * x * (1 + erf(x / ROOT2)), 0.5 * x),
        lambda x: tf.nn.gelu(x * 3.0) * 2.0,
        lambda x: (tf.nn.gelu(-x), -x),
    ],
)
def test_near_misses_convert(program):
    assert_rewrites(*trace(program, FEED), [FEED])
