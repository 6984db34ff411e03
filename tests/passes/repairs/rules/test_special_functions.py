import itertools

import numpy as np
import pytest
import tensorflow as tf

from tests.helpers import floats
from tests.helpers.repairs import assert_repairs, f32

raw = tf.raw_ops
EMPTY = f32()


def between(low, high, *edges):
    return np.append(np.random.default_rng(len(edges)).uniform(low, high, 600), edges).astype(np.float32)


def grid(**axes):
    return dict(zip(axes, f32(*itertools.product(*axes.values())).T))


@pytest.mark.slow
def test_bessel_functions():
    ops = [f"Bessel{name}" for name in ["I0", "I0e", "I1", "I1e", "J0", "J1", "K0", "K0e", "K1", "K1e", "Y0", "Y1"]]

    def program(x):
        return [getattr(raw, op)(x=x if op[6] in "IJ" else tf.abs(x)) for op in ops]

    feeds = between(-9, 9, 2, 8, 1e-6, 1e-20), between(-80, 80), EMPTY
    assert_repairs(" ".join(ops), program, *({"x": x} for x in feeds))


@pytest.mark.slow
def test_integrals():
    special = tf.math.special
    functions = special.dawsn, special.fresnel_sin, special.fresnel_cos, special.expint
    feeds = between(-9, 9, 0, 0.5, 1.5, 8, 1e-20, np.nan), between(-50, 50, -1e5), EMPTY
    assert_repairs(
        "Dawsn FresnelSin FresnelCos Expint", lambda x: [f(x) for f in functions], *({"x": x} for x in feeds)
    )


def test_quantiles():
    p = between(0, 1, 0, 1, 0.5, -0.1, 1.1, np.nan, 1 - 2**-24, *10.0 ** -np.arange(1, 37, 0.5))
    program = lambda p: (tf.math.ndtri(p), tf.math.erfinv(tf.round(p * 2**16) * 2**-15 - 1))  # noqa: E731
    assert_repairs("Ndtri Erfinv", program, {"p": p}, {"p": EMPTY})


def test_digamma():
    feeds = between(0, 9, 0, -1, -7, 1e-20, 1e30, np.inf, np.nan), between(-0.9, -0.1), between(-7.9, -7.1), EMPTY
    assert_repairs("Digamma", lambda x: tf.math.digamma(x), *({"x": x} for x in feeds))


def test_zeta():
    ordinary = grid(x=[0.5, 1, 1.01, 1.5, 2, 3, 7.5, 12], q=[-2, 0, 0.01, 0.7, 1, 5.9, 40, 1e6])
    feeds = ordinary, grid(x=[2, 2.5, 4], q=[-0.3, -2.6]), {"x": f32(3), "q": f32(1, 2)}, {"x": EMPTY, "q": EMPTY}
    assert_repairs("Zeta", lambda x, q: tf.math.zeta(x, q), *feeds)


@pytest.mark.slow
def test_polygamma():
    feed = grid(n=[0, 1, 2, 5, 1.5], x=[0.1, 1, 3.3, 70])
    assert_repairs("Polygamma", lambda n, x: tf.math.polygamma(n, x), feed)


@pytest.mark.parametrize("is_static", [False, True])
@pytest.mark.slow
def test_incomplete_gamma_and_beta(is_static):
    def program(a, b, x):
        return tf.math.igamma(a, b * x), tf.math.igammac(a, b * x), tf.math.betainc(a, b, x)

    parameters = [-1, 1e-3, 0.5, 1, 2.5, 9, 20]
    feeds = [grid(a=parameters, b=parameters[1:], x=[-0.5, 0, 1e-5, 0.1, 0.5, 0.93, 1, 3, np.nan])]
    feeds += [] if is_static else [dict.fromkeys("abx", EMPTY)]
    shapes = dict.fromkeys("abx", feeds[0]["x"].shape) if is_static else None
    assert_repairs("Igamma Igammac Betainc", program, *feeds, shapes=shapes)


def test_products_that_are_zero_at_zero():
    def program(x, y):
        return tf.math.xlogy(x, y), tf.math.xlog1py(x, y), tf.math.xdivy(x, y)

    feeds = grid(x=[0], y=[0, -1, np.inf, np.nan]), grid(x=[-2, 1e6], y=[1e-7, 0.02, 3, -3]), {"x": f32(2), "y": EMPTY}
    assert_repairs("Xlogy Xlog1py Xdivy", program, *feeds)


@pytest.mark.slow
def test_cumulative_logsumexp():
    def program(x):
        cases = (0, False, False), (1, True, False), (-1, False, True), (0, True, True)
        return [tf.math.cumulative_logsumexp(x, *case) for case in cases]

    extreme = f32([-np.inf, -np.inf, 3, 1e30], [-1e30, 500, 499, -np.inf])
    assert_repairs(
        "CumulativeLogsumexp", program, *({"x": x} for x in (floats(3, 70), floats(1, 1), floats(0, 2), extreme))
    )


@pytest.mark.slow
def test_quantize_and_dequantize():
    def program(x, low, high):
        results = [
            raw.QuantizeAndDequantizeV2(input=x, input_min=-1.0, input_max=3.0, range_given=True),
            raw.QuantizeAndDequantizeV3(input=x, input_min=low, input_max=high, num_bits=3, axis=1),
            *raw.QuantizeAndDequantizeV4Grad(gradients=x, input=x, input_min=low, input_max=high, axis=1),
        ]
        for flag, given in itertools.product((False, True), repeat=2):
            attrs = {"signed_input": flag or given, "narrow_range": flag, "range_given": given, "num_bits": 4}
            attrs |= (
                {"input_min": low[0], "input_max": high[0]}
                if given
                else {"input_min": low, "input_max": high, "axis": 1}
            )
            mode = "HALF_UP" if flag else "HALF_TO_EVEN"
            results.append(raw.QuantizeAndDequantizeV4(input=x, round_mode=mode, **attrs))
        return results

    ties = np.arange(-18, 18, dtype="f").reshape(6, 3, 2) / 2
    limits = {"low": f32(-8, -1, 0), "high": f32(7, 0.3, 2)}
    feeds = [{"x": x, **limits} for x in (floats(40, 3, 5), ties, 0 * ties)]
    assert_repairs("QuantizeAndDequantizeV2 QuantizeAndDequantizeV3 QuantizeAndDequantizeV4", program, *feeds)
