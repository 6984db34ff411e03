"""Keras 3 models saved by `tf.saved_model.save` hold each weight twice: one is restored, and the other is read."""

from __future__ import annotations

from collections.abc import Iterator

from tfrewrite.ir.analysis.variables import Checkpoint
from tfrewrite.ir.graph import Node
from tfrewrite.ir.module import Module, split_tensor_name
from tfrewrite.passes.context import Context
from tfrewrite.passes.repairs.repairer import record
from tfrewrite.support.diagnostics import ModelError


def read_restored_duplicates(module: Module, context: Context) -> bool:
    """Makes the model read the restored duplicate. A cut needs that even without repairs, or it would read garbage."""
    checkpoint, changed = context.checkpoint, False
    for original, duplicate in _duplicates(module) if context.rules or module.has_new_interface else ():
        users = [user for user in original.outputs[0].users if user is not module.graph.exit]
        if users and checkpoint and checkpoint.restores(duplicate.name) and not checkpoint.restores(original.name):
            for user in users:
                user.set_inputs([duplicate.outputs[0] if value.node is original else value for value in user.inputs])
            record(module, original, f"read from its duplicate '{duplicate.name}', which the checkpoint restores")
            changed = True
    if checkpoint and module.has_new_interface:
        _refuse_unrestored(module, checkpoint)
    return changed


def _refuse_unrestored(module: Module, checkpoint: Checkpoint) -> None:
    for node in module.graph.ordered(module.roots()):
        if node.op == "VarHandleOp" and not checkpoint.restores(node.name) and checkpoint.holds(node.name):
            raise ModelError(
                f"The model's saver does not restore {node.origin}, so a cut would lose its value. "
                "Rewrite the whole model first, and cut that."
            )


def _duplicates(module: Module) -> Iterator[tuple[Node, Node]]:
    """Each variable that is never assigned, and one that starts as a copy of it. Import drops those assignments."""
    protos = {proto.name: proto for proto in module.source.node}
    assignments = [proto for proto in module.source.node if proto.op == "AssignVariableOp"]
    assigned = {split_tensor_name(proto.input[0])[0] for proto in assignments}
    for assignment in assignments:
        duplicate_name, read_name = (split_tensor_name(name)[0] for name in assignment.input[:2])
        read = protos[read_name]
        if read.op != "ReadVariableOp" or (name := split_tensor_name(read.input[0])[0]) in assigned:
            continue
        original, duplicate = module.graph.nodes.get(name), module.graph.nodes.get(duplicate_name)
        if not (original and duplicate and original.op == duplicate.op == "VarHandleOp"):
            continue
        if all(original.attr(attr) == duplicate.attr(attr) for attr in ("dtype", "shape")):
            yield original, duplicate
