import pytest
import tensorflow as tf

from tests.helpers import floats
from tests.helpers.repairs import assert_repairs, f32

FEEDS = {"x": floats(2, 4, 3)}, {"x": floats(1, 2, 3)}


def test_by_definition():
    def program(x):
        clipped = tf.raw_ops.ClipByValue(t=x, clip_value_min=-0.5, clip_value_max=0.25)
        is_near = tf.raw_ops.ApproximateEqual(x=x, y=clipped, tolerance=0.1)
        return clipped, is_near, tf.math.reduce_euclidean_norm(x, [0, 2], True), tf.linalg.cross(x, clipped)

    assert_repairs("ClipByValue ApproximateEqual EuclideanNorm Cross", program, *FEEDS)


@pytest.mark.parametrize("axis", [1, -1])
@pytest.mark.slow
def test_cumulative_product(axis):
    def program(x):
        return [
            tf.math.cumprod(x, axis, exclusive, reverse) for exclusive in (False, True) for reverse in (False, True)
        ]

    assert_repairs("Cumprod", program, *FEEDS, {"x": floats(1, 37, 1)}, {"x": f32(2, 0, -3).reshape(1, 1, 3)})
