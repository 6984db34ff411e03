import itertools

import numpy as np
import pytest
import tensorflow as tf

import tfrewrite
from tests.helpers import LiteRunner, convert, floats, ints, ops_in, trace
from tests.helpers.devices import fixed
from tests.helpers.repairs import assert_declines, assert_left_alone, assert_repairs, f32

raw = tf.raw_ops


def test_colours():
    def program(x, amount):
        adjusted = [tf.image.adjust_hue, tf.image.adjust_saturation, tf.image.adjust_contrast]
        return tf.image.rgb_to_hsv(x), tf.image.hsv_to_rgb(x), *(each(x, amount) for each in adjusted)

    corners = f32(*itertools.product([0, 0.5, 1], repeat=3)).reshape(1, 3, 9, 3)
    images = corners, floats(2, 9, 7, 3) % 1, floats(0, 2, 2, 3)
    feeds = [{"x": x, "amount": np.float32(amount)} for x in images for amount in (-0.7, 0, 0.3, 1, 2.5)]
    assert_repairs("RGBToHSV HSVToRGB AdjustHue AdjustSaturation AdjustContrastv2", program, *feeds)


RESIZES = ((2, 5, 6, 2), (11, 4)), ((1, 2, 9, 1), (3, 1)), ((1, 40, 10, 3), (6, 10)), ((1, 7, 7, 1), (21, 2))


@pytest.mark.slow
def test_filters_and_areas():
    def program(x, size):
        scale = tf.cast(size, tf.float32) / tf.cast(tf.shape(x)[1:3], tf.float32)
        results = [raw.ResizeArea(images=x, size=size, align_corners=flag) for flag in (False, True)]
        for index, kernel in enumerate(
            ["lanczos3", "lanczos1", "gaussian", "box", "triangle", "keyscubic", "mitchellcubic"]
        ):
            shift, flags = [0.0, 1.25 * (index % 3)], {"kernel_type": kernel, "antialias": index not in (1, 5)}
            results.append(raw.ScaleAndTranslate(images=x, size=size, scale=scale, translation=shift, **flags))
        return results

    feeds = [{"x": floats(*shape), "size": ints(size)} for shape, size in RESIZES]
    assert_repairs("ResizeArea ScaleAndTranslate", program, *feeds, shapes={"size": [2]})


@pytest.mark.slow
def test_resizing_bytes():
    def program(x):
        return [tf.image.resize(x, [4, 9], method) / 255 for method in ("bilinear", "area", "lanczos5")]

    feed = {"x": (floats(2, 7, 5, 3) % 1 * 255).astype(np.uint8)}
    assert_repairs("ResizeBilinear ResizeArea ScaleAndTranslate", program, feed, shapes=fixed(feed), error=2e-6)


@pytest.mark.slow
def test_gradients_of_resizes():
    def program(x, size):
        modes = {}, {"align_corners": True}, {"half_pixel_centers": True}
        resizes = raw.ResizeBilinear, raw.ResizeNearestNeighbor, raw.ResizeBicubic
        results = [resize(images=x, size=size, **mode) for resize in resizes for mode in modes]
        results.append(tf.image.resize(x, size, "lanczos3", antialias=True))
        weights = tf.sin(tf.reshape(tf.range(tf.size(results[0]), dtype=tf.float32), tf.shape(results[0])))
        return [tf.gradients(each, x, weights)[0] for each in results]

    feeds = [{"x": floats(*shape), "size": ints(size)} for shape, size in RESIZES]
    ops = "ResizeBilinearGrad ResizeNearestNeighborGrad ResizeBicubicGrad ScaleAndTranslateGrad"
    assert_repairs(ops, program, *feeds, shapes={"size": [2]})


@pytest.mark.slow
def test_projective_transforms():
    def program(x, transforms):
        cases = [(x, "BILINEAR", mode) for mode in ("REFLECT", "WRAP", "CONSTANT", "NEAREST")]
        cases += [(tf.cast(x * 50, tf.int32), "NEAREST", mode) for mode in ("CONSTANT", "REFLECT")]
        given = {"transforms": transforms, "output_shape": tf.shape(x)[1:3] + 3, "fill_value": 2.5}
        return [raw.ImageProjectiveTransformV3(images=a, interpolation=b, fill_mode=c, **given) for a, b, c in cases]

    halves, horizon = [1, 0, -2.5, 0, 2, -7.5, 0, 0], [1, 0.5, 0, 0, 1, 1, -0.25, 0]
    cases = ((2, 5, 4, 3), floats(2, 8) * f32(1, 1, 9, 1, 1, 9, 0.01, 0.01)), ((2, 1, 3, 1), f32(halves))
    feeds = [
        {"x": floats(*shape), "transforms": each} for shape, each in (*cases, ((2, 4, 4, 1), f32(halves, horizon)))
    ]
    assert_repairs("ImageProjectiveTransformV3", program, *feeds)


