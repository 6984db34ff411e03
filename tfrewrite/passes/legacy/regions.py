"""What raising loops and raising conds share: TF1's op names, and turning a set of nodes into a function."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence

from tfrewrite.ir import calls, clones
from tfrewrite.ir.graph import Body, Node, Value
from tfrewrite.support import tf_private

ENTERS = ("Enter", "RefEnter")
EXITS = ("Exit", "RefExit")
MERGES = ("Merge", "RefMerge")
SWITCHES = ("Switch", "RefSwitch", "_SwitchN")
NEXT_ITERATIONS = ("NextIteration", "RefNextIteration")
CONTROL_FLOW_OPS = frozenset({*ENTERS, *EXITS, *MERGES, *SWITCHES, *NEXT_ITERATIONS, "LoopCond"})

_PLAIN_OPS = {"LoopCond": "Identity", "RefIdentity": "Identity", "RefSwitch": "Switch", "RefMerge": "Merge"}


class Unstructured(Exception):
    """Control flow that no While or If can stand for."""

    def __init__(self, node: Node, reason: str) -> None:
        super().__init__(f"{node.op} {node.origin} {reason}")


def ancestors(roots: Iterable[Node], predecessors: Callable[[Node], Iterable[Node]]) -> list[Node]:
    """`roots` and all that `predecessors` leads to, each after its own."""
    seen: set[Node] = set()
    order = []
    for root in roots:
        stack = [] if root in seen else [(root, iter(predecessors(root)))]
        seen.add(root)
        while stack:
            other = next((other for other in stack[-1][1] if other not in seen), None)
            if other is None:
                order.append(stack.pop()[0])
            else:
                seen.add(other)
                stack.append((other, iter(predecessors(other))))
    return order


def check_movable(nodes: Iterable[Node]) -> None:
    """A function takes its arguments by value."""
    for node in nodes:
        op_def = tf_private.op_def(node.op)
        if op_def and node.op not in _PLAIN_OPS and any(arg.is_ref for arg in op_def.input_arg):
            raise Unstructured(node, "takes a reference, which cannot be passed to a function")


def function_name(node_name: str, role: str) -> str:
    return re.sub(r"^[^A-Za-z]+", "", re.sub(r"\W", "_", f"{node_name}_{role}", flags=re.ASCII))


def as_function(
    operands: Sequence[Value],
    slots: Mapping[Value, int],
    name: str,
    nodes: Sequence[Node],
    results: Iterable[Value],
    must_run: Iterable[Node],
) -> Body:
    """A copy of `nodes`, given in order. `slots` says which argument stands for each value from outside."""
    body = Body(name)
    args = [body.entry.add_output(operand.dtype) for operand in operands]
    values = {value: args[slot] for value, slot in slots.items()}
    copies = clones.copy_nodes(nodes, body, values)
    body.exit.set_inputs(values[result] for result in results)
    body.exit.add_controls(copies[node] for node in must_run if node in copies)
    for copy in copies.values():
        if copy.op in _PLAIN_OPS:
            copy.op = _PLAIN_OPS[copy.op]
            copy.set_attr("T", copy.inputs[0].dtype)
    body.exit.add_controls(copy for copy in copies.values() if calls.has_effects(copy))
    _drop_pivots(body, copies.values())
    return body


def _drop_pivots(body: Body, ordered: Iterable[Node]) -> None:
    """Control edges that only tied a node to its frame or branch would keep unused loop variables alive."""
    idle = {body.entry}
    for node in ordered:
        if node.op in ("Identity", "NoOp", "Const") and idle.issuperset(node.predecessors()):
            idle.add(node)
            for user in list(node.control_users):
                user.drop_control(node)


def is_fetched(node: Node) -> bool:
    """Whether the node is a result or a control output by name. A function's control outputs only have to run."""
    exit_ = node.body.exit
    return any(exit_ in value.users for value in node.outputs) or (not node.body.owner and exit_ in node.control_users)


def keep_running(moved: Iterable[Node], new: Node) -> None:
    """A function still has to run the control outputs that have moved into `new`."""
    if new.body.owner and any(new.body.exit in node.control_users for node in moved):
        new.body.exit.add_controls([new])


def hand_over(old: Node, values: Sequence[Value | None], new: Node) -> None:
    """Replaces an Exit or a Merge by outputs of the While or If that took its place."""
    old.set_inputs(())
    for control in list(old.controls):
        old.drop_control(control)
    for user in list(old.control_users):
        if user is not old.body.exit or old.body.owner is not None:  # a control output is known by its name
            user.drop_control(old)
            user.add_controls([new])
    old.replace_with(values, [new])
