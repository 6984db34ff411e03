"""Asks XLA and the StableHLO legalization what they cannot take. Runs in a child process."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfrewrite.ir import traits
from tfrewrite.runtimes import messages
from tfrewrite.runtimes.model_files import ModelFiles
from tfrewrite.runtimes.reply import Reply
from tfrewrite.support.diagnostics import Cause, Complaint
from tfrewrite.support.tf_private import registries

Shapes = dict[str, tuple[int, ...]]
_LEGALIZATION = "tf-lower-to-mlprogram-and-hlo"


def compile_with_xla(model: ModelFiles, likely_shapes: dict[str, list[Shapes]]) -> Reply:
    """XLA needs static shapes. One set of them that compiles is enough."""
    registries.register_ops(model.custom_ops)
    try:
        loaded = tf.saved_model.load(model.path, list(model.tags or ()))
    except Exception as error:  # loading raises every kind
        return Reply(stopped=f"TensorFlow cannot load the model: {messages.cause_of(error)}")
    complaints, stopped = [], None
    for key, signature in model.signatures.items():
        errors = []
        for shapes in likely_shapes[key]:
            specs = {name: tf.TensorSpec(shapes[name], port.dtype) for name, port in signature.inputs.items()}
            try:
                _compile(loaded.signatures[key], specs)
                break
            except Exception as error:  # and so does compiling
                errors.append(error)
                if _xla_complaint(str(error)):
                    errors.reverse()
                    break
        else:
            errors = errors or [ValueError("its inputs are too large, or of a type that XLA does not take")]
            stopped = f"XLA stopped with all sizes that were tried: {messages.cause_of(errors[0])}"
        if errors and (complaint := _xla_complaint(str(errors[0]))):
            complaints.append(complaint)
    return Reply(tuple(complaints), stopped)


def _compile(function: Callable[..., Any], specs: dict[str, Any]) -> None:
    compiled = tf.function(lambda *args: function(**dict(zip(specs, args))), jit_compile=True, autograph=False)
    compiled.experimental_get_compiler_ir(*specs.values())(stage="hlo")


def _xla_complaint(text: str) -> Complaint | None:
    names = tuple(re.findall(r"\{\{node (.*?)\}\}", text)[:1])
    if found := re.search(r"to node `(.*?)` with op (\w+) must be a compile-time constant", text):
        detail = "XLA needs one of its operands when it compiles, and that is known only at run time"
        return Complaint(found.group(2), Cause.XLA, names or (found.group(1),), detail)
    if found := re.search(r"No registered '(\w+)' OpKernel for|unsupported operations .*? on XLA_\w+: (\w+)", text):
        return Complaint(found.group(1) or found.group(2), Cause.XLA, names, "XLA has no kernel for it")
    if found := re.search(r"XLA compilation requires a fixed tensor list size|Invalid TensorList shape", text):
        return Complaint(
            "", Cause.XLA, names, "XLA needs a list's greatest length and its element shape when it compiles"
        )
    return None


def xla_kernels() -> dict[str, list[dict[str, set[int]]]]:
    return registries.xla_kernels()


def legalize_to_stablehlo(model: ModelFiles) -> Reply:
    registries.register_ops(model.custom_ops)
    mlir = tf.mlir.experimental
    try:
        text = mlir.convert_saved_model_v1(
            model.path,
            exported_names=",".join(model.signatures),
            tags=",".join(model.tags or ()),
            lift_variables=True,
            include_variables_in_initializers=False,
            show_debug_info=True,
        )
        text = mlir.run_pass_pipeline(text, _LEGALIZATION, show_debug_info=True)
    except Exception as error:  # MLIR's faults come as several kinds
        named = tuple(each for each in messages.complaints_in(str(error)) if not traits.is_dialect_op(each.op))
        return Reply(named, f"the legalization stopped: {messages.cause_of(error)}")
    places = dict(re.findall(r"^(#loc\d*) = (.*)", text, re.MULTILINE))
    remaining = re.findall(r'^\s*(?:%\S+ = )?"tf\.(\w+)"\(.*?(#loc\d*)?\)?$', text, re.MULTILINE)
    return Reply(
        tuple(
            Complaint(op, Cause.NOT_LEGALIZED, messages.names_in(_spell(place, places)))
            for op, place in remaining
            if op != "Yield"
        )
    )


def _spell(text: str, places: dict[str, str]) -> str:
    """Locations refer to each other by number."""
    return re.sub(r"#loc\d*", lambda alias: _spell(places.get(alias.group(), ""), places), text)
