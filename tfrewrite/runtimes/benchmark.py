"""Times a flatbuffer in LiteRT on this machine. Runs in a child process."""

from __future__ import annotations

import contextlib
import itertools
import statistics
import time
from pathlib import Path

import numpy as np
import psutil
from ai_edge_litert.interpreter import Interpreter

from tfrewrite.ir.feed import Feed
from tfrewrite.lite import flatbuffer
from tfrewrite.report.findings import Benchmark
from tfrewrite.runtimes import litert_c_api

_SECONDS, _MIN_CALLS, _THREADS, _COSTLIEST = 1.0, 5, 1, 5


def measure(file: Path, feed: Feed) -> Benchmark:
    """The median of the calls after the first. The memory is the most that the process held beyond its start."""
    process, seconds = psutil.Process(), list[float]()
    before = process.memory_info().rss
    call = Interpreter(str(file), num_threads=_THREADS).get_signature_runner(feed.signature)
    answer, peak = call(**feed.arrays), process.memory_info().rss
    deadline = time.perf_counter() + _SECONDS
    while (start := time.perf_counter()) < deadline or len(seconds) < _MIN_CALLS:
        call(**feed.arrays)
        seconds.append(time.perf_counter() - start)
    peak, shares = max(peak, process.memory_info().rss), {}
    number, interface = next((n, e) for n, e in enumerate(flatbuffer.read(file).interfaces) if e.key == feed.signature)
    sides = ((feed.arrays, interface.inputs), (answer, interface.outputs))
    with contextlib.suppress(RuntimeError):  # the profiler needs CompiledModel, which does not take every file
        shares = litert_c_api.profile(
            file, number, *([np.asarray(arrays[n]) for n in names] for arrays, names in sides)
        )
    shapes = {name: array.shape for name, array in feed.arrays.items()}
    costliest = dict(itertools.islice(shares.items(), _COSTLIEST))
    return Benchmark(1000 * statistics.median(seconds), peak - before, shapes, _THREADS, costliest)
