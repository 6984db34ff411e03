"""Case becomes nested If, and a branch whose choice is known becomes its body."""

from __future__ import annotations

from tfrewrite.ir import calls, clones, traits
from tfrewrite.ir.analysis.constants import Constants
from tfrewrite.ir.builder import Builder
from tfrewrite.ir.facts import Fact
from tfrewrite.ir.graph import Body, Node, Value
from tfrewrite.ir.module import Module
from tfrewrite.passes.cleanup.dead_code import remove_dead_code
from tfrewrite.passes.cleanup.fresh_facts import update_facts
from tfrewrite.passes.context import Context


def fold_known_branches(module: Module, constants: Constants | None = None) -> bool:
    """With pinned shapes the side not taken may be invalid, and TensorFlow would refuse to load it."""
    folded = False
    for node in reversed(module.editable()):  # inner ones first, since inlining copies them
        if node.bodies and calls.first_operand(node):
            choice = node.inputs[0].fact
            if constants and not choice.is_constant and (array := constants.array(node.inputs[0])) is not None:
                choice = Fact(array.shape, (int(array),) if array.dtype.kind in "bi" and not array.shape else None)
            if choice.dims == () and isinstance(choice.scalar, int):
                index = int(not choice.scalar) if node.op in traits.IFS else choice.scalar
                clones.inline(node, node.bodies[index if 0 <= index < len(node.bodies) else -1])
                folded = True
    return folded


def fold_constant_branches(module: Module, context: Context) -> bool:
    """Replaces a branch whose condition is constant by the side that is taken.

    Before: y = dropout(x) if keep_prob < 1 else x     with --constant_inputs=keep_prob=1
    After:  y = x
    """
    changed = False
    while fold_known_branches(module, Constants(calls.outermost, context.options.time_limit)):
        remove_dead_code(module.graph)
        update_facts(module)
        changed = True
    return changed


def cases_to_ifs(module: Module, context: Context) -> bool:
    """Replaces each Case, which TFLite lacks, by nested Ifs.

    Before: Case(i, [f, g, h])
    After:  If(i == 0, f, If(i == 1, g, h))
    """
    cases = [node for node in module.editable() if node.op in traits.CASES and node.bodies]
    module.notes.count(cases)
    for node in reversed(cases):
        if len(node.bodies) == 1:
            clones.inline(node, node.bodies[0])
            continue
        b, index = Builder.replacing(module, node), node.inputs[0]
        # Any index out of range picks the last branch.
        index = b.select(b.op("Less", index, 0), len(node.bodies), index)
        choice = _choose(b, node, index, calls.operands(node), 0, node.bodies)
        node.replace_with(choice.outputs, [choice])
    return bool(cases)


def _choose(b: Builder, case: Node, index: Value, operands: list[Value], first: int, branches: list[Body]) -> Node:
    """A binary search, so that many branches do not nest deeply."""
    half = len(branches) // 2
    node = b.bare_node("StatelessIf", [b.op("Less", index, first + half), *operands, index])
    node.set_attr("Tcond", node.inputs[0].dtype)
    sides = []
    for start, group in ((first, branches[:half]), (first + half, branches[half:])):
        side = group[0] if len(group) == 1 else Body(f"{group[0].name}_or_later")
        if len(group) > 1:
            for arg in group[0].args[: len(operands)]:
                clones.copy_output(arg, side.entry)
        own_index = side.entry.add_output(index.dtype, ())
        if len(group) > 1:
            inner = _choose(b.inside(side), case, own_index, side.args[:-1], start, group)
            side.exit.set_inputs(inner.outputs)
            side.exit.add_controls([inner] if calls.is_stateful(inner) else [])
        sides.append(side)
    node.adopt(sides)
    for value in case.outputs:
        clones.copy_output(value, node)
    return node
