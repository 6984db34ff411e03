"""How the rewriter's own time and memory grow with the model: python benchmarks/rewriter.py"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import numpy as np
import tensorflow as tf

import tfrewrite

MIB = 2**20
CONFIG = tfrewrite.GraphImportConfig.from_flags(input_arrays="x", output_arrays="y")


def one_loop():
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, [None, None, 4], name="x")
        tf.identity(tf.map_fn(lambda row: tf.tanh(row @ tf.eye(4)), x), name="y")
    return graph.as_graph_def()


def append(graph_def, op, *inputs):
    """Puts one more op before the output."""
    output = next(node for node in reversed(graph_def.node) if node.name == "y")
    node = graph_def.node.add(name=f"n{len(graph_def.node)}", op=op, input=[*output.input, *inputs])
    node.attr["T"].type = tf.float32.as_datatype_enum
    output.name, new_output = f"y{len(graph_def.node)}", graph_def.node.add(name="y", op="Identity", input=[node.name])
    new_output.attr["T"].type = tf.float32.as_datatype_enum
    node.input[0] = output.name


def with_nodes(count):
    graph_def = one_loop()
    while len(graph_def.node) < count:
        append(graph_def, "Tanh")
    return graph_def


def with_loops(count):
    """A chain of loops, each with functions of its own."""
    template, graph_def = one_loop(), tf.compat.v1.GraphDef()
    graph_def.versions.CopyFrom(template.versions)
    graph_def.node.append(template.node[0])
    previous = "x"
    for copy in range(count):
        for function in template.library.function:
            graph_def.library.function.append(function)
            graph_def.library.function[-1].signature.name += f"_{copy}"
        for original in template.node[1:]:
            graph_def.node.append(original)
            node = graph_def.node[-1]
            node.name += "" if (copy, node.name) == (count - 1, "y") else f"_{copy}"
            parts = (name.partition(":") for name in original.input)
            node.input[:] = [
                previous if name == "x" else f"{name}_{copy}{colon}{index}" for name, colon, index in parts
            ]
            for attr in node.attr.values():
                if attr.HasField("func"):
                    attr.func.name += f"_{copy}"
        previous = f"y_{copy}"
    return graph_def


def seconds(graph_def, repeats):
    times = []
    for _ in range(repeats):
        start = time.process_time()
        assert tfrewrite.rewrite(graph_def, CONFIG, target="lists").report.ok
        times.append(time.process_time() - start)
    return min(times)


def peak_mib(*args):
    """Of the largest process that the command starts."""
    code = (
        "import resource, subprocess, sys; subprocess.run(['tfrewrite', *sys.argv[1:]], check=True);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    done = subprocess.run(
        [sys.executable, "-c", code, "--target=lists", *args], check=True, capture_output=True, text=True
    )
    return int(done.stdout.split()[-1]) / 1024


def memory(folder):
    def run(name, *flags):
        return peak_mib(str(folder / name), f"--output={folder / f'out_{name}'}", *flags)

    graph_def = one_loop()
    (folder / "small.pb").write_bytes(graph_def.SerializeToString())
    for index in range(50):
        weights = graph_def.node.add(name=f"w{index}", op="Const")
        weights.attr["dtype"].type = tf.float32.as_datatype_enum
        weights.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(np.ones((10 * MIB // 16, 1, 4), np.float32)))
        append(graph_def, "AddV2", weights.name)
    (folder / "large.pb").write_bytes(graph_def.SerializeToString())
    own = run("small.pb", "--output_arrays=y")
    print(f"TensorFlow and a small graph: {own:.0f} MiB")
    extra = run("large.pb", "--output_arrays=y") - own
    print(f"500 MiB frozen graph: {extra:.0f} MiB more, {extra / 500:.2f} times the file")

    root = tf.Module()
    root.table = tf.Variable(tf.ones((500 * MIB // 16, 4)))
    serve = tf.function(
        lambda ids: tf.map_fn(lambda each: tf.gather(root.table, each), ids, fn_output_signature=tf.float32)
    )
    tf.saved_model.save(root, str(folder / "saved"), serve.get_concrete_function(tf.TensorSpec([None], tf.int32)))
    print(f"SavedModel with 500 MiB of variables: {run('saved') - own:.0f} MiB more")


def main():
    for unit, build, counts in [("loops", with_loops, (10, 100, 1000)), ("nodes", with_nodes, (1000, 10_000, 100_000))]:
        times = [seconds(build(count), repeats) for count, repeats in zip(counts, (5, 3, 2))]
        for count, took, before in zip(counts, times, [None, *times]):
            print(f"{count:>7,} {unit}: {took:6.2f} s" + (f", {took / before:.1f} times" if before else ""), flush=True)
    with tempfile.TemporaryDirectory() as folder:
        memory(Path(folder))


if __name__ == "__main__":
    main()
