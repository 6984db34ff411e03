"""Small RNNs for a microcontroller, beside the stock unrolled forms: python benchmarks/devices.py [MODEL...]

It needs tflite-micro. With `vela` (the package ethos-u-vela) on PATH it also compiles the integer forms for an NPU.
"""

import contextlib
import io
import os
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import keras
import numpy as np
import tensorflow as tf
from keras import layers
from tflite_micro import runtime

import tfrewrite
from tfrewrite.lite import flatbuffer
from tfrewrite.runtimes import micro_runner

FRAMES, FEATURES, WORDS = 49, 13, 8
MODELS = {
    "LSTM": lambda unroll: [layers.LSTM(32, unroll=unroll)],
    "Conv+GRU": lambda unroll: [layers.Conv1D(16, 3, padding="causal"), layers.GRU(32, unroll=unroll)],
}
FORMS = {"loop": {}, "streaming": {"stream_frames": 1}, "unrolled": {"unroll": True}}
STOCK_OPS = {
    "int8": tf.lite.OpsSet.TFLITE_BUILTINS_INT8,
    "int16x8": tf.lite.OpsSet.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8,
}
EDGES = {"int8": "int8", "int16x8": "int16"}


def clips(count, seed):
    """Noise, in which one of eight patterns of ten frames starts anywhere."""
    patterns, rng = np.random.default_rng(0).normal(size=(WORDS, 10, FEATURES)), np.random.default_rng(seed)
    x, words = rng.normal(size=(count, FRAMES, FEATURES)).astype("f"), rng.integers(WORDS, size=count)
    for clip, word, start in zip(x, words, rng.integers(FRAMES - 10, size=count)):
        clip[start : start + 10] += patterns[word]
    return x, words


def trained(name):
    """The model, and a twin that Keras unrolls."""
    keras.utils.set_random_seed(0)
    model, twin = (
        keras.Sequential(
            [
                keras.Input((FRAMES, FEATURES), 1 if unroll else None, name="x"),
                *MODELS[name](unroll),
                layers.Dense(WORDS),
            ]
        )
        for unroll in (False, True)
    )
    model.compile(keras.optimizers.Adam(5e-3), keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    model.fit(*clips(4000, 1), batch_size=64, epochs=5, verbose=0)
    twin.set_weights(model.get_weights())
    return model, twin


def stock(twin, kind, examples):
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        twin.export(folder, input_signature=[tf.TensorSpec([1, FRAMES, FEATURES], name="x")], verbose=False)
        converter = tf.lite.TFLiteConverter.from_saved_model(folder, signature_keys=["serving_default"])
        converter.optimizations, converter.target_spec.supported_ops = [tf.lite.Optimize.DEFAULT], [STOCK_OPS[kind]]
        converter.representative_dataset = lambda: ([clip[None]] for clip in examples)
        converter.inference_input_type = converter.inference_output_type = tf.as_dtype(EDGES[kind])
        return converter.convert()


def answers(file, x):
    """In Micro, with every further output copied to the input in its place."""
    graph, micro = (
        flatbuffer.read(file).graphs[0],
        runtime.Interpreter.from_file(str(file), arena_size=2**22),
    )
    block = graph.inputs[0].shape[1]
    for clip in x:
        states = [each.grid.encode(np.zeros(each.shape)) for each in graph.inputs[1:]]
        for start in range(0, FRAMES, block):
            for place, value in enumerate([graph.inputs[0].grid.encode(clip[None, start : start + block]), *states]):
                micro.set_input(value, place)
            micro.invoke()
            answer, *states = (micro.get_output(place).copy() for place in range(len(graph.outputs)))
        yield graph.outputs[0].grid.decode(answer[0])


def npu_share(file):
    """Of the ops in the file, those that Vela has moved into its own. Vela's printed counts miss those in loops."""
    if not shutil.which("vela"):
        return "no Vela"
    command = ["vela", file, "--accelerator-config=ethos-u55-128", f"--output-dir={file.parent}"]
    if subprocess.run(command, capture_output=True).returncode:
        return "fails"
    compiled = file.with_name(f"{file.stem}_vela.tflite")
    before, after = (Counter(op.name for op in flatbuffer.read(e).ops()) for e in (file, compiled))
    return f"{1 - (after.total() - after['CUSTOM']) / before.total():.0%}"


def main(names):
    (examples, _), (x, _) = clips(100, 2), clips(300, 3)
    print(
        "| Model | Type | Form | Error | Same word | File, KB | Arena, KB | Ops on the NPU |",
        "|---|---|---|--:|--:|--:|--:|--:|",
        sep="\n",
    )
    for name in names:
        model, twin = trained(name)
        wanted = np.asarray(model(x))
        for kind, edge in EDGES.items():
            options = {"target": "micro", "quantize": kind, "calibration_inputs": {"x": examples}, "verify": False}
            options |= {"inference_input_type": edge, "inference_output_type": edge}
            files = {form: tfrewrite.to_tflite(model, **options, **flags) for form, flags in FORMS.items()}
            for form, content in {**files, "stock, unrolled": stock(twin, kind, examples)}.items():
                with tempfile.TemporaryDirectory() as folder:
                    (file := Path(folder, "model.tflite")).write_bytes(content)
                    got, arena = np.stack(list(answers(file, x))), micro_runner.prepare(file, 600).arena_bytes
                    error, same = (
                        np.linalg.norm(got - wanted) / np.linalg.norm(wanted),
                        np.mean(got.argmax(1) == wanted.argmax(1)),
                    )
                    figures = (
                        f"{error:.2%} | {same:.1%} | {len(content) / 1e3:.0f} | {arena / 1e3:.0f} | {npu_share(file)}"
                    )
                    print(f"| {name} | {kind} | {form} | {figures} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or MODELS)
