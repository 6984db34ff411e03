"""Runs a model in TensorFlow or LiteRT. All of this runs in child processes."""

from __future__ import annotations

import hashlib
import itertools
import pickle
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

from tfrewrite.runtimes import messages
from tfrewrite.runtimes.model_files import Handover
from tfrewrite.support.tf_private import lite, registries
from tfrewrite.verifying.feeds import FLOAT_STYLES, ROUNDS, Feed, Generator, Recipe

_FIRST_ATTEMPTS, _LATER_ATTEMPTS = 200, 40


@dataclass(frozen=True)
class Rejection:
    cause: str
    is_at_loading: bool = False


Answer = dict[str, np.ndarray] | Rejection
_Run = Callable[[Feed], dict[str, Any]]


def run_in_tensorflow(model: Handover, feeds: list[Feed]) -> Iterator[Answer]:
    """All feeds on one loaded copy, so that state carries over."""
    run = _guarded(lambda: _load(model))
    yield from map(run, feeds)


def run_in_litert(flatbuffer: bytes, feeds: list[Feed]) -> Iterator[Answer]:
    """All feeds on one interpreter, as an app has."""
    run = _guarded(lambda: _LiteRunner(flatbuffer))
    yield from map(run, feeds)


def find_feeds(model: Handover, generators: list[Generator]) -> Iterator[tuple[Feed, Answer] | Rejection]:
    """For each signature and round, a feed that the model accepts with its answer, or else its first objection."""
    run = _guarded(lambda: _load(model))
    for generator in generators:
        good: list[Recipe] = []
        for round_ in range(len(ROUNDS)):
            attempts = _LATER_ATTEMPTS if good or round_ > 1 else _FIRST_ATTEMPTS
            found = _search(run, generator, round_, good, attempts)
            yield found
            if isinstance(found, Rejection) and found.is_at_loading:
                return


def _search(
    run: Callable[[Feed], Answer], generator: Generator, round_: int, good: list[Recipe], attempts: int
) -> tuple[Feed, Answer] | Rejection:
    rejections, seen = [], set()
    recipes = generator.recipes(round_)
    for recipe in itertools.islice(itertools.chain([next(recipes)], list(good), recipes), attempts):
        feed = generator.make(round_, recipe)
        if feed is None or (digest := hashlib.sha256(pickle.dumps(feed.arrays)).digest()) in seen:
            continue
        seen.add(digest)
        if isinstance(answer := run(feed), Rejection):
            if answer.is_at_loading:
                return answer
            rejections.append(answer)
            continue
        good += [recipe] * (recipe not in good)
        # NaN hides differences, and empty outputs have none, so values that avoid them are better.
        for style in FLOAT_STYLES[1:] if not _is_telling(answer) else ():
            other = generator.make(round_, replace(recipe, floats=style))
            if other and _is_telling(better := run(other)):
                return other, better
        return feed, answer
    return next(iter(rejections), Rejection("the inputs would be too large"))


def _is_telling(answer: Answer) -> bool:
    if isinstance(answer, Rejection):
        return False
    return all(array.size and (array.dtype.kind not in "fc" or np.isfinite(array).all()) for array in answer.values())


def _guarded(load: Callable[[], _Run]) -> Callable[[Feed], Answer]:
    try:
        run = load()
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


def _load(model: Handover) -> _Run:
    """Without Grappler, which drops the checks by which a model rejects an input."""
    registries.register_ops(model.custom_ops)
    if model.has_objects:
        tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})
        loaded = tf.saved_model.load(model.path, list(model.tags or ()))
        return lambda feed: loaded.signatures[feed.signature](**{n: tf.constant(a) for n, a in feed.arrays.items()})
    config = tf.compat.v1.ConfigProto(graph_options={"rewrite_options": {"disable_meta_optimizer": True}})
    session = tf.compat.v1.Session(graph=tf.Graph(), config=config)
    with session.graph.as_default():
        if model.tags is None:
            tf.import_graph_def(model.read_graph_def(), name="")
        else:
            tf.compat.v1.saved_model.load(session, list(model.tags), model.path)

    def run(feed: Feed) -> dict[str, Any]:
        signature = model.signatures[feed.signature]
        fetches = {name: port.tensor for name, port in signature.outputs.items()}
        fed = {signature.inputs[name].tensor: array for name, array in feed.arrays.items()}
        return dict(session.run([fetches, list(signature.controls)], fed)[0])

    return run


class _LiteRunner:
    def __init__(self, flatbuffer: bytes) -> None:
        self._interpreter = Interpreter(model_content=flatbuffer)

    def __call__(self, feed: Feed) -> dict[str, Any]:
        is_twin = feed.signature == "serve" and "serve" not in self._interpreter.get_signature_list()
        key = "serving_default" if is_twin else feed.signature
        runner = self._interpreter.get_signature_runner(key)
        arrays = {name: _for_litert(feed.arrays[name]) for name in runner.get_input_details()}
        try:
            return dict(runner(**arrays))
        except ValueError as error:  # the Python binding cannot read a tensor of no bytes
            if "Invalid tensor size" not in str(error):
                raise
        return {name: self._read(key, detail) for name, detail in runner.get_output_details().items()}

    def _read(self, key: str, detail: dict[str, Any]) -> Any:
        if 0 in detail["shape"]:
            return np.zeros(detail["shape"], detail["dtype"])
        return lite.read_output(self._interpreter, key, detail["index"])


def _for_litert(array: np.ndarray) -> np.ndarray:
    return array.astype(bytes) if array.dtype == object and not array.size else array
