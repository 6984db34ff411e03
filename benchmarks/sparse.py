"""Times sparse, ragged and decoding ops at a usual size and at ten times that: python benchmarks/sparse.py

Memory is read from /proc, so this needs Linux.
"""

import multiprocessing
import os
import re
import tempfile
import time
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import numpy as np
from ai_edge_litert.interpreter import Interpreter

RNG = np.random.default_rng(0)
SIDE = 10**6


def entries(count):
    keys = np.unique(RNG.integers(0, SIDE**2, count))
    return {"at": np.stack(np.divmod(keys, SIDE), 1), "x": RNG.random(len(keys), "f")}


def rows(count):
    lengths = RNG.integers(0, 20, count // 10)
    return {"lengths": lengths, "x": RNG.random((lengths.sum(), 8), "f")}


def ids(count):
    return {"ids": RNG.integers(0, count, count)}


def frames(count):
    return {"x": 3 * RNG.normal(size=(count, 4, 30)).astype("f")}


def jobs(tf, table):
    """Each has its usual size, a maker of inputs, and a program."""

    def sparse(at, x):
        return tf.SparseTensor(at, x, [SIDE, SIDE])

    def ragged(lengths, x):
        return tf.RaggedTensor.from_row_lengths(x, lengths, validate=False)

    def decoded(decoder, x, *width):
        return decoder(x, tf.fill([4], tf.shape(x)[0]), *width)[0][0].values

    def text(ids):
        return tf.sparse.from_dense(tf.reshape(ids % 26 + 1, [-1, 50]))

    return {
        "lookup in 100,000 keys": (10_000, ids, lambda ids: table.lookup(ids)),
        "bincount": (10_000, ids, lambda ids: tf.math.bincount(tf.cast(ids, tf.int32))),
        "unique_with_counts": (10_000, ids, lambda ids: tf.unique_with_counts(ids)[2]),
        "set union": (10_000, ids, lambda ids: tf.sets.union(*[tf.reshape(ids, [-1, 50])] * 2).indices),
        "sparse transpose": (10_000, entries, lambda at, x: tf.sparse.transpose(sparse(at, x)).values),
        "sparse add": (10_000, entries, lambda at, x: tf.sparse.add(sparse(at, x), sparse(at, x)).values),
        "sparse reshape": (10_000, entries, lambda at, x: tf.sparse.reshape(sparse(at, x), [-1, 10]).indices),
        "ragged to_tensor": (10_000, rows, lambda lengths, x: ragged(lengths, x).to_tensor()),
        "ragged map_fn": (1_000, rows, lambda lengths, x: tf.map_fn(tf.exp, ragged(lengths, x)).values),
        "edit distance, 50 long": (1_000, ids, lambda ids: tf.edit_distance(text(ids), text(ids // 3))),
        "CTC greedy, frames": (100, frames, lambda x: decoded(tf.nn.ctc_greedy_decoder, x)),
        "CTC beam of 10, frames": (100, frames, lambda x: decoded(tf.nn.ctc_beam_search_decoder, x, 10)),
        "CTC beam of 100, frames": (100, frames, lambda x: decoded(tf.nn.ctc_beam_search_decoder, x, 100)),
    }


def milliseconds(run):
    times = []
    for _ in range(3):
        start = time.process_time()
        run()
        times.append(time.process_time() - start)
    return 1000 * min(times)


def megabytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def in_litert(file, feed):
    """Runs in a new process, without TensorFlow, so that the peak of its memory is this model's."""
    before, run = megabytes("VmRSS"), Interpreter(str(file), num_threads=1).get_signature_runner()
    return milliseconds(lambda: run(**feed)), megabytes("VmHWM") - before


def main():
    import tensorflow as tf

    import tfrewrite

    root, keys = tf.Module(), np.arange(100_000) * 3
    root.table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, keys + 1), -1)
    print("| Job | Size | LiteRT, ms | At 10x | TensorFlow, ms | At 10x | LiteRT's memory at 10x, MB |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for name, (size, make, program) in jobs(tf, root.table).items():
        feeds = make(size), make(10 * size)
        specs = [tf.TensorSpec([None, *value.shape[1:]], value.dtype, key) for key, value in feeds[0].items()]
        function = tf.function(program, input_signature=specs, autograph=False)
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "model.tflite")
            tf.saved_model.save(root if "lookup" in name else tf.Module(), f"{folder}/model", function)
            file.write_bytes(tfrewrite.to_tflite(f"{folder}/model", verify=False))
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                (small, _), (large, memory) = (pool.apply(in_litert, (file, feed)) for feed in feeds)
        own = [milliseconds(lambda feed=feed, function=function: function(**feed)) for feed in feeds]
        figures = (f"{each:.1f}" for each in (small, large, *own))
        print(f"| {name} | {size:,} | {' | '.join(figures)} | {memory:.0f} |", flush=True)


if __name__ == "__main__":
    main()
