"""What an output's name asks for. Nothing here imports TensorFlow."""

from __future__ import annotations

from pathlib import Path


def is_graph_def_path(path: Path) -> bool:
    return path.suffix.lower() in (".pb", ".pbtxt")


def is_tflite_path(path: Path) -> bool:
    return path.suffix.lower() in (".tflite", ".lite")


def misleading_suffix(path: Path) -> str | None:
    """A warning, if a SavedModel is about to get the name of another format."""
    if path.suffix.lower() not in (".onnx", ".keras", ".h5", ".hdf5", ".mlmodel", ".pt", ".zip", ".gz", ".json"):
        return None
    return (
        f"'{path}' is written as a SavedModel folder, whatever its name says. For the converted model, name it .tflite."
    )
