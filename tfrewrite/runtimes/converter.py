"""Runs the stock converter, and asks it what it cannot make a builtin of. Runs in a child process."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import tensorflow as tf

from tfrewrite.lite import flatbuffer
from tfrewrite.runtimes import messages
from tfrewrite.runtimes.model_files import ModelFiles
from tfrewrite.runtimes.reply import Reply
from tfrewrite.support.diagnostics import Cause, Complaint
from tfrewrite.support.tf_private import lite, registries


@dataclass(frozen=True)
class Settings:
    select_ops: bool = False
    custom_ops: bool = False
    """Whether an op without a builtin is to be a custom op in the file, where it would be a Select TF op."""
    is_loaded_elsewhere: bool = False
    """Whether the verification shows that the model loads, so that the converter need not."""
    keeps_infinity: bool = False
    """Whether an infinite constant stays so. By default the converter makes the largest float of it."""


def convert(model: ModelFiles, settings: Settings, output: Path) -> Iterator[Reply]:
    """Each reply replaces the one before, which is what is known if the converter then crashes.

    A conversion with the target's own settings decides. That one stops at the first list op, so another follows with
    everything allowed, whose flatbuffer shows every op that is no builtin.
    """
    registries.register_ops(model.custom_ops)
    try:
        converter = _converter(model, settings)
    except Exception as error:  # loading raises every kind
        yield _from_error(error)
        return
    if (strict := _attempt(converter, output, flex=settings.select_ops)) is None:
        yield Reply(flatbuffer=output)
        return
    yield _from_error(strict)
    if (loose := _attempt(converter, output, flex=True, custom=True)) is None:
        found = [each for each in custom_operators(output) if not (settings.select_ops and each.cause is Cause.FLEX)]
        if found:  # the messages know each node's name, where a tensor may have been named after an output
            is_told = messages.is_full_list(str(strict))
            yield Reply(messages.complaints_in(str(strict)) if is_told else tuple(found), flatbuffer=output)
            if settings.custom_ops and (failure := _attempt(converter, output, settings.select_ops, custom=True)):
                yield _from_error(failure)
    elif not messages.is_full_list(str(strict)):
        lite.keep_lists(converter)
        with_lists = _attempt(converter, output, flex=settings.select_ops)
        yield _from_error(with_lists if messages.is_full_list(str(with_lists)) else loose)


def _from_error(error: Any) -> Reply:
    stopped = None if messages.is_full_list(str(error)) else f"the converter stopped: {messages.cause_of(error)}"
    return Reply(messages.complaints_in(str(error)), stopped)


def _attempt(converter: Any, output: Path, flex: bool, custom: bool = False) -> Exception | None:
    ops = tf.lite.OpsSet
    converter.target_spec.supported_ops = [ops.TFLITE_BUILTINS, *([ops.SELECT_TF_OPS] if flex else [])]
    converter.allow_custom_ops = custom
    try:
        converted = converter.convert()
    except Exception as error:  # the converter raises every kind
        return error
    output.write_bytes(converted)
    return None


def _converter(model: ModelFiles, settings: Settings) -> Any:
    source = model.path, list(model.signatures), set(model.tags or ())
    quick = settings.is_loaded_elsewhere and model.has_objects and lite.converter_without_loading(*source)
    converter = quick or tf.lite.TFLiteConverter.from_saved_model(*source)
    lite.keep_signatures(converter, list(model.signatures))
    converter.canonicalizing_inf_as_min_max_float = not settings.keeps_infinity
    lite.skip_repacking(converter)
    return converter


def custom_operators(path: Path) -> Iterator[Complaint]:
    for op in flatbuffer.read(path).ops():
        if code := (op.custom_code or b"").decode():
            cause = Cause.FLEX if code.startswith("Flex") else Cause.CUSTOM
            yield replace(op.complaint(cause), op=code.removeprefix("Flex"))
