"""Asks the stock converter what it cannot make a builtin of. Runs in a child process."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema

from tfrewrite.runtimes import messages
from tfrewrite.runtimes.complaints import Finding, Kind, Outcome
from tfrewrite.runtimes.model_files import Handover
from tfrewrite.support.tf_private import lite, registries


def convert(model: Handover, allows_flex: bool, quantize: str | None) -> Iterator[Outcome]:
    """Each outcome replaces the one before, which is what is known if the converter then crashes.

    The verdict is that of a conversion with the target's own settings. That one stops at the first list op, so another
    follows with everything allowed, whose flatbuffer shows every op that is no builtin.
    """
    registries.register_ops(model.custom_ops)
    try:
        converter = _converter(model)
    except Exception as error:  # loading raises every kind
        yield _from_error(error)
        return
    if quantize:
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.target_spec.supported_types = [tf.float16] if quantize == "float16" else []
    strict = _attempt(converter, flex=allows_flex)
    if isinstance(strict, bytes):
        yield Outcome(flatbuffer=strict)
        return
    told = messages.findings_in(str(strict))
    yield _from_error(strict)
    loose = _attempt(converter, flex=True, custom=True)
    if isinstance(loose, bytes):
        found = [each for each in _custom_operators(loose) if not (allows_flex and each.kind is Kind.FLEX)]
        if found:  # the messages know each node's name, where a tensor may have been named after an output
            yield Outcome(told if messages.is_full_list(str(strict)) else found, flatbuffer=loose)
    elif not messages.is_full_list(str(strict)):
        lite.keep_lists(converter)
        with_lists = _attempt(converter, flex=allows_flex)
        is_full = isinstance(with_lists, Exception) and messages.is_full_list(str(with_lists))
        yield _from_error(with_lists if is_full else loose)


def _from_error(error: Any) -> Outcome:
    stopped = None if messages.is_full_list(str(error)) else f"the converter stopped: {messages.cause_of(error)}"
    return Outcome(messages.findings_in(str(error)), stopped)


def _attempt(converter: Any, flex: bool, custom: bool = False) -> bytes | Exception:
    ops = tf.lite.OpsSet
    converter.target_spec.supported_ops = [ops.TFLITE_BUILTINS, *([ops.SELECT_TF_OPS] if flex else [])]
    converter.allow_custom_ops = custom
    try:
        return bytes(converter.convert())
    except Exception as error:  # the converter raises every kind
        return error


def _converter(model: Handover) -> Any:
    if model.tags is not None:
        converter = tf.lite.TFLiteConverter.from_saved_model(model.path, list(model.signatures), set(model.tags))
        lite.keep_signatures(converter, list(model.signatures))
        return converter
    (signature,) = model.signatures.values()
    wrapped = tf.compat.v1.wrap_function(lambda: tf.import_graph_def(model.read_graph_def(), name=""), [])
    inputs, outputs = (
        [wrapped.graph.get_tensor_by_name(port.tensor) for port in side.values()]
        for side in (signature.inputs, signature.outputs)
    )
    return tf.lite.TFLiteConverter.from_concrete_functions([wrapped.prune(inputs, outputs)])


def _custom_operators(flatbuffer: bytes) -> Iterator[Finding]:
    model = schema.Model.GetRootAs(flatbuffer)
    for subgraph in map(model.Subgraphs, range(model.SubgraphsLength())):
        for operator in map(subgraph.Operators, range(subgraph.OperatorsLength())):
            if code := (model.OperatorCodes(operator.OpcodeIndex()).CustomCode() or b"").decode():
                name = subgraph.Tensors(operator.Outputs(0)).Name() if operator.OutputsLength() else b""
                finding = Finding(code, Kind.CUSTOM, tuple((name or b"").decode(errors="replace").split(";")))
                yield replace(finding, op=code[4:], kind=Kind.FLEX) if code.startswith("Flex") else finding
