"""Every elementwise builtin and repair against TensorFlow, over the whole range of its type."""

import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import tfrewrite
from tests.helpers import GraphRunner, convert, trace
from tests.helpers.indexing import raw

LARGEST = np.finfo(np.float32).max


def with_both_signs(*sizes):
    return np.concatenate([*sizes, *(-np.asarray(each) for each in sizes), [np.nan]]).astype(np.float32)


def grid(values):
    return dict(zip("xy", (each.ravel() for each in np.meshgrid(values, values))))


def ops(names):
    return {name: lambda *operands, name=name: raw(name, *operands) for name in names.split()}


def of_pairs(**functions):
    return {name: lambda x, y, each=each: each(tf.stack([x, y], 1), 1) for name, each in functions.items()}


# TensorFlow takes numbers below 1.2e-38 for zero on some processors, so nothing comes that near.
FLOATS = with_both_signs(np.geomspace(1e-36, 3.4e38, 1500), np.arange(0, 120, 0.125), [88.6, LARGEST, np.inf])
PAIRS = grid(with_both_signs([0, 1e-8, 0.1, 0.5, 1, 2, 3, 7.3, 100, 1e5 + 0.5, 1e9, 1e20, LARGEST, np.inf]))


def faults_of(programs, feed, shapes=None, rtol=1e-5, atol=1e-6, left_to_xnnpack=()):
    """Without XNNPACK, LiteRT's arithmetic gives the largest float for an infinity.

    The programs in `left_to_xnnpack` go on from such a result, so without it they are held to finite answers only.
    """
    graph_def, config = trace(lambda **fed: [each(*fed.values()) for each in programs.values()], feed, shapes)
    result = tfrewrite.rewrite(graph_def, config)
    wanted, flatbuffer = GraphRunner(graph_def, config.output_arrays)(**feed), convert(result)
    answers = {"TensorFlow": GraphRunner(result.graph_def, config.output_arrays)(**feed)}
    for name, kind in (("XNNPACK", "AUTO"), ("plain", "BUILTIN_WITHOUT_DEFAULT_DELEGATES")):
        interpreter = Interpreter(model_content=flatbuffer, experimental_op_resolver_type=OpResolverType[kind])
        answers[name] = interpreter.get_signature_runner()(**feed)
    faults = []
    for runtime, answer in answers.items():
        for name, output in zip(programs, config.output_arrays, strict=True):
            got, expected = answer[output], wanted[output]
            assert (got.shape, got.dtype) == (expected.shape, expected.dtype), name
            is_right = got == expected
            if expected.dtype.kind in "fc":
                is_right = np.isclose(got, expected, rtol, atol, equal_nan=True)
                if runtime == "plain":
                    is_right |= np.isinf(expected) & (got == np.copysign(LARGEST, expected.real))
                    is_right |= ~np.isfinite(expected) & (name in left_to_xnnpack)
            for place in np.argwhere(~is_right)[:2]:
                operands = ", ".join(str(each[place[0]]) for each in feed.values())
                faults.append(f"{name}({operands}) in {runtime} is {got[tuple(place)]}, not {expected[tuple(place)]}")
    return faults


@pytest.mark.parametrize("shapes", [None, {"x": FLOATS.shape}], ids=["dynamic", "static"])
def test_builtins_of_one_float(shapes):
    programs = {
        **ops("Abs Neg Sign Ceil Floor Round Rint Square Sqrt Rsqrt Reciprocal Exp Expm1 Log Log1p Sin Cos Tanh"),
        **ops("Sigmoid Relu Relu6 Elu Selu LeakyRelu Softsign Softplus IsNan IsFinite IsInf"),
        **{f"x ** {power}": lambda x, power=power: x**power for power in (0.0, 2.0, 3.0, 0.5, -0.5, -1.0, 2.2)},
        "2 ** x": lambda x: 2.0**x,
        "gelu": tf.nn.gelu,
        "swish": lambda x: x * tf.sigmoid(x),
        "clip": lambda x: tf.clip_by_value(x, -2, 5),
        "ClipByValue": lambda x: raw("ClipByValue", x, -2.0, 5.0),
        "x * 0": lambda x: x * 0,
        "x / 0": lambda x: x / 0,
        "x // 3": lambda x: x // 3,
        "x % 3": lambda x: x % 3,
        "not x < 1": lambda x: ~(x < 1),
        "is_finite(1 / x)": lambda x: tf.math.is_finite(1 / x),
        "is_inf(x - 1)": lambda x: tf.math.is_inf(tf.where(tf.abs(x) < LARGEST, x, 2 * x) - 1),
        "bool": lambda x: tf.cast(x, tf.bool),
        "int32": lambda x: tf.cast(tf.where(tf.abs(x) < 2.0**31, x, 0), tf.int32),
        "float16": lambda x: tf.cast(tf.cast(x, tf.float16), tf.float32),
        "log of float16": lambda x: tf.math.is_nan(tf.math.log(tf.cast(x, tf.float16))),
    }
    assert not faults_of(programs, {"x": FLOATS}, shapes, left_to_xnnpack=("Softsign", "gelu"))


