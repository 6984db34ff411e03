"""Removes nodes, loop variables and branch results that nothing needs."""

from __future__ import annotations

from tfrewrite.ir import calls
from tfrewrite.ir.graph import Body, Node, Value


def remove_dead_code(graph: Body) -> None:
    """The graph's results and controls stay. Inside a function so does anything with an effect, as in TensorFlow."""
    liveness = _Liveness()
    liveness.mark(*graph.results, *graph.exit.controls)
    liveness.sweep(graph)


class _Liveness:
    def __init__(self) -> None:
        self._live: set[Node | Value] = set()

    def mark(self, *roots: Node | Value) -> None:
        pending = list(roots)
        while pending:
            item = pending.pop()
            if item not in self._live:
                self._live.add(item)
                pending += _needs_of_node(item) if isinstance(item, Node) else _needs_of_value(item)

    def sweep(self, body: Body) -> None:
        for node in list(body.nodes.values()):
            if node not in self._live:
                body.remove(node)
            elif node.bodies:
                if not _keeps_interface(node):
                    self._drop_dead_slots(node)
                for inner in node.bodies:
                    self.sweep(inner)

    def _drop_dead_slots(self, node: Node) -> None:
        slots = [slot for slot, args in enumerate(zip(*(b.args for b in node.bodies))) if self._live.intersection(args)]
        results = slots if calls.is_loop(node) else [value.index for value in node.outputs if value in self._live]
        if (len(slots), len(results)) != (len(node.bodies[0].args), len(node.outputs)):
            calls.keep_slots(node, slots, results)


def _keeps_interface(node: Node) -> bool:
    """The converter's fused ops, like Python callers, rely on a function's arguments and results."""
    return any(
        body.is_public or body.has_attr("api_implements") or body.has_attr("_implements") for body in node.bodies
    )


def _needs_of_node(node: Node) -> list[Node | Value]:
    if not node.bodies:
        return [*node.inputs, *node.controls]
    needs: list[Node | Value] = [*node.inputs[: calls.first_operand(node)], *node.controls]
    for body in node.bodies:
        needs += body.exit.controls
        needs += [inner for inner in body.nodes.values() if calls.has_effects(inner)]
    if calls.is_loop(node):
        needs += node.bodies[0].results
    if _keeps_interface(node):
        needs += [*node.inputs, *node.outputs]
    return needs


def _needs_of_value(value: Value) -> list[Node | Value]:
    node, slot = value.node, value.index
    is_arg = node is node.body.entry
    site = node.body.owner if is_arg else node
    if site is None or not site.bodies:
        return [node]
    if calls.is_loop(site):
        return [site, site.inputs[slot], site.bodies[1].args[slot], site.bodies[1].results[slot]]
    return [calls.operands(site)[slot]] if is_arg else [site, *(body.results[slot] for body in site.bodies)]
