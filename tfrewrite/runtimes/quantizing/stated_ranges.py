"""Integers with the ranges that flags and FakeQuant nodes state. Only the TF1 converter takes those."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import tensorflow as tf

from tfrewrite.ir.module import Signature
from tfrewrite.runtimes import flatbuffer, messages
from tfrewrite.runtimes.complaints import Reply
from tfrewrite.runtimes.editing.program import Interface, Program
from tfrewrite.support.config.options import Options


def convert(graph_def: Path, key: str, signature: Signature, options: Options, output: Path) -> Iterator[Reply]:
    """Runs in a child process."""
    sides = (signature.inputs, signature.outputs)
    inputs, outputs = ([port.tensor.removesuffix(":0") for port in side.values()] for side in sides)
    try:
        converter = tf.compat.v1.lite.TFLiteConverter.from_frozen_graph(str(graph_def), inputs, outputs)
        converter.inference_type = tf.as_dtype(options.inference_type)
        converter.inference_input_type = tf.as_dtype(options.inference_input_type)
        converter.quantized_input_stats = dict(zip(inputs, zip(options.mean_values, options.std_dev_values)))
        if options.default_ranges_min is not None:
            converter.default_ranges_stats = options.default_ranges_min, options.default_ranges_max
        if options.quantize:
            converter.optimizations = [tf.lite.Optimize.DEFAULT]
            converter.target_spec.supported_types = [tf.float16] if options.quantize == "float16" else []
        output.write_bytes(converter.convert())
    except Exception as error:  # the converter raises every kind
        yield Reply(stopped=f"the converter cannot quantize the model: {messages.cause_of(error)}")
        return
    program = Program.of(flatbuffer.read(output))
    places = ({name: place for place, name in enumerate(side)} for side in sides)
    program.interfaces = [Interface(key.encode(), 0, *places)]
    output.write_bytes(program.pack())
    yield Reply(flatbuffer=output)
