"""How small each size can be at run time, and so which tensors can be empty.

Two things are taken for granted, since a model may fail without them: the batch has an example, and a picture is large
enough for every window. Sizes for which TensorFlow itself raises an error are ruled out too.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import tensorflow as tf

from tfrewrite.ir import calls
from tfrewrite.ir.analysis import formulas, slices
from tfrewrite.ir.analysis.formulas import Formula, Term
from tfrewrite.ir.analysis.size_rules import RESIZES, SizeRules
from tfrewrite.ir.analysis.windows import windows_of
from tfrewrite.ir.graph import Body, Node, Value
from tfrewrite.ir.module import Module, Signature


class Limit(NamedTuple):
    """The result may fail on an input that is smaller than this."""

    shape: tuple[int, ...]
    """The least size of each axis, or of the first only."""
    is_picture: bool


class Sizes:
    """The facts must be current."""

    def __init__(self, module: Module, signatures: Iterable[Signature] | None = None) -> None:
        signatures = list(module.signatures.values() if signatures is None else signatures)
        self._rules = SizeRules(self.least)
        self.dims, self.items = self._rules.dims, self._rules.items
        self._before: dict[Node, list[float]] = {}
        self._floors: dict[Formula, float] = {}
        self._cache: dict[Term, float] = {}
        inputs = [[module.tensor(port.tensor) for port in each.inputs.values()] for each in signatures]
        self._batched = {value for each in inputs for value in _batched(each)}
        self._filled = module.filled_sizes
        self._candidates = [value for each in inputs for value in each if _may_be_picture(value)]
        self._has_picture = False
        self._follow(module.graph.ordered(module.roots(signatures)), is_certain=True)
        for value in self._candidates if self._has_picture else ():  # not every size can be traced back to its input
            for dim in self.dims.get(value, ())[1:] if len(self.dims.get(value, ())) > 3 else ():
                self._require(dim, 1)

    def least(self, size: Formula) -> float:
        return max(size.least(self._least_of), self._floors.get(size - size.constant, -math.inf) + size.constant)

    def empty_axes(self, value: Value) -> list[int]:
        """The axes whose size may be 0."""
        return [axis for axis, dim in enumerate(self.dims.get(value, ())) if self.least(dim) < 1]

    def unproved(self, node: Node, needs: dict[int, int]) -> dict[int, int]:
        """Those of the least sizes, for axes of the node's first operand, that no earlier op has made sure of."""
        before = self._before.get(node)
        return {axis: least for axis, least in needs.items() if before and before[axis] < least}

    def is_picture(self, node: Node) -> bool:
        """Whether a window or a resize moves over two axes of unknown size, in a model that takes a picture."""
        dims, axes = self.dims.get(node.inputs[0], ()), (1, 2) if node.op in RESIZES else windows_of(node)
        return bool(self._candidates and dims) and sum(bool(dims[axis].terms) for axis in axes) > 1

    def smallest_picture(self, value: Value) -> tuple[int, ...] | None:
        """The smallest shape of an input, if it is a picture of any size."""
        if not self._has_picture or value not in self._candidates or value not in self.dims or self.empty_axes(value):
            return None
        return tuple(int(self.least(dim)) for dim in self.dims[value])

    def _least_of(self, term: Term) -> float:
        if term not in self._cache:
            parts = {part: self.least(part) for part in term.parts}
            self._cache[term] = max(
                formulas.least_of(term.kind, term.detail, parts) if parts else term.floor,
                self._floors.get(Formula(frozenset([(term, 1)])), -math.inf),
            )
        return self._cache[term]

    def _require(self, size: Formula, least: float) -> None:
        """Notes a lower bound, and those that follow for what the size is made of."""
        if not size.terms or self.least(size) >= least:
            return
        self._floors[size - size.constant] = least - size.constant
        self._cache.clear()
        (term, scale), *others = size.terms
        if others or scale < 0:
            return
        least = math.ceil((least - size.constant) / scale)
        self._require(Formula(frozenset([(term, 1)])), least)
        parts = list(term.parts)
        if term.kind == "quotient":
            self._require(parts[0], least * term.detail)
        elif (
            term.kind == "maximum"
            and len(left := [each for each in parts if each.terms or each.constant >= least]) == 1
        ):
            self._require(left[0], least)
        elif term.kind in ("minimum", "broadcast", "product") and term.floor >= 0:
            # Two paths from one input meet in a broadcast with equal sizes. Any other operand may have a size of 1.
            is_equal = term.kind == "broadcast" and len({_unknowns(part) for part in parts}) == 1
            for part in parts:
                self._require(part, least if is_equal or term.kind == "minimum" else min(least, 1))

    def _follow(self, nodes: list[Node], is_certain: bool) -> None:
        """`is_certain` says that each call of the model runs these nodes."""
        for node in nodes:
            if node.bodies:
                self._follow_bodies(node, is_certain)
                continue
            if node.inputs and any(dim.terms for dim in self.dims.get(node.inputs[0], ())):
                self._note_needs(node, is_certain)
            if is_certain and (test := _checked_by(node)) and all(value in self.items for value in test.inputs):
                self._require(self.items[test.inputs[0]][0] - self.items[test.inputs[1]][0], 0)
            for value in node.outputs:
                self._rules.add(value)
                if value in self._batched:
                    self._require(self.dims[value][0], 1)
                for axis, dim in enumerate(self.dims.get(value, ())) if self._filled and not node.inputs else ():
                    self._require(dim, 1 if (value, axis) in self._filled else 0)

    def _note_needs(self, node: Node, is_certain: bool) -> None:
        dims, needs = self.dims[node.inputs[0]], accepted_sizes(node)
        if is_picture := self.is_picture(node):
            self._has_picture = True
            needs |= {axis: window.span for axis, window in windows_of(node).items()}
        if needs:
            self._before[node] = list(map(self.least, dims))
        for axis, least in needs.items() if is_certain or is_picture else ():
            self._require(dims[axis], least)

    def _follow_bodies(self, node: Node, is_certain: bool) -> None:
        for body in node.bodies:
            for arg, operand in zip(body.args, calls.operands(node)):
                self._rules.add(arg, operand if calls.is_invariant(node, arg.index) else None)
            self._follow(body.ordered(), is_certain and calls.is_call(node))
        for value in node.outputs:
            self._rules.add(value, node.bodies[0].results[value.index] if calls.is_call(node) else None)
        if calls.is_loop(node):
            self._bound_loop_variables(node, node.bodies[1])
        elif not calls.is_call(node):
            for value in node.outputs:
                self._bound_by(value, [body.results[value.index] for body in node.bodies])

    def _bound_loop_variables(self, loop: Node, body: Body) -> None:
        """A counter, or a size that only grows, is never less than at the start."""
        for first, arg, result in zip(loop.inputs, body.args, body.results):
            for table in (self.dims, self.items):
                for start, now, then in zip(*(table.get(each, ()) for each in (first, arg, result))):
                    if now.term and now.term.kind == "unknown" and now.term.detail[0] is arg:
                        grows = self.least(then - now) >= 0
                        self._require(now, min(self.least(start), math.inf if grows else self.least(then)))
        for first, result, value in zip(loop.inputs, body.results, loop.outputs):
            self._bound_by(value, [first, result])

    def _bound_by(self, value: Value, choices: list[Value]) -> None:
        for table in (self.dims, self.items):
            for size, *others in zip(*(table.get(each, ()) for each in (value, *choices))):
                self._require(size, min(map(self.least, others)))


