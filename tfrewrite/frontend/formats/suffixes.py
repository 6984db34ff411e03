"""What an output's name asks for. Nothing here imports TensorFlow."""

from __future__ import annotations

import enum
from pathlib import Path


class Format(enum.Enum):
    GRAPH_DEF = enum.auto()
    SAVED_MODEL = enum.auto()
    TFLITE = enum.auto()


def format_of(path: Path) -> Format:
    if path.suffix.lower() in (".pb", ".pbtxt"):
        return Format.GRAPH_DEF
    return Format.TFLITE if path.suffix.lower() in (".tflite", ".lite") else Format.SAVED_MODEL


def misleading_suffix(path: Path) -> str | None:
    """A warning, if a SavedModel is about to get the name of another format."""
    if path.suffix.lower() not in (".onnx", ".keras", ".h5", ".hdf5", ".mlmodel", ".pt", ".zip", ".gz", ".json"):
        return None
    return (
        f"'{path}' is written as a SavedModel folder, whatever its name says. For the converted model, name it .tflite."
    )
