import numpy as np
import pytest
import tensorflow as tf

from tests.helpers import assert_rewrites, floats, trace
from tests.helpers.repairs import assert_left_alone, assert_repairs, f32

SIZES = np.concatenate([np.geomspace(1e-12, 1e30, 3000), np.linspace(0, 100, 5001), np.linspace(0, 1.1, 5501)])
EVERYWHERE = np.concatenate([SIZES, -SIZES, [np.inf, -np.inf, np.nan, 1 - 2**-24, 1 + 2**-23]]).astype(np.float32)


def raw(op):
    return lambda x: getattr(tf.raw_ops, op)(**{"features" if op == "Softplus" else "x": x})


@pytest.mark.parametrize("op", ["Softplus", "IsInf", "Acos", "Asin", "Atan", "Asinh", "Acosh", "Atanh", "Erf", "Erfc"])
def test_whole_range(op):
    assert_repairs(op, raw(op), {"x": EVERYWHERE}, {"x": floats(3)}, {"x": floats(0)})


@pytest.mark.parametrize("op", ["Sinh", "Cosh"])
def test_hyperbolic(op):
    assert_repairs(op, raw(op), {"x": EVERYWHERE})


def test_tan():
    assert_repairs("Tan", tf.tan, {"x": np.linspace(-100, 100, 20001, dtype=np.float32)}, {"x": EVERYWHERE})


def test_lgamma():
    assert_repairs("Lgamma", tf.math.lgamma, {"x": EVERYWHERE})


def test_small_results_keep_their_digits():
    def program(x, far):
        return (
            [raw(op)(x) for op in ("Erf", "Sinh", "Asinh", "Atanh", "Asin")],
            tf.nn.softplus(-8 * far),
            raw("Erfc")(far),
        )

    feed = {"x": np.geomspace(1e-20, 0.9, 500, dtype=np.float32), "far": np.linspace(0, 9, 500, dtype=np.float32)}
    assert_rewrites(*trace(program, feed), [feed], rtol=2e-5, atol=0)


def test_static_and_scalar_inputs():
    def program(x, y):
        return [raw(op)(each) for op in ("Atan", "Acos", "Erf") for each in (x, y)]

    assert_repairs("Atan Acos Erf", program, {"x": floats(), "y": floats(2, 3)}, shapes={"y": [2, 3]})


def test_atan2_broadcasts():
    feed = {"x": f32([0, -0.0, 2], [1, -1, 0]), "y": f32(-1, -2, 0)}
    assert_repairs("Atan2", lambda x, y: (tf.atan2(x, y), tf.atan2(-1.0, x)), feed, error=1e-6)


def test_mish_and_constants_stay():
    def program(x):
        return x * tf.tanh(tf.nn.softplus(x)) + tf.math.erf(tf.acos(tf.constant([0.1, 0.2, 0.3])))

    assert_left_alone(program, {"x": f32(-100, 1, 200)})
