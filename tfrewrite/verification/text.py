"""Text for a verification: the original gets strings, and a result of --text_as_bytes gets their bytes."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from tfrewrite.ir.analysis import tables
from tfrewrite.ir.analysis.variables import Checkpoint
from tfrewrite.ir.feed import Call, Feed
from tfrewrite.ir.model import Model
from tfrewrite.ir.module import Module, Port, Signature
from tfrewrite.runtimes.runner import Runner

_WORDS_OF_A_TABLE = 48
_UNKNOWN = tuple(each.encode() for each in ("zyxqv", "42", "naïve", "ÉCOLE", "ΟΔΟΣ", "日本語", "🙂", "it's", "x" * 70))
_PUNCTUATION = (b",", b".", b"!?", b"-", "…".encode())
_SPACES = (b" ", b" ", b" ", b" ", b"   ", b"\t", b"\n")


def vocabulary(model: Model, module: Module, seconds: float) -> tuple[bytes, ...]:
    """Some keys of each table in which the model looks strings up, from all over it."""
    known = tables.Tables(model, Checkpoint(model.saved_model) if model.saved_model else None, seconds)
    words: list[bytes] = []
    for node in module.walk():
        if node.op in tables.FINDS and node.inputs[1].dtype == tf.string:
            with contextlib.suppress(tables.UnknownTable):
                keys = known.read(node.inputs[0]).keys
                words += keys[:: len(keys) // _WORDS_OF_A_TABLE + 1].tolist()
    return tuple(word for word in dict.fromkeys(words) if b"\0" not in word)


def sentence(rng: np.random.Generator, words: Sequence[bytes]) -> bytes:
    """Often one word as it is, since many a model takes its input for one."""

    def one_of(choices: Sequence[bytes]) -> bytes:
        return choices[int(rng.integers(len(choices)))]

    def word() -> bytes:
        plain = one_of(words if rng.random() < 0.75 else _UNKNOWN)
        return one_of([plain, plain, plain, plain.upper(), plain.capitalize(), plain + one_of(_PUNCTUATION)])

    kind = rng.random()
    if kind < 0.4:
        return one_of(words) if kind > 0.08 else b""
    text = b"".join(one_of(_SPACES) + word() for _ in range(rng.integers(1, 14))) + b" "
    return text if kind < 0.55 else text.strip()


def as_padded(strings: np.ndarray) -> np.ndarray:
    return np.array(strings, bytes)[..., None].view(np.uint8)


def as_strings(padded: np.ndarray) -> np.ndarray:
    rows = padded.reshape(math.prod(padded.shape[:-1]), padded.shape[-1])
    return np.array([row.tobytes().partition(b"\0")[0] for row in rows], object).reshape(padded.shape[:-1])


def with_strings(result: Mapping[str, Signature], original: Mapping[str, Signature]) -> dict[str, Signature]:
    """The result's signatures, with strings where it has the bytes of the original's."""

    def ports(new: dict[str, Port], old: dict[str, Port]) -> dict[str, Port]:
        changed = (name for name in _text_names(old) if name in new and new[name].dtype == tf.uint8)
        return new | {name: _without_last_axis(new[name]) for name in changed}

    return {
        key: replace(new, inputs=ports(new.inputs, old.inputs), outputs=ports(new.outputs, old.outputs))
        for key, new in result.items()
        for old in [original.get(key, new)]
    }


def taking_strings(runner: Runner, original: Mapping[str, Signature]) -> Runner:
    outputs = {key: _text_names(signature.outputs) for key, signature in original.items()}
    return replace(runner, load=partial(_load, runner.load, outputs))


def _text_names(ports: Mapping[str, Port]) -> list[str]:
    return [name for name, port in ports.items() if port.dtype == tf.string]


def _load(load: Callable[[], Call], text_outputs: Mapping[str, list[str]]) -> Call:
    call = load()

    def run(feed: Feed) -> dict[str, Any]:
        arrays = {name: as_padded(array) if array.dtype == object else array for name, array in feed.arrays.items()}
        answer, texts = call(replace(feed, arrays=arrays)), text_outputs[feed.signature]
        return {name: as_strings(np.asarray(value)) if name in texts else value for name, value in answer.items()}

    return run


def _without_last_axis(port: Port) -> Port:
    return Port(port.tensor, tf.string, port.shape and port.shape[:-1])
