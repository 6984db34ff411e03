"""Lets inference see through XlaCallModule, and then gives each node the shapes and the module that it found."""

from __future__ import annotations

from typing import Any

from tfrewrite.ir.analysis.shape_functions import ShapeConflict, ShapeFunctions
from tfrewrite.ir.facts import Dims, compatible, is_static, refine_shape
from tfrewrite.ir.graph import Node
from tfrewrite.ir.module import Module
from tfrewrite.passes.cleanup.fresh_facts import update_facts
from tfrewrite.passes.control_flow.shape_check import drop_impossible_branches, refuse_contradictions
from tfrewrite.passes.stablehlo.modules import CalledModule, failure, read_module
from tfrewrite.passes.stablehlo.static_modules import Specialised, specialise
from tfrewrite.support.shapes import format_shape

OP = "XlaCallModule"
_ATTRS = ("module", "version", "platforms", "disabled_checks", "has_token_input_output", "function_list")


class ModuleShapes(ShapeFunctions):
    """As a shape function, refinement takes part in the search for a loop's shapes."""

    def __init__(self) -> None:
        super().__init__()
        self._keys: dict[Node, Any] = {}
        self._modules: dict[Any, CalledModule] = {}
        self._outcomes: dict[Any, Specialised | ShapeConflict] = {}

    def called(self, node: Node) -> CalledModule:
        if node not in self._keys:
            attrs = (found.SerializeToString() if (found := node.raw_attr(name)) else b"" for name in _ATTRS)
            self._keys[node] = (*attrs, *(tuple(value.dtype for value in side) for side in (node.inputs, node.outputs)))
        if self._keys[node] not in self._modules:
            self._modules[self._keys[node]] = read_module(node)
        return self._modules[self._keys[node]]

    def outcome(self, node: Node) -> Specialised:
        called, shapes = self.called(node), tuple(value.shape for value in node.inputs)
        if (called, shapes) not in self._outcomes:
            try:
                self._outcomes[called, shapes] = specialise(node, called, shapes)
            except ShapeConflict as conflict:
                self._outcomes[called, shapes] = conflict
        found = self._outcomes[called, shapes]
        if isinstance(found, ShapeConflict):
            raise found
        for index, (shape, stated) in enumerate(zip(found.shapes, node.attr("Sout"))):
            if not compatible(shape, stated):
                raise ShapeConflict(f"result {index} is {format_shape(shape)}, and Sout says {format_shape(stated)}")
        return found

    def output_dims(self, node: Node) -> list[Dims]:
        if node.op != OP:
            return super().output_dims(node)
        return list(map(refine_shape, self.outcome(node).shapes, node.attr("Sout")))


def refine(module: Module) -> None:
    shapes = ModuleShapes()
    for node in module.walk():
        if node.op == OP:
            if len(node.attr("Sout", ())) != len(node.outputs):
                raise failure(node, f"Sout has {len(node.attr('Sout', ()))} shapes for {len(node.outputs)} results")
            shapes.called(node)
    plain, module.shape_cache = module.shape_cache, shapes
    try:
        update_facts(module)
        drop_impossible_branches(module)
    finally:
        module.shape_cache = plain
    for node in module.walk():
        if node.op == OP:
            _apply(module, node, shapes)
    refuse_contradictions(module)


def _apply(module: Module, node: Node, shapes: ModuleShapes) -> None:
    called = shapes.called(node)
    try:
        outcome = shapes.outcome(node)
    except ShapeConflict as conflict:
        given = f" (input shapes: {', '.join(module.refined_inputs)})" if module.refined_inputs else ""
        raise failure(node, f"the shapes break its module's constraints{given}: {conflict}") from conflict
    refined = list(map(refine_shape, outcome.shapes, node.attr("Sout")))
    node.set_attr("Sout", refined)
    for value, shape in zip(node.outputs, refined):
        value.declared = refine_shape(value.declared, shape)
    if outcome.artifact is not None:
        node.set_attr("module", outcome.artifact)
        node.set_attr("platforms", ["CPU"])
        for name in ("has_token_input_output", "use_shardy_partitioner"):  # XLA has dealt with both
            if node.attr(name):
                node.set_attr(name, False)
        module.notes.count([node])
    elif outcome.obstacle and (module.refined_inputs or _is_worth_a_warning(node, called)):
        state = "keeps its module" if all(map(is_static, refined)) else "was not refined, and keeps its module"
        module.notes.warn(f"XlaCallModule {node.origin} {state}: {outcome.obstacle}.")


def _is_worth_a_warning(node: Node, called: CalledModule) -> bool:
    """Many polymorphic modules convert as they are, so those are no news while nothing is pinned."""
    is_pinned = all(is_static(value.shape) for value in node.inputs)
    return is_pinned or called.has_tokens or called.calls_back or len(called.platforms) > 1