@pytest.mark.slow
def test_glimpses():
    def program(x, offsets):
        flags = itertools.product((raw.ExtractGlimpse, raw.ExtractGlimpseV2), (False, True), (False, True))
        given = {"input": x, "size": [3, 4], "offsets": offsets, "uniform_noise": False, "noise": "zero"}
        return [op(centered=centered, normalized=normalized, **given) for op, centered, normalized in flags]

    feeds = [{"x": floats(20, 7, 6, 2), "offsets": floats(20, 2) * scale} for scale in (0, 0.5, 3)]
    assert_repairs("ExtractGlimpse ExtractGlimpseV2", program, *feeds)


@pytest.mark.parametrize("noise", ["uniform", "gaussian"])
def test_noise_around_a_glimpse(noise):
    x = floats(1, 5, 5, 1)
    graph = trace(lambda x: tf.image.extract_glimpse(x, [30, 30], [[0.0, 0.0]], False, False, noise), {"x": x})
    (result,) = LiteRunner(convert(tfrewrite.rewrite(*graph)))(x=x).values()
    np.testing.assert_array_equal(result[:, :5, :5], x)
    assert x.min() <= result.min() < result.max() <= x.max() + 1e-6 and result[:, 5:].std() > x.std() / 2


@pytest.mark.parametrize(("shape", "block"), [((2, 5), [3]), ((2, 3, 5, 2), [2, 3]), ((1, 3, 5, 1, 2, 2), [2, 3, 1])])
def test_blocks_of_any_rank(shape, block):
    def program(x, paddings):
        moved = tf.space_to_batch(x, block, paddings)
        return moved, tf.batch_to_space(moved * 2, block, paddings[:, ::-1]), tf.batch_to_space(moved, block, ones)

    ones = [[1, 0]] * len(block)
    feeds = [{"x": floats(*shape), "paddings": ints([[first, 1]] * len(block))} for first in (0, 6)]
    assert_repairs("SpaceToBatchND BatchToSpaceND", program, *feeds, shapes={"paddings": [len(block), 2]})


def dilated(x, paddings, crops, padding="VALID"):
    moved = tf.space_to_batch(x, [2, 2], paddings)
    return tf.batch_to_space(tf.nn.depthwise_conv2d(moved, floats(3, 2, 4, 1), [1] * 4, padding), [2, 2], crops)


def test_uneven_padding_of_a_dilated_convolution():
    def program(x):
        uneven = dilated(x, [[2, 3], [4, 5]], [[0, 1], [0, 3]])
        return uneven, dilated(x, [[1, 0], [0, 1]], [[0, 0]] * 2), dilated(x, [[0, 1]] * 2, [[0, 1]] * 2, "SAME")

    assert_repairs("SpaceToBatchND", program, {"x": floats(1, 9, 9, 4)}, shapes={"x": [1, 9, 9, 4]}, error=1e-5)


def test_usual_dilated_convolution_stays():
    feed = {"x": floats(1, 9, 9, 4)}
    assert_left_alone(lambda x: dilated(x, [[2, 3], [1, 2]], [[0, 1], [0, 1]]), feed, {"x": [1, 9, 9, 4]})


def test_dilated_convolutions_of_any_size():
    def program(x):
        flat = tf.nn.depthwise_conv2d(x[:, 0], floats(3, 3, 2, 1), [1] * 4, "SAME", dilations=[2, 3])
        line = tf.nn.conv1d(x[:, 0, 0], floats(3, 2, 2), 1, "SAME", dilations=2)
        return flat, line, tf.nn.convolution(x, floats(2, 2, 2, 2, 3), dilations=2)

    feeds = [{"x": floats(*shape, 2)} for shape in ((2, 3, 7, 5), (1, 4, 6, 6))]
    result = assert_repairs("SpaceToBatchND", program, *feeds, shapes={"x": [None] * 4 + [2]}, error=1e-5)
    assert ops_in(result.graph_def)["SpaceToBatchND"] == 1


def test_volume_patches():
    def program(x):
        cases = ([1, 2, 3, 1, 1], [1, 1, 2, 2, 1], "SAME"), ([1, 2, 2, 2, 1], [1, 2, 1, 3, 1], "VALID")
        return [tf.extract_volume_patches(x, *case) for case in cases]

    feeds = [{"x": floats(batch, 4, 5, 6, 2)} for batch in (2, 1)]
    assert_repairs("ExtractVolumePatches", program, *feeds, shapes={"x": [None, 4, 5, 6, 2]})
    assert_declines("ExtractVolumePatches", "wrong rank", lambda x: program(x)[0], feeds[0])