def input_limits(module: Module, signature: Signature) -> dict[str, Limit]:
    """The limit of each input that has a batch, or is a picture of any size."""
    inputs = {name: module.tensor(port.tensor) for name, port in signature.inputs.items()}
    batched = set(_batched(list(inputs.values())))
    found = {name: Limit((1,), False) for name, value in inputs.items() if value in batched or value.shape is None}
    if any(map(_may_be_picture, inputs.values())):
        sizes = Sizes(module, [signature])
        found |= {
            name: Limit(shape, True) for name, value in inputs.items() if (shape := sizes.smallest_picture(value))
        }
    return found


def accepted_sizes(node: Node) -> dict[int, int]:
    """The least sizes of the first operand's axes that TensorFlow accepts."""
    if not (rank := node.inputs[0].rank):
        return {}
    if node.op in RESIZES:
        return {1: 1, 2: 1}
    if node.op == "StridedSlice":
        picks = enumerate(slices.cuts(node, rank) or ())
        return {
            axis: max(cut.start + 1, -cut.start) for axis, cut in picks if cut.result_axis is None and cut.is_constant
        }
    if node.op in ("ArgMax", "ArgMin") and isinstance(axis := node.inputs[1].fact.scalar, int):
        return {axis % rank: 1}
    if node.op == "TopKV2" and isinstance(count := node.inputs[1].fact.scalar, int):
        return {rank - 1: count}
    if (
        node.op == "GatherV2"
        and node.inputs[1].fact.is_constant
        and isinstance(axis := node.inputs[2].fact.scalar, int)
    ):
        return {axis % rank: max(node.inputs[1].fact.items or (), default=-1) + 1}  # type: ignore[type-var,operator]
    return {axis: window.shortest_accepted for axis, window in windows_of(node).items()}


def _checked_by(node: Node) -> Node | None:
    """The Less that must be false, in Gather([x], Cast(Less(a, b))). That is how a graph fails without Assert."""
    if node.op != "GatherV2" or node.inputs[0].shape != (1,) or (cast := node.inputs[1].node).op != "Cast":
        return None
    return cast.inputs[0].node if cast.inputs[0].node.op == "Less" and cast.inputs[0].shape == () else None


def _batched(inputs: list[Value]) -> Iterator[Value]:
    """The inputs whose first axis is the batch. A lone vector is a sequence, and so are boxes beside one picture."""
    opened = [value for value in inputs if value.shape and value.shape[0] is None]
    ranks = {value: (value.rank or 0) + (value.dtype == tf.string) for value in inputs}
    if (top := max(ranks.values(), default=0)) > 1 or len(opened) > 1:
        yield from opened if any(ranks[value] == top for value in opened) else ()


def _may_be_picture(value: Value) -> bool:
    is_pixels = value.dtype.is_floating or value.dtype == tf.uint8 or (value.rank or 0) > 3
    return is_pixels and (
        value.shape is None or (len(value.shape) > 2 and value.shape[len(value.shape) > 3 :].count(None) > 1)
    )


def _unknowns(size: Formula) -> frozenset[Term]:
    found, pending = set[Term](), [size]
    while pending:
        fresh = {term for term, _ in pending.pop().terms} - found
        found |= fresh
        pending += (part for term in fresh for part in term.parts)
    return frozenset(term for term in found if not term.parts)
