"""A model on disk, described so that a child process can convert or run it."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tensorflow as tf
from google.protobuf import text_format
from tensorflow.core.framework.op_def_pb2 import OpDef

from tfrewrite.frontend.formats import model_writer
from tfrewrite.ir.graph import Body, Node, Value
from tfrewrite.ir.model import Model
from tfrewrite.ir.module import Signature
from tfrewrite.runtimes.foreign_specs import without_foreign_specs
from tfrewrite.support import tf_private

_ATTR_KINDS = {"s": "string", "i": "int", "f": "float", "b": "bool", "type": "type", "shape": "shape"}


@dataclass(frozen=True)
class ModelFiles:
    path: str
    tags: tuple[str, ...] | None
    """None for a GraphDef file."""
    signatures: dict[str, Signature]
    custom_ops: tuple[str, ...] = ()
    """OpDefs, as text, for the ops that TensorFlow does not know."""
    has_objects: bool = False
    """Whether tf.saved_model.load gives these very signatures."""

    def read_graph_def(self) -> Any:
        return tf.compat.v1.GraphDef.FromString(Path(self.path).read_bytes())


def write_files(
    model: Model, scratch: Path, custom_ops: tuple[str, ...] = (), as_graph_def: bool = False
) -> ModelFiles:
    """A GraphDef is wrapped in a SavedModel, which gives it a signature, unless `as_graph_def`."""
    path = Path(tempfile.mkdtemp(dir=scratch), "model")
    if as_graph_def and not model.saved_model:
        model_writer.write_graph_def(model.graph_def, path)
        return ModelFiles(str(path), None, model.signatures, custom_ops)
    model_writer.write_saved_model(without_foreign_specs(model), path, link_files=True)
    if not model.saved_model:
        return ModelFiles(str(path), ("serve",), model.signatures, custom_ops)
    meta_graph = model.saved_model.meta_graph
    has_objects = meta_graph.HasField("object_graph_def") and all(
        _is_stored(key, signature, meta_graph.signature_def) for key, signature in model.signatures.items()
    )
    return ModelFiles(str(path), tuple(meta_graph.meta_info_def.tags), model.signatures, custom_ops, has_objects)


def _is_stored(key: str, signature: Signature, stored: Any) -> bool:
    if key not in stored or signature.controls:
        return False
    sides = ((signature.inputs, stored[key].inputs), (signature.outputs, stored[key].outputs))
    return all(
        {name: port.tensor for name, port in ports.items()} == {name: info.name for name, info in infos.items()}
        for ports, infos in sides
    )


def custom_op_defs(model: Model, graph: Body) -> tuple[str, ...]:
    """The converter refuses a model with an op that it cannot look up, even in a part that nothing runs."""
    functions = model.graph_def.library.function
    protos = [*model.graph_def.node, *(node for function in functions for node in function.node_def)]
    names = {node.op for node in protos} - {function.signature.name for function in functions}
    unknown = {name for name in names if not tf_private.op_def(name)}
    if not unknown:
        return ()
    stated = model.saved_model.meta_graph.meta_info_def.stripped_op_list.op if model.saved_model else ()
    op_defs = {op_def.name: op_def for op_def in stated if op_def.name in unknown}
    for node in graph.walk():
        if node.op in unknown and node.op not in op_defs:
            op_defs[node.op] = _guess_op_def(node)
    for proto in protos:
        if proto.op in unknown and proto.op not in op_defs:
            inputs = [name for name in proto.input if not name.startswith("^")]
            op_defs[proto.op] = OpDef(
                name=proto.op,
                input_arg=[{"name": f"input{index}", "type": "DT_FLOAT"} for index in range(len(inputs))],
                output_arg=[{"name": "output", "type": "DT_FLOAT"}],
            )
    return tuple(text_format.MessageToString(op_defs[name]) for name in sorted(op_defs))


def _guess_op_def(node: Node) -> Any:
    op_def = OpDef(name=node.op, is_stateful=not node.outputs)
    for index, value in enumerate(node.inputs):
        op_def.input_arg.add(name=f"input{index}", type=_guess_type(value).as_datatype_enum)
    for value in node.outputs:
        name = value.port.partition(":")[0] if value.port else f"output{value.index}"
        op_def.output_arg.add(name=name, type=_guess_type(value).as_datatype_enum)
    op_def.attr.extend(OpDef.AttrDef(name=name, type=kind) for name, kind in _attr_kinds(node))
    return op_def


def _attr_kinds(node: Node) -> Iterator[tuple[str, str]]:
    for name in sorted(name for name in node.proto.attr if not name.startswith("_")):
        attr = node.proto.attr[name]
        if (field := attr.WhichOneof("value")) == "list":
            field = next((each.name for each, _ in attr.list.ListFields()), "i")
            yield name, f"list({_ATTR_KINDS.get(field, field)})"
        elif field:
            yield name, _ATTR_KINDS.get(field, field)


def _guess_type(value: Value) -> tf.DType:
    if value.dtype:
        return value.dtype
    for user in value.users:
        op_def, index = tf_private.op_def(user.op), user.inputs.index(value)
        if op_def and op_def.input_arg:
            arg = op_def.input_arg[min(index, len(op_def.input_arg) - 1)]
            if dtype := tf.as_dtype(arg.type) if arg.type else user.attr(arg.type_attr):
                return dtype
    return value.node.attr("T") or tf.float32
