"""Measures which branches and loop lengths an input reaches, with a copy of the original that keeps a tally.

The tally is a variable with a shared name, so any function can write to it without a change to its arguments.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import tensorflow as tf

from tfrewrite.ir import calls, traits
from tfrewrite.ir.builder import Builder
from tfrewrite.ir.graph import Node, Value
from tfrewrite.ir.loop import Loop
from tfrewrite.ir.module import Module, Port, Signature, tensor_name
from tfrewrite.support.diagnostics import Origin

RESET, READ = "<reset>", "<read>"
"""The signatures that clear the tally, and that return it as `reached` and `steps`."""
LONG_LOOP = 65
"""A loop of this many steps takes more than one chunk of an inner loop."""
MAX_STEPS = 50_000
"""A run fails after this many steps of all loops together, since a generated input may make one endless."""

_LOOP_LENGTHS = ("no step", "one step", None, f"over {LONG_LOOP - 1} steps")


@dataclass(frozen=True)
class Goal:
    text: str
    is_branch: bool


def instrument(module: Module) -> list[Goal | None]:
    """Returns what each entry of the tally stands for. None is one that nobody need reach."""
    sites = {node: goals for node in module.editable() if (goals := _goals(node))}
    total, found = sum(map(len, sites.values())), list[Goal | None]()
    needed = {key: set(module.graph.ordered(module.roots([each]))) for key, each in module.signatures.items()}
    for node, goals in sites.items():
        b = Builder(module, node.body, "tally", node.origin)
        place = b.add(_steps_taken(b, Loop(node)) if calls.is_loop(node) else _side_taken(b, node), len(found))
        mark = b.node("ResourceScatterUpdate", _variable(b, "reached", (total,)), b.reshape(place, [1]), [1])
        # A lowered branch or loop runs only what something waits for.
        marks = [mark, *_holders(node)]
        for each in marks:
            each.body.exit.add_controls([each])
        for holder in marks[1:]:  # XLA takes no variable that is made inside the function
            holder.bodies[0].dropped_attrs.add("_XlaMustCompile")
            holder.drop_attr("_XlaMustCompile")
        for key, signature in module.signatures.items():
            if (marks[-1] if node.body.owner else node) in needed[key] and marks[-1].name not in signature.controls:
                module.signatures[key] = replace(signature, controls=(*signature.controls, marks[-1].name))
        found += goals
    if found:
        _add_signatures(module, total)
    return found


def _goals(node: Node) -> list[Goal | None]:
    if loop := Loop.of(node):
        most, is_fixed = loop.most_trips, loop.trips is not None
        wanted = (not is_fixed, not is_fixed, False, not is_fixed and (most is None or most >= LONG_LOOP))
        return [
            Goal(f"{length} of the loop {node.origin}", False) if is_wanted else None
            for length, is_wanted in zip(_LOOP_LENGTHS, wanted)
        ]
    is_select = node.op in ("Select", "SelectV2")
    if not (is_select or (node.bodies and calls.first_operand(node))):
        return []
    choice = node.inputs[0]
    if choice.fact.is_constant or choice.shape not in ((), *[None] * (not is_select)) or _is_an_assertion(node):
        return []
    if node.op in traits.CASES:
        return [Goal(f"branch {index} of {node.origin}", True) for index in range(len(node.bodies))]
    is_plain = choice.dtype == tf.bool
    return [Goal(f"the {side} side of {node.origin}", not is_select) for side in ("false", "true") if is_plain]


def _is_an_assertion(node: Node) -> bool:
    return any(inner.op == "Assert" for body in node.bodies for inner in body.nodes.values())


def _side_taken(b: Builder, node: Node) -> Value:
    index, last = b.cast(node.inputs[0], tf.int32), max(len(node.bodies), 2) - 1
    return b.select(b.op("Less", index, 0), last, b.minimum(index, last))


def _steps_taken(b: Builder, loop: Loop) -> Value:
    """An index into _LOOP_LENGTHS."""
    body, slot = loop.body, loop.add_variable(b.constant(0), ()).index
    inside = b.inside(body)
    body.exit.set_input(slot, inside.add(body.args[slot], 1))
    body.exit.add_controls(
        [inside.node("ResourceCountUpTo", _variable(inside, "steps", ()), limit=MAX_STEPS, T=tf.int32)]
    )
    steps = loop.outputs[slot]
    return b.select(b.op("Less", steps, LONG_LOOP), b.minimum(steps, 2), 3)


def _variable(b: Builder, name: str, shape: tuple[int, ...]) -> Value:
    return b.op("VarHandleOp", shared_name=f"tfrewrite_tally_{name}", dtype=tf.int32, shape=shape)


def _holders(node: Node) -> Iterator[Node]:
    """The innermost first."""
    body = node.body
    while body.owner is not None:
        yield body.owner
        body = body.owner.body


def _add_signatures(module: Module, total: int) -> None:
    b = Builder(module, module.graph, "tally", Origin("tally"))
    resets, outputs = [], {}
    for name, shape in (("reached", (total,)), ("steps", ())):
        handle = _variable(b, name, shape)
        resets.append(b.node("AssignVariableOp", handle, b.zeros(list(shape), tf.int32)))
        value = b.op("ReadVariableOp", handle, dtype=tf.int32)
        outputs[name] = Port(tensor_name(value))
        module.pin(tensor_name(value), value)
    module.graph.exit.add_controls(resets)
    module.signatures[RESET] = Signature({}, {}, tuple(node.name for node in resets))
    module.signatures[READ] = Signature({}, outputs)
