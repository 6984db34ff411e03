"""Integers with the ranges that flags and FakeQuant nodes state. Only the TF1 converter takes those."""

from __future__ import annotations

from pathlib import Path

import tensorflow as tf

from tfrewrite.ir.module import Signature
from tfrewrite.lite import flatbuffer
from tfrewrite.lite.program import Interface
from tfrewrite.runtimes import messages
from tfrewrite.runtimes.converter import Settings
from tfrewrite.runtimes.reply import Reply
from tfrewrite.support.config.quantization import Mode, StatedRanges


def convert(
    graph_def: Path,
    key: str,
    signature: Signature,
    ranges: StatedRanges,
    weights: Mode | None,
    settings: Settings,
    output: Path,
) -> Reply:
    """Runs in a child process."""
    sides = (signature.inputs, signature.outputs)
    inputs, outputs = ([port.tensor.removesuffix(":0") for port in side.values()] for side in sides)
    # With a custom op, TensorFlow cannot import the graph to read them.
    shapes = {name: list(port.shape) for name, port in zip(inputs, signature.inputs.values()) if port.shape is not None}
    try:
        converter = tf.compat.v1.lite.TFLiteConverter.from_frozen_graph(str(graph_def), inputs, outputs, shapes or None)
        converter.allow_custom_ops = settings.custom_ops
        converter.target_spec.supported_ops |= {tf.lite.OpsSet.SELECT_TF_OPS} if settings.select_ops else set()
        converter.inference_type = tf.as_dtype(ranges.inference_type)
        converter.inference_input_type = tf.as_dtype(ranges.input_type)
        converter.quantized_input_stats = dict(zip(inputs, ranges.input_stats))
        converter.default_ranges_stats = ranges.default_range
        converter.optimizations = [tf.lite.Optimize.DEFAULT] if weights else []
        converter.target_spec.supported_types = [tf.float16] if weights is Mode.FLOAT16 else []
        program = flatbuffer.parse(converter.convert())
    except Exception as error:  # the converter raises every kind
        return Reply(stopped=f"the converter cannot quantize the model: {messages.cause_of(error)}")
    program.interfaces = [Interface(key, 0, *({name: place for place, name in enumerate(side)} for side in sides))]
    return Reply(flatbuffer=flatbuffer.write(program, output))
