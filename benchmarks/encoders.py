"""Times a transformer encoder and a GRU with open and with pinned sizes: python benchmarks/encoders.py

If JAX is installed, the same Keras models are also exported from that back end.
"""

import importlib.util
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import numpy as np
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

import tfrewrite

RANDOM = np.random.default_rng(0)
FEEDS = {"encoder": RANDOM.integers(0, 1000, (1, 64), np.int32), "GRU": RANDOM.random((1, 200, 128), np.float32)}


def export(folder):
    import keras
    from keras import layers

    y = ids = keras.Input((None,), dtype="int32", name="x")
    y, mask = layers.Embedding(1000, 128)(ids), keras.ops.expand_dims(ids > 0, 1)
    for _ in range(4):
        y = layers.LayerNormalization()(y + layers.MultiHeadAttention(4, 32)(y, y, attention_mask=mask))
        y = layers.LayerNormalization()(y + layers.Dense(128)(layers.Dense(512, "gelu")(y)))
    recurrent = keras.Sequential([keras.Input((None, 128), name="x"), layers.GRU(128, return_sequences=True)])
    for name, model in (("encoder", keras.Model(ids, y)), ("GRU", recurrent)):
        weights = np.random.default_rng(1)
        model.set_weights([weights.normal(0, 0.1, each.shape) for each in model.get_weights()])
        spec = tf.TensorSpec(model.inputs[0].shape, model.inputs[0].dtype, "x")
        shapes = {"jax2tf_kwargs": {"polymorphic_shapes": ["b, t, ..."]}} if keras.backend.backend() == "jax" else {}
        model.export(f"{folder}/{name}", input_signature=[spec], verbose=False, **shapes)


def row(title, content, x):
    """The runner, and the first cells of its row."""
    interpreter = Interpreter(model_content=content, num_threads=1)
    run = interpreter.get_signature_runner("serving_default")
    (answer,) = run(x=x).values()
    ops = [op["op_name"] for op in interpreter._get_ops_details()]
    partitions = ops.count("DELEGATE")
    return lambda: run(x=x), answer, f"| {title} | {len(ops) - partitions} | {partitions} |"


def main():
    backends = ["tensorflow", *(["jax"] if importlib.util.find_spec("jax") else [])]
    print("| Model | Ops outside loops | Partitions | ms |\n|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        for backend in backends:
            line, env = [sys.executable, __file__, f"{folder}/{backend}"], {**os.environ, "KERAS_BACKEND": backend}
            subprocess.run(line, env=env, check=True, capture_output=True)
        for name, x in FEEDS.items():
            forms = {"pinned": ("tensorflow", re.sub("[() ]", "", str(x.shape))), "open sizes": ("tensorflow", None)}
            forms |= {"open sizes, from JAX": ("jax", None)} if "jax" in backends else {}
            rows = [
                row(f"{name}, {form}", tfrewrite.to_tflite(Path(folder, backend, name), input_shapes=shapes), x)
                for form, (backend, shapes) in forms.items()
            ]
            best = [np.inf] * len(rows)
            for _ in range(300):
                for place, (run, _, _) in enumerate(rows):
                    start = time.process_time()
                    run()
                    best[place] = min(best[place], time.process_time() - start)
            for (_, answer, cells), seconds in zip(rows, best):
                np.testing.assert_allclose(answer, rows[0][1], atol=1e-3)
                print(f"{cells} {1000 * seconds:.2f} |", flush=True)


if __name__ == "__main__":
    export(sys.argv[1]) if sys.argv[1:] else main()
