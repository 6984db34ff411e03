"""The one interface through which a model is run, whatever the runtime."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from tfrewrite.ir.feed import Call, Feed
from tfrewrite.runtimes import messages
from tfrewrite.support.isolation import jobs

_MAX_CRASHES = 6


@dataclass(frozen=True)
class Rejection:
    cause: str
    is_at_loading: bool = False
    node: str | None = None


Answer = dict[str, np.ndarray] | Rejection


@dataclass(frozen=True)
class Runner:
    """One form of a model in one runtime."""

    runtime: str
    load: Callable[[], Call]
    """Is sent to a child process and called there, so it is a partial of a module-level function or class."""
    quantize: bool = False
    """Whether it runs a quantized file, which is measured and not compared."""
    is_tensorflow: bool = False
    is_second: bool = False
    """Whether another runner has the same file. It then gets a few inputs, and may fail, but not answer wrongly."""


def answers_of(runner: Runner, sessions: list[list[Feed]], seconds: float) -> list[list[Answer]]:
    """Each session's feeds go to one loaded copy, as in an app, so that state carries over.

    A crash is that feed's answer, and a new process goes on behind it. Raises ChildFailed if the time runs out.
    """
    pending = [(number, feed) for number, feeds in enumerate(sessions) for feed in feeds]
    answers: list[Answer] = []
    for crashes in itertools.count():
        if len(answers) == len(pending):
            break
        try:
            answers += jobs.collect(_run_all, runner, pending[len(answers) :], seconds=seconds)
        except jobs.ChildFailed as failure:
            if not failure.is_crash:
                raise
            answers += failure.values
            answers += [Rejection(f"it {failure}")] * (1 if crashes < _MAX_CRASHES else len(pending) - len(answers))
            del answers[len(pending) :]
    found = iter(answers)
    return [[next(found) for _ in feeds] for feeds in sessions]


def _run_all(runner: Runner, pending: list[tuple[int, Feed]]) -> Iterator[Answer]:
    for _, session in itertools.groupby(pending, key=lambda entry: entry[0]):
        run = None
        for _, feed in session:
            run = run or start(runner)
            yield (answer := run(feed))
            if isinstance(answer, Rejection) and not answer.is_at_loading and not runner.is_tensorflow:
                run = None  # an interpreter is not fit for use after a failure


def load_failure(runner: Runner, seconds: float) -> str | None:
    try:
        cause: str | None = jobs.call(_load_failure, runner, seconds=seconds)
    except jobs.ChildFailed as failure:
        return f"it {failure}"
    return cause


def _load_failure(runner: Runner) -> str | None:
    try:
        runner.load()
    except Exception as error:  # a runtime raises every kind
        return _cause(error)
    return None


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
            named = re.search(r"\{\{node (.*?)\}\}", str(error))
            return Rejection(_cause(error), node=named and named.group(1))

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
