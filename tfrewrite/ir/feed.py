"""One set of inputs for one signature."""

from __future__ import annotations

import mmap
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from tfrewrite.support.shapes import format_shape

_MIN_STORED_BYTES = 2**22


@dataclass(frozen=True, eq=False)
class Feed:
    signature: str
    arrays: dict[str, np.ndarray]
    source: str = "generated"
    is_marginal: bool = False
    """Whether it is empty, or too short for the model's windows."""
    is_extreme: bool = False
    """Whether its values were generated far from 1, as pixels and timestamps are. The model may not be for them."""

    @property
    def is_generated(self) -> bool:
        return self.source == Feed.source

    def stored_in(self, folder: Path) -> Feed:
        """With large arrays mapped from files, which all processes then share."""
        return replace(self, arrays={name: _stored(array, folder) for name, array in self.arrays.items()})

    def __getstate__(self) -> dict[str, Any]:
        arrays = {name: each.filename if _is_whole_file(each) else each for name, each in self.arrays.items()}  # type: ignore[attr-defined]
        return {**vars(self), "arrays": arrays}

    def __setstate__(self, state: dict[str, Any]) -> None:
        arrays = {
            name: np.load(each, "c") if isinstance(each, Path) else each for name, each in state["arrays"].items()
        }
        vars(self).update(state, arrays=arrays)

    def __str__(self) -> str:
        shapes = ", ".join(f"{name} {format_shape(array.shape)}" for name, array in self.arrays.items())
        return f"{shapes or 'no input'} ({self.source})"


def _stored(array: np.ndarray, folder: Path) -> np.ndarray:
    if array.nbytes < _MIN_STORED_BYTES or array.dtype.kind not in "biufc":
        return array
    np.save(file := Path(tempfile.mkdtemp(dir=folder), "input.npy"), array)
    return np.load(file, "c")


def _is_whole_file(array: np.ndarray) -> bool:
    return isinstance(array, np.memmap) and isinstance(array.base, mmap.mmap) and isinstance(array.filename, Path)


Call = Callable[[Feed], dict[str, Any]]
"""A loaded model."""
