"""Raises the TF1 control flow of a whole module: in each body the loops, inner ones first, and then the conds."""

from __future__ import annotations

from tfrewrite.ir import calls
from tfrewrite.ir.facts import Fact, compatible, refine_shape
from tfrewrite.ir.graph import Body, Node
from tfrewrite.ir.graph_reader import MAX_NESTING
from tfrewrite.ir.module import Module
from tfrewrite.passes.legacy.conditions import has_switches
from tfrewrite.passes.legacy.conds import Conds
from tfrewrite.passes.legacy.frames import find_frames
from tfrewrite.passes.legacy.loops import Loop
from tfrewrite.passes.legacy.regions import (
    CONTROL_FLOW_OPS,
    ENTERS,
    EXITS,
    MERGES,
    NEXT_ITERATIONS,
    SWITCHES,
    Unstructured,
)
from tfrewrite.support.shapes import Shape

_TOO_DEEP = f"nests more than {MAX_NESTING} deep"


def has_control_flow(module: Module) -> bool:
    return any(node.op in CONTROL_FLOW_OPS for node in module.walk())


def raise_control_flow(module: Module, only_tpu_nodes: bool) -> None:
    """What cannot be raised stays as it is, with a warning."""
    _Raiser(module, only_tpu_nodes).visit(module.graph, 0)


class _Raiser:
    def __init__(self, module: Module, only_tpu_nodes: bool) -> None:
        self._module = module
        self._only_tpu_nodes = only_tpu_nodes

    def visit(self, body: Body, depth: int) -> None:
        if any(node.op in ENTERS for node in body.nodes.values()):
            _distrust_stale_shapes(body)
            self._raise_loops(body, depth)
        if has_switches(body):
            self._raise_conds(body, depth)
        for node in list(body.nodes.values()):
            for inner in node.bodies:
                self.visit(inner, depth + 1)

    def _wanted(self, body: Body) -> set[Node]:
        """What only saves, loads or initialises a model is left alone."""
        nodes = body.nodes.values() if body.owner else body.ordered(self._module.roots())
        marked = (node for node in nodes if node.op in CONTROL_FLOW_OPS)
        return {node for node in marked if not self._only_tpu_nodes or node.raw_attr("_tpu_replicate") is not None}

    def _raise_loops(self, body: Body, depth: int) -> None:
        wanted = self._wanted(body)
        for frame in find_frames(body):
            if wanted.isdisjoint(frame.nodes):
                flaw = Unstructured(frame.nodes[0], "opens a loop inside it that stays")
            else:
                try:
                    if depth + frame.depth > MAX_NESTING:
                        raise Unstructured(frame.nodes[0], _TOO_DEEP)
                    loop = Loop(frame)
                except Unstructured as found:
                    flaw = found
                    self._module.notes.warn(f"The TF1 loop '{frame.name}' stays as it is: {flaw}.")
                else:
                    self._count(loop.scaffolding())
                    loop.raise_to_while()
                    continue
            if frame.parent:
                frame.parent.flaw = flaw

    def _raise_conds(self, body: Body, depth: int) -> None:
        _bypass_lone_merges(body)
        wanted, conds = self._wanted(body) - calls.nodes_in_frames(body), Conds(self._module, body)
        sound = []
        for cond in conds.found:
            if wanted.isdisjoint(cond.nodes):
                continue
            try:
                for node in cond.nodes:
                    if node.op in (*ENTERS, *EXITS):
                        raise Unstructured(node, "belongs to a loop inside it that stays")
                if depth + 1 + max(map(_height, cond.nodes)) > MAX_NESTING:
                    raise Unstructured(cond.nodes[0], _TOO_DEEP)
                conds.check(cond)
                sound.append(cond)
            except Unstructured as flaw:
                self._module.notes.warn(f"A TF1 cond stays as it is: {flaw}.")
        for cond in sound:
            self._count(conds.ends(cond))
            conds.raise_to_if(cond)

    def _count(self, nodes: list[Node]) -> None:
        self._module.notes.count(node for node in nodes if node.op in CONTROL_FLOW_OPS)


def _height(node: Node) -> int:
    return max((1 + max(map(_height, body.nodes.values()), default=0) for body in node.bodies), default=0)


def _bypass_lone_merges(body: Body) -> None:
    """Graph optimisers leave a Merge of one input where they fold a predicate."""
    for node in list(body.nodes.values()):
        is_lone = node.op in MERGES and len(node.inputs) == 1 and node.inputs[0].node.op not in NEXT_ITERATIONS
        if is_lone and not node.controls and not node.outputs[1].users and node.inputs[0].node.op not in SWITCHES:
            node.replace_with([node.inputs[0], None])


def _distrust_stale_shapes(body: Body) -> None:
    """Some writers record a loop variable's first shape as its only one, and all that follows from it is wrong too."""
    stale = [
        node
        for node in body.nodes.values()
        if node.op in MERGES
        for value in node.inputs
        if value.node.op in NEXT_ITERATIONS and not _promises(value.declared, node.outputs[0].declared)
    ]
    seen = set(stale)
    while stale:
        for value in stale.pop().outputs:
            value.declared, value.fact = None, Fact()
            stale += (user for user in value.users if user not in seen)
            seen.update(value.users)


def _promises(shape: Shape, invariant: Shape) -> bool:
    return refine_shape(shape, invariant) == shape and compatible(shape, invariant)
