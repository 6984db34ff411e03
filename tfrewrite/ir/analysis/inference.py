"""Carries facts through a module: node by node, into calls and branches, and round loops to a fixed point."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from functools import reduce

import tensorflow as tf

from tfrewrite.ir import attrs, calls, traits
from tfrewrite.ir.analysis import arithmetic
from tfrewrite.ir.analysis.contents import carried_content, content_facts
from tfrewrite.ir.analysis.shape_functions import ShapeConflict, ShapeFunctions
from tfrewrite.ir.facts import (
    Fact,
    Symbol,
    certain_broadcast,
    compatible,
    described_dims,
    forget,
    join,
    refine,
    refine_shape,
    static,
)
from tfrewrite.ir.graph import Body, Node, Value
from tfrewrite.ir.module import Module
from tfrewrite.support.shapes import format_shape

_MAX_LOOP_ROUNDS = 16
_FRESH_VISITS = 6


def infer_shapes(module: Module) -> Inference:
    """Sets the `fact` of every value, and changes nothing else."""
    inference = Inference(module)
    inference.infer_body(module.graph)
    return inference


class Inference:
    def __init__(self, module: Module) -> None:
        if module.shape_cache is None:
            module.shape_cache = ShapeFunctions()
        self._shape_functions: ShapeFunctions = module.shape_cache
        self._uses_shape_functions = module.uses_shape_functions
        self.conflicts: dict[Node, str] = {}
        """The nodes that cannot run with their operands' shapes, and why."""
        self._visits: Counter[Node] = Counter()
        self._lost: dict[Node, list[tuple[Fact, Fact]]] = {}
        """For each loop, what was known of each variable on entry and what was left of that, at the last visit."""
        self.specialised: set[Body] = set()
        """The public bodies whose facts hold for their one caller in the graph, and not for Python's callers."""

    def infer_body(self, body: Body) -> None:
        for node in body.ordered():
            self.infer_node(node, self._uses_shape_functions)

    def infer_node(self, node: Node, uses_shape_functions: bool = True) -> None:
        self.conflicts.pop(node, None)
        if calls.is_loop(node):
            facts = self._loop(node)
        elif node.bodies:
            facts = self._branches(node)
        else:
            facts = self._op(node, uses_shape_functions)
        for value, fact in zip(node.outputs, facts):
            self._assign(value, fact, node)

    def _assign(self, value: Value, fact: Fact, blamed: Node) -> None:
        """Adds what the model declares, and names each thing that is still unknown after the value itself."""
        if value.dtype == tf.resource:
            value.fact = fact if fact.content else replace(fact, content=value.fact.content)
            return
        if not compatible(fact.dims, value.declared):
            found, declared = format_shape(fact.shape), format_shape(value.declared)
            self.conflicts[blamed] = f"a value has shape {found}, and the graph declares {declared}"
            fact = Fact(content=fact.content)
        dims = refine(fact.dims, value.declared)
        if dims is not None:
            dims = tuple(Symbol(value, axis) if dim is None else dim for axis, dim in enumerate(dims))
        items = fact.items
        if dims == () and value.dtype in (tf.int32, tf.int64) and (items is None or items[0] is None):
            items = (Symbol(value, None),)
        value.fact = Fact(dims, items, fact.content)

    def _op(self, node: Node, uses_shape_functions: bool) -> list[Fact]:
        if node.op == "Const" and node.outputs[0].fact.is_constant:
            return [node.outputs[0].fact]
        if node.op in traits.PASS_THROUGH:
            return [value.fact for value in node.inputs]
        if node.op in ("Merge", "RefMerge"):  # a TF1 back edge brings shapes that are not known yet
            return [Fact(), Fact(())]
        if (facts := content_facts(node)) is not None:
            return facts
        # Most nodes are visited again and again with the operands that they had before.
        question = (
            *(node.op, node.proto, dict(node.changed_attrs), uses_shape_functions and self._shape_functions),
            [(value.fact, value.dtype) for value in node.inputs],
            [(value.declared, value.dtype) for value in node.outputs],
        )
        if node.inferred is None or node.inferred[0] != question:
            node.inferred = question, self._computed(node, uses_shape_functions), self.conflicts.get(node)
        conflict = node.inferred[2]
        if conflict is not None:
            self.conflicts[node] = conflict
        return node.inferred[1]

    def _computed(self, node: Node, uses_shape_functions: bool) -> list[Fact]:
        if node.op == "Const":
            found = [attrs.shape_from_proto(node.attr("value").tensor_shape)]
        elif node.op in ("Placeholder", "PlaceholderWithDefault"):
            found = [None]  # `declared` holds the shape attribute
        else:
            found = self._ask_tensorflow(node) if uses_shape_functions else [None] * len(node.outputs)
        facts = []
        for value, dims in zip(node.outputs, found):
            known = refine(dims, value.declared)
            is_tracked = arithmetic.is_tracked(value.dtype, known) and node not in self.conflicts
            items = arithmetic.evaluate(node, value.index) if is_tracked else None
            facts.append(Fact(dims, items, carried_content(node)))
        return facts

    def _ask_tensorflow(self, node: Node) -> list:
        if node.op in ("Equal", "NotEqual") and not node.attr("incompatible_shape_error"):
            # `a == b` is a scalar if the shapes do not fit, and its shape function assumes that of unknown sizes.
            return [certain_broadcast(*(value.fact.dims for value in node.inputs))]
        try:
            found = self._shape_functions.output_dims(node)
        except ShapeConflict as conflict:
            self.conflicts[node] = str(conflict)
            return [None] * len(node.outputs)
        if node.op == "StridedSlice" and found[0] is not None:
            whole = arithmetic.strided_slice_dims(node)
            return [refine(found[0], None if whole is None else tuple(whole))]
        if node.op == "BroadcastTo":  # an unknown size may be 1, so the result need not have it
            found = [static(found[0])]
        if node.op in ("Reshape", "BroadcastTo"):  # made-up sizes would not divide or broadcast
            return [refine(found[0], described_dims(node.inputs[1].fact))]
        return found

    def _branches(self, node: Node) -> list[Fact]:
        for body in node.bodies:
            passed = [value.fact for value in calls.operands(node)]
            if body.is_public and node.body.owner is not None and any(map(_says_more, calls.operands(node), body.args)):
                self.specialised.add(body)
            if body.is_public and body not in self.specialised:  # Python callers may pass anything that it declares
                passed = [Fact(fact.shape, None, fact.content) for fact in passed]
            self._enter(body, passed, node)
        columns = zip(*(body.results for body in node.bodies))
        return [_leaving(reduce(join, (value.fact for value in column)), node) for column in columns]

    def _enter(self, body: Body, facts: list[Fact], node: Node) -> None:
        for arg, fact in zip(body.args, facts):
            self._assign(arg, fact, node)
        self.infer_body(body)

    def _loop(self, node: Node) -> list[Fact]:
        condition, body = node.bodies
        # What the loop declares for a variable holds on entry too.
        facts = [_with_declared(value.fact, arg) for value, arg in zip(node.inputs, body.args)]
        changing = [slot for slot in range(len(facts)) if not calls.is_invariant(node, slot)]
        for slot in changing:  # saves a round: a counter would lose its value in the first one
            if facts[slot].dims == ():
                facts[slot] = replace(facts[slot], items=None)
        # Each round of a loop visits the loops inside it, which would double the time with each level of nesting.
        entering = list(facts)
        self._visits[node] += 1
        if self._visits[node] > _FRESH_VISITS and len(self._lost[node]) == len(facts):
            facts = [_losing(fact, *lost) for fact, lost in zip(facts, self._lost[node])]
        for round_number in range(_MAX_LOOP_ROUNDS + 1):
            self._enter(body, facts, node)
            widened = list(facts)
            for slot in changing:
                widened[slot] = join(facts[slot], _leaving(body.results[slot].fact, node))
            if widened == facts:
                break
            if round_number >= _MAX_LOOP_ROUNDS - 1:  # a long chain of variables that feed each other
                widened = [Fact() if slot in changing else fact for slot, fact in enumerate(facts)]
            facts = widened
        self._lost[node] = list(zip(entering, facts))
        self._enter(condition, facts, node)
        return facts


def _losing(fact: Fact, before: Fact, after: Fact) -> Fact:
    """`fact` without the kinds of knowledge that a loop took from `before`. Knowing less is always sound."""
    if before == after:
        return fact
    content = fact.content if before.content == after.content else join(fact, after).content
    if fact.dims is None or before.dims is None or after.dims is None or len(fact.dims) != len(after.dims):
        return Fact(None, None, content)
    dims = tuple(dim if old == new else None for dim, old, new in zip(fact.dims, before.dims, after.dims))
    return Fact(dims, fact.items if before.items == after.items else None, content)


def _with_declared(fact: Fact, arg: Value) -> Fact:
    return fact if arg.dtype == tf.resource else replace(fact, dims=refine(fact.dims, arg.declared))


def _says_more(operand: Value, arg: Value) -> bool:
    return arg.dtype != tf.resource and refine_shape(arg.declared, static(operand.fact.dims)) != arg.declared


def _leaving(fact: Fact, node: Node) -> Fact:
    """The fact without the symbols of values inside the node's bodies."""
    return forget(fact, lambda symbol: not node.body.is_within(symbol.value.body))