def test_small_results_keep_their_digits():
    programs = ops("Log1p Expm1 Tan Tanh Sinh Asin Asinh Atan Atanh Erf Sqrt Rsqrt Exp Softplus")
    assert not faults_of(programs, {"x": FLOATS}, atol=2e-38)


@pytest.mark.slow
def test_special_functions():
    unbounded = "Expint BesselI0 BesselI1 BesselJ0 BesselJ1 BesselY0 BesselY1"
    programs = ops("Acos Cosh Acosh Lgamma Erfc Erfinv Ndtri Digamma Dawsn FresnelSin FresnelCos")
    programs |= ops(f"{unbounded} BesselI0e BesselI1e BesselK0 BesselK0e BesselK1 BesselK1e")
    assert not faults_of(programs, {"x": FLOATS}, atol=1e-5, left_to_xnnpack=unbounded.split())


@pytest.mark.slow
def test_builtins_of_two_floats():
    def segments(function):
        return lambda x, y: function(tf.concat([x, y], 0), tf.tile(tf.range(tf.size(x)), [2]), tf.size(x))

    def sorted_segments(function):
        return lambda x, y: function(tf.reshape(tf.stack([x, y], 1), [-1]), tf.range(2 * tf.size(x)) // 2)

    def scattered(function):
        return lambda x, y: function(x, tf.range(tf.size(x))[:, None], y)

    programs = {
        **ops("AddV2 Sub Mul RealDiv DivNoNan MulNoNan FloorMod Mod Pow Maximum Minimum SquaredDifference"),
        **ops("Less LessEqual Greater GreaterEqual Equal NotEqual ApproximateEqual Xlogy Xlog1py Xdivy"),
        **of_pairs(max=tf.reduce_max, min=tf.reduce_min, sum=tf.reduce_sum, prod=tf.reduce_prod, cumsum=tf.cumsum),
        **of_pairs(logsumexp=tf.reduce_logsumexp, softmax=tf.nn.softmax, l2_normalize=tf.math.l2_normalize),
        "floor_div": lambda x, y: x // tf.where(tf.equal(tf.abs(y), LARGEST), 1.0, y),
        "unsorted max": segments(tf.math.unsorted_segment_max),
        "unsorted min": segments(tf.math.unsorted_segment_min),
        "segment max": sorted_segments(tf.math.segment_max),
        "segment min": sorted_segments(tf.math.segment_min),
        "scatter max": scattered(tf.tensor_scatter_nd_max),
        "scatter min": scattered(tf.tensor_scatter_nd_min),
    }
    assert not faults_of(programs, PAIRS, left_to_xnnpack=("Xlogy", "Xlog1py"))


def test_complex_sign():
    pairs = grid(with_both_signs([0, 1e-30, 0.5, 3, 1e30, LARGEST])[:-1])
    assert not faults_of({"sign": lambda x, y: tf.sign(tf.complex(x, y))}, pairs)


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.uint32, np.int64, np.uint64])
def test_integers(dtype):
    limits, rng = np.iinfo(dtype), np.random.default_rng(0)
    sizes = [0, 1, 2, 3, 7, 127, 46341, 2**24 + 1, 2**31 - 1, 2**32 - 1, 1767225600000, 2**53 + 1, 2**63 - 1, 2**64 - 1]
    chosen = {each for size in sizes for each in (size, -size, size + 1, -size - 1) if limits.min <= each <= limits.max}
    drawn = rng.integers(limits.min, limits.max, limits.bits, dtype) >> np.arange(limits.bits, dtype=dtype)
    feed = grid(np.concatenate([np.array(sorted(chosen), dtype), drawn]))
    is_undefined = (feed["y"] == 0) | ((feed["x"] == limits.min) & (feed["y"].astype(object) == -1))
    feed["divisor"] = np.where(is_undefined, dtype(5), feed["y"])
    plain = ops("AddV2 Sub Mul Maximum Minimum Less GreaterEqual Equal BitwiseAnd BitwiseXor LeftShift RightShift")
    plain |= of_pairs(max=tf.reduce_max, min=tf.reduce_min, sum=tf.reduce_sum)
    programs = {name: lambda x, y, _, each=each: each(x, y) for name, each in plain.items()}
    divisions = ops("FloorDiv Div TruncateDiv FloorMod" + " Mod TruncateMod" * (dtype in (np.int32, np.int64)))
    programs |= {name: lambda x, _, y, each=each: each(x, y) for name, each in divisions.items()}
    programs |= {"x // 100": lambda x, *_: x // 100, "float": lambda x, *_: tf.cast(x, tf.float32)}
    if limits.min:
        programs |= {name: lambda x, *_, each=each: each(x) for name, each in ops("Abs Neg Sign Square").items()}
        programs |= {"x ** y": lambda x, y, _: x ** tf.maximum(y, 0), "x ** 5": lambda x, *_: x**5}
    assert not faults_of(programs, feed)
