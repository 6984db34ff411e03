"""A masked, bidirectional LSTM that tags sentences of any length, in batches of any size."""

import keras
import numpy as np
from ai_edge_litert.interpreter import Interpreter

import tfrewrite

model = keras.Sequential(
    [
        keras.Input((None,), dtype="int32", name="words"),
        keras.layers.Embedding(1000, 16, mask_zero=True),
        keras.layers.Bidirectional(keras.layers.LSTM(16, return_sequences=True)),
        keras.layers.Dense(5, activation="softmax"),
    ]
)
tag = Interpreter(model_content=tfrewrite.to_tflite(model)).get_signature_runner()

words = np.array([[7, 512, 9, 0], [3, 0, 0, 0]], "int32")
(tags,) = tag(words=words).values()
np.testing.assert_allclose(tags, model(words), atol=1e-5)
