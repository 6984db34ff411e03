"""What must hold for a graph between any two passes. A breach is a bug in the pass before."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from tfrewrite.ir import calls, ports
from tfrewrite.ir.graph import Body, Node
from tfrewrite.ir.module import Module
from tfrewrite.support import tf_private


def faults_of(module: Module) -> list[str]:
    found = list(_in_body(module.graph))
    if sorted(module.pinned.values()) != list(range(len(module.graph.results))):
        found.append("the pinned names and the graph's results differ")
    return found


def _in_body(body: Body) -> Iterator[str]:
    if any(node.name != name or node.body is not body for name, node in body.nodes.items()):
        yield f"'{body.name}' holds a node under another's name, or one of another body"
    for node in (body.entry, *body.ordered(), body.exit):
        for fault in (*_in_edges(node), *(_in_call(node) if node.bodies else _against_op_def(node))):
            yield f"{node.op} '{node.name}' in '{body.name}' {fault}"
        for inner in node.bodies:
            yield from _in_body(inner)


def _is_in(node: Node, body: Body) -> bool:
    return node.body is body and (node.is_alive or node is body.entry or node is body.exit)


def _in_edges(node: Node) -> Iterator[str]:
    for value, count in Counter(node.inputs).items():
        if not _is_in(value.node, node.body) or value.node.outputs[value.index : value.index + 1] != [value]:
            yield f"reads {value}, which is gone or in another body"
        elif value.users.get(node) != count:
            yield f"is not among the users of {value}"
    for index, value in enumerate(node.outputs):
        if (value.node, value.index) != (node, index):
            yield f"has another's value as output {index}"
        if any(not _is_in(user, node.body) for user in value.users):
            yield f"has a user of output {index} that is gone or in another body"
    for control in node.controls:
        if not _is_in(control, node.body) or node not in control.control_users:
            yield f"waits for '{control.name}', which is gone or does not know"


def _in_call(node: Node) -> Iterator[str]:
    for body in node.bodies:
        results = len(node.outputs) if body in calls.result_bodies(node) else 1
        if body.owner is not node:
            yield f"does not own '{body.name}'"
        if (len(body.args), len(body.results)) != (len(calls.operands(node)), results):
            yield f"and '{body.name}' differ in their numbers of arguments or results"
    for source, target in calls.flows(node):
        if source.dtype != target.dtype:
            yield f"passes {source.type} as {target.type}"


def _against_op_def(node: Node) -> Iterator[str]:
    if (op_def := tf_private.op_def(node.op)) is None:
        return
    if (wanted := ports.input_count(node, op_def)) != len(node.inputs):
        yield f"has {len(node.inputs)} inputs, and takes {wanted}"
    if [dtype for _, dtype in ports.output_ports(node, op_def)] != [value.dtype for value in node.outputs]:
        yield "has outputs of other types than its attributes say"
    for value, dtype in zip(node.inputs, ports.input_types(node, op_def)):
        if value.dtype and value.dtype != dtype:
            yield f"reads {value.type} where its attributes say {dtype.name}"
