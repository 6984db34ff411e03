"""Ops that have a builtin, with the attributes, ranks and run-time operands that it lacks."""

import numpy as np
import pytest
import tensorflow as tf

from tests.helpers import floats, ints
from tests.helpers.forms import assert_forms

raw, nn = tf.raw_ops, tf.nn
K, K3, EXPLICIT = floats(2, 3, 4, 6), floats(2, 2, 3, 4, 2), [[0, 0], [1, 2], [2, 0], [0, 0]]


def gradients(function, *operands):
    operands = [tf.convert_to_tensor(each) for each in operands]
    return tf.gradients(tf.sin(function(*operands)), operands)


def upsampled(x, depth, layout="NHWC"):
    sizes = [tf.shape(x)[axis] * 2 for axis, name in enumerate(layout) if name in "DHW"]
    return [tf.shape(x)[0], depth, *sizes] if layout[1] == "C" else [tf.shape(x)[0], *sizes, depth]


# Each takes an image or a volume, and the layout.
ANY_LAYOUT = {
    "conv": lambda x, f: nn.conv2d(x, K, [2, 1], "SAME", f),
    "depthwise": lambda x, f: raw.DepthwiseConv2dNative(
        input=x, filter=K, strides=[1] * 4, padding="SAME", data_format=f
    ),
    "transposed": lambda x, f: nn.conv2d_transpose(x, floats(3, 3, 2, 4), upsampled(x, 2, f), 2, "SAME", f),
    "max pool": lambda x, f: nn.max_pool2d(x, [2, 3], [2, 1], "SAME", f),
    "average pool": lambda x, f: nn.avg_pool2d(x, [2, 3], [2, 1], "SAME", f),
    "bias": lambda x, f: nn.bias_add(x, floats(4), f),
    "batch norm": lambda x, f: raw.FusedBatchNormV3(
        x=x,
        scale=floats(4),
        offset=floats(4),
        mean=floats(4),
        variance=floats(4) ** 2,
        is_training=False,
        data_format=f,
    )[0],
    "depth to space": lambda x, f: nn.depth_to_space(x, 2, f),
    "space to depth": lambda x, f: nn.space_to_depth(tf.tile(x, [1, 2, 2, 2]), 2, f),
    "conv gradient": lambda x, f: gradients(lambda x, k: nn.conv2d(x, k, 1, "SAME", f), x, K)[0],
    "max pool gradient": lambda x, f: gradients(lambda x: nn.max_pool2d(x, 2, 2, "SAME", f), x)[0],
    "average pool gradient": lambda x, f: gradients(lambda x: nn.avg_pool2d(x, 2, 2, "SAME", f), x)[0],
}
ANY_3D_LAYOUT = {
    "conv 3d": lambda x, f: nn.conv3d(x, K3, [1] * 5, "SAME", f),
    "transposed 3d": lambda x, f: nn.conv3d_transpose(x, floats(2, 2, 2, 3, 4), upsampled(x, 3, f), 2, "SAME", f),
}


def in_layout(run, layout):
    def moved(x):
        last = f"N{layout.replace('C', '')[1:]}C"
        result = run(tf.transpose(x, list(map(last.index, layout))), layout)
        return tf.transpose(result, list(map(layout.index, last)))

    return (lambda x: moved(x)) if len(layout) == 4 else lambda v: moved(v)


def in_layouts(image, volume):
    sides = ((ANY_LAYOUT, image), (ANY_3D_LAYOUT, volume))
    return {name: in_layout(run, layout) for programs, layout in sides for name, run in programs.items()}


def einsum(equation):
    terms = equation.partition("-")[0].split(",")
    return lambda x, m: tf.einsum(equation, *(x if len(term) > 2 else m for term in terms))


