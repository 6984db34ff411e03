"""Every rule on zeros, infinities, the largest floats, empty operands and operands that broadcast only at run time."""

import numpy as np
import pytest
import tensorflow as tf

import tfrewrite
from tests.helpers import GraphRunner, LiteRunner, convert, floats, trace
from tests.helpers.repairs import assert_repairs, f32

raw, LARGEST = tf.raw_ops, np.finfo(np.float32).max
EDGES = f32(0, -0.0, 1, -1, 0.5, -3, 1e-30, 1e30, -1e30, LARGEST, -LARGEST, np.inf, -np.inf)
POOL = {"ksize": [1, 2, 3, 1], "strides": [1, 1, 2, 1], "padding": "SAME"}


def unary(names):
    return {name: lambda x, y, name=name: getattr(raw, name)(x=x) for name in names.split()}


def gradients(names, *arguments):
    return {name: lambda x, y, name=name: getattr(raw, name)(**dict(zip(arguments, (x, y)))) for name in names.split()}


def parts(z):
    return tf.stack([tf.math.real(z), tf.math.imag(z)])


def pooled(x):
    """In the shape of a pool's result."""
    return tf.clip_by_value(x[:, :, ::2], -1e30, 1e30)


def max_pool_with_argmax(x, y):
    values, places = raw.MaxPoolWithArgmax(input=x, include_batch_in_index=True, **POOL)
    return tf.stack([values, tf.cast(places, tf.float32)])


def stitched(x, y):
    rows = tf.range(tf.shape(x)[0])
    return tf.dynamic_stitch([3 * rows + 1, 2 * rows + 2], [x, y])


ELEMENTWISE = {
    **unary("Acos Asin Atan Cosh Sinh Asinh Acosh Atanh Lgamma Erf Erfc IsInf"),
    **gradients("ReluGrad Relu6Grad LeakyReluGrad SoftplusGrad SoftsignGrad", "gradients", "features"),
    **gradients("EluGrad SeluGrad", "gradients", "outputs"),
    **gradients("ReciprocalGrad InvGrad RsqrtGrad", "y", "dy"),
    "SqrtGrad": lambda x, y: raw.SqrtGrad(y=tf.clip_by_value(x, -1e30, 1e30), dy=y),
    "Tan": lambda x, y: tf.tan(x),
    "Softplus": lambda x, y: tf.nn.softplus(x),
    "ApproximateEqual": lambda x, y: raw.ApproximateEqual(x=x, y=y),
    "ClipByValue": lambda x, y: raw.ClipByValue(t=x, clip_value_min=y, clip_value_max=tf.abs(y)),
    "DynamicStitch": stitched,
    "Roll": lambda x, y: tf.roll(x, 3, 0),
    "Cumprod": lambda x, y: tf.math.cumprod(tf.stack([tf.ones_like(x), y, x, x, y]), 0, exclusive=True),
    "EuclideanNorm": lambda x, y: tf.math.reduce_euclidean_norm(tf.stack([x, y]), 0),
    "Cross": lambda x, y: tf.linalg.cross(tf.stack([x, y, x], -1), tf.stack([y, y, x], -1)),
    "StridedSliceGrad": lambda x, y: tf.gradients(x[1::2], x, y[1::2])[0],
    "MatrixDiagPart": lambda x, y: tf.linalg.diag_part(tf.stack([x, y], -1)),
    "Pad": lambda x, y: tf.pad(x[None, None, None, None], [[0, 0]] * 4 + [[1, 0], [0, 1]]),
}
BROADCASTING = {
    "Atan2": lambda x, y: tf.atan2(x, y),
    "Atan2 of a constant": lambda x, y: tf.atan2(f32(1).reshape(1, 1), y) + tf.atan2(x, f32(-2).reshape(())),
    "Mod": lambda x, y: raw.Mod(x=x, y=y),
    "Complex": lambda x, y: parts(tf.complex(x, y)[::-1]),
    "Conj": lambda x, y: parts(tf.math.conj(tf.complex(x, y))),
    "Angle": lambda x, y: tf.math.angle(tf.complex(x, y)),
    "ComplexAbs": lambda x, y: tf.abs(tf.complex(x, y)),
    "Exp": lambda x, y: parts(tf.exp(tf.complex(x, tf.clip_by_value(y, -1, 1)))),
    "Log": lambda x, y: parts(tf.math.log(tf.complex(x, y))),
}
# LiteRT's own pools take no empty batch, nor does TensorFlow's MaxPoolWithArgmax.
POOLS = {
    "MaxPool": lambda x, y: tf.nn.max_pool2d(x, 3, 2, [[0, 0], [1, 2], [2, 1], [0, 0]]),
    "MaxPool3D": lambda x, y: tf.nn.max_pool3d(x[:, None], 2, 1, "SAME"),
    "MaxPoolWithArgmax": max_pool_with_argmax,
}
WINDOWS = {
    "ExtractImagePatches": lambda x, y: tf.image.extract_patches(x, [1, 2, 3, 1], [1] * 4, [1] * 4, "SAME"),
    "MaxPoolGrad": lambda x, y: raw.MaxPoolGrad(orig_input=x, orig_output=pooled(x), grad=tf.tanh(pooled(y)), **POOL),
    "AvgPoolGrad": lambda x, y: raw.AvgPoolGrad(orig_input_shape=tf.shape(x), grad=pooled(y) / 8, **POOL),
    "Dilation2D": lambda x, y: tf.nn.dilation2d(x, floats(2, 3, 1) * 1e32, [1] * 4, "SAME", "NHWC", [1] * 4),
}


