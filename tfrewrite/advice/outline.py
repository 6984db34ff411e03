"""The user's graph, reduced to what a drawing needs."""

from __future__ import annotations

from tfrewrite.driver import passes
from tfrewrite.driver.outcome import Outcome
from tfrewrite.ir import clones, traits
from tfrewrite.ir.graph import Body, Node
from tfrewrite.report.findings import Advice, Outline
from tfrewrite.support.diagnostics import Origin

_UNDRAWN = {"Const", "NoOp", *traits.PASS_THROUGH, *traits.VARIABLES, *traits.READ_VARIABLES}


def outline(outcome: Outcome, advice: Advice) -> Outline:
    """Outlines the first signature. Calls vanish, and so do constants and copies that the report does not name."""
    module = passes.imported(outcome.source.model, outcome.plan)
    cut = (*advice.remedy.starts, *advice.remedy.ends) if advice.remedy else ()
    repairs = outcome.candidate.module.notes.repairs
    marked = [*cut, *(each.origin for each in advice.blockers), *(each.origin for each in repairs)]
    named = {origin.name for origin in marked}
    signature = next(iter(module.signatures.values()))
    entries: list[tuple[tuple[str, ...], str, Origin]] = []
    edges: dict[tuple[int, int], None] = {}
    sources: dict[Node, list[int]] = {}

    def add(place: tuple[str, ...], op: str, origin: Origin, inputs: list[int]) -> list[int]:
        edges.update(dict.fromkeys((source, len(entries)) for source in inputs))
        entries.append((place, op, origin))
        return [len(entries) - 1]

    def visit(body: Body, prefix: tuple[str, ...], scope: str) -> None:
        def ordered() -> list[Node]:
            return body.ordered([body.exit] if body.owner else module.roots([signature]))

        clones.inline_calls(body, ordered())
        keys = {} if body.owner else {module.tensor(port.tensor).node: key for key, port in signature.inputs.items()}
        for node in ordered():
            inputs = list(dict.fromkeys(source for value in node.inputs for source in sources.get(value.node, ())))
            is_edge = node is body.exit or node.op == "_Arg" or (body.owner and node.op == "Placeholder")
            if node in keys:
                sources[node] = add((keys[node],), "input", node.origin, [])
            elif is_edge or (node.op in _UNDRAWN and node.origin.name not in named):
                sources[node] = inputs
            else:
                place = (*prefix, *node.origin.name.removeprefix(scope).split("/"))
                sources[node] = add(place, node.op, node.origin, inputs)
                for inner in node.bodies:
                    visit(inner, place, f"{node.origin.name}/")

    visit(module.graph, (), "")
    for key, port in signature.outputs.items():
        add((key,), "output", Origin(""), sources[module.tensor(port.tensor).node])
    places, ops, origins = zip(*entries) if entries else ((), (), ())
    return Outline(places, ops, origins, tuple(edges))
