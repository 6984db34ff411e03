"""GraphDef to bodies."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

import tensorflow as tf

from tfrewrite.ir import attrs, calls, ports, traits
from tfrewrite.ir.facts import Fact, VariableContent, refine_shape
from tfrewrite.ir.graph import Body, Node, Value
from tfrewrite.ir.module import Module, split_tensor_name
from tfrewrite.support import tf_private
from tfrewrite.support.diagnostics import ModelError, Origin

MAX_NESTING = 64
MAX_EXPANDED_NODES = 2_000_000
_LAST_PRODUCER_WITHOUT_SCALAR_PLACEHOLDERS = 21
_FOREIGN_DEVICE = re.compile(r"job:(?!localhost\b)|(?:task|replica|cpu):0*[1-9]|\bgpu\b", re.IGNORECASE)

FUNCTION_ATTRS = {
    **dict.fromkeys(traits.LOOPS, ("cond", "body")),
    **dict.fromkeys(traits.IFS, ("then_branch", "else_branch")),
    **dict.fromkeys(traits.CASES, ("branches",)),
    **dict.fromkeys(traits.CALLS, ("f",)),
}


class Reader:
    """Reads the top-level graph at once, and functions only for the nodes that `expand` is given."""

    def __init__(self, graph_def: Any, custom_op_defs: Iterable[Any] = (), public: Iterable[str] = ()) -> None:
        self._functions = {function.signature.name: function for function in graph_def.library.function}
        self._op_defs = {op_def.name: op_def for op_def in custom_op_defs}
        self._op_defs.update({name: function.signature for name, function in self._functions.items()})
        self._node_count = 0
        self.module = Module(Body(""), graph_def, public_functions=frozenset(public))
        graph = self.module.graph
        for node in self._add_nodes(graph, graph_def.node, None):
            self._connect(node, {})
            if graph_def.versions.producer <= _LAST_PRODUCER_WITHOUT_SCALAR_PLACEHOLDERS:
                _read_old_placeholder(node)
        graph.ordered()  # refuses cycles

    def expand(self, nodes: Iterable[Node], stack: tuple[str, ...] = (), may_be_public: bool = True) -> None:
        """Gives each While, If, Case and call among `nodes` its bodies, to any depth."""
        for node in nodes:
            if node.bodies:
                continue
            if node.op in self._functions and _is_concrete(self._functions[node.op]):
                self._as_call(node)
            names = [name for attr in FUNCTION_ATTRS.get(node.op, ()) for name in _as_list(node.attr(attr))]
            for name in names:
                self._check_callable(node, name, stack)
            if names and all(_is_concrete(self._functions[name]) for name in names):
                node.adopt(self._read_function(self._functions[name], node) for name in names)
                _check_interface(node)
                is_plain = may_be_public and node.op in traits.CALLS
                for body in node.bodies:
                    body.is_public = is_plain and body.name in self.module.public_functions
                    self.expand(list(body.nodes.values()), (*stack, body.name), is_plain)

    def _check_callable(self, node: Node, name: str, stack: tuple[str, ...]) -> None:
        if name not in self._functions:
            raise ModelError(f"Node {node.origin} calls function '{name}', which the model does not hold.")
        if name in stack:
            raise ModelError(f"Function '{name}' is recursive, which no converter supports.")
        if len(stack) >= MAX_NESTING:
            raise ModelError(f"Functions nest more than {MAX_NESTING} deep at '{name}', which is the limit.")
        self._node_count += len(self._functions[name].node_def) + 1
        if self._node_count > MAX_EXPANDED_NODES:
            raise ModelError(f"With each call expanded, the model is over the limit of {MAX_EXPANDED_NODES:,} nodes.")

    def _as_call(self, node: Node) -> None:
        """An op named after a function is the old spelling of a call."""
        name, node.op = node.op, traits.CALLS[not self._functions[node.op].signature.is_stateful]
        node.set_attr("f", name)
        for attr in node.proto.attr:
            if not attr.startswith("_"):
                node.drop_attr(attr)

    def _read_function(self, function: Any, caller: Node) -> Body:
        body = Body(function.signature.name, function)
        self.module.lifted_functions.add(body.name)
        args = {arg.name: _add_arg(body, index) for index, arg in enumerate(function.signature.input_arg)}
        for node in self._add_nodes(body, function.node_def, caller.origin):
            self._connect(node, args)
        for arg in function.signature.output_arg:
            if arg.name not in function.ret:
                raise ModelError(f"Function '{body.name}' does not say what its result '{arg.name}' is.")
            body.exit.add_input(self._value(body.exit, function.ret[arg.name], args))
            body.results[-1].dtype = body.results[-1].dtype or attrs.dtype_from_enum(arg.type)
            body.result_ports.append(arg)
        body.exit.add_controls(_node(body.exit, name) for name in sorted(function.control_ret.values()))
        body.ordered()  # refuses cycles
        return body

    def _op_def(self, op: str) -> Any:
        return tf_private.op_def(op) or self._op_defs.get(op)

    def _add_nodes(self, body: Body, node_defs: Iterable[Any], caller: Origin | None) -> list[Node]:
        for node_def in node_defs:
            origin = Origin(node_def.name, body.name or None, caller)
            if not node_def.name or not node_def.op:
                raise ModelError(f"Node {origin} has no {'op' if node_def.name else 'name'}.")
            if node_def.name in body.nodes:
                raise ModelError(f"Duplicate node name: two nodes are called {origin}.")
            node = body.add(node_def.op, node_def.name, origin, proto=self._without_foreign_device(node_def))
            if op_def := self._op_def(node.op):
                if node.op in self._op_defs and not tf_private.op_def(node.op):  # a SavedModel leaves defaults out
                    absent = (a for a in op_def.attr if a.HasField("default_value") and a.name not in node_def.attr)
                    node.changed_attrs.update({attr.name: attr.default_value for attr in absent})
                _check_attrs(node, op_def)
                outputs = ports.output_ports(node, op_def)
                for (port, dtype), shape in zip(outputs, _stated_shapes(node, len(outputs))):
                    node.add_output(dtype, shape).port = port
        return list(body.nodes.values())

    def _without_foreign_device(self, node_def: Any) -> Any:
        """The converter, like TensorFlow, refuses a node that is placed on a device which this machine lacks."""
        if not _FOREIGN_DEVICE.search(node_def.device):
            return node_def
        self.module.notes.warn("The model placed nodes on GPUs or in the jobs of a cluster. That has been dropped.")
        copy = type(node_def)()
        copy.CopyFrom(node_def)
        copy.ClearField("device")
        return copy

    def _connect(self, node: Node, args: dict[str, Value]) -> None:
        for name in node.proto.input:
            if not name.startswith("^"):
                node.add_input(self._value(node, name, args))
            elif name[1:] not in args:
                node.add_controls([_node(node, name[1:])])
        op_def = self._op_def(node.op)
        if op_def and (wanted := ports.input_count(node, op_def)) != len(node.inputs):
            raise ModelError(f"Node {node.origin} ({node.op}) has {len(node.inputs)} inputs, and takes {wanted}.")

    def _value(self, user: Node, name: str, args: dict[str, Value]) -> Value:
        if user.body.proto is None:
            producer, index = split_tensor_name(name)
            value = self.output(_node(user, producer), index)
        elif name in args:
            return args[name]
        else:
            producer, _, port = name.partition(":")
            value = self._output_at_port(_node(user, producer), port if ":" in port else f"{port}:0")
        if value is None:
            raise ModelError(f"Node {user.origin} reads '{name}', an output that does not exist.")
        return value

    def output(self, node: Node, index: int) -> Value | None:
        """An output of a top-level node. Those of an unknown op appear as they are asked for."""
        if not self._op_def(node.op) and index < ports.MAX_OUTPUTS:
            shapes = _shape_list(node.raw_attr("_output_shapes"))
            for next_index in range(len(node.outputs), index + 1):
                node.add_output(None, shapes[next_index] if next_index < len(shapes) else None)
        return node.outputs[index] if index < len(node.outputs) else None

    def _output_at_port(self, node: Node, port: str) -> Value | None:
        index = split_tensor_name(port)[1]
        if index < len(node.outputs) and node.outputs[index].port == port:
            return node.outputs[index]
        value = next((value for value in node.outputs if value.port == port), None)
        if value is None and not self._op_def(node.op):
            value = node.add_output(None)
            value.port = port
        return value


def _node(user: Node, name: str) -> Node:
    if name not in user.body.nodes:
        raise ModelError(f"Node {user.origin} reads '{name}', which is not in the graph.")
    return user.body.nodes[name]


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _is_concrete(function: Any) -> bool:
    """Templates, whose types come from attributes, are left as they are."""
    return not function.signature.attr


def _shape_list(attr: Any) -> list[Any]:
    return [] if attr is None else [attrs.shape_from_proto(shape) for shape in attr.list.shape]


def _check_attrs(node: Node, op_def: Any) -> None:
    for attr in op_def.attr:
        if attr.type in ("tensor", "shape"):
            found = node.raw_attr(attr.name)
            if found is None or found.WhichOneof("value") != attr.type:
                raise ModelError(f"Node {node.origin} ({node.op}) lacks a valid attribute '{attr.name}'.")


def _stated_shapes(node: Node, count: int) -> list[Any]:
    stated = [None] * count
    if node.op in ("Placeholder", "PlaceholderWithDefault"):
        stated = [node.attr("shape")]
    for name in ("_output_shapes", "output_shapes") if node.op in FUNCTION_ATTRS else ("_output_shapes",):
        shapes = _shape_list(node.raw_attr(name))
        if len(shapes) == count:
            stated = list(map(refine_shape, stated, shapes))  # type: ignore[arg-type]
    return stated


def _read_old_placeholder(node: Node) -> None:
    """An empty shape used to mean an unknown one."""
    if node.op == "Placeholder" and node.attr("shape") == ():
        shape = next(iter(_shape_list(node.raw_attr("_output_shapes"))), None)
        node.outputs[0].declared, node.outputs[0].fact = shape, Fact(shape)
        node.set_attr("shape", shape)


def _add_arg(body: Body, index: int) -> Value:
    function = body.proto
    arg_def = function.signature.input_arg[index]
    arg_attrs = function.arg_attr.get(index)
    own = _shape_list(arg_attrs.attr.get("_output_shapes")) if arg_attrs else []
    listed = function.attr["_input_shapes"].list.shape if "_input_shapes" in function.attr else ()
    shape = attrs.shape_from_proto(listed[index]) if len(listed) == len(function.signature.input_arg) else None
    value = body.entry.add_output(attrs.dtype_from_enum(arg_def.type), refine_shape(shape, own[0] if own else None))
    value.port = ports.ArgPort(arg_def, arg_attrs, function.resource_arg_unique_id.get(index))
    if value.dtype == tf.resource and len(arg_def.handle_data) == 1:
        held = arg_def.handle_data[0]
        value.fact = Fact(
            (), None, VariableContent(attrs.dtype_from_enum(held.dtype), attrs.shape_from_proto(held.shape))
        )
    return value


def _check_interface(node: Node) -> None:
    for body in node.bodies:
        results = len(node.outputs) if body in calls.result_bodies(node) else 1
        if len(body.args) != len(calls.operands(node)) or len(body.results) != results:
            raise ModelError(
                f"Node {node.origin} passes {len(calls.operands(node))} values and expects {results}, "
                f"but function '{body.name}' takes {len(body.args)} and returns {len(body.results)}."
            )
    for source, target in calls.flows(node):
        source.dtype = source.dtype or target.dtype
        if source.dtype != target.dtype or source.dtype is None:
            raise ModelError(f"Node {node.origin} passes {source.type} where {target.type} is expected.")
