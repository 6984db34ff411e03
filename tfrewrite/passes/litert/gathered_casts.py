"""The converter swaps a Cast with a Gather or a broadcast."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from tfrewrite.ir.analysis.constants import as_converted
from tfrewrite.ir.graph import Node, Value
from tfrewrite.ir.module import Module
from tfrewrite.passes.context import Context
from tfrewrite.passes.repairs.repair_builder import RepairBuilder
from tfrewrite.passes.repairs.repairer import apply_rules
from tfrewrite.passes.rule import EDITED, RuleSet, Stage

RULES = RuleSet()

_UNGATHERED = (tf.float64, tf.float16, tf.bfloat16, tf.uint16, tf.uint32, tf.uint64, tf.complex64)


@RULES.add(
    "GatherV2",
    "Gather",
    action="kept the Cast before it in place",
    when="It reads a `Cast` from a type that the builtin lacks: the converter swaps the two.",
    stage=Stage.LAST,
)
def keep_cast_before_gather(b: RepairBuilder, node: Node, params: Value, *_: Value) -> Any:
    """The converter moves a Cast behind a Gather, even where Gather lacks the first type. It keeps max(x, x)."""
    cast = as_converted(params).node
    if cast.op != "Cast" or cast.inputs[0].dtype not in _UNGATHERED or b.folding.converter_folds(cast):
        return None
    if params.dtype not in (tf.float32, tf.int32, tf.int64):
        return None
    node.set_input(0, b.maximum(params, params))
    return EDITED


@RULES.add(
    "Cast",
    action="cast the table before its rows are gathered",
    when="It casts rows of a constant float64 table, such as positions that NumPy computed.",
    only_if=lambda node: node.inputs[0].dtype == tf.float64 and node.outputs[0].dtype == tf.float32,
)
def cast_gathered_table(b: RepairBuilder, node: Node, rows: Value) -> Value | None:
    gather = rows.source().node
    if gather.op != "GatherV2" or not b.folding.likely.includes(gather.inputs[0]):
        return None
    table, indices, axis = gather.inputs
    return b.op("GatherV2", b.cast(table, tf.float32), indices, axis, batch_dims=gather.attr("batch_dims"))


@RULES.add(
    "Cast",
    action="stayed behind its broadcast",
    when="It casts a broadcast to a type that `BroadcastTo` lacks: the converter swaps the two.",
    stage=Stage.LAST,
    only_if=lambda node: (
        node.outputs[0].dtype in _UNGATHERED and node.inputs[0].dtype in (tf.float32, tf.int32, tf.int64)
    ),
)
def keep_cast_behind_broadcast(b: RepairBuilder, node: Node, x: Value) -> Any:
    if as_converted(x).node.op not in ("BroadcastTo", "OnesLike", "ZerosLike"):
        return None
    node.set_input(0, b.maximum(x, x))
    return EDITED


def protect_narrowing_casts(module: Module, context: Context) -> bool:
    """Narrowing adds casts, and even without repairs must not make a model that the converter rejects."""
    return apply_rules(module, context, RULES)
