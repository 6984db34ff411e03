"""Finds the user's node behind what a converter or compiler names."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import tensorflow as tf

from tfrewrite.ir import calls
from tfrewrite.ir.graph import Node
from tfrewrite.ir.module import Module, Signature
from tfrewrite.runtimes.complaints import Finding, Kind
from tfrewrite.support.diagnostics import Origin

STRUCTURE = ("Placeholder", "PlaceholderWithDefault", "Const", "Identity", "IdentityN", "NoOp", *calls.CALLS)
_ODD_TYPES = (tf.variant, tf.resource)
_MAX_CANDIDATES = 200
_MADE_FROM = {
    "tfl.fully_connected": ("MatMul", "BatchMatMulV2", "Einsum"),
    "tfl.batch_matmul": ("BatchMatMulV2", "BatchMatMul", "BatchMatMulV3", "MatMul", "Einsum"),
    "tfl.rfft2d": ("RFFT", "RFFT2D"),
}


@dataclass(frozen=True)
class Located:
    op: str
    kind: Kind
    origin: Origin
    types: tuple[str, ...] = ()
    detail: str = ""


def at_node(node: Node, kind: Kind, detail: str = "", op: str | None = None) -> Located:
    return Located(op or node.op, kind, node.origin, tuple(value.type_text for value in node.inputs), detail)


def distinct_signatures(module: Module) -> dict[str, Signature]:
    """Keras exports one function under two keys, and its ops are not to be counted, or converted, twice."""
    if len(module.signatures) == 1:
        return module.signatures
    first: dict[object, str] = {}
    for key, signature in module.signatures.items():
        first.setdefault(_traits(module, signature), key)
    return {key: module.signatures[key] for key in first.values()}


def signatures_to_convert(module: Module) -> dict[str, Signature]:
    """All but Keras's `serve` where it repeats serving_default. Apps expect one signature, as the converter gives."""
    pair = [module.signatures.get(key) for key in ("serve", "serving_default")]
    traits = [each and (list(each.inputs), list(each.outputs), _traits(module, each)) for each in pair]
    is_twin = None not in traits and traits[0] == traits[1]
    return {key: each for key, each in module.signatures.items() if not (is_twin and key == "serve")}


def _traits(module: Module, signature: Signature) -> object:
    nodes = [node for node in nodes_of(module, [signature]) if node.op not in STRUCTURE]
    return tuple(sorted((n.op, n.origin.name, _home(n), *(value.type_text for value in n.inputs)) for n in nodes))


def _home(node: Node) -> str:
    function = node.origin.function or ""
    return "" if "signature_wrapper" in function else function


def nodes_of(module: Module, signatures: Iterable[Signature]) -> list[Node]:
    roots = []
    for signature in signatures:
        roots += [module.tensor(port.tensor).node for port in signature.outputs.values()]
        roots += [module.graph.nodes[name] for name in signature.controls]
    return list(module.graph.walk(roots))


def unique(found: Iterable[Located]) -> list[Located]:
    """A rewrite may copy a node, and it is still one node of the user's. One module holds many StableHLO ops."""
    return list({(each.op, each.origin, index * ("." in each.op)): each for index, each in enumerate(found)}.values())


class Locator:
    def __init__(self, nodes: list[Node]) -> None:
        self._by_op: dict[str, dict[Node, None]] = defaultdict(dict)
        self._by_name: dict[str, list[Node]] = defaultdict(list)
        self._by_leaf: dict[str, list[Node]] = defaultdict(list)
        for node in nodes:
            if node.op not in STRUCTURE or (node.op == "Identity" and node.outputs[0].dtype in _ODD_TYPES):
                self._by_op[_plain(node.op)][node] = None
                self._by_name[node.name].append(node)
                self._by_leaf[_leaf(node.name)].append(node)
        self._taken: set[tuple[str, Node]] = set()

    def locate(self, findings: list[Finding]) -> list[Located]:
        """Those that name a node choose first. The others get the nodes of their op that are left."""
        named = [self._take(finding, self._named(finding)) for finding in findings]
        left = {op: self._untaken(op) for op in {finding.op for finding in findings}}
        located = []
        for finding, node in zip(findings, named):
            node = node or next(left[finding.op], None) or next(self._of_op(finding.op), None)
            node = node or self._take(finding, self._named(finding, any_op=True))
            if node is None:
                origin = Origin(next(iter(finding.names), "") or "?")
                located.append(Located(finding.op or "?", finding.kind, origin, detail=finding.detail))
            else:
                keeps_op = finding.op and not finding.op.startswith("tfl.")
                located.append(at_node(node, finding.kind, finding.detail, finding.op if keeps_op else None))
        return located

    def _of_op(self, op: str) -> Iterator[Node]:
        for name in _sources(op):
            yield from self._by_op.get(name, ())

    def _untaken(self, op: str) -> Iterator[Node]:
        """Last come those with constant operands, which the converter has most likely folded."""
        nodes = [node for node in self._of_op(op) if (op, node) not in self._taken]
        return iter(sorted(nodes, key=lambda node: all(v.source().node.op == "Const" for v in node.inputs)))

    def _named(self, finding: Finding, any_op: bool = False) -> list[Node]:
        sources = _sources(finding.op)
        for name in finding.names:
            for pool in (self._by_name.get(name, []), self._by_leaf.get(_leaf(name), [])):
                if nodes := [node for node in pool[:_MAX_CANDIDATES] if any_op or _plain(node.op) in sources]:
                    return nodes
        return []

    def _take(self, finding: Finding, nodes: list[Node]) -> Node | None:
        def fit(node: Node) -> tuple[bool, bool, int]:
            is_named = any(re.search(rf"(^|/){re.escape(node.name)}\d*$", name) for name in finding.names)
            is_free = "." in finding.op or (finding.op, node) not in self._taken
            return is_named, is_free, sum(name in finding.names for name in _path(node))

        best = max(nodes, key=fit, default=None)
        if best is not None:
            self._taken.add((finding.op, best))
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
