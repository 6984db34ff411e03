"""Makes TensorFlow run a graph op by op, as it is written. Its optimizers change answers, as in `floor(x / 41)`."""

from __future__ import annotations

import copy
import hashlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import tensorflow as tf
from tensorflow.core.framework.function_pb2 import FunctionDef

from tfrewrite.ir import traits
from tfrewrite.ir.model import Model
from tfrewrite.support import tf_private

_WITH_ANY_LAYOUT = ("BiasAdd", "FusedBatchNorm", "DataFormat")


def plain_config() -> Any:
    """Turns off Grappler, and the constant folding and inlining that a session does besides."""
    options = {"rewrite_options": {"disable_meta_optimizer": True}, "optimizer_options": {"opt_level": "L0"}}
    return tf.compat.v1.ConfigProto(allow_soft_placement=True, graph_options=options)


def as_plain(model: Model) -> Model:
    """A copy whose calls ask for no optimizer either: each brings its own settings, from the day it was saved."""
    if not any(node.op in traits.CALLS or _needs_xla(node) for node in _nodes(model.graph_def)):
        return model
    model = replace(model, saved_model=model.saved_model and replace(model.saved_model))
    if saved := model.saved_model:
        place = next(index for index, each in enumerate(saved.proto.meta_graphs) if each is saved.meta_graph)
        saved.proto = copy.deepcopy(saved.proto)
        saved.meta_graph = saved.proto.meta_graphs[place]
    model.graph_def = saved.meta_graph.graph_def if saved else copy.deepcopy(model.graph_def)
    compiled: dict[str, Any] = {}
    for node in _nodes(model.graph_def):
        if node.op in traits.CALLS:
            node.attr["config"].s, node.attr["config_proto"].s = b"", plain_config().SerializeToString()
        elif _needs_xla(node):
            function = _as_compiled_call(node)
            compiled[function.signature.name] = function
    model.graph_def.library.function.extend(compiled.values())
    return model


def _nodes(graph_def: Any) -> Iterator[Any]:
    yield from graph_def.node
    for function in graph_def.library.function:
        yield from function.node_def


def _needs_xla(node: Any) -> bool:
    """TensorFlow's own convolutions and pools for the CPU take their channels last only."""
    is_channels_first = "data_format" in node.attr and node.attr["data_format"].s.startswith(b"NC")
    return is_channels_first and bool(tf_private.op_def(node.op)) and not node.op.startswith(_WITH_ANY_LAYOUT)


def _as_compiled_call(node: Any) -> Any:
    """Turns the node into a call of a function that holds only its op, and returns that function."""
    function, op_def = FunctionDef(), tf_private.op_def(node.op)
    inner = function.node_def.add(name="op", op=node.op, input=[arg.name for arg in op_def.input_arg])
    for attr in op_def.attr:
        inner.attr[attr.name].CopyFrom(node.attr.get(attr.name, attr.default_value))
    for args, declared in (
        (op_def.input_arg, function.signature.input_arg),
        (op_def.output_arg, function.signature.output_arg),
    ):
        for arg in args:
            declared.add(name=arg.name, type=arg.type or inner.attr[arg.type_attr].type)
    function.ret.update({arg.name: f"op:{arg.name}:0" for arg in op_def.output_arg})
    node.op += "_" + hashlib.sha256(inner.SerializeToString(deterministic=True)).hexdigest()[:12]
    node.ClearField("attr")
    function.signature.name, function.attr["_XlaMustCompile"].b, node.attr["_XlaMustCompile"].b = node.op, True, True
    return function
