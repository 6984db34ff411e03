"""What only LiteRT's C API tells: how many ops the GPU takes, and the time of each op. Runs in a child process."""

from __future__ import annotations

import ctypes
import os
import re
from collections import Counter
from ctypes import byref, c_char_p, c_int, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import ai_edge_litert
import numpy as np

from tfrewrite.runtimes.compiled_model import aligned_zeros

_CPU, _GPU = 1, 2
_ELEMENT_TYPES = {"float32": 1, "int32": 2, "uint8": 3, "int64": 4, "bool": 6, "int16": 7, "int8": 9}
_KEEP = ctypes.CFUNCTYPE(None, c_void_p)(lambda _: None)
"""A destructor for what Python owns."""
_SUMMARY_ROW = re.compile(r"^\s*(\S.*?)\s+\d+\s+[\d.]+\s+([\d.]+)%\s+[\d.]+%\s+[\d.]+\s+\d+\s*$", re.MULTILINE)


def _library(name: str) -> ctypes.CDLL:
    return ctypes.CDLL(str(next(Path(ai_edge_litert.__file__).parent.glob(f"{name}.*"))))


class _Compiled:
    def __init__(self, file: Path, hardware: int, settings: bytes = b"") -> None:
        self._library, self._settings = _library("libLiteRt"), ctypes.create_string_buffer(settings)
        environment = self.get("CreateEnvironment", 0, None)
        model, options = self.get("CreateModelFromFile", environment, os.fsencode(file)), self.get("CreateOptions")
        self.do("SetOptionsHardwareAccelerators", options, hardware)
        if settings:
            opaque = self.get("CreateOpaqueOptions", b"runtime_options_string", self._settings, _KEEP)
            self.do("AddOpaqueOptions", options, opaque)
        self.model = self.get("CreateCompiledModel", environment, model, options)

    def do(self, name: str, *args: Any) -> None:
        if status := getattr(self._library, f"LiteRt{name}")(*args):
            raise RuntimeError(f"LiteRt{name} gave status {status}")

    def get(self, name: str, *args: Any, kind: Any = c_void_p) -> Any:
        self.do(name, *args, byref(result := kind()))
        return result if kind is c_void_p else result.value


def delegation(file: Path) -> tuple[int, int, int]:
    """The number of ops, of those on the GPU, and of their partitions. Raises RuntimeError if it does not compile."""
    _library("libLiteRtWebGpuAccelerator")  # LiteRT finds it only once it is loaded
    api = _Compiled(file, _GPU | _CPU)
    metrics, delegated, partitions = api.get("CompiledModelGetDelegationMetrics", api.model), 0, 0
    for index in range(api.get("GetNumDelegationMetricsAccelerators", metrics, kind=c_size_t)):
        each = api.get("GetDelegationMetricsAccelerator", metrics, c_size_t(index))
        if b"gpu" in api.get("GetAcceleratorDelegationMetricsName", each, kind=c_char_p).lower():
            delegated += api.get("GetAcceleratorDelegationMetricsDelegatedNodeCount", each, kind=c_int)
            partitions += api.get("GetAcceleratorDelegationMetricsPartitionCount", each, kind=c_int)
    return api.get("GetDelegationMetricsTotalNodeCount", metrics, kind=c_int), delegated, partitions


def profile(file: Path, signature: int, inputs: list[np.ndarray], outputs: list[np.ndarray]) -> dict[str, float]:
    """Each kind of op's share of the time, the costliest first. `outputs` are examples, which give the sizes."""
    if not all(each.dtype.name in _ELEMENT_TYPES and each.size for each in (*inputs, *outputs)):
        return {}
    api, key = _Compiled(file, _CPU, b"enable_profiling = true"), c_size_t(signature)
    for place, array in enumerate(inputs):
        shape = (c_int * array.ndim)(*array.shape)
        api.do("CompiledModelResizeInputTensorNonStrict", api.model, key, c_size_t(place), shape, c_size_t(array.ndim))
    memory, buffers = [aligned_zeros(each.nbytes + 64) for each in (*inputs, *outputs)], []
    for array, own in zip((*inputs, *outputs), memory):
        own[: array.nbytes] = np.frombuffer(array.tobytes(), np.uint8)
        kind = (c_int * 18)(_ELEMENT_TYPES[array.dtype.name], array.ndim, *array.shape)  # a LiteRtRankedTensorType
        address = c_void_p(own.ctypes.data)
        buffers.append(api.get("CreateTensorBufferFromHostMemory", kind, address, c_size_t(len(own)), None))
    sides = buffers[: len(inputs)], buffers[len(inputs) :]
    arguments = [each for side in sides for each in (c_size_t(len(side)), (c_void_p * len(side))(*side))]
    profiler = api.get("CompiledModelGetProfiler", api.model)
    api.do("RunCompiledModel", api.model, key, *arguments)
    api.do("ResetProfiler", profiler)
    api.do("StartProfiler", profiler)
    api.do("RunCompiledModel", api.model, key, *arguments)
    summary = api.get("GetProfileSummary", profiler, api.model, kind=c_char_p).decode(errors="replace")
    shares = Counter[str]()
    for name, percent in _SUMMARY_ROW.findall(summary.rpartition("Summary by node type")[2]):
        if name not in ("WHILE", "IF", "AllocateTensors") and "XNNPack" not in name:  # those hold the others' time
            shares[re.sub(r"^Delegate/| \(.*", "", name)] += float(percent)  # type: ignore[assignment]
    return {name: share / shares.total() for name, share in shares.most_common() if share}
