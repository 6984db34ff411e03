"""Offers each node to the rules for its op, and puts their results in its place."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from itertools import islice

from tfrewrite.ir import calls
from tfrewrite.ir.analysis.constants import Folding, Variables
from tfrewrite.ir.facts import Fact, refine, refine_shape
from tfrewrite.ir.graph import Node, Value
from tfrewrite.ir.module import Module
from tfrewrite.passes.repairs.building import RepairBuilder
from tfrewrite.passes.repairs.rule import EDITED, Declined, Rule
from tfrewrite.support.diagnostics import Repair


def apply_rules(module: Module, rules: Iterable[Rule], frozen: Variables | None = None) -> bool:
    """Returns whether anything changed."""
    repairer, changed = _Repairer(module, rules, Folding(frozen)), False
    in_frames = calls.nodes_in_frames(module.graph)
    for node in list(module.walk()):
        if node.is_alive and node not in in_frames and (rule := repairer.repair(node)):
            record(module, node, rule.action)
            changed = True
    return changed


def record(module: Module, node: Node, action: str) -> None:
    module.notes.repairs.append(Repair(node.op, node.origin, action))
    module.notes.count([node])


class _Repairer:
    def __init__(self, module: Module, rules: Iterable[Rule], folding: Folding) -> None:
        self._module = module
        self._folding = folding
        self._rules: dict[str, list[Rule]] = defaultdict(list)
        for rule in rules:
            for op in rule.ops:
                self._rules[op].append(rule)

    def repair(self, node: Node) -> Rule | None:
        """The rule that fired. The nodes that it adds are repaired in turn, so a rule may use any op."""
        rules = [rule for rule in self._rules.get(node.op, ()) if rule.takes(node)]
        if not rules or self._folding.converter_folds(node):
            return None
        for rule in rules:
            if (added := self._try(rule, node)) is not None:
                for new in added:
                    for each in [new, *(inner for body in new.bodies for inner in body.walk())]:
                        if each.is_alive:
                            self.repair(each)
                return rule
        return None

    def _try(self, rule: Rule, node: Node) -> list[Node] | None:
        """The new nodes, or None if the graph is as it was."""
        b = RepairBuilder.at(self._module, node, self._folding)
        # Nodes are kept in the order of their making, so the new ones are those behind this mark.
        mark = node.body.add("NoOp", "<repair>", node.origin)
        try:
            results = rule.apply(b, node, *node.inputs)
        except Declined as reason:
            self._module.notes.warn(f"{node.op} {node.origin} is not repaired: {reason}.")
            results = None
        if isinstance(results, Value):
            results = [results]
        if isinstance(results, list):  # an older value must not take on what is known of this node's outputs
            added = set(_behind(mark))
            results = [each if each is None or each.node in added else b.op("Identity", each) for each in results]
        new_nodes = _behind(mark)
        node.body.remove(mark)
        if results is None:
            for new in new_nodes:
                node.body.remove(new)
            return None
        if results is not EDITED:
            _replace(node, results)
        return new_nodes


def _behind(mark: Node) -> list[Node]:
    nodes = mark.body.nodes.values()
    count = next(count for count, node in enumerate(reversed(nodes)) if node is mark)
    return list(islice(reversed(nodes), count))[::-1]


def _replace(node: Node, results: list[Value | None]) -> None:
    for old, new in zip(node.outputs, results, strict=True):
        if new is not None:
            new.declared = refine_shape(new.declared, old.shape)
            new.fact = Fact(refine(old.fact.dims, new.fact.dims), new.fact.items)
    node.replace_with(results)
