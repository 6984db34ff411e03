"""Checkpoints, and SavedModels that have only `__call__`."""

import numpy as np
import pytest
import tensorflow as tf

import tfrewrite
from tests.helpers import LiteRunner, floats
from tests.helpers.command import assert_refused, run_cli

v1 = tf.compat.v1
X, W = floats(4, 3), floats(3, 2)


def save_checkpoint(folder, trains, **saver):
    with tf.Graph().as_default(), v1.Session() as session:
        with tf.device("/gpu:0" if trains else ""):
            weights = v1.Variable(np.zeros_like(W), use_resource=not trains)
        logits = tf.matmul(v1.placeholder(tf.float32, [None, 3], "x"), weights, name="logits")
        if trains:
            loss = tf.reduce_mean(tf.square(logits - v1.placeholder(tf.float32, [None, 2], "labels")), name="loss")
            v1.summary.scalar("loss", loss)
            v1.train.AdamOptimizer().minimize(loss)
        with v1.Session(config=v1.ConfigProto(allow_soft_placement=True)) as session:
            session.run(v1.global_variables_initializer())
            session.run(weights.assign(W).op)
            return v1.train.Saver(**saver).save(session, str(folder / "model.ckpt"), global_step=7)


def assert_gives(flatbuffer, wanted, key="serving_default"):
    np.testing.assert_allclose(*LiteRunner(flatbuffer, key)(x=X).values(), wanted, atol=1e-5)


@pytest.mark.parametrize(("suffix", "version"), [(".meta", 2), ("", 2), (".meta", 1)])
def test_checkpoint_with_one_output(tmp_path, suffix, version):
    prefix = save_checkpoint(tmp_path, trains=False, write_version=version)
    assert_gives(tfrewrite.to_tflite(prefix + suffix), X @ W)


def test_checkpoint_of_a_training_lists_its_candidates(tmp_path):
    meta = save_checkpoint(tmp_path, trains=True) + ".meta"
    assert_refused(run_cli(meta), "--output_arrays", "outputs: logits float32[?,2], loss", "labels float32[?,2]")
    assert_gives(tfrewrite.to_tflite(meta, output_arrays="logits"), X @ W)
    (tmp_path / "model.ckpt-7.index").unlink()
    assert_refused(run_cli(meta, "--output_arrays=logits"), "'model.ckpt-7.index' are not beside it")


class Hub(tf.Module):
    def __init__(self):
        self.weights = tf.Variable(W)

    @tf.function
    def __call__(self, x, training=False):
        return tf.nn.dropout(x, 0.5) @ self.weights if training else tf.cast(x, tf.float32) @ self.weights


def save_callable(folder, *specs):
    model = Hub()
    for spec in specs:
        for training in (True, False):
            model.__call__.get_concrete_function(spec, training)
    tf.saved_model.save(model, folder, signatures={})
    return folder


@pytest.mark.slow
def test_call_is_taken_for_inference(tmp_path):
    assert_gives(tfrewrite.to_tflite(save_callable(tmp_path, tf.TensorSpec([None, 3]))), X @ W)


@pytest.mark.slow
def test_several_forms_of_call_are_listed(tmp_path):
    model = save_callable(tmp_path, tf.TensorSpec([None, 3]), tf.TensorSpec([2, 2, 3]))
    outcome = run_cli(model)
    assert_refused(outcome, "--saved_model_signature_key", "takes x float32[?,3]", "takes x float32[2,2,3]")
    key = outcome.err.partition(" takes x float32[?,3]")[0].split()[-1]
    assert_gives(tfrewrite.to_tflite(model, saved_model_signature_key=key), X @ W, key)