GROUPED = floats(2, 2, 2, 2, 6)
# TensorFlow's CPU kernels lack these forms.
REFERENCES = in_layouts("NHWC", "NDHWC")
REFERENCES["grouped 3d"] = lambda v: tf.concat(
    [nn.conv3d(part, k, [1] * 5, "SAME") for part, k in zip(tf.split(v, 2, -1), np.split(GROUPED, 2, -1))], -1
)
REFERENCES["dilated gradient"] = lambda x: gradients(lambda x, k: nn.atrous_conv2d(x, k, 2, "SAME"), x, K)
REFERENCES["grouped gradient"] = lambda x: gradients(
    lambda x, k: tf.concat([nn.conv2d(*pair, 1, "SAME") for pair in zip(tf.split(x, 2, -1), tf.split(k, 2, -1))], -1),
    *(x, floats(2, 2, 2, 6)),
)
CONVOLUTIONS = {
    "explicit": lambda x: nn.conv2d(x, K, 2, EXPLICIT),
    "explicit depthwise": lambda x: nn.depthwise_conv2d(x, K, [1] * 4, EXPLICIT),
    "explicit gradient": lambda x: gradients(lambda x, k: nn.conv2d(x, k, 2, EXPLICIT), x, K),
    "explicit pool gradient": lambda x: gradients(lambda x: nn.max_pool2d(x, 3, 2, EXPLICIT), x),
    "strided gradient": lambda x: gradients(lambda x, k: nn.conv2d(x, k, [3, 2], "VALID"), x, K),
    "dilated conv": lambda x: nn.conv2d(x, K, 1, "SAME", dilations=2),
    "dilated gradient": lambda x: gradients(lambda x, k: nn.conv2d(x, k, 1, "SAME", dilations=2), x, K),
    "grouped": lambda x: nn.conv2d(x, floats(2, 2, 2, 6), 1, "SAME"),
    "grouped 3d": lambda v: nn.conv3d(v, GROUPED, [1] * 5, "SAME"),
    "grouped gradient": lambda x: gradients(lambda x, k: nn.conv2d(x, k, 1, "SAME"), x, floats(2, 2, 2, 6)),
    "run-time filter": lambda x, m: nn.conv2d(x, tf.reshape(tf.tile(m[:1, :4], [8, 1]), [2, 2, 4, 2]), 1, "SAME"),
    "filter of any size": lambda x: nn.conv2d(x, x[0, :, :, :, None], 1, "SAME"),
    "depthwise of any size": lambda x: raw.DepthwiseConv2dNative(
        input=x, filter=x[0, :, :, :, None], strides=[1] * 4, padding="SAME"
    ),
    "3d of any depth": lambda v, m: nn.conv3d(v[..., : tf.shape(m)[1] - 1], K3, [1] * 5, "SAME"),
    "3d gradient": lambda v: gradients(lambda v, k: nn.conv3d(v, k, [1, 2, 1, 2, 1], "SAME"), v, K3),
    "3d pool gradients": lambda v: [
        gradients(lambda v, f=f: f(v, 2, [2, 1, 2], "SAME"), v) for f in (nn.max_pool3d, nn.avg_pool3d)
    ],
    "pool second gradient": lambda x: gradients(lambda x: gradients(lambda x: nn.max_pool2d(x, 2, 2, "SAME"), x)[0], x),
    "3d pool second gradient": lambda v: gradients(
        lambda v: gradients(lambda v: nn.max_pool3d(v, 2, 2, "VALID"), v)[0], v
    ),
    "argmax gradient": lambda x: gradients(lambda x: nn.max_pool_with_argmax(x, 2, 1, "SAME")[0], x),
    "pool v2 gradient": lambda x: gradients(
        lambda x: raw.MaxPoolV2(input=x, ksize=[1, 2, 2, 1], strides=[1] * 4, padding="SAME"), x
    ),
    "dilation gradient": lambda x: gradients(
        lambda x, k: nn.dilation2d(x, k, [1] * 4, "SAME", "NHWC", [1, 2, 1, 1]), x, K[..., 0]
    ),
    "lrn gradient": lambda x: gradients(lambda x: nn.lrn(x, 1, 2.0, 0.5, 0.75), x),
    "any rank": lambda x: raw.Conv(input=x, filter=K, strides=[1] * 4, padding="SAME"),
    # One image, since the fused kernels reuse the rows of one image for the next.
    "fused pad": lambda x: raw.FusedPadConv2D(
        input=x[:1], paddings=EXPLICIT, filter=K, mode="REFLECT", strides=[1] * 4, padding="VALID"
    ),
    "fused resize": lambda x: raw.FusedResizeAndPadConv2D(
        input=x[:1], size=[7, 5], paddings=EXPLICIT, filter=K, mode="SYMMETRIC", strides=[1] * 4, padding="SAME"
    ),
}
EINSUMS = {
    equation: einsum(equation)
    for equation in (
        "ab->ba",
        "abcd->db",
        "abcd,abed->abce",
        "abcd,abef->cf",
        "...cd,...ed->...ec",
        "ab,cd->adcb",
        "ab,ab->",
        "ab,cb->ac",
        "abcd,abcd->ab",
    )
}
EINSUMS["trace"] = lambda m: (
    tf.einsum("ii->i", tf.matmul(m, m, True)),
    tf.einsum("ii,ji->j", tf.matmul(m, m, True), m),
)
RUN_TIME_AXES = {
    "concat": lambda m, axis: tf.concat([m, m + 1], axis),
    "gather": lambda m, axis: tf.gather(m, [1, 0], axis=axis),
    "split": lambda m, axis: raw.Split(axis=axis, value=tf.tile(m, [2, 2]), num_split=2),
    "sum": lambda m, axis: (tf.reduce_sum(m, axis), tf.reduce_mean(m, axis, True), tf.argmax(m, axis)),
    "running": lambda m, axis: (tf.cumsum(m, axis), tf.math.cumprod(m, axis, True, True)),
    "roll": lambda m, axis: tf.roll(m, 2, axis),
    "reverse": lambda m, axis: tf.reverse(m, [axis]),
    "reverse by flags": lambda m, axis: raw.Reverse(tensor=m, dims=[axis > 0, True]),
    "expand": lambda m, axis: tf.expand_dims(m, axis),
    "transpose": lambda m, axis: tf.transpose(m, [axis % 2, 1 - axis % 2]),
}
BOXES = np.float32([[0.1, 0.2, 0.83, 0.9], [0.9, -0.3, 0.27, 1.2]])
OTHERS = {
    "conjugate": lambda m: raw.ConjugateTranspose(x=m, perm=[1, 0]),
    "dequantize": lambda m: [
        raw.Dequantize(
            input=tf.bitcast(tf.cast(tf.cast(m * 90, tf.int32), tf.uint8), tf.quint8),
            min_range=-1.3,
            max_range=2.0,
            mode=mode,
        )
        for mode in ("MIN_COMBINED", "MIN_FIRST", "SCALED")
    ],
    "crop gradient": lambda x: [
        gradients(
            lambda *given, size=size, method=method: tf.image.crop_and_resize(*given, [0, 0], size, method), x, BOXES
        )
        for size, method in (([3, 4], "bilinear"), ([1, 2], "nearest"))
    ],
    "overlaps": lambda m: [
        tf.image.non_max_suppression_overlaps(m[0][:, None] * m[1], m[1], limit, 0.1, least)
        for limit, least in ((9, -np.inf), (2, -0.5))
    ],
    "reverse apart": lambda x: tf.reverse(x, [0, 2]),
    "slice past the end": lambda m: (m[1:9], tf.cast(m * 9, tf.int32)[1:9], m[7:9, 1:3]),
    "slice assign": lambda m: raw.TensorStridedSliceUpdate(
        input=m, begin=[1, 0], end=[9, 5], strides=[1, 2], value=m[1:, :3] * 2
    ),
    "diag": lambda m: (tf.linalg.tensor_diag(m), tf.linalg.tensor_diag_part(tf.matmul(m, m, transpose_b=True))),
    "linspace": lambda m, axis: raw.LinSpace(start=m[0, 0], stop=m[1, 1], num=2 * axis * axis + 1),
    "batched gather": lambda m: tf.gather(m, tf.argsort(m)[:, :2], batch_dims=1),
    "in place": lambda m: [
        op(x=raw.DeepCopy(x=m + index), i=[1, 0], v=m[:2] * 3)
        for index, op in enumerate((raw.InplaceAdd, raw.InplaceSub, raw.InplaceUpdate))
    ],
    "formats": lambda axis: (
        raw.DataFormatDimMap(x=axis),
        raw.DataFormatVecPermute(x=axis + tf.range(4)),
        raw.DataFormatVecPermute(x=axis + tf.range(2)),
    ),
    "copies": lambda m: (raw.DeepCopy(x=m), raw.CheckNumericsV2(tensor=m, message="")),
    "non-aliasing": lambda m: raw.ScatterNdNonAliasingAdd(input=m, indices=[[1], [1]], updates=m[:2]),
    "no nan": lambda v: tf.math.multiply_no_nan(v[:, :1], tf.round(v)),
    "bias gradient": lambda x: gradients(nn.bias_add, x, floats(4)),
    "cross entropy": lambda m: raw.SoftmaxCrossEntropyWithLogits(features=m, labels=nn.softmax(m * 2)),
    "sparse matmul": lambda m: raw.SparseMatMul(a=m, b=m, transpose_b=True),
    "fake quant": lambda m, axis: [
        gradients(lambda m: tf.quantization.fake_quant_with_min_max_args(m, -1, 0.7, 4), m),
        gradients(lambda *a: tf.quantization.fake_quant_with_min_max_vars(*a, 5, True), m, -tf.abs(m[0, 0]), 0.9),
        gradients(
            tf.quantization.fake_quant_with_min_max_vars_per_channel, m, -np.abs(floats(5)), np.abs(floats(5)) / 2
        ),
    ],
    "fake quant per channel": lambda m: tf.quantization.fake_quant_with_min_max_vars_per_channel(
        m, -np.abs(floats(5)), np.abs(floats(5)) / 2, 4
    ),
    "fake quant at run time": lambda m: tf.quantization.fake_quant_with_min_max_vars(
        m, tf.reduce_min(m) / 2, tf.reduce_max(m) / 3, 4
    ),
}


