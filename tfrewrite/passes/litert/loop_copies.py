"""Copies a loop variable that is handed to another one, as in `previous, current = current, new`.

LiteRT's WHILE writes a body's results over its arguments one by one. A result that is another argument may have been
overwritten by then, and the loop goes on with the wrong value.
"""

from __future__ import annotations

from collections.abc import Iterator

import tensorflow as tf

from tfrewrite.ir import calls
from tfrewrite.ir.builder import Builder
from tfrewrite.ir.facts import compatible
from tfrewrite.ir.graph import Node, Value
from tfrewrite.ir.module import Module
from tfrewrite.passes.context import Context
from tfrewrite.passes.lists import buffers, carriers
from tfrewrite.support.diagnostics import Repair

# The converter removes these where it can tell that they change nothing.
_MAY_PASS_FIRST_INPUT = frozenset(
    {
        *("Identity", "StopGradient", "PreventGradient", "Snapshot", "EnsureShape", "CheckNumerics", "Cast", "Bitcast"),
        *("Reshape", "ExpandDims", "Squeeze", "Transpose", "BroadcastTo", "Tile", "Slice", "StridedSlice", "Pad"),
        *("PadV2", "Pack", "Unpack", "Neg", "LogicalNot", "Sum", "Mean", "Max", "Min"),
    }
)
_MAY_PASS_BESIDE_A_CONSTANT = frozenset(
    {
        *("Add", "AddV2", "AddN", "BiasAdd", "Sub", "Mul", "RealDiv", "Div", "FloorDiv", "Pow", "Maximum", "Minimum"),
        *("LogicalAnd", "LogicalOr", "Select", "SelectV2", "ConcatV2", "Split", "SplitV"),
    }
)


def copy_moved_loop_variables(module: Module, context: Context) -> bool:
    if not (module.has_lowered_lists or context.rules):
        return False
    changed = False
    for loop in [node for node in module.walk() if calls.is_loop(node)]:
        body = loop.bodies[1]
        slots = [slot for slot, result in enumerate(body.results) if _is_moved(loop, slot, result)]
        b = Builder(module, body, loop.name, loop.origin)
        for slot in slots:
            result = body.results[slot]
            stacked = b.expand(carriers.encode(b, result))
            # Row 1 of two, since the converter sees through row 0 of one.
            rows = stacked if result.dtype == tf.string else b.concat([stacked, stacked])
            body.exit.set_input(slot, carriers.decode(b, buffers.pick(b, rows, int(rows is not stacked)), result.dtype))
        if slots:
            module.notes.repairs.append(Repair(loop.op, loop.origin, "copies a variable that it hands to another"))
            module.notes.count([loop])
            changed = True
    return changed


def _is_moved(loop: Node, slot: int, result: Value) -> bool:
    if not carriers.has_carrier(result.dtype):
        return False
    return any(
        arg.index != slot
        and not calls.is_invariant(loop, arg.index)
        and arg.dtype == result.dtype
        and compatible(arg.shape, result.shape)
        for arg in _arguments_behind(result)
    )


def _arguments_behind(result: Value) -> Iterator[Value]:
    """The arguments of its body that a result may turn out to be once the converter has simplified."""
    seen, pending = {result}, [result]
    while pending:
        value = pending.pop()
        if value.node is result.body.entry:
            yield value
            continue
        fresh = [source for source in _sources(value) if source not in seen]
        seen.update(fresh)
        pending += fresh


def _sources(value: Value) -> list[Value]:
    node = value.node
    site = node.body.owner if node is node.body.entry else node
    if site is not None and site.bodies:
        return [source for source, target in calls.flows(site) if target is value]
    if node.op == "IdentityN":
        return [node.inputs[value.index]]
    if node.op in _MAY_PASS_BESIDE_A_CONSTANT:
        varying = [operand for operand in node.inputs if not _is_constant(operand)]
        return varying if len(varying) == 1 or (node.op.startswith("Select") and node.inputs[0] not in varying) else []
    return node.inputs[:1] if node.op in _MAY_PASS_FIRST_INPUT and (node.op != "Pack" or len(node.inputs) == 1) else []


def _is_constant(value: Value) -> bool:
    return value.fact.is_constant or calls.outermost(value).node.op in ("Const", "ReadVariableOp", "Fill", "ZerosLike")
