"""Times whole jobs in LiteRT, with and without the speed-ups, beside TensorFlow: python benchmarks/jobs.py"""

import os
import time

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import keras
import numpy as np
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

import tfrewrite

tf.config.threading.set_intra_op_parallelism_threads(1)
tf.config.threading.set_inter_op_parallelism_threads(1)
RANDOM = np.random.default_rng(1)


def uniform(*shape):
    return RANDOM.random(shape, np.float32)


def regions(*shape):
    centre, reach = 0.15 + 0.7 * uniform(*shape, 2), 0.02 + 0.12 * uniform(*shape, 2)
    return np.concatenate([centre - reach, centre + reach], -1)


def with_first_open(*arrays):
    return [(array, [None, *array.shape[1:]]) for array in arrays]


def attention(x):
    def step(t, state, keys):
        keys = keys.write(t, x[t] + state)
        cache = keys.stack()
        return t + 1, tf.einsum("ht,thd->hd", tf.nn.softmax(tf.einsum("hd,thd->ht", state, cache)), cache) / 2, keys

    keys = tf.TensorArray(tf.float32, 0, dynamic_size=True, element_shape=[8, 32])
    return tf.while_loop(lambda t, *_: t < tf.shape(x)[0], step, [0, tf.zeros([8, 32]), keys])[1]


def resonator(x):
    def step(t, y):
        return t + 1, y.write(t, x[t] + 0.9 * y.read(t - 1) - 0.4 * y.read(t - 2))

    y = tf.TensorArray(tf.float32, tf.shape(x)[0], clear_after_read=False, element_shape=[32])
    return tf.while_loop(lambda t, _: t < tf.shape(x)[0], step, [2, y])[1].stack()


def saliency(layer, x):
    with tf.GradientTape() as tape:
        tape.watch(x)
        score = tf.reduce_sum(layer(x))
    return tape.gradient(score, x)


def jobs():
    """Each is a function and its inputs, with their declared shapes."""
    gru, lstm, weights = keras.layers.GRU(48, return_sequences=True), keras.layers.LSTM(16), uniform(24, 24)
    gru.build((None, None, 48))
    lstm.build((None, None, 16))
    both_ways = keras.layers.Bidirectional(keras.layers.LSTM(48, return_sequences=True))
    both_ways.build((None, None, 48))
    return {
        "Suppression, 100 of 4,000 boxes": (
            lambda boxes, scores: tf.image.non_max_suppression(boxes, scores, 100, 0.45),
            with_first_open(regions(4000), uniform(4000)),
        ),
        "Suppression, 2,000 boxes in 80 classes": (
            lambda boxes, scores: tf.image.combined_non_max_suppression(boxes, scores, 50, 100, 0.45, 0.1)[1],
            with_first_open(regions(1, 2000, 1), uniform(1, 2000, 80) ** 12),
        ),
        "80 crops of 14 by 14 by 64": (
            lambda image, boxes: tf.image.crop_and_resize(image, boxes, tf.fill(tf.shape(boxes)[:1], 0), [14, 14]),
            with_first_open(uniform(1, 50, 50, 64), regions(80)),
        ),
        "`map_fn` over 3,000 rows": (
            lambda x: tf.map_fn(lambda row: tf.nn.softmax(tf.linalg.matvec(weights, row)), x),
            with_first_open(uniform(3000, 24)),
        ),
        "A table of 3,000 rows that reads its last two": (resonator, with_first_open(uniform(3000, 32))),
        "Attention over a cache of up to 300 keys": (attention, with_first_open(uniform(300, 8, 32))),
        "GRU with a given state, 400 steps": (
            lambda x, state: gru(x, initial_state=[state]),
            [(uniform(1, 400, 48), [None, None, 48]), *with_first_open(uniform(1, 48))],
        ),
        "Bidirectional LSTM, 300 steps": (lambda x: both_ways(x), [(uniform(1, 300, 48), [None, None, 48])]),
        "Gradient of an LSTM for its input, 300 steps": (
            lambda x: saliency(lstm, x),
            [(uniform(1, 300, 16), [1, None, 16])],
        ),
        "STFT of 32,000 samples and back, frames of 480": (
            lambda x: tf.signal.inverse_stft(tf.signal.stft(x, 480, 120, 480), 480, 120, 480),
            with_first_open(uniform(32_000)),
        ),
        "LSTM of 16 units, 12 steps": (lambda x: lstm(x), [(uniform(1, 12, 16), [None, None, 16])]),
    }


def milliseconds(function, inputs):
    """The best CPU time of each runner. They take turns, and must agree."""
    specs = [tf.TensorSpec(shape, name=f"x{index}") for index, (_, shape) in enumerate(inputs)]
    feed = {spec.name: array for spec, (array, _) in zip(specs, inputs)}
    traced = tf.function(lambda *args: {"y": function(*args)}, autograph=False).get_concrete_function(*specs)
    tensors, runners = [tf.constant(array) for array in feed.values()], []
    for optimizes in (True, False):
        flatbuffer = tfrewrite.to_tflite(traced, optimize_loops=optimizes, verify=False)
        signature = Interpreter(model_content=flatbuffer, num_threads=1).get_signature_runner()
        runners.append(lambda signature=signature: signature(**feed)["y"])
        np.testing.assert_allclose(runners[-1](), traced(*tensors)["y"], rtol=1e-3, atol=1e-3)
    runners.append(lambda: traced(*tensors)["y"].numpy())
    best, end = [np.inf] * len(runners), time.process_time() + 1
    while time.process_time() < end:
        for index, run in enumerate(runners):
            run()
            start = time.process_time()
            run()
            best[index] = min(best[index], 1000 * (time.process_time() - start))
    return best


if __name__ == "__main__":
    print("| Job | tfrewrite | `--nooptimize_loops` | TensorFlow |\n|---|--:|--:|--:|")
    for name, job in jobs().items():
        print(f"| {name} | {' | '.join(f'{each:.3g}' for each in milliseconds(*job))} |", flush=True)
