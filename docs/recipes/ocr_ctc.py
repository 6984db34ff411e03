"""Reads a line of text of any width. The CTC decoder is inside the file, so the app gets character ids."""

import keras
import numpy as np
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

import tfrewrite

keras.utils.set_random_seed(0)
HEIGHT, LETTERS = 16, 26
network = keras.Sequential(
    [
        keras.Input((None, HEIGHT)),
        keras.layers.Conv1D(16, 3, strides=2, padding="same", activation="relu"),
        keras.layers.Bidirectional(keras.layers.GRU(16, return_sequences=True)),
        keras.layers.Dense(LETTERS + 1),
    ]
)


@tf.function(input_signature=[tf.TensorSpec([None, None, HEIGHT], name="lines")])
def read(lines):
    logits = tf.transpose(network(lines), [1, 0, 2])
    lengths = tf.fill(tf.shape(lines)[:1], tf.shape(logits)[0])
    (ids,), _ = tf.nn.ctc_greedy_decoder(logits, lengths)
    return {"ids": tf.sparse.to_dense(ids, default_value=-1)}


flatbuffer = tfrewrite.to_tflite(read.get_concrete_function())

lines = np.random.default_rng(0).normal(size=(2, 90, HEIGHT)).astype("float32")
ids = Interpreter(model_content=flatbuffer).get_signature_runner()(lines=lines)["ids"]
np.testing.assert_array_equal(ids, read(lines)["ids"])
