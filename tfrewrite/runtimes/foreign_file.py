"""A .tflite file that anyone may have made: reads it safely, and runs it under its original's names."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from tfrewrite.ir.feed import Feed
from tfrewrite.ir.module import Signature
from tfrewrite.lite import flatbuffer
from tfrewrite.lite.program import Interface, Program
from tfrewrite.runtimes.runner import Runner
from tfrewrite.support.diagnostics import ModelError, UsageError, first_line
from tfrewrite.support.isolation import jobs


def is_tflite(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as stream:
        return stream.read(8)[4:] == b"TFL3"


def read(file: Path, seconds: float) -> Program:
    """With a signature for its first graph, if it has none. A child process tries it first, since it may crash."""
    if not is_tflite(file):
        raise ModelError(f"'{file}' is no .tflite file." if file.exists() else f"'{file}' does not exist.")
    try:
        fault = jobs.call(_fault_of, file, seconds=seconds)
    except jobs.ChildFailed as failure:
        fault = f"reading it {failure}"
    if fault:
        raise ModelError(f"'{file}' is a cut or corrupt .tflite file: {fault}.")
    program = flatbuffer.read(file)
    sides = ({t.name: n for n, t in enumerate(side)} for side in (program.graphs[0].inputs, program.graphs[0].outputs))
    return program if program.interfaces else replace(program, interfaces=[Interface("", 0, *sides)])


def _fault_of(file: Path) -> str | None:
    try:
        program = flatbuffer.read(file)
        for op in program.ops():
            for each in op.tensors:
                is_plain = each.dtype in np.sctypeDict and not each.source.sparsity
                if is_plain and each.data is not None and len(each.data) < each.size * np.dtype(each.dtype).itemsize:
                    return f"the constant '{each.name}' lacks some of its bytes"
            if any(index >= len(program.graphs) for index in op.called):
                return f"a {op.name} runs a graph that is not there"
        return None if program.graphs else "it has no graph"
    except Exception as error:  # wrong offsets raise every kind
        return first_line(error, 120)


def matched(program: Program, signatures: Mapping[str, Signature]) -> dict[str, tuple[str, Interface]]:
    """For each signature of the model that the file has: its key there, and its places by the model's names."""
    own, found = {each.key: each for each in program.interfaces}, {}
    for key, signature in signatures.items():
        is_only = len(own) == 1 and (len(signatures) == 1 or key == "serving_default")
        if interface := own.get(key) or (next(iter(own.values())) if is_only and not own.keys() & signatures else None):
            sides = _places(interface.inputs, signature.inputs, key), _places(interface.outputs, signature.outputs, key)
            found[key] = interface.key, Interface(key, interface.graph, *sides)
    if not found:
        raise UsageError(f"--verify_file has the signatures {', '.join(own)}, and the model {', '.join(signatures)}.")
    return found


def _places(own: Mapping[str, int], ports: Mapping[str, Any], key: str) -> dict[str, int]:
    """The converter names a tensor after its key or its node. Where one of each is left, those go together."""
    places = {re.sub(rf"^{re.escape(key)}_|:0$", "", name): place for name, place in own.items()} | dict(own)
    names = {
        name: (name, name.removesuffix(":0"), port.tensor, port.tensor.removesuffix(":0"))
        for name, port in ports.items()
    }
    found = {name: place for name in ports if (place := next((places[n] for n in names[name] if n in places), -1)) >= 0}
    free, left = sorted(set(own.values()) - set(found.values())), [name for name in ports if name not in found]
    if len(left) > 1 or len(left) > len(free):
        raise UsageError(f"--verify_file has {', '.join(own)} where the model has {', '.join(ports)}.")
    return found | dict(zip(left, free))


def runner(file: Path, program: Program, interfaces: dict[str, tuple[str, Interface]]) -> Runner:
    is_quantized = any(each.quantization or each.dtype == "float16" for op in program.ops() for each in op.tensors)
    return Runner("LiteRT", partial(_Loaded, file, interfaces), is_quantized)


class _Loaded:
    def __init__(self, file: Path, interfaces: dict[str, tuple[str, Interface]]) -> None:
        self._interpreter, self._program, self._interfaces = Interpreter(str(file)), flatbuffer.read(file), interfaces

    def __call__(self, feed: Feed) -> dict[str, Any]:
        key, interface = self._interfaces[feed.signature]
        graph, arrays = self._program.graphs[interface.graph], {}
        for name, place in interface.inputs.items():
            grid = graph.inputs[place].grid if feed.arrays[name].dtype.kind == "f" else None
            arrays[place] = grid.encode(feed.arrays[name]) if grid else feed.arrays[name]
        results = self._by_signature(key, arrays) if self._program.interfaces else self._by_place(arrays)
        grids = {name: graph.outputs[place].grid for name, place in interface.outputs.items()}
        return {
            n: grid.decode(results[at]) if (grid := grids[n]) else results[at] for n, at in interface.outputs.items()
        }

    def _by_signature(self, key: str, arrays: dict[int, np.ndarray]) -> dict[int, Any]:
        own = next(each for each in self._program.interfaces if each.key == key)
        answer = self._interpreter.get_signature_runner(key)(**{name: arrays[at] for name, at in own.inputs.items()})
        return {place: answer[name] for name, place in own.outputs.items()}

    def _by_place(self, arrays: dict[int, np.ndarray]) -> dict[int, Any]:
        interpreter, indices = self._interpreter, [each["index"] for each in self._interpreter.get_input_details()]
        for place, array in arrays.items():
            interpreter.resize_tensor_input(indices[place], array.shape)
        interpreter.allocate_tensors()
        for place, array in arrays.items():
            interpreter.set_tensor(indices[place], array)
        interpreter.invoke()
        return dict(enumerate(interpreter.get_tensor(each["index"]) for each in interpreter.get_output_details()))
