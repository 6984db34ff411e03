"""Runs a flatbuffer in LiteRT's CompiledModel, on the CPU or on the GPU accelerator."""

from __future__ import annotations

import math
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert.compiled_model import CompiledModel, GpuOptions, HardwareAccelerator, Options
from ai_edge_litert.tensor_buffer import TensorBuffer

from tfrewrite.ir.feed import Feed
from tfrewrite.lite import flatbuffer
from tfrewrite.runtimes.runner import Runner

TYPES = ("float32", "int32", "int64", "int8", "uint8", "bool")
"""Those that its Python binding takes as inputs and outputs."""
_ROOM = 2**29
"""The bytes of the buffer for an output of run-time size. Only those that are written take memory."""
_ALIGNMENT = 64


def on_cpu(file: Path) -> Runner | None:
    """None if the file has inputs or outputs that it cannot be given."""
    program = flatbuffer.read(file)
    graphs = (program.graphs[each.graph] for each in program.interfaces)
    if all(each.dtype in TYPES for graph in graphs for each in (*graph.inputs, *graph.outputs)):
        return Runner("CompiledModel", partial(_Loaded, file, False, True), is_second=True)
    return None


def on_gpu(file: Path, in_fp32: bool = True) -> Runner:
    return Runner("LiteRT GPU", partial(_Loaded, file, True, in_fp32))


def aligned_zeros(count: int) -> np.ndarray:
    raw = np.zeros(count + _ALIGNMENT, np.uint8)
    return raw[-raw.ctypes.data % _ALIGNMENT :][:count]


class _Loaded:
    def __init__(self, file: Path, uses_gpu: bool, in_fp32: bool) -> None:
        hardware = HardwareAccelerator.CPU | HardwareAccelerator.GPU if uses_gpu else HardwareAccelerator.CPU
        options = Options(hardware, gpu_options=GpuOptions(enforce_f32=in_fp32))
        self._model, self._uses_gpu = CompiledModel.from_file(str(file), options=options), uses_gpu

    def __call__(self, feed: Feed) -> dict[str, Any]:
        model, keys = self._model, self._model.get_signature_list()
        if (
            key := "serving_default" if feed.signature == "serve" and "serve" not in keys else feed.signature
        ) not in keys:
            return {}
        for name, detail in (details := model.get_input_tensor_details(key)).items():
            if tuple(detail["shape"]) != (shape := feed.arrays[name].shape):
                model.resize_input_tensor_by_name(key, name, shape, strict=len(shape) == len(detail["shape"]))
        inputs = {name: model.create_input_buffer_by_name(key, name) for name in details}
        for name, buffer in inputs.items():
            buffer.write(np.asarray(feed.arrays[name]))
        outputs = {
            name: model.create_output_buffer_by_name(key, name)
            if self._uses_gpu
            else TensorBuffer.create_from_host_memory(aligned_zeros(_ROOM).view(detail["dtype"]))
            for name, detail in model.get_output_tensor_details(key).items()
        }
        model.run_by_name(key, inputs, outputs)
        return {
            name: outputs[name].read(math.prod(detail["shape"]), detail["dtype"]).reshape(detail["shape"])
            for name, detail in model.get_output_tensor_details(key).items()
        }
