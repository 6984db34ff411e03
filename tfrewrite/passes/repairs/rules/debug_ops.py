"""Leftovers of debugging, which need Select TF ops."""

from __future__ import annotations

from tfrewrite.ir.graph import Node, Value
from tfrewrite.passes.repairs.repair_builder import RepairBuilder
from tfrewrite.passes.rule import RuleSet, Stage

RULES = RuleSet()


@RULES.add("PrintV2", "Print", action="removed", when="With a warning", stage=Stage.BEFORE_LISTS)
def print_(b: RepairBuilder, node: Node, passed: Value, *printed: Value) -> list[Value]:
    """The StringFormat before it then goes as dead code."""
    b.module.notes.warn(f"The model no longer prints: {node.op} {node.origin} is removed, since TFLite lacks it.")
    if node.body.owner is None:  # only a function keeps the effects that nothing waits for
        for value in printed or [passed]:
            needed = list(value.node.predecessors()) if value.node.op == "StringFormat" else [value.node]
            node.add_controls(needed)
            b.wait_for(needed)
    return [passed] if node.outputs else []


def _is_proved(node: Node, x: Value) -> bool:
    wanted = node.attr("shape")
    return wanted is None or (x.shape is not None and all(w in (None, s) for w, s in zip(wanted, x.shape)))


@RULES.add("EnsureShape", action="removed, since it always holds", when="A size is unknown.")
def remove_proved_shape(b: RepairBuilder, node: Node, x: Value) -> Value | None:
    """The converter drops only what it can prove itself, and it loses sizes behind many ops."""
    is_open = x.shape is not None and None in x.shape
    return x if is_open and _is_proved(node, x) else None


@RULES.add("EnsureShape", action="replaced by a Reshape that checks the same", when="It says more than is known.")
def ensure_shape(b: RepairBuilder, node: Node, x: Value) -> Value | None:
    if _is_proved(node, x):
        return None  # the converter drops it
    wanted = node.attr("shape")
    shape = b.reshape(b.shape(x), [len(wanted)])  # fails for another rank
    sizes = [b.gather(shape, axis) if size is None else size for axis, size in enumerate(wanted)]
    if not wanted:
        return b.reshape(x, shape)
    is_bad = b.op("NotEqual", shape, sizes)
    unchecked = b.guarded(b.constant(0), is_bad)
    # The check rides on the data: a dimension that carried it would no longer be static for the converter.
    return b.reshape(b.reshape(x, shape + unchecked), sizes)
