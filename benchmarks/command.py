"""The whole command beside the stock converter: python benchmarks/command.py [SAVED_MODEL]

Without a model it makes one with 2.25 GiB of variables. Memory is that of all processes together. Linux only.
"""

import contextlib
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

MAKE = """
import sys, tensorflow as tf
root = tf.Module()
root.layers = [tf.Variable(tf.random.normal([8192, 8192], stddev=0.012)) for _ in range(9)]
def serve(x):
    for weights in root.layers:
        x = tf.tanh(x @ weights)
    return x
tf.saved_model.save(root, sys.argv[1], tf.function(serve).get_concrete_function(tf.TensorSpec([None, 8192])))
"""
STOCK = """
import pathlib, sys, tensorflow as tf
pathlib.Path(sys.argv[2]).write_bytes(tf.lite.TFLiteConverter.from_saved_model(sys.argv[1]).convert())
"""


def kibibytes(pid):
    """Of a process and its descendants, with shared pages counted once."""
    with contextlib.suppress(OSError, TypeError):  # it has just ended
        own = int(re.search(r"Pss:\s*(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text())[1])
        children = (each for file in Path(f"/proc/{pid}/task").glob("*/children") for each in file.read_text().split())
        return own + sum(map(kibibytes, children))
    return 0


def measure(name, *command):
    start, peak = time.monotonic(), 0
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak = max(peak, kibibytes(process.pid))
            time.sleep(0.25)
    print(f"{name}: exit {process.returncode}, {time.monotonic() - start:.1f} s, {peak / 2**20:.2f} GiB", flush=True)


def main():
    with tempfile.TemporaryDirectory() as folder:
        model, output = sys.argv[1] if sys.argv[1:] else f"{folder}/model", f"{folder}/model.tflite"
        if not sys.argv[1:]:
            subprocess.run([sys.executable, "-c", MAKE, model], check=True)
        measure("tfrewrite, verified", "tfrewrite", model, f"--output={output}")
        measure("stock converter", sys.executable, "-c", STOCK, model, output)


if __name__ == "__main__":
    main()
