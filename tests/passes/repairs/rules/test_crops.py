import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import tfrewrite
from tests.helpers import LiteRunner, convert, floats, ints, trace
from tests.helpers.repairs import assert_repairs, examples


def boxes_for(count):
    """Many end exactly on the edge of the image, where one rounding decides."""
    rng = np.random.default_rng(count)
    corners = rng.uniform(-0.2, 1.2, (count, 4))
    return np.where(rng.random((count, 4)) < 0.5, rng.choice([0, 0.5, 1], (count, 4)), corners).astype(np.float32)


@examples(7)
@given(
    size=st.tuples(st.integers(1, 14), st.integers(1, 14)),
    method=st.sampled_from(["bilinear", "nearest"]),
    outside=st.sampled_from([0.0, -2.5]),
    dtype=st.sampled_from([np.float32, np.uint8]),
    is_static=st.booleans(),
)
@pytest.mark.slow
def test_crop_and_resize(size, method, outside, dtype, is_static):
    def program(x, boxes, images):
        return tf.image.crop_and_resize(x, boxes, images, size, method, outside)

    cases = [((2, 11, 8, 3), 60), ((1, 1, 6, 1), 9), ((1, 3, 3, 1), 0)][: 1 if is_static else 3]
    feeds = [
        {"x": np.abs(floats(*shape)).astype(dtype), "boxes": boxes_for(count), "images": ints(range(count)) % shape[0]}
        for shape, count in cases
    ]
    shapes = {name: value.shape for name, value in feeds[0].items()} if is_static else None
    assert_repairs("CropAndResize", program, *feeds, shapes=shapes)


@pytest.mark.parametrize(("dtype", "size"), [(np.float32, [8, 8]), (np.uint8, [8, 8]), (np.float32, [1, 64])])
def test_large_crops_are_blended_in_parts(dtype, size):
    def program(x, boxes, images):
        return tf.image.crop_and_resize(x, boxes, images, size, extrapolation_value=0.5)

    feeds = [
        {"x": np.abs(floats(2, height, 4, 64)).astype(dtype), "boxes": boxes_for(n), "images": ints(range(n)) % 2}
        for n, height in [(39, 5), (1, 5), (0, 5), (11, 1), (12, 40), (25, 9)]
    ]
    assert_repairs("CropAndResize", program, *feeds, shapes={"x": [None, None, None, 64]})


def test_box_of_a_missing_image_fails():
    feed = {"x": floats(1, 3, 3, 1), "images": ints([0])}
    graph = trace(lambda x, images: tf.image.crop_and_resize(x, [[0, 0, 1, 1]], images, [2, 2]), feed)
    for image in (-1, 1):
        with pytest.raises(RuntimeError):
            LiteRunner(convert(tfrewrite.rewrite(*graph)))(x=feed["x"], images=ints([image]))


def test_crop_size_at_run_time():
    def program(x, size):
        return tf.image.crop_and_resize(x, boxes_for(9), [0] * 9, size)

    feeds = [{"x": floats(1, 5, 4, 2), "size": ints(size)} for size in ((2, 2), (1, 7), (6, 1))]
    assert_repairs("CropAndResize", program, *feeds)


@pytest.mark.parametrize("mode", [{}, {"align_corners": True}, {"half_pixel_centers": True}], ids=str)
def test_resizes(mode):
    def program(x, size):
        labels = tf.cast(x * 1e8, tf.int32)
        resizes = (tf.raw_ops.ResizeBicubic, x), (tf.raw_ops.ResizeNearestNeighbor, labels)
        return [resize(images=images, size=each, **mode) for resize, images in resizes for each in (size, [7, 3])]

    cases = ((2, 5, 6, 2), (11, 4)), ((1, 1, 9, 1), (3, 1)), ((1, 14, 10, 3), (6, 23))
    feeds = [{"x": floats(*shape), "size": ints(size)} for shape, size in cases]
    assert_repairs("ResizeBicubic ResizeNearestNeighbor", program, *feeds)
