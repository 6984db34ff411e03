"""A module's integer arithmetic on sizes and counters, kept as formulas until an op needs the number."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import tensorflow as tf

from tfrewrite.ir.analysis import formulas
from tfrewrite.ir.analysis.formulas import Formula, Term, of
from tfrewrite.ops import Size, Tensor


class Arithmetic:
    """Knows what the module's assertions and the enclosing loops' conditions say, and so drops needless clamps."""

    def __init__(self) -> None:
        self._sources: list[tuple[Tensor, int | None]] = []
        self._naturals: list[Formula] = []
        self._made: dict[Formula | Term, Tensor] = {}

    def unknown(self, tensor: Tensor, axis: int | None, floor: float = 0) -> Formula:
        """A size of the tensor, or without an axis the int32 scalar itself."""
        self._sources.append((tensor, axis))
        return formulas.unknown(len(self._sources) - 1, floor)

    def assume(self, naturals: Iterable[Formula]) -> None:
        """None of these is negative."""
        self._naturals += [each for each in naturals if not self.at_most(0, each)]

    @contextmanager
    def locally(self) -> Iterator[None]:
        count = len(self._naturals)
        yield
        del self._naturals[count:]

    def at_most(self, a: Formula | int, b: Formula | int, depth: int = 2) -> bool:
        """Whether that is certain."""
        room = of(b) - a
        related = (each for each in self._naturals if depth and dict(each.terms).keys() & dict(room.terms).keys())
        return room.least() >= 0 or any(self.at_most(each, room, depth - 1) for each in related)

    def are_equal(self, a: Formula | int, b: Formula | int) -> bool:
        return self.at_most(a, b) and self.at_most(b, a)

    def maximum(self, a: Formula | int, b: Formula | int) -> Formula:
        return of(a) if self.at_most(b, a) else of(b) if self.at_most(a, b) else formulas.maximum(of(a), of(b))

    def minimum(self, a: Formula | int, b: Formula | int) -> Formula:
        return of(a) if self.at_most(a, b) else of(b) if self.at_most(b, a) else formulas.minimum(of(a), of(b))

    def clamp(self, low: Formula | int, x: Formula, high: Formula) -> Formula:
        return self.minimum(self.maximum(x, low), high)

    def numbers(self, sizes: Iterable[Formula | int]) -> list[Size]:
        return list(map(self.number, sizes))

    def number(self, size: Formula | int) -> Size:
        """It is computed once, outside every loop that it does not depend on."""
        if not (size := of(size)).terms:
            return size.constant
        if size not in self._made:
            terms = [(self._term(term), n) for term, n in sorted(size.terms, key=lambda e: (e[1] < 0, _key(e[0])))]
            with _innermost(tensor for tensor, _ in terms):
                total: Any = size.constant if terms[0][1] < 0 else None
                for tensor, n in terms:
                    part = tensor if abs(n) == 1 else tensor * abs(n)
                    total = part if total is None else total + part if n > 0 else total - part
                self._made[size] = total + size.constant if size.constant and terms[0][1] > 0 else total
        return self._made[size]

    def _term(self, term: Term) -> Tensor:
        if term not in self._made and term.kind == "unknown":
            tensor, axis = self._sources[term.detail]
            with _innermost([tensor]):
                self._made[term] = tensor if axis is None else tf.shape(tensor)[axis]
        elif term not in self._made:
            powers = dict(term.detail) if term.kind == "product" else {}
            parts = [self.number(x) for x in sorted(term.parts, key=_key) for _ in range(powers.get(x, 1))]
            join = {"product": tf.multiply, "maximum": tf.maximum, "minimum": tf.minimum}.get(term.kind)
            with _innermost(filter(tf.is_tensor, parts)):
                self._made[term] = functools.reduce(join, parts) if join else parts[0] // term.detail
        return self._made[term]


def _key(each: Formula | Term) -> str:
    """Sets have no lasting order, and the same model must give the same bytes."""
    if isinstance(each, Formula):
        return repr((sorted((_key(term), n) for term, n in each.terms), each.constant))
    return repr((each.kind, sorted(map(_key, each.parts)), each.detail if isinstance(each.detail, int) else 0))


def _innermost(tensors: Iterable[Tensor]) -> Any:
    def depth(graph: Any) -> int:
        return 1 + depth(graph.outer_graph) if graph.building_function else 0

    return max((each.graph for each in tensors), key=depth).as_default()
