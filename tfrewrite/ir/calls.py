"""How values cross While, If, Case and calls, and edits that keep both sides in step."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

import tensorflow as tf

from tfrewrite.ir import journal
from tfrewrite.ir.graph import Body, Node, Value
from tfrewrite.ir.traits import CALLS, CASES, IFS, LOOPS, READ_ONLY, is_list_op, takes_reference
from tfrewrite.support import tf_private
from tfrewrite.support.shapes import Shape


def is_loop(node: Node) -> bool:
    return node.op in LOOPS and bool(node.bodies)


def is_call(node: Node) -> bool:
    return node.op in CALLS and bool(node.bodies)


def first_operand(node: Node) -> int:
    """The input that the first argument gets; a predicate or branch index comes before it."""
    return 1 if node.op in IFS or node.op in CASES else 0


def operands(node: Node) -> list[Value]:
    return node.inputs[first_operand(node) :]


def result_bodies(node: Node) -> list[Body]:
    """The bodies whose results become the node's outputs."""
    return node.bodies[1:] if node.op in LOOPS else node.bodies


def flows(node: Node) -> Iterator[tuple[Value, Value]]:
    """Each (source, target) pair of values that the node hands across a function boundary."""
    for body in node.bodies:
        yield from zip(operands(node), body.args)
    for body in result_bodies(node):
        yield from zip(body.results, node.outputs)
    if node.op in LOOPS:
        yield from zip(node.inputs, node.outputs)
        for body in node.bodies:
            yield from zip(node.bodies[1].results, body.args)


def add_operand(node: Node, value: Value, shape: Shape) -> int:
    """Passes one more value, as an argument of this shape, and returns its slot. A loop hands it on unchanged."""
    node.add_input(value)
    for body in node.bodies:
        body.entry.add_output(value.dtype, shape)
    if node.op in LOOPS:
        node.bodies[1].exit.add_input(node.bodies[1].args[-1])
        node.add_output(value.dtype, shape)
    return len(node.bodies[0].args) - 1


def add_variable(node: Node, value: Value, shape: Shape) -> int:
    """Like `add_operand`, for a value that a loop may change. The caller then sets the body's result."""
    slot = add_operand(node, value, shape)
    if node.op in LOOPS:
        mark_changing(node.bodies[1], slot)
    return slot


def mark_changing(body: Body, slot: int) -> None:
    """Gives a loop's body a stand-in result, so that the slot does not look invariant until it has the real one."""
    body.exit.set_input(slot, Value(body.exit, slot, body.args[slot].dtype, None))


def capture(body: Body, value: Value) -> Value:
    """The value of an enclosing body, as `body` sees it."""
    if value.body is body:
        return value
    assert body.owner is not None, f"{value} is not in scope"
    node = body.owner
    outer = capture(node.body, value)
    for slot, operand in enumerate(operands(node)):
        if operand is outer and is_invariant(node, slot):
            return body.args[slot]
    slot = add_operand(node, outer, outer.shape)
    for each in node.bodies:
        each.args[slot].fact = outer.fact
    return body.args[slot]


def is_invariant(node: Node, slot: int) -> bool:
    """Whether an argument always equals its operand."""
    return node.op not in LOOPS or node.bodies[1].results[slot].source() is node.bodies[1].args[slot]


def outermost(value: Value) -> Value:
    """Follows a value back through Identity nodes, arguments and loop variables that do not change."""
    while True:
        value = value.source()
        owner = value.body.owner
        if value.node is value.body.entry and owner and not value.body.is_public and is_invariant(owner, value.index):
            value = operands(owner)[value.index]
        elif is_loop(value.node) and is_invariant(value.node, value.index):
            value = value.node.inputs[value.index]
        else:
            return value


def keep_slots(node: Node, operand_slots: Sequence[int], result_slots: Sequence[int]) -> None:
    """Drops the other operands and results. For a loop the two are the same."""
    passed = operands(node)
    if len(operand_slots) != len(passed):
        node.drop_attr("_read_only_resource_inputs")  # holds input positions
    node.set_inputs([*node.inputs[: first_operand(node)], *(passed[slot] for slot in operand_slots)])
    node.keep_outputs(result_slots)
    for body in node.bodies:
        body.entry.keep_outputs(operand_slots)
    for body in result_bodies(node):
        body.exit.set_inputs([body.results[slot] for slot in result_slots])
        journal.remember(body, "result_ports")
        body.result_ports = [body.result_ports[slot] for slot in result_slots if slot < len(body.result_ports)]


def has_effects(node: Node, harmless: Collection[str] = READ_ONLY) -> bool:
    """Whether running the node may matter apart from its outputs. An unknown op may."""
    if node.bodies:
        return any(has_effects(inner, harmless) for body in node.bodies for inner in body.nodes.values())
    if node.op in harmless or is_list_op(node.op):
        return False
    op_def = tf_private.op_def(node.op)
    return op_def is None or op_def.is_stateful or takes_reference(node.op)


def is_stateful(node: Node) -> bool:
    return has_effects(node, harmless=())


def carries(node: Node, *dtypes: tf.DType) -> bool:
    return any(value.dtype in dtypes for value in (*node.inputs, *node.outputs))


def nodes_in_frames(body: Body) -> set[Node]:
    """The nodes inside TF1 loops. A node added beside them would stand in the wrong frame."""
    if not any(node.op in ("Enter", "RefEnter") for node in body.nodes.values()):
        return set()
    depth: dict[Node, int] = {}
    for node in body.ordered():
        seen = (depth.get(other, 0) - (other.op in ("Exit", "RefExit")) for other in node.predecessors())
        depth[node] = max(seen, default=0) + (node.op in ("Enter", "RefEnter"))
    return {node for node, level in depth.items() if level > 0}
