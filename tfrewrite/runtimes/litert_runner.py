"""Runs a flatbuffer in LiteRT."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from tfrewrite.ir.feed import Feed
from tfrewrite.runtimes.runner import Runner


def runner(flatbuffer: Path) -> Runner:
    return Runner("LiteRT", partial(_Loaded, flatbuffer))


class _Loaded:
    def __init__(self, flatbuffer: Path) -> None:
        self._interpreter = Interpreter(str(flatbuffer))

    def __call__(self, feed: Feed) -> dict[str, Any]:
        is_alias = feed.signature == "serve" and "serve" not in self._interpreter.get_signature_list()
        key = "serving_default" if is_alias else feed.signature
        if key not in self._interpreter.get_signature_list():  # the converter leaves out one that has no outputs
            return {}
        runner = self._interpreter.get_signature_runner(key)
        arrays = {name: _for_litert(feed.arrays[name]) for name in runner.get_input_details()}
        return dict(runner(**arrays))


def _for_litert(array: np.ndarray) -> np.ndarray:
    return array.astype(bytes) if array.dtype == object and not array.size else array
