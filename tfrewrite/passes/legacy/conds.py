"""The outermost Switch and Merge nodes of a body become If, or Case for _SwitchN. Inner ones move into the branches."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import tensorflow as tf

from tfrewrite.ir import calls
from tfrewrite.ir.builder import Builder
from tfrewrite.ir.graph import Body, Node, Value
from tfrewrite.ir.module import Module
from tfrewrite.passes.legacy import regions
from tfrewrite.passes.legacy.conditions import Conditions
from tfrewrite.passes.legacy.regions import MERGES, SWITCHES, Unstructured


@dataclass(eq=False)
class Cond:
    """Nodes that hang together between Switch nodes that always run and Merge nodes that always run."""

    nodes: list[Node] = field(default_factory=list)
    """In order, with those Switch and Merge nodes."""
    merges: list[Node] = field(default_factory=list)
    stages: list[list[Node]] = field(default_factory=list)
    """The Merge nodes of each If. There are several if a result of the cond leads back into it, as in a gradient."""


class Conds:
    def __init__(self, module: Module, body: Body) -> None:
        self._module = module
        self._body = body
        self._conditions = Conditions(body)
        self.found = self._connect()
        self._schedule()

    def _is_inside(self, node: Node) -> bool:
        return bool(self._conditions.of_node.get(node))

    def _is_opaque(self, node: Node) -> bool:
        return node.op in MERGES and len(node.inputs) > 1 and node not in self._conditions.choices

    def _connect(self) -> list[Cond]:
        neighbours: dict[Node, list[Node]] = {}
        for node in self._conditions.order:
            linked = [value.node for value in node.inputs if self._may_be_dead(value)]
            for other in (*linked, *filter(self._is_inside, node.controls)):
                neighbours.setdefault(node, []).append(other)
                neighbours.setdefault(other, []).append(node)
        cond_of: dict[Node, Cond] = {}
        for node in self._conditions.order:
            if node not in cond_of and (node in neighbours or node.op in SWITCHES):
                cond_of.update(dict.fromkeys(regions.ancestors([node], lambda each: neighbours.get(each, ())), Cond()))
            if cond := cond_of.get(node):
                cond.nodes.append(node)
                if node in self._conditions.choices and not self._is_inside(node):
                    cond.merges.append(node)
        return list(dict.fromkeys(cond_of.values()))

    def _may_be_dead(self, value: Value) -> bool:
        return value.node.op not in regions.NEXT_ITERATIONS and bool(self._conditions.of_value(value))

    def _schedule(self) -> None:
        """Runs through the graph, and holds each Merge back for the others of its cond for as long as possible."""
        order = self._conditions.order
        places = {node: place for place, node in enumerate(order)}
        followers: dict[Node, list[Node]] = {node: [] for node in order}
        waiting = dict.fromkeys(order, 0)
        for node in order:
            for other in node.predecessors():
                if places.get(other, len(order)) < places[node]:
                    followers[other].append(node)
                    waiting[node] += 1
        cond_of = {merge: cond for cond in self.found for merge in cond.merges}
        remaining = {cond: len(cond.merges) for cond in self.found}
        stateful = {cond for cond in self.found if any(map(calls.is_stateful, self._inner(cond)))}
        held: dict[Cond, list[Node]] = {}
        ready = deque(node for node in order if not waiting[node])

        def release(cond: Cond) -> None:
            cond.stages.append(sorted(held.pop(cond), key=places.__getitem__))
            ready.extend(cond.stages[-1])

        while ready or held:
            if not ready:
                release(next((cond for cond in held if cond not in stateful), next(iter(held))))
            for node in followers[ready.popleft()]:
                waiting[node] -= 1
                if waiting[node]:
                    continue
                if (cond := cond_of.get(node)) is None:
                    ready.append(node)
                    continue
                held.setdefault(cond, []).append(node)
                remaining[cond] -= 1
                if not remaining[cond]:
                    release(cond)

    def _inner(self, cond: Cond) -> list[Node]:
        return [node for node in cond.nodes if self._is_inside(node) and node.op not in regions.CONTROL_FLOW_OPS]

    def check(self, cond: Cond) -> None:
        """Raises Unstructured unless `raise_to_if` will work."""
        closing = set(cond.merges)
        for node in cond.nodes:
            if self._is_opaque(node):
                raise Unstructured(node, "does not join the sides of one Switch predicate")
        for node in cond.nodes:
            if not self._is_inside(node) and node.op not in SWITCHES and node not in closing:
                raise Unstructured(node, "waits for one side of a Switch only")
            if node not in closing and regions.is_fetched(node):
                raise Unstructured(node, "is an output that only one side of a Switch computes")
        if not closing:
            raise Unstructured(cond.nodes[0], "leads to no Merge")
        selector = self._conditions.choices[cond.merges[0]][0].selector
        for node in cond.nodes:
            is_opening = node.op in SWITCHES and not self._is_inside(node)
            if is_opening and node.inputs[1].source() is not selector:
                raise Unstructured(node, "leads into a cond of another predicate")
            if node.op in SWITCHES and not is_opening and node.inputs[1].source() is selector:
                raise Unstructured(node, "tests the predicate of the cond that it stands in")
            if sum(choice.selector is selector for choice in self._conditions.of_node[node]) > 1:
                raise Unstructured(node, "needs both sides of a Switch")
        regions.check_movable(self._inner(cond))
        taken: set[Node] = set()
        for merges in cond.stages:
            nodes = self._needed(other for merge in merges for other in merge.predecessors())
            for node in nodes:
                if node in taken and calls.is_stateful(node):
                    raise Unstructured(node, "has state, and is needed both before and after a Merge of its cond")
            taken.update(nodes)
        for node in self._inner(cond):
            if node not in taken:
                raise Unstructured(node, "leads to no Merge")

    def _needed(self, roots: Iterable[Node]) -> list[Node]:
        return regions.ancestors(filter(self._is_inside, roots), lambda n: filter(self._is_inside, n.predecessors()))

    def ends(self, cond: Cond) -> list[Node]:
        """The Switch and Merge nodes that the If itself stands for."""
        return [node for node in cond.nodes if not self._is_inside(node)]

    def raise_to_if(self, cond: Cond) -> None:
        for merges in cond.stages:
            self._raise_stage(merges)
        for node in reversed(cond.nodes):
            if node.is_alive:
                self._remove(node)

    def _remove(self, node: Node) -> None:
        """What only waited for a Switch ran on either side."""
        if node.op in SWITCHES and node.control_users and not self._is_inside(node):
            node.replace_with([None] * len(node.outputs), [value.node for value in node.inputs])
        else:
            self._body.remove(node)

    def _raise_stage(self, merges: list[Node]) -> None:
        choices = self._conditions.choices
        first = choices[merges[0]][0]
        nodes = self._needed(other for merge in merges for other in merge.predecessors())
        switches: dict[Node, None] = {}
        operands: dict[Value, int] = {}
        slots: dict[Value, int] = {}
        for value in self._from_outside([*nodes, *merges]):
            if value.node.op in SWITCHES:
                switches[value.node] = None
            slots[value] = operands.setdefault(value.node.inputs[0] if value.node in switches else value, len(operands))
        selector = next(iter(switches)).inputs[1]
        is_if = selector.dtype == tf.bool
        name = merges[0].name.rpartition("/")[0].removesuffix("/output") or "cond"
        node = self._body.add(
            "StatelessIf" if is_if else "StatelessCase", name, merges[0].origin, [selector, *operands]
        )
        if is_if:
            node.set_attr("Tcond", tf.bool)
        waited = [other for each in (*switches, *nodes, *merges) for other in each.controls]
        waited += [switch.inputs[1].node for switch in switches if switch.inputs[1] is not selector]
        node.add_controls(other for other in waited if not self._is_inside(other) and other not in switches)
        indexed = [merge for merge in merges if merge.outputs[1].users]
        branches = []
        for side in range(first.sides):
            choice = first._replace(side=side)
            body = regions.as_function(
                list(operands),
                slots,
                regions.function_name(name, ("else", "then")[side] if is_if else f"branch{side}"),
                [each for each in nodes if choice in self._conditions.of_node[each]],
                [merge.inputs[choices[merge].index(choice)] for merge in merges],
                [other for merge in merges for other in merge.controls],
            )
            b = Builder(self._module, body, "value_index", node.origin)
            for merge in indexed:
                body.exit.add_input(b.constant(choices[merge].index(choice)))
            branches.append(body)
        node.adopt(branches[::-1] if is_if else branches)
        regions.keep_running(nodes, node)
        results = [node.add_output(merge.outputs[0].dtype) for merge in merges]
        indices = {merge: node.add_output(tf.int32, ()) for merge in indexed}
        for merge, result in zip(merges, results):
            regions.hand_over(merge, [result, indices.get(merge)], node)

    def _from_outside(self, nodes: list[Node]) -> Iterator[Value]:
        return (value for node in nodes for value in node.inputs if not self._is_inside(value.node))