def pairs(x, y):
    return {"x": np.asarray(x, np.float32), "y": np.asarray(y, np.float32)}


GRID = pairs(*np.meshgrid(EDGES, EDGES))
SAME_SHAPES = [GRID, pairs(floats(0, 3), floats(0, 3)), pairs(floats(2, 0), floats(2, 0))]
BROADCASTS = [
    pairs(floats(*one), floats(*other) + 3)
    for one, other in [((1, 3), (4, 3)), ((4, 3), (1, 3)), ((2, 1), (1, 3)), ((1, 3), (0, 3)), ((0, 1), (1, 2))]
]
IMAGES = [
    pairs(image, np.flip(image))
    for image in (
        np.random.default_rng(0).choice(EDGES, (3, 4, 5, 1)),
        np.full((1, 3, 4, 1), -LARGEST),
        np.full((1, 3, 4, 1), -np.inf),
        np.zeros((0, 3, 4, 1)),
    )
]
FAMILIES = {
    "elementwise": (ELEMENTWISE, SAME_SHAPES),
    "broadcasting": (BROADCASTING, SAME_SHAPES + BROADCASTS),
    "windows": (WINDOWS, IMAGES),
    "pools": (POOLS, IMAGES[:-1]),
}


def fault(answer, wanted):
    """Where TensorFlow has NaN, there is no answer."""
    if answer.shape != wanted.shape:
        return f"shape {answer.shape}, not {wanted.shape}"
    places = np.argwhere(~np.isclose(answer, wanted, 1e-5, 1e-5) & ~np.isnan(wanted))
    shown = [tuple(each) for each in places[:: max(len(places) // 5, 1)]]
    return "; ".join(f"{answer[place]:g}, not {wanted[place]:g}, at {np.array(place)}" for place in shown)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.slow
def test_rules_hold_at_the_edges(family):
    programs, feeds = FAMILIES[family]
    graph_def, config = trace(lambda x, y: [program(x, y) for program in programs.values()], feeds[0])
    result = tfrewrite.rewrite(graph_def, config)
    original = GraphRunner(graph_def, config.output_arrays)
    runners = GraphRunner(result.graph_def, config.output_arrays), LiteRunner(convert(result))
    faults = []
    for feed in feeds:
        wanted = original(**feed)
        for runner in runners:
            answers = runner(**feed)
            found = {name: fault(answers[out], wanted[out]) for name, out in zip(programs, config.output_arrays)}
            faults += [f"{name} in {type(runner).__name__}: {text}" for name, text in found.items() if text]
    assert not faults, "\n".join(faults)


def test_static_shapes():
    def program(x):
        stitched = tf.dynamic_stitch([[4, 0], [0, 2]], [x, x + 1])
        return stitched, raw.ClipByValue(t=x, clip_value_min=-0.5, clip_value_max=0.5)

    assert_repairs("DynamicStitch ClipByValue", program, {"x": floats(2, 3)}, shapes={"x": [2, 3]})


@pytest.mark.parametrize("shapes", [{"x": [1, 3]}, {"x": [None, 3], "y": [None, 3]}, {"x": None, "y": None}])
def test_atan2_broadcasts_whatever_is_declared(shapes):
    feeds = [{"x": floats(1, 3), "y": floats(rows, 3) + 1} for rows in (1, 4)]
    assert_repairs("Atan2", lambda x, y: tf.atan2(x, y), *feeds, shapes=shapes, error=1e-6)


def test_empty_reductions_of_small_integers():
    feed = {"x": np.zeros((2, 0), np.int8)}
    assert_repairs("Max Min", lambda x: (tf.reduce_max(x, 1), tf.reduce_min(x, 1)), feed)
