"""Finds small subgraphs. A pattern is written as the formula that it stands for.

x = Var("x")
match(x * Op("Sigmoid", x), value, known)   gives   {"x": the operand}, if `value` is a swish
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfrewrite.ir.graph import Node, Value

Match = dict[str, Value]
Known = Callable[[Value], Any]
"""Gives a constant as a NumPy array, and None for any other value."""

_COMMUTATIVE = ("AddV2", "Mul", "Maximum", "Minimum", "SquaredDifference")
_OLDER_NAMES = {"Add": "AddV2", "Div": "RealDiv"}


class Pattern:
    """`a | b` is either. A Python number stands for a constant scalar, to the precision of float32."""

    def matches(self, value: Value, found: Match, known: Known, is_root: bool = False) -> Iterator[Match]:
        raise NotImplementedError

    def __add__(self, other: Pattern | float) -> Pattern:
        return Op("AddV2", self, other)

    def __sub__(self, other: Pattern | float) -> Pattern:
        return Op("Sub", self, other)

    def __mul__(self, other: Pattern | float) -> Pattern:
        return Op("Mul", self, other)

    def __truediv__(self, other: Pattern | float) -> Pattern:
        return Op("RealDiv", self, other)

    def __neg__(self) -> Pattern:
        return Op("Neg", self)

    def __or__(self, other: Pattern) -> Pattern:
        return _OneOf((self, other))


@dataclass(frozen=True)
class Var(Pattern):
    """Any value, and the same one wherever the name stands."""

    name: str

    def matches(self, value: Value, found: Match, known: Known, is_root: bool = False) -> Iterator[Match]:
        if found.get(self.name, value) is value:
            yield {**found, self.name: value}


@dataclass(frozen=True)
class _Number(Pattern):
    number: float

    def matches(self, value: Value, found: Match, known: Known, is_root: bool = False) -> Iterator[Match]:
        array = known(value) if value.shape == () else None
        if array is not None and math.isclose(np.asarray(array).item(), self.number, rel_tol=3e-7):
            yield found


@dataclass(frozen=True)
class _OneOf(Pattern):
    choices: tuple[Pattern, ...]

    def matches(self, value: Value, found: Match, known: Known, is_root: bool = False) -> Iterator[Match]:
        for choice in self.choices:
            yield from choice.matches(value, found, known, is_root)


class Op(Pattern):
    """A node. Below the root it must have one reader, unless it is `shared`, so that replacing the root removes it."""

    def __init__(self, op: str, *operands: Pattern | float, name: str = "", shared: bool = False) -> None:
        self._op, self._name, self._is_shared = op, name, shared
        self._operands = [each if isinstance(each, Pattern) else _Number(each) for each in operands]

    def matches(self, value: Value, found: Match, known: Known, is_root: bool = False) -> Iterator[Match]:
        node = value.node
        if _OLDER_NAMES.get(node.op, node.op) != self._op or node.controls or len(node.inputs) != len(self._operands):
            return
        if not (is_root or self._is_shared or len(value.users) == 1) or found.get(self._name, value) is not value:
            return
        for inputs in (node.inputs, node.inputs[::-1]) if self._op in _COMMUTATIVE else (node.inputs,):
            partial = [{**found, self._name: value} if self._name else found]
            for pattern, operand in zip(self._operands, inputs):
                partial = [longer for each in partial for longer in pattern.matches(operand, each, known)]
            yield from partial


def product(a: Pattern | float, b: Pattern | float, c: Pattern | float) -> Pattern:
    """Three factors, in any order and with any brackets."""
    return _OneOf(tuple(Op("Mul", Op("Mul", x, y), z) for x, y, z in ((a, b, c), (a, c, b), (b, c, a))))


def match(pattern: Pattern, value: Value, known: Known) -> Match | None:
    """The named values, if the pattern computes this value."""
    return next(pattern.matches(value, {}, known, is_root=True), None)


def match_around(pattern: Pattern, name: str, node: Node, known: Known, reach: int = 4) -> Match | None:
    """A match in which `node` is the Op of that name. Its root, at most `reach` nodes later, is named "root"."""
    roots = node.outputs[:1]
    for _ in range(reach + 1):
        for root in roots:
            if found := next(pattern.matches(root, {name: node.outputs[0]}, known, is_root=True), None):
                return {**found, "root": root}
        roots = list(itertools.chain.from_iterable(user.outputs[:1] for root in roots for user in root.users))
    return None
