"""Copies of nodes and bodies, and the inlining of calls."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from tfrewrite.ir import calls
from tfrewrite.ir.facts import Fact
from tfrewrite.ir.graph import Body, Node, Value


def copy_nodes(nodes: Iterable[Node], target: Body, values: dict[Value, Value]) -> dict[Node, Node]:
    """Copies nodes, given in order, into `target`.

    `values` maps their outside inputs and gains their outputs. Control edges to nodes not copied are dropped.
    """
    copies: dict[Node, Node] = {}
    for node in nodes:
        copy = target.add(node.op, node.name, node.origin, [values[value] for value in node.inputs], node.proto)
        copy.changed_attrs = dict(node.changed_attrs)
        copy.add_controls(copies[control] for control in node.controls if control in copies)
        copy.adopt(map(copy_body, node.bodies))
        for value in node.outputs:
            values[value] = copy_output(value, copy)
        copies[node] = copy
    return copies


def copy_output(value: Value, node: Node) -> Value:
    """Gives `node` one more output like `value`. Symbols are not carried over: inference finds them again."""
    copy = node.add_output(value.dtype, value.declared)
    copy.port = value.port
    copy.fact = Fact(value.shape, value.fact.items if value.fact.is_constant else None)
    return copy


def copy_body(body: Body) -> Body:
    copy = Body(body.name, body.proto)
    copy.dropped_attrs = set(body.dropped_attrs)
    copy.result_ports = list(body.result_ports)
    results, controls = splice(body, copy, [copy_output(arg, copy.entry) for arg in body.args])
    copy.exit.set_inputs(results)
    copy.exit.add_controls(controls)
    return copy


def splice(
    body: Body, target: Body, args: Sequence[Value], after: Iterable[Node] = ()
) -> tuple[list[Value], list[Node]]:
    """Copies what `body` computes into `target`, to run after `after`. Returns its results and what must run."""
    after = list(after)
    values = dict(zip(body.args, args, strict=True))
    copies = copy_nodes(body.ordered(), target, values)
    for node, copy in copies.items():
        if all(other is body.entry for other in node.predecessors()):
            copy.add_controls(after)
    return [values[result] for result in body.results], [copies[node] for node in body.exit.controls]


def inline(node: Node, body: Body) -> None:
    """Replaces a call, or a branching node whose choice is known, by the nodes of `body`."""
    body.exit.add_controls([inner for inner in body.nodes.values() if calls.has_effects(inner)])
    results, must_run = splice(body, node.body, calls.operands(node), node.controls)
    if must_run or node.controls:
        # A reader of any output relies on the whole call having run.
        results = [identity(result, f"{node.name}/output", [*must_run, *node.controls]) for result in results]
    node.replace_with(results, must_run)


def identity(value: Value, name: str, after: Iterable[Node] = ()) -> Value:
    node = value.body.add("Identity", name, value.node.origin, [value])
    node.set_attr("T", value.dtype)
    node.add_controls(after)
    output = node.add_output(value.dtype, value.declared)
    output.fact = value.fact
    return output


def inline_calls(body: Body, wanted: Iterable[Node] | None = None) -> bool:
    """Inlines the calls of one body, or those among `wanted`, with all calls that they make directly."""
    inlined = list(filter(calls.is_call, body.ordered() if wanted is None else wanted))
    for node in inlined:
        inline_calls(node.bodies[0])
        inline(node, node.bodies[0])
    return bool(inlined)
