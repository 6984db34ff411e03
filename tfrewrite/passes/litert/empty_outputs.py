"""LiteRT's Python binding cannot read an empty output that a Slice of run-time size filled in an earlier call.

Such a result keeps its memory, which the binding takes for a fault. That of a Squeeze is planned anew for each size.
"""

from __future__ import annotations

import tensorflow as tf

from tfrewrite.ir import calls
from tfrewrite.ir.builder import Builder
from tfrewrite.ir.graph import Value
from tfrewrite.ir.module import Module
from tfrewrite.passes.context import Context


def copy_stacked_outputs(module: Module, context: Context) -> bool:
    """A stacked list is such a Slice, and is empty for an empty batch."""
    if not module.has_lowered_lists:
        return False
    ports = [port for signature in module.signatures.values() for port in signature.outputs.values()]
    values = dict.fromkeys(_made_by(module.tensor(port.tensor)) for port in ports)
    stacked = [each for each in values if each.node.op == "Slice" and each.shape and each.shape[0] is None]
    stacked = [each for each in stacked if each.dtype != tf.string]
    for value in stacked:
        node = value.node
        b = Builder.replacing(module, node)
        node.replace_with([b.op("Squeeze", b.expand(b.op("Slice", *node.inputs)), squeeze_dims=[0])])
    return bool(stacked)


def _made_by(value: Value) -> Value:
    while calls.is_call((value := value.source()).node):
        value = value.node.bodies[0].results[value.index]
    return value
