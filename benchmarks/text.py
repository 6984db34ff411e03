"""Times TextVectorization on bytes in LiteRT, beside TensorFlow on strings: python benchmarks/text.py"""

import os
import string
import tempfile
import time

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import keras
import numpy as np
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

import tfrewrite

VOCABULARIES = [5_000, 50_000]
WORD_COUNTS = [10, 1_000, 10_000]


def random_words(rng, count):
    letters, words = list(string.ascii_lowercase), {}
    while len(words) < count:
        words["".join(rng.choice(letters, rng.integers(2, 11)))] = None
    return list(words)


def text_of(rng, vocabulary, count):
    """A tenth of the words are unknown, a tenth have a capital, and a tenth are followed by a comma."""
    changes = [lambda word: word + "é", str.capitalize, lambda word: word + ",", *[str] * 7]
    return " ".join(changes[rng.integers(10)](word) for word in rng.choice(vocabulary, count)).encode()


def milliseconds(*calls):
    """The least CPU time of each call, over 40 series of 10. The calls take turns, so that load hits all alike."""

    def series(function, text):
        start = time.process_time()
        for _ in range(10):
            function(text=text)
        return (time.process_time() - start) * 1000 / 10

    return np.min([[series(*call) for call in calls] for _ in range(40)], 0)


def main():
    tf.config.threading.set_intra_op_parallelism_threads(1)
    tf.config.threading.set_inter_op_parallelism_threads(1)
    rng = np.random.default_rng(0)
    print(
        "| Vocabulary | Its bytes | File | Words | LiteRT, ms | TensorFlow, ms | Ratio |\n|--:|--:|--:|--:|--:|--:|--:|"
    )
    for size in VOCABULARIES:
        vocabulary, root = random_words(rng, size), tf.Module()
        root.layer = keras.layers.TextVectorization(vocabulary=vocabulary)
        root.table = root.layer._lookup_layer.lookup_table
        tokenize = tf.function(lambda text, layer=root.layer: {"ids": layer(text)})
        original = tokenize.get_concrete_function(tf.TensorSpec([None], tf.string))
        with tempfile.TemporaryDirectory() as folder:
            tf.saved_model.save(root, folder, signatures=original)
            flatbuffer = tfrewrite.to_tflite(folder, text_as_bytes=True)
        converted = Interpreter(model_content=flatbuffer, num_threads=1).get_signature_runner()
        for count in WORD_COUNTS:
            text = text_of(rng, vocabulary, count)
            as_string, as_bytes = tf.constant([text]), np.frombuffer(text, np.uint8)[None]
            np.testing.assert_array_equal(converted(text=as_bytes)["ids"], original(text=as_string)["ids"])
            ours, theirs = milliseconds((converted, as_bytes), (original, as_string))
            sizes = f"{size:,} | {sum(map(len, vocabulary)) // 1000:,} kB | {len(flatbuffer) // 1000:,} kB"
            print(f"| {sizes} | {count:,} | {ours:.2f} | {theirs:.2f} | {ours / theirs:.1f} |", flush=True)


if __name__ == "__main__":
    main()
