"""Bodies to GraphDef. This file owns the attributes that go stale when a type or shape changes."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable, Iterator
from typing import Any

import tensorflow as tf
from google.protobuf.unknown_fields import UnknownFieldSet
from tensorflow.core.framework.function_pb2 import FunctionDef

from tfrewrite.ir import attrs, calls, ports, traits
from tfrewrite.ir.facts import VariableContent
from tfrewrite.ir.graph import Body, Node, Value
from tfrewrite.ir.graph_reader import FUNCTION_ATTRS
from tfrewrite.ir.module import Module
from tfrewrite.support import tf_private
from tfrewrite.support.shapes import Shape

_CONTENT_MARK = re.compile(r"_x[0-9a-f]{12}(_\d+)?$")


def write_graph_def(module: Module, graph_def: Any, spells_out_defaults: bool) -> None:
    """Fills an empty GraphDef, and leaves the module as it is.

    Freezing a bare GraphDef fails on a function that leaves attributes at their defaults. A SavedModel is better
    without them, since older releases do not know newer attributes.
    """
    _Writer(module, graph_def, spells_out_defaults).write()


def copy_except(source: Any, target: Any, *skipped: str) -> None:
    """Copies a message but for some fields, which are often most of its bytes."""
    if len(UnknownFieldSet(source)):  # only a whole copy keeps those
        target.CopyFrom(source)
        for name in skipped:
            target.ClearField(name)
        return
    for field, value in source.ListFields():
        if field.name in skipped:
            continue
        if hasattr(value, "MergeFrom"):
            getattr(target, field.name).MergeFrom(value)
        else:
            setattr(target, field.name, value)


class _Writer:
    def __init__(self, module: Module, graph_def: Any, spells_out_defaults: bool) -> None:
        self._module = module
        self._spells_out_defaults = spells_out_defaults
        self._graph_def = graph_def
        self._originals = {function.signature.name: function for function in module.source.library.function}
        self._public = {body.name for node in module.graph.walk() for body in node.bodies if body.is_public}
        self._kept = self._originals_to_keep()
        self._taken = self._kept | self._public
        self._claimed: set[str] = set()
        self._written: dict[str, str] = {}

    def write(self) -> None:
        source, library = self._module.source, self._graph_def.library
        copy_except(source, self._graph_def, "node", "library")
        for node in self._module.graph.ordered():
            self._write_node(node, self._graph_def.node.add(), None)
        for name in self._kept:
            library.function.add().CopyFrom(self._originals[name])
        library.function.sort(key=lambda function: function.signature.name)
        library.gradient.extend(
            entry for entry in source.library.gradient if {entry.function_name, entry.gradient_func} <= self._taken
        )
        library.registered_gradients.extend(
            entry for entry in source.library.registered_gradients if entry.gradient_func in self._taken
        )

    def _originals_to_keep(self) -> set[str]:
        """The functions that something still names and that no body stands in for."""
        module = self._module
        pending = [
            name for node in module.graph.walk() if not node.bodies for name in attrs.functions_named(node.proto)
        ]
        pending += module.public_functions | module.kept_functions
        if module.keeps_unused_functions:
            pending += self._originals.keys() - module.lifted_functions
        kept = set()
        while pending:
            name = pending.pop()
            if name in self._originals and name not in kept and name not in self._public:
                kept.add(name)
                pending += (found for node in self._originals[name].node_def for found in attrs.functions_named(node))
        return kept

    def _shape(self, value: Value) -> Shape:
        # A handle's stated shape is its variable's in some releases, so it stays as it was.
        inferred = self._module.uses_shape_functions and value.dtype != tf.resource
        return value.shape if inferred else value.declared

    def _shapes(self, values: Iterable[Value]) -> Any:
        return attrs.encode("list(shape)", map(self._shape, values))

    def _write_node(self, node: Node, node_def: Any, names: dict[Value, str] | None) -> None:
        """`names` is how a function spells its values, and None in the top-level graph."""
        node_def.CopyFrom(node.proto)
        node_def.name, node_def.op = node.name, node.op
        del node_def.input[:]
        for value in node.inputs:
            plain = f"{value.node.name}:{value.index}" if value.index else value.node.name
            node_def.input.append(plain if names is None else names[value])
        node_def.input.extend(f"^{control.name}" for control in node.controls)
        if node.bodies and calls.is_stateful(node):
            node_def.op = node.op.removeprefix("Stateless")
        for name, attr in {**node.changed_attrs, **(self._call_attrs(node) if node.bodies else {})}.items():
            if attr is not None:
                node_def.attr[name].CopyFrom(attr)
            elif name in node_def.attr:
                del node_def.attr[name]
        records_shapes = self._module.uses_shape_functions or "_output_shapes" in node_def.attr
        if records_shapes and node.outputs and tf_private.op_def(node.op):
            node_def.attr["_output_shapes"].CopyFrom(self._shapes(node.outputs))
        if names is not None and self._spells_out_defaults:
            _add_default_attrs(node_def)
        if node.bodies or node.op != node.proto.op:
            node_def.ClearField("experimental_type")
        if "_class" in node_def.attr:
            _drop_lost_colocations(node_def, node.body)

    def _call_attrs(self, node: Node) -> dict[str, Any]:
        """Writes the node's functions, and gives the attributes that describe them. None drops one."""
        names = [self._write_function(body) for body in node.bodies]
        if node.op in traits.CASES:
            found = {"branches": attrs.encode("list(func)", names)}
        else:
            found = {attr: attrs.encode("func", name) for attr, name in zip(FUNCTION_ATTRS[node.op], names)}
        passed = attrs.encode("list(type)", [arg.dtype for arg in node.bodies[0].args])
        if node.op in traits.LOOPS:
            found["T"] = passed
        else:
            found |= {"Tin": passed, "Tout": attrs.encode("list(type)", [value.dtype for value in node.outputs])}
        if node.op not in traits.CALLS:
            found["output_shapes"] = self._shapes(node.outputs)
        return found if node.outputs else {**found, "_output_shapes": None}

    def _write_function(self, body: Body) -> str:
        """A public body keeps its name. Any other is named after its content.

        So equal copies become one function again, and two results can be loaded into one process, where a name may
        stand for one function only.
        """
        function, stem = self._function_def(body), _CONTENT_MARK.sub("", body.name)
        function.signature.name = stem
        key = hashlib.sha256(function.SerializeToString(deterministic=True)).hexdigest()
        if body.is_public and body.name not in self._claimed:
            self._claimed.add(body.name)
            function.signature.name = body.name
        elif key in self._written:
            return self._written[key]
        else:
            function.signature.name = _unique(f"{stem}_x{key[:12]}", self._taken)
        self._graph_def.library.function.add().CopyFrom(function)
        self._written[key] = function.signature.name
        return self._written[key]

    def _function_def(self, body: Body) -> FunctionDef:
        function = FunctionDef()
        if body.proto is not None:
            copy_except(body.proto, function, *(field.name for field in FunctionDef.DESCRIPTOR.fields))
            copy_except(body.proto.signature, function.signature, "input_arg", "output_arg", "control_output")
            for name in body.proto.attr.keys() - body.dropped_attrs:
                function.attr[name].CopyFrom(body.proto.attr[name])
        taken = set(body.nodes)
        names = {arg: self._write_arg(arg, function, taken) for arg in body.args}
        function.attr["_input_shapes"].CopyFrom(self._shapes(body.args))
        order = body.ordered()
        for node in order:
            if node.bodies:
                names.update((value, f"{node.name}:output:{value.index}") for value in node.outputs)
            else:
                names.update(zip(node.outputs, (f"{node.name}:{port}" for port in _port_names(node))))
        for node in order:
            self._write_node(node, function.node_def.add(), names)
        taken = {names[arg] for arg in body.args}
        for index, value in enumerate(body.results):
            result = function.signature.output_arg.add()
            if index < len(body.result_ports) and body.result_ports[index].type == value.dtype.as_datatype_enum:
                result.CopyFrom(body.result_ports[index])
            result.name, result.type = _unique(result.name or "result", taken), value.dtype.as_datatype_enum
            function.ret[result.name] = names[value]
        for name in sorted(node.name for node in body.exit.controls):
            function.signature.control_output.append(name)
            function.control_ret[name] = name
        function.signature.is_stateful |= any(map(calls.is_stateful, order))
        return function

    def _write_arg(self, value: Value, function: FunctionDef, taken: set[str]) -> str:
        arg = function.signature.input_arg.add()
        port = value.port
        if isinstance(port, ports.ArgPort) and port.arg_def.type == value.dtype.as_datatype_enum:
            arg.CopyFrom(port.arg_def)
            if port.attrs is not None:
                function.arg_attr[value.index].CopyFrom(port.attrs)
            if port.resource_id is not None:
                function.resource_arg_unique_id[value.index] = port.resource_id
        elif isinstance(held := value.fact.content, VariableContent):
            arg.handle_data.add(dtype=held.dtype.as_datatype_enum, shape=attrs.shape_to_proto(held.shape))
        arg.name, arg.type = _unique(arg.name or "arg", taken), value.dtype.as_datatype_enum
        if value.dtype != tf.resource:
            function.arg_attr[value.index].attr["_output_shapes"].CopyFrom(self._shapes([value]))
        return str(arg.name)


def _add_default_attrs(node_def: Any) -> None:
    op_def = tf_private.op_def(node_def.op)
    for attr in op_def.attr if op_def else ():
        if attr.HasField("default_value") and attr.name not in node_def.attr:
            node_def.attr[attr.name].CopyFrom(attr.default_value)


def _port_names(node: Node) -> Iterator[str]:
    if op_def := tf_private.op_def(node.op):
        return (port for port, _ in ports.output_ports(node, op_def))
    return (value.port for value in node.outputs)


def _unique(wanted: str, taken: set[str]) -> str:
    name, suffix = wanted, 0
    while name in taken:
        suffix += 1
        name = f"{wanted}_{suffix}"
    taken.add(name)
    return name


def _drop_lost_colocations(node_def: Any, body: Body) -> None:
    """TensorFlow refuses a graph that is colocated with a node that is gone."""
    groups = node_def.attr["_class"].list.s
    groups[:] = [group for group in groups if group.decode(errors="replace").removeprefix("loc:@") in body.nodes]
    if not groups:
        del node_def.attr["_class"]
