import numpy as np
import pytest
import tensorflow as tf

import tfrewrite
from tests.helpers import LiteRunner, assert_same, convert, floats
from tests.helpers.repairs import notes_of


@pytest.mark.parametrize("shape", [[], [3]])
def test_product_with_a_variable_of_zeros(tmp_path, shape):
    model = tf.Module()
    model.gate, model.scale, model.state = (tf.Variable(tf.fill(shape, value)) for value in (0.0, 2.0, 0.0))

    @tf.function(input_signature=[tf.TensorSpec([None, 3], name="x")])
    def serve(x):
        kept = x * model.state
        model.state.assign_add(tf.ones(shape))
        return {"plain": x * model.gate + 1, "computed": x * tf.tanh(model.gate), "others": x * model.scale + kept}

    tf.saved_model.save(model, str(tmp_path), serve)
    assert notes_of(tmp_path, tfrewrite.GraphImportConfig()).rewritten["Mul"] == 2
    x = floats(2, 3)
    wanted = {"plain": np.ones((2, 3)), "computed": np.zeros((2, 3)), "others": 2 * x}
    assert_same(LiteRunner(convert(tfrewrite.rewrite(tmp_path)))(x=x), wanted)


@pytest.mark.parametrize("use_resource", [True, False])
def test_variable_of_a_tf1_model(tmp_path, use_resource):
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        x = tf.compat.v1.placeholder(tf.float32, [None, 3], "x")
        y = x * tf.compat.v1.Variable(tf.zeros([3]), use_resource=use_resource) + 1
        session.run(tf.compat.v1.global_variables_initializer())
        tf.compat.v1.saved_model.simple_save(session, str(tmp_path / "model"), {"x": x}, {"y": y})
    answer = LiteRunner(convert(tfrewrite.rewrite(tmp_path / "model")))(x=floats(2, 3))
    assert_same(answer, {"y": np.ones((2, 3))})
