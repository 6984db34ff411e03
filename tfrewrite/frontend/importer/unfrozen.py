"""Tells a GraphDef that was never frozen, whose weights are in a checkpoint that it does not even name."""

from __future__ import annotations

import tensorflow as tf

from tfrewrite.ir import calls, traits
from tfrewrite.ir.graph import Value
from tfrewrite.ir.module import Module
from tfrewrite.support.diagnostics import ModelError


def check_frozen(module: Module) -> None:
    """A variable that the outputs themselves assign needs no checkpoint."""
    nodes = list(module.walk())
    assigned = {_variable_behind(node.inputs[0]) for node in nodes if node.op in ("Assign", "AssignVariableOp")}
    missing = [node for node in nodes if node.op in traits.VARIABLES and node.outputs[0] not in assigned]
    missing += (n for n in nodes if n.op == "ReadVariableOp" and _is_captured(_variable_behind(n.inputs[0])))
    if missing:
        first = missing[0] if missing[0].op in traits.VARIABLES else _variable_behind(missing[0].inputs[0]).node
        raise ModelError(
            f"The GraphDef was never frozen: it reads the variable {first.origin} and does not hold its value. "
            "Give the SavedModel instead, or freeze the graph with its checkpoint first "
            "(tf.compat.v1.graph_util.convert_variables_to_constants)."
        )


def _variable_behind(handle: Value) -> Value:
    while (handle := calls.outermost(handle)).node.op.removeprefix("Ref") in ("Enter", "Switch", "Identity"):
        handle = handle.node.inputs[0]
    return handle


def _is_captured(handle: Value) -> bool:
    """The graph of a tf.function takes each of its variables as one more Placeholder."""
    return handle.node.op == "Placeholder" and handle.dtype == tf.resource
