"""TF1 spells stack and unstack as a Gather or Scatter by a Range. The lists that say so plainly lower far better."""

from __future__ import annotations

from collections.abc import Iterable

from tfrewrite.ir import calls
from tfrewrite.ir.analysis.constants import literal
from tfrewrite.ir.analysis.contents import list_of
from tfrewrite.ir.builder import Builder
from tfrewrite.ir.graph import Node, Value
from tfrewrite.ir.module import Module
from tfrewrite.passes.cleanup.dead_code import remove_dead_code
from tfrewrite.passes.cleanup.fresh_facts import update_facts


def counts_up(indices: Value) -> bool:
    """Whether the indices are 0, 1, 2 and so on. Needs no inference."""
    node = calls.outermost(indices).node
    if node.op == "Range":
        return literal(node.inputs[0]) == 0 and literal(node.inputs[2]) == 1
    listed = literal(indices)
    return isinstance(listed, list) and listed == list(range(len(listed)))


def simplify_idioms(module: Module, nodes: Iterable[Node]) -> None:
    candidates = [node for node in nodes if node.op in ("TensorListResize", "TensorListGather") and node.is_alive]
    while candidates:  # dropping a Resize can show the length of another list
        update_facts(module)
        left = [node for node in candidates if not _simplify(module, node)]
        remove_dead_code(module.graph)
        is_settled = len(left) == len(candidates)
        candidates = [node for node in left if node.is_alive]
        if is_settled:
            break
    for node in candidates:
        if node.op == "TensorListResize":  # an array that is too small for what is unstacked into it is an error
            b, (items, size) = Builder.replacing(module, node), node.inputs
            node.set_input(1, b.guarded(size, b.op("Less", size, b.op("TensorListLength", items))))


def _simplify(module: Module, node: Node) -> bool:
    items = node.inputs[0]
    if node.op == "TensorListResize":
        if not _is_length(node.inputs[1], items):
            return False
        node.replace_with([items])
        return True
    if not _is_every_index(node.inputs[1], items):
        return False
    b = Builder.replacing(module, node)
    node.replace_with(
        b.node("TensorListStack", items, node.inputs[2], element_dtype=node.attr("element_dtype")).outputs
    )
    return True


def _is_every_index(indices: Value, items: Value) -> bool:
    if not counts_up(indices):
        return False
    node = calls.outermost(indices).node
    if node.op == "Range":
        return _is_length(node.inputs[1], items)
    return node.outputs[0].shape == (list_of(items).length,)


def _is_length(count: Value, items: Value) -> bool:
    if count.fact.scalar is not None and count.fact.scalar == list_of(items).length:
        return True
    node = calls.outermost(count).node
    if node.op == "TensorListLength":
        return calls.outermost(node.inputs[0]) is calls.outermost(items)
    return items.node.op == "TensorListFromTensor" and _is_leading_size(node, items.node.inputs[0])


def _is_leading_size(node: Node, rows: Value) -> bool:
    """Whether the node is `shape(rows)[0]`, which inference does not follow at an unknown rank."""
    if node.op != "StridedSlice" or node.attr("shrink_axis_mask") != 1 or literal(node.inputs[1]) != [0]:
        return False
    shape = calls.outermost(node.inputs[0]).node
    is_plain = not node.attr("ellipsis_mask") and not node.attr("new_axis_mask")
    return is_plain and shape.op == "Shape" and calls.outermost(shape.inputs[0]) is calls.outermost(rows)
