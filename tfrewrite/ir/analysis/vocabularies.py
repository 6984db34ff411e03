"""Reads a text file as InitializeTableFromTextFile does."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import tensorflow as tf

from tfrewrite.ir.graph import Node

_LINE_NUMBER = -1
_WHOLE_LINE = -2


def read(file: Path, initializer: Node, table: Node) -> tuple[np.ndarray, np.ndarray]:
    """The keys and the values. Raises ValueError for a file that TensorFlow refuses."""
    lines = [line.removesuffix(b"\r") for line in file.read_bytes().split(b"\n")]
    if not lines[-1]:
        lines.pop()
    if (count := initializer.attr("vocab_size")) >= 0:
        if len(lines) < count:
            raise ValueError(f"it has {len(lines)} lines, and the model expects {count}")
        del lines[count:]
    if b"" in lines:
        raise ValueError(f"line {lines.index(b'') + 1} is empty")
    keys, values = (
        _column(lines, initializer, initializer.attr(f"{side}_index"), table.attr(f"{side}_dtype"))
        for side in ("key", "value")
    )
    return keys, values


def _column(lines: list[bytes], initializer: Node, index: int, dtype: tf.DType) -> np.ndarray:
    offset = int(initializer.attr("offset", 0))
    if index == _LINE_NUMBER:
        return np.arange(len(lines), dtype=np.int64) + offset
    if index != _WHOLE_LINE:
        rows = [line.split(initializer.raw_attr("delimiter").s) for line in lines]  # type: ignore[union-attr]
        if short := [number for number, row in enumerate(rows, 1) if len(row) <= index]:
            raise ValueError(f"line {short[0]} has no column {index}")
        lines = [row[index] for row in rows]
    parse = bytes if dtype == tf.string else int if dtype.is_integer else float
    column = np.array(list(map(parse, lines)), dtype.as_numpy_dtype)
    return column + np.int32(offset) if dtype == tf.int32 else column  # TensorFlow shifts no other type of column
