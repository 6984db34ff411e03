"""A graph as text, for --dump_ir and for tests."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from tfrewrite.ir.graph import Body, Node, Value


def print_body(body: Body, shows_names: bool = True) -> str:
    """Values are numbered, and small integer constants stand where they are used."""
    return "\n".join(_Printer(shows_names).lines(body))


class _Printer:
    def __init__(self, shows_names: bool) -> None:
        self._shows_names = shows_names
        self._numbers = itertools.count()
        self._labels: dict[Value | Node, str] = {}

    def lines(self, body: Body) -> Iterator[str]:
        for node in body.ordered([body.exit, *body.nodes.values()]):
            if _is_inline(node):
                continue
            call = f"{node.op}({self._operands(node)})"
            defined = self._define(node.outputs) or self._label(node)
            yield f"{defined} = {call}" + (f"  # {node.name!a}" if self._shows_names else "")
            for inner in node.bodies:
                yield f"  ({self._define(inner.args)}):" + (f"  # {inner.name!a}" if self._shows_names else "")
                yield from (f"    {line}" for line in self.lines(inner))
        yield f"return {self._operands(body.exit)}".rstrip()

    def _label(self, item: Value | Node) -> str:
        if item not in self._labels:
            self._labels[item] = f"%{next(self._numbers)}"
        return self._labels[item]

    def _define(self, values: list[Value]) -> str:
        return ", ".join(f"{self._label(value)}: {value.type}" for value in values)

    def _operands(self, node: Node) -> str:
        waits = (f"^{self._label(each.outputs[0] if each.outputs else each)}" for each in node.controls)
        return ", ".join([*map(self._use, node.inputs), *waits])

    def _use(self, value: Value) -> str:
        if not _is_inline(value.node):
            return self._label(value)
        return str(value.fact.scalar if value.shape == () else list(value.fact.items or ()))


def _is_inline(node: Node) -> bool:
    is_plain = node.op == "Const" and not node.controls and not node.control_users
    return is_plain and node.outputs[0].fact.is_constant and node.outputs[0].rank in (0, 1)
