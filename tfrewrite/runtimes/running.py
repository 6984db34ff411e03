"""The one interface through which a model is run, whatever the runtime."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from tfrewrite.runtimes import messages
from tfrewrite.support.shapes import format_shape


@dataclass(frozen=True, eq=False)
class Feed:
    signature: str
    arrays: dict[str, np.ndarray]
    source: str = "generated"

    def __str__(self) -> str:
        shapes = ", ".join(f"{name} {format_shape(array.shape)}" for name, array in self.arrays.items())
        return f"{shapes or 'no input'} ({self.source})"


@dataclass(frozen=True)
class Rejection:
    cause: str
    is_at_loading: bool = False


Answer = dict[str, np.ndarray] | Rejection
Call = Callable[[Feed], dict[str, Any]]


@dataclass(frozen=True)
class Runner:
    """One form of a model in one runtime."""

    runtime: str
    load: Callable[[], Call]
    """Is sent to a child process and called there, so it is a partial of a module-level function or class."""
    quantize: str | None = None


def run_all(runner: Runner, feeds: list[Feed]) -> Iterator[Answer]:
    """For a child process. All feeds go to one loaded copy, as in an app, so that state carries over."""
    yield from map(start(runner), feeds)


def start(runner: Runner) -> Callable[[Feed], Answer]:
    """Loads the model. What it raises, then or later, becomes a Rejection."""
    try:
        run = runner.load()
    except Exception as error:  # a runtime raises every kind
        rejection = Rejection(_cause(error), is_at_loading=True)
        return lambda feed: rejection

    def answer(feed: Feed) -> Answer:
        try:
            return {name: _as_array(value) for name, value in run(feed).items()}
        except Exception as error:
            return Rejection(_cause(error))

    return answer


def _as_array(value: Any) -> np.ndarray:
    value = value.numpy() if isinstance(value, tf.Tensor) else value
    array = np.array(value, object) if isinstance(value, bytes) else np.array(value)
    return array.astype(object) if array.dtype.kind == "S" else array


def _cause(error: Exception) -> str:
    text = str(getattr(error, "message", None) or error)
    if text.startswith("Graph execution error"):  # a stack trace stands before the cause
        causes = re.findall(r"^(.*\S.*)\n\s*\[\[", text, re.MULTILINE)
        text = causes[0] if causes else text
    return messages.cause_of(re.sub(r"\S+\.(cc|h):\d+ ", "", text) or error)
