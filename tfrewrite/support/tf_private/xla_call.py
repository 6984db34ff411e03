"""StableHLO modules through the tensorflow wheel alone: reading, writing, and XLA's own loader."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import tensorflow as tf
from tensorflow.compiler.mlir.stablehlo import stablehlo
from tensorflow.compiler.tf2xla.ops import gen_xla_ops
from tensorflow.compiler.tf2xla.python import xla
from tensorflow.python import pywrap_mlir


def newest_op_version() -> int:
    return int(xla.call_module_maximum_supported_version())


def newest_vhlo_version() -> str:
    return str(stablehlo.get_current_version())


def module_text(artifact: bytes) -> str:
    """The module in StableHLO's text form, without locations. Raises ValueError if it does not parse."""
    try:
        return str(
            pywrap_mlir.ExperimentalRunPassPipeline(stablehlo.deserialize_portable_artifact_str(artifact), b"", False)
        )
    except tf.errors.OpError as error:
        raise ValueError(error.message) from error


def vhlo_text(artifact: bytes, with_locations: bool) -> str:
    """The module in the newest VHLO, with its calls inlined and its dead code gone. Raises ValueError."""
    try:
        module = stablehlo.deserialize_portable_artifact_str(artifact)
        text = pywrap_mlir.ExperimentalRunPassPipeline(module, b"inline,cse,symbol-dce", with_locations)
        return str(pywrap_mlir.ExperimentalRunPassPipeline(serialize(text, newest_vhlo_version()), b"", with_locations))
    except tf.errors.OpError as error:
        raise ValueError(error.message) from error


def dynamic_update_slice(x: Any, update: Any, starts: Sequence[Any]) -> Any:
    return gen_xla_ops.xla_dynamic_update_slice(x, update, tf.stack(starts))


def serialize(text: str, vhlo_version: str) -> bytes:
    """Raises ValueError if that version cannot express the module."""
    return bytes(stablehlo.serialize_portable_artifact_str(text, vhlo_version))


def static_module_text(operands: Sequence[tf.TensorSpec], **attrs: Any) -> str:
    """What XLA makes of an XlaCallModule on the CPU: static shapes, and no platform index or token in `main`.

    Nothing is compiled or run. Raises ValueError if XLA refuses the module or the shapes.
    """
    function = tf.function(
        lambda *args: gen_xla_ops.xla_call_module(list(args), **attrs),
        input_signature=operands,
        autograph=False,
        jit_compile=True,
    )
    try:
        with tf.init_scope(), tf.device("/CPU:0"):
            return str(function.experimental_get_compiler_ir(*operands)(stage="stablehlo"))
    except tf.errors.OpError as error:
        raise ValueError(error.message) from error
