"""A form is other operators that do the work of one. This finds one whose operators the runtime has."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from tfrewrite.lite.builder import Builder
from tfrewrite.lite.program import Op, Program, Tensor, constant

Lacks = Callable[[Op], object]


_MAX_DEPTH = 6
"""Two operators may each be a form of the other."""
_FORMS: dict[str, list[Callable[..., Any]]] = defaultdict(list)


def replace_lacking(program: Program, lacks: Lacks) -> None:
    for graph in program.graphs:
        graph.ops = [each for op in graph.ops for each in form_of(op, lacks) or [op]]


def form_of(op: Op, lacks: Lacks, depth: int = 0) -> list[Op] | None:
    """Operators that the runtime has and that do the same, or None."""
    if not lacks(op):
        return [op]
    for form in _FORMS.get(op.name, ()) if depth < _MAX_DEPTH else ():
        e = Builder(op.outputs[0].name)
        if (results := form(e, op, *op.inputs)) is not None:
            _deliver(e, results if isinstance(results, list) else [results], op.outputs)
            parts = list(itertools.takewhile(bool, (form_of(each, lacks, depth + 1) for each in e.ops)))
            if len(parts) == len(e.ops):
                return [each for part in parts for each in part or ()]
    return None


def _deliver(e: Builder, results: list[Tensor], outputs: list[Tensor]) -> None:
    for result, output in zip(results, outputs, strict=True):
        if result.shape != output.shape or not any(result in each.outputs for each in e.ops):
            e.ops.append(Op("RESHAPE", [result, constant(output.shape)], [output]))
            continue
        for each in e.ops:
            each.inputs, each.outputs = ([output if t is result else t for t in s] for s in (each.inputs, each.outputs))


def form(*names: str, static: bool = False, types: tuple[str, ...] = ()) -> Callable[..., Any]:
    """A form takes a builder, the operator and its inputs. It returns the outputs, or None if it does not apply."""

    def enter(form: Callable[..., Any]) -> Callable[..., Any]:
        def guarded(e: Builder, op: Op, *inputs: Tensor) -> Any:
            fits = (not static or all(t.is_static for t in op.tensors)) and (not types or op.outputs[0].dtype in types)
            return form(e, op, *inputs) if fits else None

        for name in names:
            _FORMS[name].append(guarded)
        return form

    return enter
