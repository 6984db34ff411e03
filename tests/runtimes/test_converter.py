"""The stock converter, as the targets start it."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

import tfrewrite
from tests.helpers import floats


@pytest.mark.slow
def test_file_is_the_same_whether_or_not_the_converter_loads_the_model(tmp_path):
    layer, archive = keras.layers.SimpleRNN(3), keras.export.ExportArchive()
    layer.build((None, None, 2))
    archive.track(layer)
    archive.add_endpoint("serve", lambda x: layer(x), [tf.TensorSpec([None, None, 2], name="x")])
    archive.add_endpoint("double", lambda x: x * 2, [tf.TensorSpec([None], name="x")])
    archive.write_out(str(tmp_path), verbose=False)
    verified, unverified = (tfrewrite.to_tflite(tmp_path, verify=verify) for verify in (True, False))
    assert verified == unverified
    x = floats(4)
    (doubled,) = Interpreter(model_content=verified).get_signature_runner("double")(x=x).values()
    np.testing.assert_array_equal(doubled, x * 2)