def high(v):
    return tf.reshape(v, [tf.shape(v)[0], 2, 2, 3, 1, -1, 2, 2])


HIGH_RANKS = {
    "elementwise": lambda v: (nn.softsign(high(v)), tf.math.log1p(high(v) ** 2), nn.softplus(high(v))),
    "rank 9": lambda v: tf.maximum(x := high(v)[None], 0.5) + x,
    "reductions": lambda v: (
        tf.reduce_sum(high(v), [1, -2]),
        tf.reduce_mean(high(v), [0, 3, 4], True),
        tf.reduce_max(high(v), 5),
    ),
    "softmax": lambda v: nn.softmax(high(v)),
    "concat": lambda v: (tf.concat([high(v), high(v)], 3), tf.split(high(v), 2, -2)),
    "slices": lambda v: (
        high(v)[:, 1, ::-1, 1:, ..., None, 0],
        tf.slice(high(v), [0, 1] * 2 + [0] * 4, [-1] * 7 + [1]),
    ),
}

FEEDS = [
    {"x": floats(2, 5, 6, 4), "v": floats(2, 4, 3, 4, 4), "m": floats(3, 5), "axis": ints(-1)},
    {"x": floats(1, 7, 4, 4), "v": floats(1, 2, 6, 3, 4), "m": floats(2, 5), "axis": ints(0)},
]
SHAPES = {"x": [None, None, None, 4], "v": [None, None, None, None, 4], "m": [None, 5]}
FAMILIES = {
    "channels first": in_layouts("NCHW", "NCDHW"),
    "convolutions": CONVOLUTIONS,
    "einsum": EINSUMS,
    "run-time axes": RUN_TIME_AXES,
    "others": OTHERS,
    "high ranks": HIGH_RANKS,
}


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.slow
def test_forms(family):
    assert_forms(FAMILIES[family], *FEEDS, shapes=SHAPES, references=REFERENCES, tolerance=1e-4)


def test_einsum_with_static_shapes():
    assert_forms(EINSUMS, FEEDS[0], shapes={name: each.shape for name, each in FEEDS[0].items()}, tolerance=1e-4)
