import numpy as np
import pytest
import tensorflow as tf

from tests.helpers import floats, ints
from tests.helpers.repairs import assert_declines, assert_left_alone, assert_repairs

BANDS = [
    (1, "LEFT_LEFT"),
    (-2, "RIGHT_LEFT"),
    ((-2, 1), "RIGHT_LEFT"),
    ((1, 2), "LEFT_RIGHT"),
    ((-2, 0), "RIGHT_RIGHT"),
]


@pytest.mark.parametrize(("batch", "dtype"), [((2,), np.float32), ((), np.int32)])
@pytest.mark.slow
def test_bands(batch, dtype):
    def program(x):
        results = []
        for k, align in BANDS:
            band = tf.linalg.diag_part(x, k=k, padding_value=7, align=align)
            new = tf.compat.v1.placeholder_with_default(-band, None)  # TensorFlow's shape function fails on bands
            results += [band, tf.linalg.set_diag(x, new, k=k, align=align)]
            results.append(tf.linalg.diag(band, k=k, padding_value=3, align=align))
        return results

    feeds = [{"x": (9 * floats(*batch, *shape)).astype(dtype)} for shape in ((3, 5), (6, 3), (4, 4))]
    feeds += [{"x": floats(0, 3, 3)}] if batch else []
    assert_repairs("MatrixDiagPartV3 MatrixSetDiagV3 MatrixDiagV3", program, *feeds)


def test_band_part_and_whole_tensors():
    def program(x, limits):
        spread = tf.linalg.tensor_diag(x[0])
        oblong = tf.linalg.diag(tf.reshape(x[:, 0, :2], [2, 2]), k=-1, num_rows=3, num_cols=5)
        return tf.linalg.band_part(x, limits[0], limits[1]), spread, tf.linalg.tensor_diag_part(spread * 2), oblong

    x = floats(2, 3, 4)
    x[1, 1] = np.inf, np.nan, -np.inf, 0
    feeds = [{"x": x, "limits": ints(limits)} for limits in ((0, 0), (-1, 1), (1, -1), (2, 0))]
    assert_repairs("MatrixBandPart Diag DiagPart MatrixDiagV3", program, *feeds)


def test_main_diagonal_has_builtins():
    assert_left_alone(lambda x: tf.linalg.set_diag(tf.linalg.diag(x) + 1, x), {"x": floats(2, 3)})


def test_diagonal_must_be_constant():
    feed = {"x": floats(3, 3), "k": ints(1)}
    assert_declines("MatrixDiagPartV3", "not constant", lambda x, k: tf.linalg.diag_part(x, k=k), feed)
