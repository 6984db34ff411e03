"""A SavedModel's signature as a GraphDef, with constants for its variables."""

from __future__ import annotations

from dataclasses import replace

import tensorflow as tf

from tfrewrite.frontend.exporter import export_model, finish
from tfrewrite.frontend.importer.importer import import_model
from tfrewrite.ir import calls, clones, traits
from tfrewrite.ir.analysis.variables import Checkpoint
from tfrewrite.ir.builder import Builder
from tfrewrite.ir.facts import Fact
from tfrewrite.ir.graph import Node, Value, legal_name
from tfrewrite.ir.model import Model
from tfrewrite.ir.module import Module, Port, Signature
from tfrewrite.passes.cleanup.dead_code import remove_dead_code
from tfrewrite.passes.cleanup.fresh_facts import update_facts
from tfrewrite.support.config.import_config import GraphImportConfig
from tfrewrite.support.diagnostics import ModelError, UsageError

_FORWARDING_OPS = ("Identity", *traits.TF1_FORWARDING)
_KEEP_IT = "A GraphDef cannot hold that; write a SavedModel instead."


def freeze(model: Model) -> Model:
    """The inputs and outputs become nodes that are named after the signature's keys."""
    key = next(iter(model.signatures))
    if len(model.signatures) > 1 and key != "serving_default":
        options = ", ".join(model.signatures)
        raise UsageError(f"A GraphDef holds one signature. Choose it with --saved_model_signature_key: {options}.")
    module = import_model(replace(model, signatures={key: model.signatures[key]}), GraphImportConfig())
    assert model.saved_model is not None
    checkpoint = Checkpoint(model.saved_model)
    _keep_only_signature(module, key)
    variables = [node for node in module.graph.nodes.values() if node.op in traits.VARIABLES]
    for node in module.walk():
        _check_freezable(node)
    for node in variables:
        if (array := checkpoint.read(node.origin.name)) is None:
            raise ModelError(
                f"The model's variables cannot be read: {node.origin} is not in the checkpoint, or damaged."
            )
        constant = Builder.replacing(module, node).op(
            "Const", value=tf.make_tensor_proto(array, node.attr("dtype")), dtype=node.attr("dtype")
        )
        node.replace_with([constant])
        if node.op == "VarHandleOp":
            _pass_by_value(module, constant)
    _drop_references(module)
    remove_dead_code(module.graph)
    update_facts(module)
    _name_after_keys(module, key)
    finish(module)
    return export_model(module, replace(model, saved_model=None))


def _keep_only_signature(module: Module, key: str) -> None:
    graph, signature = module.graph, module.signatures[key]
    values = {
        port.tensor: module.tensor(port.tensor) for port in (*signature.inputs.values(), *signature.outputs.values())
    }
    for node in [node for node in graph.exit.controls if node.name not in signature.controls]:
        graph.exit.drop_control(node)
    module.unpin_all()
    for name, value in values.items():
        module.pin(name, value)
    module.public_functions = module.kept_functions = frozenset()
    module.keeps_unused_functions = False
    remove_dead_code(graph)
    clones.inline_calls(graph)
    remove_dead_code(graph)


def _check_freezable(node: Node) -> None:
    if "Table" in node.op and (calls.carries(node, tf.resource) or traits.takes_reference(node.op)):
        raise ModelError(f"The model uses a table ({node.origin}) that loading it fills. {_KEEP_IT}")
    if traits.writes_variable(node.op):
        raise ModelError(f"The model updates a variable at {node.op} {node.origin}. {_KEEP_IT}")


def _drop_references(module: Module) -> None:
    """TensorFlow refuses a constant where a TF1 op takes a reference to a variable."""
    for node in module.graph.ordered():
        if node.op == "IsVariableInitialized":
            node.replace_with([Builder.replacing(module, node).constant(True)])
        elif node.op.removeprefix("Ref") in _FORWARDING_OPS:
            node.op = node.op.removeprefix("Ref")


def _pass_by_value(module: Module, value: Value) -> None:
    """`value` is a tensor now where a variable's handle was. Follows it into functions."""
    for user in list(value.users):
        if user.bodies:
            for source, target in list(calls.flows(user)):
                if source is value:
                    _retype(module, target, value)
        elif user is user.body.exit and user.body.owner is not None:
            _retype(module, user.body.owner.outputs[user.inputs.index(value)], value)
        elif user.op in _FORWARDING_OPS:
            user.set_attr("T", value.dtype)
            for output in user.outputs:
                _retype(module, output, value)
        elif user.is_alive:
            user.replace_with([_read(Builder.replacing(module, user), user, value)] if user.outputs else [])


def _retype(module: Module, handle: Value, like: Value) -> None:
    if handle.dtype == tf.resource:
        handle.dtype, handle.declared, handle.fact = like.dtype, like.shape, Fact(like.shape)
        _pass_by_value(module, handle)


def _read(b: Builder, node: Node, value: Value) -> Value:
    if node.op == "ReadVariableOp":
        return b.node("Identity", value).outputs[0]
    if node.op == "ResourceGather":
        return b.op("GatherV2", value, node.inputs[1], node.attr("batch_dims"), batch_dims=node.attr("batch_dims"))
    if node.op == "ResourceGatherNd":
        return b.op("GatherNd", value, node.inputs[1])
    if node.op == "VariableShape":
        return b.op("Shape", value, out_type=node.attr("out_type"))
    if node.op == "VarIsInitializedOp":
        return b.constant(True)
    raise ModelError(f"The model uses a variable in {node.op} {node.origin}. {_KEEP_IT}")


def _name_after_keys(module: Module, key: str) -> None:
    old = module.signatures[key]
    values = [{name: module.tensor(port.tensor) for name, port in side.items()} for side in (old.inputs, old.outputs)]
    module.unpin_all()
    new = module.signatures[key] = Signature({}, {}, old.controls)
    for side, named in zip((new.inputs, new.outputs), values):
        for name, value in named.items():
            node_name = legal_name(name.removesuffix(":0"))
            while f"{node_name}:0" in module.pinned:
                node_name += "_1"
            if side is new.inputs:
                module.graph.rename(value.node, node_name)
            side[name] = Port(f"{node_name}:0")
            module.pin(f"{node_name}:0", value)
