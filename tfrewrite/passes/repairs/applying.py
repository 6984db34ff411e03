"""Offers each node to the rules for its op, and puts their results in its place."""

from __future__ import annotations

from tfrewrite.ir import journal
from tfrewrite.ir.analysis.constants import Folding, Variables
from tfrewrite.ir.analysis.variables import FrozenVariables
from tfrewrite.ir.facts import Fact, refine, refine_shape
from tfrewrite.ir.graph import Node, Value, added_in
from tfrewrite.ir.module import Module
from tfrewrite.passes.context import Context
from tfrewrite.passes.repairs.building import RepairBuilder
from tfrewrite.passes.repairs.tracing import Tracer
from tfrewrite.passes.rule import ANY_OP, EDITED, Declined, Rule, RuleSet, Stage
from tfrewrite.support.diagnostics import Repair

MAX_DEPTH = 24
"""How often a rule may fire on what a rule made, for one of the user's nodes."""
MAX_FIRINGS = 20_000
"""How many rules may fire for one of the user's nodes."""


class _OverBudget(Exception):
    pass


def repair_before_lists(module: Module, context: Context) -> bool:
    return apply_rules(module, context, context.rules.at(Stage.BEFORE_LISTS))


def repair(module: Module, context: Context) -> bool:
    frozen = FrozenVariables(module, context.checkpoint) if context.checkpoint else None
    return apply_rules(module, context, context.rules.at(Stage.AFTER_LISTS), frozen)


def repair_last(module: Module, context: Context) -> bool:
    return apply_rules(module, context, context.rules.at(Stage.LAST))


def apply_rules(module: Module, context: Context, rules: RuleSet, frozen: Variables | None = None) -> bool:
    """Returns whether anything changed."""
    repairer, changed = _Repairer(module, context, rules, Folding(context.options.time_limit, frozen)), False
    for node in module.editable():
        if node.is_alive and (rule := repairer.repair_within_budget(node)):
            record(module, node, rule.action, rule.name)
            changed = True
    return changed


def record(module: Module, node: Node, action: str, rule: str | None = None) -> None:
    module.notes.repairs.append(Repair(node.op, node.origin, action, rule))
    module.notes.count([node])


class _Repairer:
    def __init__(self, module: Module, context: Context, rules: RuleSet, folding: Folding) -> None:
        self._module, self._context, self._folding = module, context, folding
        self._tracer = Tracer(context)
        self._firings = 0
        self._rules = rules
        self._rules_by_op: dict[str, list[Rule]] = {}

    def _rules_for(self, node: Node) -> list[Rule]:
        if node.op not in self._rules_by_op:
            self._rules_by_op[node.op] = [rule for rule in self._rules if node.op in rule.ops or ANY_OP in rule.ops]
        return [rule for rule in self._rules_by_op[node.op] if rule.takes(node)]

    def repair_within_budget(self, node: Node) -> Rule | None:
        if not self._rules_for(node):
            return None
        self._firings = 0
        with journal.transaction() as edits:
            try:
                return self._repair(node, 0)
            except _OverBudget as rule:
                edits.roll_back()
                self._decline(node, f"its rules keep rewriting their own results, last {rule}")
                return None

    def _repair(self, node: Node, depth: int) -> Rule | None:
        """The rule that fired. The nodes that it adds are repaired in turn, so a rule may use any op."""
        rules = self._rules_for(node)
        if not rules or self._folding.converter_folds(node):
            return None
        for rule in rules:
            if (added := self._try(rule, node)) is not None:
                self._firings += 1
                if depth > MAX_DEPTH or self._firings > MAX_FIRINGS:
                    raise _OverBudget(rule.name)
                for new in added:
                    if new.is_alive:
                        self._repair(new, depth + 1)
                return rule
        return None

    def _try(self, rule: Rule, node: Node) -> list[Node] | None:
        """The new nodes, or None if the graph is as it was."""
        b = RepairBuilder.at(self._module, node, self._folding, self._tracer, self._context)
        with journal.transaction() as edits:
            journal.remember(node, "op", "proto")
            try:
                results = b.traced_rule(rule, node) if rule.is_traced else rule.apply(b, node, *node.inputs)
            except Declined as reason:
                edits.roll_back()
                self._decline(node, str(reason))
                results = None
            if results is None:
                edits.roll_back()
                return None
            if results is not EDITED:
                put_in_place(b, node, [results] if isinstance(results, Value) else results, set(added_in(edits)))
            return added_in(edits)

    def _decline(self, node: Node, reason: str) -> None:
        self._module.notes.declined[node.origin] = reason
        self._module.notes.warn(f"{node.op} {node.origin} is not repaired: {reason}.")


def put_in_place(b: RepairBuilder, node: Node, results: list[Value | None], added: set[Node]) -> None:
    # An older value must not take on what is known of this node's outputs.
    results = [each if each is None or each.node in added else b.op("Identity", each) for each in results]
    for old, new in zip(node.outputs, results, strict=True):
        if new is not None:
            new.declared = refine_shape(new.declared, old.shape)
            new.fact = Fact(refine(old.fact.dims, new.fact.dims), new.fact.items, new.fact.content)
    node.replace_with(results)
