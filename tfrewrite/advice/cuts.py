"""Where to cut a graph so that its blockers fall outside, as pre- or post-processing that the app does itself."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field

import tensorflow as tf

from tfrewrite.ir import clones
from tfrewrite.ir.graph import Node, Value
from tfrewrite.ir.module import Module
from tfrewrite.support.diagnostics import Origin

_MAX_NAMES = 6
_HEAVY = ("MatMul", "Conv", "Einsum", "XlaCallModule")
_HEAVY_WEIGHT = 10_000


@dataclass(frozen=True)
class Cut:
    """The tensors at which the model is to start and to end. An empty side stays as it is."""

    inputs: tuple[Value, ...] = ()
    outputs: tuple[Value, ...] = ()
    other_inputs: Mapping[str, Value] = field(default_factory=dict)
    """The model's own inputs that are still read behind `inputs`."""


def cuts_around(module: Module, origins: Collection[Origin]) -> Iterator[Cut]:
    """Each removes all of `origins`. `module` is a fresh import, and is used up."""
    signature = next(iter(module.signatures.values()))
    outputs = lambda: [module.tensor(port.tensor) for port in signature.outputs.values()]  # noqa: E731
    # As the import flags do when they name a node inside a call.
    clones.inline_calls(module.graph, module.graph.ordered(value.node for value in outputs()))
    nodes = module.graph.ordered(value.node for value in outputs())
    inputs = {name: module.tensor(port.tensor) for name, port in signature.inputs.items()}
    cutter = _Cutter(nodes, {value.node for value in inputs.values()}, outputs())
    top = {node.origin: node for node in nodes}
    blockers = {holder for origin in origins if (holder := _holder(origin, top))}
    early = set(filter(cutter.is_early, blockers))
    for before in dict.fromkeys(map(frozenset, (early, blockers, set[Node]()))) if blockers else ():
        start = cutter.start_behind(set(before)) if before else ()
        end = cutter.end_before(blockers - before) if blockers - before else ()
        if start is not None and end is not None:
            read = cutter.read_between(start, end or outputs())
            others = {name: value for name, value in inputs.items() if start and value in read}
            yield Cut(tuple(value for value in start if value in read), end, others)


def _holder(origin: Origin | None, top: dict[Origin, Node]) -> Node | None:
    while origin is not None and origin not in top:
        origin = origin.caller
    return top[origin] if origin else None


class _Cutter:
    def __init__(self, nodes: list[Node], inputs: set[Node], outputs: list[Value]) -> None:
        self._nodes, self._members, self._inputs, self._outputs = nodes, set(nodes), inputs, outputs
        self._varying = self._spread(inputs, self._readers)
        self._work_before = self._work(nodes, _producers)
        self._work_after = self._work(nodes[::-1], self._readers)

    def is_early(self, node: Node) -> bool:
        return self._work_before[node] < self._work_after[node]

    def start_behind(self, blockers: set[Node]) -> tuple[Value, ...] | None:
        removed = self._spread(blockers, _producers)
        for node in self._nodes:  # text and handles make no inputs, so their readers go too
            if any(value.node in removed and not _is_numeric(value) for value in node.inputs):
                removed.update(self._spread({node}, lambda each: [n for n in _producers(each) if n not in removed]))
        edge = [value for value in self._crossing(removed, inward=False) if value.node not in self._inputs]
        return None if any(value.node in removed for value in self._outputs) else _if_few(edge)

    def end_before(self, blockers: set[Node]) -> tuple[Value, ...] | None:
        removed = self._spread(blockers, self._readers)
        for node in reversed(self._nodes):
            if node in removed:
                removed |= {v.node for v in node.inputs if v.node in self._varying and not _is_numeric(v)}
        edge = [*self._crossing(removed, inward=True), *(v for v in self._outputs if v.node not in removed)]
        edge = [value for value in dict.fromkeys(edge) if value.node not in self._inputs]
        return _if_few(edge)

    def read_between(self, start: Collection[Value], end: Collection[Value]) -> set[Value]:
        nodes = self._spread({value.node for value in end}, lambda n: [v.node for v in n.inputs if v not in start])
        return {*end, *(value for node in nodes for value in node.inputs)}

    def _crossing(self, removed: set[Node], inward: bool) -> list[Value]:
        """The values that depend on the inputs and go into, or out of, the removed part."""
        readers = (node for node in self._nodes if (node in removed) == inward)
        values = (v for node in readers for v in node.inputs if (v.node in removed) != inward)
        return list(dict.fromkeys(value for value in values if value.node in self._varying))

    def _readers(self, node: Node) -> list[Node]:
        return [user for value in node.outputs for user in value.users if user in self._members]

    def _spread(self, start: set[Node], neighbours: Callable[[Node], Iterable[Node]]) -> set[Node]:
        found, pending = set(start), list(start)
        while pending:
            new = set(neighbours(pending.pop())) - found
            found |= new
            pending += new
        return found

    def _work(self, nodes: list[Node], earlier: Callable[[Node], Iterable[Node]]) -> dict[Node, int]:
        """The longest path up to each node. What has weights counts most."""
        work: dict[Node, int] = {}
        for node in nodes:
            own = _HEAVY_WEIGHT if _has_weights(node) else node.op != "Identity"
            work[node] = max((work.get(other, 0) for other in earlier(node)), default=0) + own
        return work


def _has_weights(node: Node) -> bool:
    inner = (each for body in node.bodies for each in body.walk())
    return any(word in each.op for each in (node, *inner) for word in _HEAVY)


def _producers(node: Node) -> list[Node]:
    return [value.node for value in node.inputs]


def _is_numeric(value: Value) -> bool:
    return value.dtype not in (tf.string, tf.variant) and (value.dtype != tf.resource or value.node.op == "VarHandleOp")


def _if_few(values: list[Value]) -> tuple[Value, ...] | None:
    return tuple(values) if 0 < len(values) <= _MAX_NAMES else None
