"""Times repaired numeric ops in LiteRT beside TensorFlow's kernels: python benchmarks/numerics.py [NAME ...]

Each job runs at a usual size and at ten times as many elements, on one thread.
"""

import os
import sys
import time
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import numpy as np
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

import tfrewrite


def definite(m):
    return tf.matmul(m, m, transpose_b=True) + tf.eye(tf.shape(m)[-1])


def seed(x):
    return tf.cast(x[0, :2], tf.int32)


def warp(x):
    transforms = [[0.9, 0.2, -0.7, -0.1, 1.1, 0.3, 0, 0]]
    return tf.raw_ops.ImageProjectiveTransformV2(
        images=x, transforms=transforms, output_shape=tf.shape(x)[1:3], interpolation="BILINEAR"
    )


IMAGES = (1, 224, 224, 3), (1, 708, 708, 3)
MATRICES = (1, 20, 20), (1, 63, 63)
JOBS = {
    "inverse, 4 by 4": (tf.linalg.inv, (1, 4, 4), (10, 4, 4)),
    "inverse": (tf.linalg.inv, *MATRICES),
    "cholesky": (lambda m: tf.linalg.cholesky(definite(m)), *MATRICES),
    "qr": (lambda m: tf.linalg.qr(m).r, *MATRICES),
    "eigenvalues": (tf.linalg.eigvalsh, *MATRICES),
    "singular values": (lambda m: tf.linalg.svd(m, compute_uv=False), *MATRICES),
    "stateless normal": (lambda x: tf.random.stateless_normal(tf.shape(x), seed(x)), (10, 1000), (100, 1000)),
    "stateless categorical": (lambda x: tf.random.stateless_categorical(x, 1, seed(x)), (1, 5000), (1, 50_000)),
    "igamma": (lambda x: tf.math.igamma(5 * x, 5 - 5 * x), (10_000,), (100_000,)),
    "rfft, any length": (lambda x: tf.abs(tf.signal.rfft(x)), (16_000,), (160_000,)),
    "adjust hue": (lambda x: tf.image.adjust_hue(x, 0.2), *IMAGES),
    "lanczos resize": (lambda x: tf.image.resize(x, [128, 128], "lanczos3", antialias=True), *IMAGES),
    "projective transform": (warp, *IMAGES),
}


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def milliseconds(run):
    times = []
    for _ in range(5):
        start = time.process_time()
        run()
        times.append(time.process_time() - start)
    return min(times) * 1000


def measure(name, function, *shapes):
    spec = tf.TensorSpec([first if first == second else None for first, second in zip(*shapes)], name="x")
    concrete = tf.function(lambda x: function(x), autograph=False).get_concrete_function(spec)
    flatbuffer = tfrewrite.to_tflite(concrete, verify=False)
    for shape in shapes:
        x, before = np.random.default_rng(0).random(shape, "f"), resident_bytes()
        runner = Interpreter(model_content=flatbuffer, num_threads=1).get_signature_runner()
        ours = milliseconds(lambda runner=runner, x=x: runner(x=x))
        megabytes = max(resident_bytes() - before, 0) / 1e6
        theirs = milliseconds(lambda x=x: concrete(x))
        print(f"| {name} | {' x '.join(map(str, shape))} | {ours:.3g} | {theirs:.3g} | {megabytes:.0f} |", flush=True)
        del runner


if __name__ == "__main__":
    tf.config.threading.set_intra_op_parallelism_threads(1)
    print("| Job | Input | LiteRT, ms | TensorFlow, ms | Added memory, MB |\n|---|---|--:|--:|--:|")
    for job in sys.argv[1:] or JOBS:
        measure(job, *JOBS[job])
