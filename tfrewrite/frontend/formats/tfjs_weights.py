"""The weights of a TensorFlow.js layers model: arrays in a row in .bin files, as a manifest lists them."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tfrewrite.support.diagnostics import ModelError


def files_of(path: Path, manifest: list[Any]) -> tuple[Path, ...]:
    names = [Path(name) for group in manifest for name in group["paths"]]
    for name in names:
        if name.is_absolute() or ".." in name.parts or not (path.parent / name).is_file():
            raise ModelError(f"'{path}' needs its weights '{name}' in its own folder. Copy the whole folder.")
    return tuple(path.parent / name for name in names)


def assign(model: Any, path: Path, manifest: list[Any]) -> None:
    """Every weight must be found by its name, since the manifest's order is not the model's."""
    stored = dict(_arrays(path, manifest))
    for layer in _leaves(model):
        for weight in layer.weights:
            own = getattr(weight, "path", weight.name)
            found = [name for name in stored if _within(layer.name, name) == (_within(layer.name, own) or [own])]
            if len(found := [own.removesuffix(":0")] if own.removesuffix(":0") in stored else found) != 1:
                raise ModelError(f"'{path}' lists {len(found) or 'no'} weights for '{own}' of layer '{layer.name}'.")
            weight.assign(stored[found[0]])


def _leaves(layer: Any) -> list[Any]:
    return [leaf for each in layer.layers for leaf in _leaves(each)] if hasattr(layer, "layers") else [layer]


def _within(layer: str, name: str) -> list[str] | None:
    """A weight's path below its layer, without the parts that each release names in its own way."""
    parts = name.removesuffix(":0").split("/")
    if layer not in parts:
        return None
    below = (each for each in parts[parts.index(layer) + 1 :] if not re.search(r"_cell(_\d+)?$", each))
    return [re.sub(r"^(forward|backward)_.*", r"\1", each) for each in below]


def _arrays(path: Path, manifest: list[Any]) -> Iterator[tuple[str, np.ndarray]]:
    for group in manifest:
        data, start = b"".join(each.read_bytes() for each in files_of(path, [group])), 0
        for entry in group["weights"]:
            packing = entry.get("quantization", {})
            dtype, count = np.dtype(packing.get("dtype", entry["dtype"])), math.prod(entry["shape"])
            if start + count * dtype.itemsize > len(data):
                raise ModelError(f"The weights of '{path}' are truncated: '{group['paths'][-1]}' ends too soon.")
            array = np.frombuffer(data, dtype, count, start).reshape(entry["shape"])
            array = array * packing["scale"] + packing["min"] if "scale" in packing else array
            yield entry["name"], (array.round() if "int" in entry["dtype"] else array).astype(entry["dtype"])
            start += count * dtype.itemsize
