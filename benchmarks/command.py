"""The whole command beside the stock converter: python benchmarks/command.py [SAVED_MODEL]

Without a model it makes one with 2.25 GiB of variables, and takes no times.
Memory is that of all processes together. Linux only.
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


def peak_gib(command):
    peak = 0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak = max(peak, kibibytes(process.pid))
            time.sleep(0.25)
    assert process.returncode == 0, command
    return peak / 2**20


def seconds(command):
    """In a run of its own, since watching the memory slows it."""
    start = time.monotonic()
    subprocess.run(command, check=True, capture_output=True)
    return time.monotonic() - start


def main():
    with tempfile.TemporaryDirectory() as folder:
        model, output = sys.argv[1] if sys.argv[1:] else f"{folder}/model", f"{folder}/model.tflite"
        if not sys.argv[1:]:
            subprocess.run([sys.executable, "-c", MAKE, model], check=True)
        commands = {
            "tfrewrite, verified": ["tfrewrite", model, f"--output={output}"],
            "stock converter": [sys.executable, "-c", STOCK, model, output],
        }
        for name, command in commands.items():
            print(f"{name}: {peak_gib(command):.2f} GiB", flush=True)
        rounds = [[seconds(command) for command in commands.values()] for _ in range(3 if sys.argv[1:] else 0)]
        for name, times in zip(commands, zip(*rounds)):
            print(f"{name}: {', '.join(f'{each:.1f}' for each in sorted(times))} s")


if __name__ == "__main__":
    main()
