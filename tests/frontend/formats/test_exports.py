"""Models as Keras, Hub and `tf.saved_model.save` really write them."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from tensorflow.core.protobuf import saved_model_pb2

import tfrewrite
from tests.helpers import LiteRunner, assert_same, convert, convert_saved_model, floats, run_saved_model
from tests.helpers.command import run_json
from tfrewrite.frontend.formats import model_writer

v1 = tf.compat.v1


def augmented(library):
    k = library.layers
    layers = [k.RandomFlip(), k.RandomRotation(0.3), k.GaussianNoise(1), k.Flatten(), k.Dropout(0.5), k.Dense(2)]
    return library.Sequential([library.Input((4, 4, 1), name="x"), *layers])


@pytest.mark.parametrize("library", [keras, tf_keras])
def test_keras_model_converts_as_predict_runs_it(library):
    model, x = augmented(library), floats(3, 4, 4, 1)
    before = set(vars(model))
    (answer,) = LiteRunner(convert(tfrewrite.rewrite(model)))(x=x).values()
    assert "__call__" not in set(vars(model)) - before
    np.testing.assert_allclose(answer, model.predict(x, verbose=0), atol=1e-5)


def test_own_predict_step_is_followed():
    class Doubling(keras.Model):
        def predict_step(self, data):
            return 2 * super().predict_step(data)

    x = keras.Input((3,), name="x")
    model = Doubling(x, keras.layers.Dense(2)(x))
    assert_same(LiteRunner(convert(tfrewrite.rewrite(model)))(x=floats(2, 3)), {"output_0": 2 * model(floats(2, 3))})


def test_report_names_the_random_nodes_that_reach_an_output():
    seeds, weight = keras.random.SeedGenerator(1), tf.Variable(2.0)

    def program(x, seed):
        tf.random.normal([2], name="unused")
        fixed = tf.random.stateless_normal([2], seed) * weight
        return {"y": fixed + keras.random.uniform([2], seed=seeds) + x * tf.random.uniform([], name="scale")}

    function = tf.function(program).get_concrete_function(tf.TensorSpec([2]), tf.TensorSpec([2], tf.int32))
    report = tfrewrite.check(function, target="lists")
    named = report.to_dict()["random_nodes"]
    assert sorted(each["op"] for each in named) == ["RandomUniform", "StatelessRandomUniformV2"]
    assert "'scale/RandomUniform'" in report.warnings[0]


@pytest.mark.parametrize("is_attribute", [False, True])
def test_custom_gradient(tmp_path, is_attribute):
    root, feed = tf.Module(), {"x": floats(3, 2)}
    function = tf.function(lambda x: {"y": tf.scan(tf.add, tf.nn.silu(tf.atan(x)))}, [tf.TensorSpec([None, 2])])
    root.function = function if is_attribute else None
    tf.saved_model.save(root, tmp_path / "m", signatures=function)
    model_writer.save(tfrewrite.rewrite(tmp_path / "m")._candidate.model, tmp_path / "result")
    for answer in (
        *run_saved_model(tmp_path / "result", [feed]),
        LiteRunner(convert_saved_model(tmp_path / "result"))(**feed),
    ):
        assert_same(answer, function(feed["x"]))


@pytest.mark.slow
def test_keras_3_through_saved_model_save_is_verified(tmp_path):
    tf.saved_model.save(keras.Sequential([keras.Input((3,)), keras.layers.Dense(2)]), tmp_path)
    assert run_json(tmp_path, "--verify")[1]["verification"]["runtimes"] == ["TensorFlow", "LiteRT", "CompiledModel"]


def test_tf1_hub_module(tmp_path):
    (tmp_path / "m/variables").mkdir(parents=True)
    with v1.Session(graph=tf.Graph()) as session:
        x, weights = v1.placeholder(tf.int64, [None]), v1.get_variable("w", initializer=[1.0, 2.0, 3.0])
        table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(np.int64([5, 7]), np.int64([1, 2])), 0)
        y = tf.gather(weights, table.lookup(x))
        proto = saved_model_pb2.SavedModel(meta_graphs=[v1.train.export_meta_graph()] * 2)
        session.run(weights.assign([10.0, 20.0, 30.0]))
        v1.train.Saver().save(session, str(tmp_path / "m/variables/variables"), write_meta_graph=False)
        proto.meta_graphs[0].meta_info_def.tags.append("train")
        proto.meta_graphs[1].signature_def["default"].CopyFrom(v1.saved_model.predict_signature_def({"x": x}, {"y": y}))
    (tmp_path / "m/saved_model.pb").write_bytes(proto.SerializeToString())
    runner = LiteRunner(tfrewrite.to_tflite(tmp_path / "m"), "default")
    assert runner(x=np.int64([7, 0, 5]))["y"].tolist() == [30, 10, 20]


def test_text_model_has_one_signature():
    x = keras.Input((1,), dtype="string", name="x")
    model = keras.Model(x, keras.layers.StringLookup(vocabulary=["a", "b"])(x))
    flatbuffer = tfrewrite.to_tflite(model, text_as_bytes=True, verify=False)
    assert list(LiteRunner(flatbuffer).interpreter.get_signature_list()) == ["serving_default"]
