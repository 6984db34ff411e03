"""Integer arithmetic on sizes that are known only at run time, in a form in which equal results compare equal."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Formula:
    """A constant, plus whole multiples of terms."""

    terms: frozenset[tuple[Term, int]] = frozenset()
    constant: int = 0

    def __add__(self, other: Formula | int) -> Formula:
        other = of(other)
        sums = Counter(dict(self.terms))
        sums.update(dict(other.terms))
        return _linear(sums.items(), self.constant + other.constant)

    def __sub__(self, other: Formula | int) -> Formula:
        return self + of(other) * -1

    def __mul__(self, other: Formula | int) -> Formula:
        other = of(other)
        if not other.terms:
            return _linear(((term, n * other.constant) for term, n in self.terms), self.constant * other.constant)
        (a, left), (b, right) = self.factors(), other.factors()
        return _product(left + right) * (a * b)

    def __floordiv__(self, divisor: int) -> Formula:
        """The divisor is positive."""
        whole = _linear(((t, n // divisor) for t, n in self.terms if n % divisor == 0), self.constant // divisor)
        rest = self - whole * divisor
        if not rest.terms:
            return whole
        if all(n < 0 for _, n in rest.terms):  # rounding down a negative is rounding up
            return whole - (rest * -1 + divisor - 1) // divisor
        return whole + _single("quotient", [rest], divisor)

    def factors(self) -> tuple[int, Counter[Formula]]:
        """A number, and the formulas whose product it multiplies."""
        if not self.terms:
            return self.constant, Counter()
        scale = math.gcd(self.constant, *(n for _, n in self.terms))
        rest = self // scale
        is_product = rest.term is not None and rest.term.kind == "product"
        return scale, Counter(dict(rest.term.detail) if is_product else [rest])  # type: ignore[union-attr]

    @property
    def term(self) -> Term | None:
        """The term that is the whole formula, if there is one."""
        return next((term for term, n in self.terms if (len(self.terms), n, self.constant) == (1, 1, 0)), None)

    def least(self, of_term: Callable[[Term], float] = lambda term: term.floor) -> float:
        """A lower bound, which may be minus infinity."""
        return self.constant + sum(n * of_term(term) if n > 0 else -math.inf for term, n in self.terms)


@dataclass(frozen=True)
class Term:
    kind: str
    """`unknown`, `quotient`, `product`, `maximum`, `minimum` or `broadcast`."""
    parts: frozenset[Formula]
    detail: Any
    """What tells unknowns apart, the divisor of a quotient, or the power of each part of a product."""
    floor: float = field(compare=False)
    """The lower bound that holds whatever the inputs are."""


def of(number: Formula | int) -> Formula:
    return number if isinstance(number, Formula) else Formula(constant=number)


def unknown(name: object, floor: float) -> Formula:
    return Formula(frozenset([(Term("unknown", frozenset(), name, floor), 1)]))


def maximum(a: Formula, b: Formula) -> Formula:
    return a if (a - b).least() >= 0 else b if (b - a).least() >= 0 else _single("maximum", [a, b])


def minimum(a: Formula, b: Formula) -> Formula:
    return b if (a - b).least() >= 0 else a if (b - a).least() >= 0 else _single("minimum", [a, b])


def broadcast(sizes: Iterable[Formula]) -> Formula:
    parts: set[Formula] = set()
    for size in sizes:
        if not size.terms and size.constant != 1:
            return size
        parts |= size.term.parts if size.term and size.term.kind == "broadcast" else {size} - {of(1)}
    return _single("broadcast", parts) if len(parts) > 1 else next(iter(parts), of(1))


def exact_quotient(total: Formula, divisor: Formula) -> Formula | None:
    """What a Reshape makes of -1, if the unknowns cancel."""
    (a, above), (b, below) = total.factors(), divisor.factors()
    return _product(above - below) * a // b if b > 0 and below <= above else None


def least_of(kind: str, detail: Any, parts: dict[Formula, float]) -> float:
    """The lower bound of a term, given those of its parts."""
    lowest, highest = min(parts.values()), max(parts.values())
    if kind == "quotient":
        return lowest // detail if math.isfinite(lowest) else lowest
    if kind == "product":
        return math.prod(parts[part] ** power for part, power in detail) if lowest >= 0 else -math.inf
    return highest if kind == "maximum" or (kind == "broadcast" and lowest > 0) else lowest


def _linear(terms: Iterable[tuple[Term, int]], constant: int) -> Formula:
    return Formula(frozenset((term, n) for term, n in terms if n), constant)


def _single(kind: str, parts: Iterable[Formula], detail: Any = None) -> Formula:
    floors = {part: part.least() for part in parts}
    return Formula(frozenset([(Term(kind, frozenset(floors), detail, least_of(kind, detail, floors)), 1)]))


def _product(factors: Counter[Formula]) -> Formula:
    return (
        _single("product", factors, frozenset(factors.items())) if factors.total() > 1 else next(iter(factors), of(1))
    )
