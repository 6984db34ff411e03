"""Forms for small devices, made and run in this process: the command's own checks would cost ten times as much."""

import tempfile
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

import tfrewrite
from tests.helpers.rewriting import assert_same, trace
from tests.helpers.running import GraphRunner, convert
from tfrewrite.ir.feed import Feed
from tfrewrite.lite import flatbuffer
from tfrewrite.runtimes import litert_runner, micro_runner

needs_micro = pytest.mark.skipif(not micro_runner.is_installed(), reason="tflite-micro has no wheel for this machine")
RUNNERS = [
    pytest.param(litert_runner.runner, id="litert"),
    pytest.param(micro_runner.runner, id="micro", marks=needs_micro),
]


def fixed(feed):
    return {name: np.shape(value) for name, value in feed.items()}


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)


def program_of(content):
    return flatbuffer.parse(content)


def converted(function, feed, shapes=None, **options):
    """What the converter makes of the rewritten function, and the original's answer to a feed."""
    graph_def, config = trace(function, feed, shapes or fixed(feed))
    result = tfrewrite.rewrite(graph_def, config, optimize_loops=False, **options)
    return convert(result), GraphRunner(graph_def, config.output_arrays)


def run_file(runner, content, feed):
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "m.tflite")).write_bytes(content)
        return runner(path).load()(Feed("serving_default", feed))


def op_names(content):
    return [op.name for op in program_of(content).ops()]


def float_ops(content):
    """Those between the first QUANTIZE and the last DEQUANTIZE."""
    program = program_of(content)
    edges = {*program.inputs.values(), *program.outputs.values()}
    is_edge = lambda op: op.name in ("QUANTIZE", "DEQUANTIZE") and edges.intersection(op.tensors)  # noqa: E731
    return [op.name for op in program.ops() if any(t.dtype == "float32" for t in op.tensors) and not is_edge(op)]


def assert_streams(graph_def, config, feed, frames, times=None, **options):
    """Blocks give the original's answers, with states that start as zeros. Returns the states' shapes.

    `times` gives the time axis of each input that has one, by default axis 1 of `x`.
    """
    result = tfrewrite.rewrite(graph_def, config, stream_frames=frames, **options)
    module, times = result._candidate.module, times or {"x": 1}
    (signature,) = module.signatures.values()
    names, outputs = list(signature.inputs), list(signature.outputs)
    assert names[: len(feed)] == list(feed) and module.stream.input_axes == times
    states = {name: signature.inputs[name] for name in names[len(feed) :]}
    assert outputs == [*config.output_arrays, *(f"next_{name}" for name in states)]
    values = {name: np.zeros(port.shape, port.dtype.as_numpy_dtype) for name, port in states.items()}
    run, answers = GraphRunner(result.graph_def, outputs), []
    for start in range(0, feed["x"].shape[times["x"]], frames):
        block = {name: np.take(feed[name], range(start, start + frames), axis) for name, axis in times.items()}
        answers.append(run(**{**feed, **block, **values}))
        values = {name: answers[-1][f"next_{name}"] for name in states}
    axes = module.stream.output_axes
    got = {
        n: np.concatenate([e[n] for e in answers], axes[n]) if n in axes else answers[-1][n]
        for n in config.output_arrays
    }
    assert_same(got, GraphRunner(graph_def, config.output_arrays)(**feed))
    return [port.shape for port in states.values()]


def frozen(model):
    """A Keras model as a GraphDef, and its config."""
    specs = [tf.TensorSpec(each.shape, each.dtype, each.name) for each in model.inputs]
    function = tf.function(lambda *args: model(*args if len(args) == 1 else [list(args)]), autograph=False)
    function = convert_variables_to_constants_v2(function.get_concrete_function(*specs), lower_control_flow=False)
    names = {"input_arrays": [each.name for each in specs], "output_arrays": [t.op.name for t in function.outputs]}
    config = tfrewrite.GraphImportConfig.from_flags(**{flag: ",".join(each) for flag, each in names.items()})
    return function.graph.as_graph_def(), config
