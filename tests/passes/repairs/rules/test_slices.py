import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from tensorflow.compiler.tf2xla.ops import gen_xla_ops

from tests.helpers import floats, ints
from tests.helpers.repairs import assert_left_alone, assert_repairs, examples

INDICES = st.sampled_from([None, 0, -1, slice(None), slice(1, None), slice(None, None, -1), slice(None, -1, 2)])


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_dynamic_slice_clamps(dtype):
    def program(x, start):
        return gen_xla_ops.xla_dynamic_slice(x, start, np.array([2, 3], dtype))

    starts = [1, 1], [-5, 9], [np.iinfo(dtype).max, np.iinfo(dtype).min]
    feeds = [{"x": floats(*shape), "start": np.array(start, dtype)} for shape in [(4, 5), (2, 3)] for start in starts]
    assert_repairs("XlaDynamicSlice", program, *feeds)


@st.composite
def subscripts(draw):
    indices = draw(st.lists(INDICES, max_size=3))
    for extra in [None, *draw(st.sampled_from([[], [...], [..., None]]))]:
        indices.insert(draw(st.integers(0, len(indices))), extra)
    return tuple(indices)


@examples(6)
@given(st.lists(subscripts(), min_size=8, max_size=8))
@pytest.mark.slow
def test_new_axes(many):
    feeds = {"x": floats(2, 3, 4)}, {"x": floats(3, 2, 2)}
    assert_repairs("StridedSlice", lambda x: [x[each] for each in many], *feeds, twice=False)


def test_new_axes_with_run_time_indices_and_unknown_rank():
    def program(x, y, i):
        return x[i, None, :i], y[None, ..., None]

    assert_repairs("StridedSlice", program, {"x": floats(3, 4), "y": floats(2, 3), "i": ints(2)}, shapes={"y": None})


def test_new_axis_with_one_unknown_dimension_stays():
    assert_left_alone(lambda x: x[:, None, 1:], {"x": floats(2, 3)}, {"x": [None, 3]})


def test_roll():
    def program(x, shift):
        return tf.roll(x, shift, 0), tf.roll(x, [1, -7, 2], [1, 0, -1])

    assert_repairs("Roll", program, {"x": floats(3, 4), "shift": ints(-1)}, {"x": floats(5, 2), "shift": ints(12)})
