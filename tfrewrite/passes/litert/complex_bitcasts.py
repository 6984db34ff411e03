"""The converter rejects some of the joins that the rules for complex values make."""

from __future__ import annotations

import tensorflow as tf

from tfrewrite.ir.facts import is_static
from tfrewrite.ir.graph import Node, Value
from tfrewrite.passes.repairs.repair_builder import RepairBuilder
from tfrewrite.passes.rule import RuleSet, Stage

RULES = RuleSet()


@RULES.add(
    "Bitcast",
    action="hid its static shape",
    when="Complex, with a static shape",
    types=(tf.complex64,),
    stage=Stage.LAST,
)
def bitcast(b: RepairBuilder, node: Node, x: Value) -> Value | None:
    """The converter takes a Bitcast to or from complex64 only if the shape is dynamic."""
    result = node.outputs[0]
    if not is_static(x.shape) or x.dtype not in (tf.float32, tf.int64, tf.complex64):
        return None
    is_negative = (b.op("Real", x) if x.dtype == tf.complex64 else x) < 0
    hidden_zero = b.minimum(b.cast(b.any(is_negative), tf.int32), 0)
    shape = [b.product(b.dims(result)), 2] if x.dtype == tf.float32 else [b.product(b.dims(x)), 1]
    return b.reshape(b.op("Bitcast", b.reshape(x, shape + hidden_zero), type=result.dtype), b.dims(result))
