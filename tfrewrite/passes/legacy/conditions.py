"""Under which choices of TF1 Switch nodes each node runs."""

from __future__ import annotations

from typing import NamedTuple

from tfrewrite.ir.graph import Body, Node, Value
from tfrewrite.passes.legacy.regions import MERGES, NEXT_ITERATIONS, SWITCHES


class Choice(NamedTuple):
    """`selector` took side `side` out of `sides`. For a predicate, side 1 is true."""

    selector: Value
    side: int
    sides: int


Condition = frozenset[Choice]
ALWAYS: Condition = frozenset()


class Conditions:
    """A node runs if all its inputs are alive, and a Merge if any is. A loop's own Switch nodes do not count."""

    def __init__(self, body: Body) -> None:
        self.order = body.ordered()
        self.of_node: dict[Node, Condition] = {body.entry: ALWAYS}
        self.choices: dict[Node, list[Choice]] = {}
        """For each Merge that closes a cond, the choice that each of its inputs stands for."""
        for node in self.order:
            self.of_node[node] = self._merged(node) if node.op in MERGES else self._joined(node)

    def of_value(self, value: Value) -> Condition:
        node = value.node
        if node.op not in SWITCHES or (selector := node.inputs[1].source()).node.op == "LoopCond":
            return self.of_node[node]
        return self.of_node[node] | {Choice(selector, value.index, len(node.outputs))}

    def _joined(self, node: Node) -> Condition:
        joined = ALWAYS
        if node.op != "ControlTrigger":
            for each in (*map(self.of_value, node.inputs), *(self.of_node[other] for other in node.controls)):
                if each is not joined and not each <= joined:
                    joined = each if joined <= each else joined | each
        return joined

    def _merged(self, node: Node) -> Condition:
        arriving = [self.of_value(value) for value in node.inputs if value.node.op not in NEXT_ITERATIONS]
        if len(arriving) < 2:
            return arriving[0] if arriving else ALWAYS
        shared = frozenset.intersection(*arriving)
        own = [each - shared for each in arriving]
        if all(len(each) == 1 for each in own):
            choices = [min(each) for each in own]
            if set(choices) == {choices[0]._replace(side=side) for side in range(choices[0].sides)} and (
                len(choices) == choices[0].sides
            ):
                self.choices[node] = choices
                return shared
        if not all(own):  # one input is alive whenever another is
            return shared
        return shared | {Choice(node.outputs[1], 0, 0)}  # no choice describes when it runs


def has_switches(body: Body) -> bool:
    return any(node.op in SWITCHES for node in body.nodes.values())


def conditional_nodes(body: Body) -> set[Node]:
    """The nodes that may not run or, as a Switch does, leave an output dead."""
    if not has_switches(body):
        return set()
    return {node for node, condition in Conditions(body).of_node.items() if condition or node.op in SWITCHES}
