"""Applies the rules, and passes the parts of each list through While, If and Case in its place."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from tfrewrite.ir import calls
from tfrewrite.ir.analysis import indices
from tfrewrite.ir.analysis.contents import list_of
from tfrewrite.ir.builder import Builder
from tfrewrite.ir.facts import Fact, refine
from tfrewrite.ir.graph import Body, Node, Value
from tfrewrite.ir.module import Module
from tfrewrite.passes.lists.families import Family
from tfrewrite.passes.lists.order import Order
from tfrewrite.passes.lists.planner import Planner
from tfrewrite.passes.lists.rules import RULES, Op
from tfrewrite.passes.lists.values import ListValue, Lowered, parts_of

_INDEXED_OPS = ("TensorListGetItem", "TensorListSetItem")


def lower_families(module: Module, families: list[Family], dynamic_update_slice: bool) -> None:
    _Lowering(module, families, dynamic_update_slice).lower_body(module.graph)


class _Lowering:
    def __init__(self, module: Module, families: list[Family], dynamic_update_slice: bool) -> None:
        self._module = module
        self._order = Order()
        self._layouts = Planner(families, self._order, dynamic_update_slice).layouts
        self._lowered: dict[Value, Lowered] = {}
        self._replaced: dict[Value, Value] = {}
        # Proved before any edit: a loop is half rebuilt while its body is lowered.
        accesses = (node for family in families for node in family.nodes if node.op in _INDEXED_OPS)
        self._in_range = set(filter(indices.is_in_range, accesses))
        for node in module.graph.walk():
            for body in node.bodies:
                self._order.of(body)

    def lower_body(self, body: Body) -> None:
        for node in self._order.of(body):
            if node.bodies:
                self._lower_call(node)
            elif any(value in self._layouts for value in (*node.inputs, *node.outputs)):
                self._lower_op(node)

    def _current(self, value: Value) -> Value:
        while value in self._replaced:
            value = self._replaced[value]
        return value

    def _lower_op(self, node: Node) -> None:
        b = Builder.replacing(self._module, node)
        op = Op(
            attr=node.attr,
            layout=self._layouts.get(node.outputs[0]),
            content=list_of(node.inputs[0] if node.inputs else node.outputs[0]),
            result_shapes=[value.shape for value in node.outputs],
            result_dtypes=[value.dtype for value in node.outputs],
            is_in_range=node in self._in_range or node.attr(indices.IN_RANGE, False),
            evaluate=partial(b.evaluate, current=self._current),
        )
        with b:
            results = RULES.first_for(node.op).apply(b, op, *(self._lowered.get(each, each) for each in node.inputs))
        replacements: list[Value | None] = []
        made = []
        for old, new in zip(node.outputs, results if isinstance(results, list) else [results], strict=True):
            parts = [b.op("Identity", part) if node.controls else part for part in parts_of(new)]
            made += [part.node for part in parts]
            if old in self._layouts:
                self._lowered[old] = self._layouts[old].assemble(iter(parts))
                replacements.append(None)
            else:
                self._take_over(old, parts[0])
                replacements.append(parts[0])
        node.replace_with(replacements, made)

    def _take_over(self, old: Value, new: Value) -> None:
        """The plan speaks of the old value's symbols, so the new one goes on using them."""
        self._replaced[old] = new
        items = new.fact.items if new.fact.is_constant else old.fact.items
        new.fact = Fact(refine(old.fact.dims, new.fact.dims), items)

    def _lower_call(self, node: Node) -> None:
        is_loop = calls.is_loop(node)
        passed = {slot: value for slot, value in enumerate(calls.operands(node)) if value in self._layouts}
        returned = [value for value in node.outputs if value in self._layouts]
        new_slots = {slot: self._pass_parts(node, slot, value) for slot, value in passed.items()}
        for body in node.bodies:
            self.lower_body(body)
        for value in returned:
            layout = self._layouts[value]
            results = {body: parts_of(self._lowered[body.results[value.index]]) for body in calls.result_bodies(node)}
            if is_loop:
                for slot, part in zip(new_slots[value.index], results[node.bodies[1]], strict=True):
                    node.bodies[1].exit.set_input(slot, part)
                outputs = [node.outputs[slot] for slot in new_slots[value.index]]
            else:
                for body, parts in results.items():
                    body.exit.set_inputs([*body.results, *parts])
                outputs = [node.add_output(*part) for part in layout.part_types()]
            self._bind(value, outputs)
        if passed or returned:
            kept = [slot for slot in range(len(node.bodies[0].args)) if slot not in passed]
            calls.keep_slots(node, kept, [value.index for value in node.outputs if value not in self._layouts])

    def _pass_parts(self, node: Node, slot: int, operand: Value) -> list[int]:
        types = self._layouts[operand].part_types()
        parts = parts_of(self._lowered[operand])
        slots = [calls.add_variable(node, part, each.shape) for part, each in zip(parts, types, strict=True)]
        for body in node.bodies:
            self._bind(body.args[slot], [body.args[new] for new in slots])
        return slots

    def _bind(self, value: Value, parts: list[Value]) -> None:
        lowered = self._lowered[value] = self._layouts[value].assemble(iter(parts))
        if isinstance(lowered, ListValue):
            lowered.length.fact = replace(lowered.length.fact, items=(list_of(value).length,))
