"""Finds the user's node behind what a converter or compiler names."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import astuple

import tensorflow as tf

from tfrewrite.ir import traits
from tfrewrite.ir.graph import Node
from tfrewrite.support.diagnostics import Blocker, Cause, Complaint, Origin

_ODD_TYPES = (tf.variant, tf.resource)
_MAX_CANDIDATES = 200
_MADE_FROM = {
    "tfl.fully_connected": ("MatMul", "BatchMatMulV2", "Einsum"),
    "tfl.batch_matmul": ("BatchMatMulV2", "BatchMatMul", "BatchMatMulV3", "MatMul", "Einsum"),
    "tfl.logistic": ("Sigmoid",),
    "tfl.concatenation": ("ConcatV2",),
    "tfl.while": traits.LOOPS,
    "tfl.rfft2d": ("RFFT", "RFFT2D"),
}


def at_node(node: Node, cause: Cause, detail: str = "", op: str | None = None, hint: str = "") -> Blocker:
    operands, results = (tuple(value.type for value in side) for side in (node.inputs, node.outputs))
    return Blocker(op or node.op, node.origin, detail or cause.value, hint, operands, cause, results)


def unique(found: Iterable[Blocker]) -> tuple[Blocker, ...]:
    """A rewrite may copy a node, and it is still one node of the user's. One module holds many StableHLO ops."""
    by_node = {(each.op, each.origin, index * traits.is_dialect_op(each.op)): each for index, each in enumerate(found)}
    return tuple(by_node.values())


class Locator:
    def __init__(self, nodes: list[Node]) -> None:
        self._by_op: dict[str, dict[Node, None]] = defaultdict(dict)
        self._by_name: dict[str, list[Node]] = defaultdict(list)
        self._by_leaf: dict[str, list[Node]] = defaultdict(list)
        for node in nodes:
            if node.op not in traits.STRUCTURE or (node.op == "Identity" and node.outputs[0].dtype in _ODD_TYPES):
                self._by_op[_plain(node.op)][node] = None
                self._by_name[node.name].append(node)
                self._by_leaf[_leaf(node.name)].append(node)
        self._taken: set[tuple[str, Node]] = set()

    def locate(self, complaints: list[Complaint]) -> list[Blocker]:
        """Those that name a node choose first. The others get the nodes of their op that are left."""
        named = [self._take(complaint, self._named(complaint)) for complaint in complaints]
        left = {op: self._untaken(op) for op in {complaint.op for complaint in complaints}}
        located = []
        for complaint, node in zip(complaints, named):
            node = node or next(left[complaint.op], None) or next(self._of_op(complaint.op), None)
            node = node or self._take(complaint, self._named(complaint, any_op=True))
            op, cause, names, detail, hint = astuple(complaint)
            if node is None:
                origin = Origin(next(iter(names), "") or "?")
                located.append(Blocker(op or "?", origin, detail or cause.value, hint, cause=cause))
            else:
                located.append(at_node(node, cause, detail, None if op.startswith("tfl.") else op, hint))
        return located

    def _of_op(self, op: str) -> Iterator[Node]:
        for name in _sources(op):
            yield from self._by_op.get(name, ())

    def _untaken(self, op: str) -> Iterator[Node]:
        """Last come those with constant operands, which the converter has most likely folded."""
        nodes = [node for node in self._of_op(op) if (op, node) not in self._taken]
        return iter(sorted(nodes, key=lambda node: all(v.source().node.op == "Const" for v in node.inputs)))

    def _named(self, complaint: Complaint, any_op: bool = False) -> list[Node]:
        sources = _sources(complaint.op)
        for name in complaint.names:
            for pool in (self._by_name.get(name, []), self._by_leaf.get(_leaf(name), [])):
                if nodes := [node for node in pool[:_MAX_CANDIDATES] if any_op or _plain(node.op) in sources]:
                    return nodes
        return []

    def _take(self, complaint: Complaint, nodes: list[Node]) -> Node | None:
        def fit(node: Node) -> tuple[bool, bool, int]:
            is_named = any(re.search(rf"(^|/){re.escape(node.name)}\d*$", name) for name in complaint.names)
            is_free = traits.is_dialect_op(complaint.op) or (complaint.op, node) not in self._taken
            return is_named, is_free, sum(name in complaint.names for name in _path(node))

        best = max(nodes, key=fit, default=None)
        if best is not None:
            self._taken.add((complaint.op, best))
        return best


def _sources(op: str) -> tuple[str, ...]:
    if op.startswith(("stablehlo.", "chlo.")):
        return (_plain("XlaCallModule"),)
    return tuple(map(_plain, _MADE_FROM.get(op, [op.removeprefix("tfl.")])))


def _plain(op: str) -> str:
    """The converter renames ops: Add to AddV2, and that to ADD."""
    return re.sub(r"V\d$|_", "", op).lower()


def _leaf(name: str) -> str:
    return name.rpartition("/")[2].rstrip("0123456789_")


def _path(node: Node | None) -> Iterator[str]:
    while node is not None:
        yield node.name
        node = node.body.owner
