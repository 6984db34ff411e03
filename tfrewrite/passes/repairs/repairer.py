"""Offers each node to the rules for its op, and puts their results in its place."""

from __future__ import annotations

from collections.abc import Iterable

from tfrewrite.ir import journal
from tfrewrite.ir.analysis.bounds import FloatBounds
from tfrewrite.ir.analysis.constants import Folding, Variables
from tfrewrite.ir.analysis.variables import FrozenVariables
from tfrewrite.ir.facts import Fact, refine, refine_shape
from tfrewrite.ir.graph import Node, Value, added_in
from tfrewrite.ir.module import Module
from tfrewrite.passes.context import Context
from tfrewrite.passes.repairs.repair_builder import RepairBuilder
from tfrewrite.passes.repairs.tracer import Tracer
from tfrewrite.passes.rule import ANY_OP, EDITED, Rule, RuleSet, Stage
from tfrewrite.support.diagnostics import Declined, Repair

MAX_DEPTH = 24
"""How often a rule may fire on what a rule made, for one of the user's nodes."""
MAX_FIRINGS = 20_000
"""How many rules may fire for one of the user's nodes."""
NEEDS_NO_GUARD = "_tfrewrite_needs_no_guard"
"""Marks a node of a guard, or of a rule that minds its own values."""


class _OverBudget(Exception):
    pass


def repair_before_lists(module: Module, context: Context) -> bool:
    """Applies the rules that make lists, or remove what would keep one alive."""
    return apply_rules(module, context, context.rules.at(Stage.BEFORE_LISTS))


def repair(module: Module, context: Context) -> bool:
    """Applies the rules for ops that have no builtin.

    Before: y = Log1p(x)
    After:  the formula that the rule for Log1p builds
    """
    return apply_rules(module, context, context.rules.at(Stage.AFTER_LISTS), frozen_variables(module, context))


def guard(module: Module, context: Context) -> bool:
    """Puts a guard on each node whose operands may hold what its builtin gets wrong.

    y = Exp(x)   becomes   y = SelectV2(Equal(x, x), Exp(x), x)   if x may be NaN
    """
    if not (candidates := _unguarded(module, context)):
        return False
    frozen = frozen_variables(module, context)
    bounds = FloatBounds(module, Folding(context.options.time_limit, frozen).likely)
    exposed = [node for node, rule in candidates if rule.needed_if and rule.needed_if(node, bounds)]
    rules = context.rules.at(Stage.GUARDS) + context.rules.at(Stage.AFTER_LISTS)
    return apply_rules(module, context, rules, frozen, exposed)


def mark_as_guarded(module: Module, context: Context) -> bool:
    """Keeps a second rewrite from adding guards: it would know less of the values behind the new nodes."""
    candidates = _unguarded(module, context) if module.notes.rewritten or module.notes.repairs else []
    for node, _ in candidates:
        node.set_attr(NEEDS_NO_GUARD, True, "bool")
    return bool(candidates)


def _guards_by_op(context: Context) -> dict[str, Rule]:
    return {op: rule for rule in context.rules.at(Stage.GUARDS) for op in rule.ops}


def _unguarded(module: Module, context: Context) -> list[tuple[Node, Rule]]:
    guards = _guards_by_op(context)
    nodes = (node for node in module.editable() if node.op in guards and not node.attr(NEEDS_NO_GUARD))
    return [(node, guards[node.op]) for node in nodes if guards[node.op].takes(node)]


def frozen_variables(module: Module, context: Context) -> Variables | None:
    return FrozenVariables(module, context.checkpoint) if context.checkpoint else None


def repair_last(module: Module, context: Context) -> bool:
    """Applies the rules that look at what all others left."""
    return apply_rules(module, context, context.rules.at(Stage.LAST))


def apply_rules(
    module: Module,
    context: Context,
    rules: RuleSet,
    frozen: Variables | None = None,
    nodes: Iterable[Node] | None = None,
) -> bool:
    """Offers them these nodes, or else all. Returns whether anything changed."""
    repairer, changed = _Repairer(module, context, rules, Folding(context.options.time_limit, frozen)), False
    repaired = {each.origin for each in module.notes.repairs}
    for node in module.editable() if nodes is None else nodes:
        if node.is_alive and (rule := repairer.repair_within_budget(node)):
            if not (rule.needed_if and node.origin in repaired):  # a guard inside a repair is part of that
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
        self._guards = _guards_by_op(context)

    def _rules_for(self, node: Node, depth: int = 0) -> list[Rule]:
        if node.op not in self._rules_by_op:
            self._rules_by_op[node.op] = [rule for rule in self._rules if node.op in rule.ops or ANY_OP in rule.ops]
        return [rule for rule in self._rules_by_op[node.op] if rule.takes(node) and not (depth and rule.needed_if)]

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

    def _repair(self, node: Node, depth: int, is_minded: bool = False) -> Rule | None:
        """The rule that fired. The nodes that it adds are repaired in turn, so a rule may use any op.

        `is_minded` tells that the node comes from a rule that wants no guards.
        """
        if is_minded and node.op in self._guards and self._guards[node.op].takes(node):
            node.set_attr(NEEDS_NO_GUARD, True, "bool")
        rules, op = self._rules_for(node, depth), node.op
        is_minded = is_minded or bool(rules and node.attr(NEEDS_NO_GUARD))
        if not rules or self._folding.converter_folds(node):
            return None
        for rule in rules:
            if (added := self._try(rule, node)) is not None:
                self._firings += 1
                if depth > MAX_DEPTH or self._firings > MAX_FIRINGS:
                    raise _OverBudget(rule.name)
                for new in added:
                    if new.is_alive:  # the same op in another type or shape is still the user's
                        stays_open = rule.guarded or (new.op == op and not rule.needed_if)
                        self._repair(new, depth + 1, is_minded or not stays_open)
                return rule
        return None

    def _try(self, rule: Rule, node: Node) -> list[Node] | None:
        """The new nodes, or None if the graph is as it was."""
        b = RepairBuilder.at(self._module, node, self._folding, self._tracer, self._context)
        with b, journal.transaction() as edits:
            journal.remember(node, "op", "proto")
            try:
                results = b.traced_rule(rule, node) if rule.traced else rule.apply(b, node, *node.inputs)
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
