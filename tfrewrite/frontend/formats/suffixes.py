"""What an output's name asks for. Nothing here imports TensorFlow."""

from __future__ import annotations

from pathlib import Path


def is_graph_def_path(path: Path) -> bool:
    return path.suffix.lower() in (".pb", ".pbtxt")


def is_tflite_path(path: Path) -> bool:
    return path.suffix.lower() == ".tflite"
