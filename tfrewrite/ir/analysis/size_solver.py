"""Finds input sizes that a graph takes, and estimates what a run at those sizes costs. Nothing is run.

Each dimension in the graph is a formula in the inputs' sizes. The ops put conditions on those: no tensor is empty,
the operands of a sum agree, a Reshape keeps the count. The conditions are tried on all sizes of an axis at once.
"""

from __future__ import annotations

import functools
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from tfrewrite.ir import traits
from tfrewrite.ir.analysis.formulas import Formula, Term, of
from tfrewrite.ir.analysis.input_shapes import Shapes
from tfrewrite.ir.analysis.size_rules import PRODUCTS
from tfrewrite.ir.analysis.sizes import Sizes
from tfrewrite.ir.analysis.windows import CONVOLUTIONS
from tfrewrite.ir.facts import Symbol
from tfrewrite.ir.graph import Node
from tfrewrite.ir.module import Module, Signature

Slot = tuple[str, int]
"""An input's name, and an axis whose size the model leaves open."""

_LARGEST_SIZE = 2**17
_ALL_SIZES = np.arange(1, _LARGEST_SIZE + 1, dtype=np.int64)
_NEARBY = 512
"""How many of an axis's own sizes are tried against the conditions that it shares with others."""


class Cost(NamedTuple):
    """Of one run, with one trip for each loop. A size that depends on values counts as 1."""

    products: float
    elements: float
    largest: float
    """The elements of the largest tensor."""


class _Condition(NamedTuple):
    formula: int
    is_zero: bool
    """Otherwise the formula must be positive."""


class SizeSolver:
    """It holds no part of the graph, so a child process can take it. The facts must be current."""

    def __init__(self, module: Module, signature: Signature) -> None:
        sizes, nodes = Sizes(module, [signature]), list(module.graph.walk(module.roots([signature])))
        names = {module.tensor(port.tensor): name for name, port in signature.inputs.items()}
        self._formulas = _Formulas()
        add = functools.partial(self._formulas.add, names=names, known={})
        self._conditions: dict[Slot, list[_Condition]] = defaultdict(list)
        demands = dict.fromkeys(each for node in nodes for each in _demands(node, sizes) if each[0].terms)
        for condition in (_Condition(add(formula), is_zero) for formula, is_zero in demands):
            for slot in self._formulas.slots[condition.formula] or ():
                self._conditions[slot].append(condition)
        self._tensors = [
            ([add(dim) for dim in sizes.dims[node.outputs[0]]], add(_products_per_element(node, sizes)))
            for node in nodes
            if node.outputs and node.outputs[0] in sizes.dims and node.op not in traits.STRUCTURE
        ]
        self._own: dict[Slot, tuple[np.ndarray | None, int]] = {}

    def least(self, slot: Slot) -> int:
        """The smallest size at which every op has something to do."""
        return int(self._own_sizes(slot)[0][0])

    def has_choice(self, slot: Slot) -> bool:
        return len(self._own_sizes(slot)[0]) > 1

    def grown(self, slot: Slot, count: int) -> int:
        """The size that gives the most strided tensor about `count` entries along this axis."""
        stride = self._own_sizes(slot)[1]
        return self.least(slot) + (count - 1) * stride + (count > 1 and stride > 2)

    def fitted(self, shapes: Shapes, slots: Iterable[Slot]) -> Shapes:
        """The nearest shapes that meet the most conditions. Only `slots` change, upwards where that will do."""
        now = {(name, axis): size for name, shape in shapes.items() for axis, size in enumerate(shape)}
        wanted = {slot: now.pop(slot) for slot in sorted(slots, key=lambda each: len(self._own_sizes(each)[0]))}
        for slot in [*wanted, *wanted]:  # the second time, each sees the sizes of all others
            own = self._own_sizes(slot)[0]
            place = int(np.searchsorted(own, wanted[slot]))
            shared = [each for each in self._conditions[slot] if len(self._formulas.slots[each.formula] or ()) > 1]
            shared = [each for each in shared if all(s in now or s == slot for s in self._slots_of(each))]
            peers = np.searchsorted(own, [now[s] for each in shared for s in self._slots_of(each) if s != slot])
            tried = np.concatenate([own[place : place + _NEARBY], own[:place][::-1][:_NEARBY], own[peers % len(own)]])
            now[slot] = int(tried[np.argmax(self._met(shared, now, slot, tried))])
        return {name: tuple(now[name, axis] for axis in range(len(shape))) for name, shape in shapes.items()}

    def cost(self, shapes: Shapes) -> Cost:
        size = self._formulas.evaluator({(n, axis): k for n, shape in shapes.items() for axis, k in enumerate(shape)})
        counts = [(math.prod(max(float(size(dim)), 0) for dim in dims), size(each)) for dims, each in self._tensors]
        elements = [count for count, _ in counts]
        return Cost(sum(count * float(each) for count, each in counts), sum(elements), max(elements, default=0))

    def _slots_of(self, condition: _Condition) -> frozenset[Slot]:
        return self._formulas.slots[condition.formula] or frozenset()

    def _met(self, conditions: list[_Condition], now: Mapping[Slot, int], slot: Slot, tried: np.ndarray) -> np.ndarray:
        """For each size, how well it meets the conditions. An op that fails weighs more than an empty tensor."""
        size = self._formulas.evaluator({**now, slot: tried})
        met = (4 * (size(each.formula) == 0) if each.is_zero else size(each.formula) > 0 for each in conditions)
        return sum(met, np.zeros(len(tried), int))

    def _own_sizes(self, slot: Slot) -> tuple[np.ndarray, int]:
        """The sizes that the conditions on this axis alone allow, and the axis's total stride."""
        if slot not in self._own:
            own = [each for each in self._conditions[slot] if len(self._slots_of(each)) == 1]
            own = [each for each in own if each.is_zero or not self._formulas.is_input(each.formula)]
            size = self._formulas.evaluator({slot: np.array([_LARGEST_SIZE // 2, _LARGEST_SIZE])})
            growths = [int(np.diff(size(each.formula))[0]) for each in own if not each.is_zero]
            stride = max((round(_LARGEST_SIZE / 2 / each) for each in growths if each > 8), default=1)
            met = self._met(own, {}, slot, _ALL_SIZES) if own else None
            self._own[slot] = None if met is None else _ALL_SIZES[met == met.max()], max(stride, 1)
        sizes, stride = self._own[slot]
        return _ALL_SIZES if sizes is None else sizes, stride


class _Formulas:
    """Formulas as a flat list of steps, each of which reads earlier ones."""

    def __init__(self) -> None:
        self._steps: list[tuple[str, Any, tuple[tuple[int, int], ...]]] = []
        self.slots: list[frozenset[Slot] | None] = []
        """The input sizes that each step depends on. None if it depends on a size that cannot be traced to them."""

    def add(self, each: Formula | Term, names: Mapping[Any, str], known: dict[Formula | Term, int]) -> int:
        if each in known:
            return known[each]
        parts: list[tuple[Any, int]]
        if isinstance(each, Formula):
            kind, detail, parts = "sum", each.constant, list(each.terms)
        elif each.kind == "product":
            kind, detail, parts = each.kind, None, list(each.detail)
        else:
            kind, detail, parts = each.kind, each.detail, [(part, 1) for part in each.parts]
        steps = tuple((self.add(part, names, known), number) for part, number in parts)
        sources: list[Any] = [self.slots[index] for index, _ in steps]
        if kind == "unknown":
            detail = (
                (names[detail.value], detail.axis) if isinstance(detail, Symbol) and detail.value in names else None
            )
            sources = [detail and {detail}]
        self._steps.append((kind, detail, steps))
        self.slots.append(None if None in sources else frozenset().union(*sources))
        known[each] = len(self._steps) - 1
        return known[each]

    def is_input(self, index: int) -> bool:
        _, constant, parts = self._steps[index]
        return not constant and len(parts) == 1 and self._steps[parts[0][0]][0] == "unknown"

    def evaluator(self, sizes: Mapping[Slot, Any]) -> Any:
        """A function from a step to its value. A size may be an array of sizes."""

        @functools.cache
        def value(index: int) -> Any:
            kind, detail, parts = self._steps[index]
            if kind == "unknown":
                return sizes.get(detail, 1)
            if kind == "sum":
                return sum((value(part) * scale for part, scale in parts), detail)
            if kind == "product":
                return math.prod(value(part) ** power for part, power in parts)
            if kind == "quotient":
                return value(parts[0][0]) // detail
            return functools.reduce(np.minimum if kind == "minimum" else np.maximum, (value(part) for part, _ in parts))

        return value


def _demands(node: Node, sizes: Sizes) -> Iterator[tuple[Formula, bool]]:
    """Formulas that must be zero (True), or positive (False)."""
    yield from ((dim, False) for value in node.outputs for dim in sizes.dims.get(value, ()))
    test = node.inputs[0].node if node.op == "Assert" else None
    if test and test.op == "GreaterEqual" and all(len(sizes.items.get(each, ())) == 1 for each in test.inputs):
        yield sizes.items[test.inputs[0]][0] - sizes.items[test.inputs[1]][0] + 1, False
    if not node.inputs or node.bodies or any(each not in sizes.dims for each in (*node.inputs, *node.outputs)):
        return
    first, *others = (sizes.dims[each] for each in node.inputs)
    if node.op in (*traits.BROADCASTING, "AddN", "Pack"):
        pairs = (pair for other in others for pair in zip(reversed(first), reversed(other)))
        yield from ((a - b, True) for a, b in pairs if of(1) not in (a, b))
    elif node.op == "ConcatV2" and isinstance(axis := node.inputs[-1].fact.scalar, int) and first:
        for other in others[:-1]:
            yield from ((a - b, True) for place, (a, b) in enumerate(zip(first, other)) if place != axis % len(first))
    elif node.op in ("Reshape", "SpaceToBatchND", "BatchToSpaceND", "SpaceToDepth"):
        yield from _same_count(node, first, sizes)
    elif node.op in PRODUCTS and min(len(first), len(others[0])) > 1:
        yield _depth(node, first, 0) - _depth(node, others[0], 1), True
    elif node.op in ("BiasAdd", "FusedBatchNormV3") and first and node.attr("data_format", "").endswith("C"):
        yield first[-1] - others[0][-1], True


def _same_count(node: Node, dims: tuple[Formula, ...], sizes: Sizes) -> Iterator[tuple[Formula, bool]]:
    """Factors that both sides have are left out, so that a condition on one axis does not name the batch too."""
    if node.op == "SpaceToDepth":
        block = node.attr("block_size")
        yield from ((dim - dim // block * block, True) for dim in dims[1:3])
    elif node.op == "SpaceToBatchND" and all(each in sizes.items for each in node.inputs[1:]):
        blocks, paddings = (sizes.items[each] for each in node.inputs[1:])
        for axis, block in enumerate(blocks):
            padded = dims[axis + 1] + paddings[2 * axis] + paddings[2 * axis + 1]
            yield from [(padded - padded // block.constant * block, True)] if block.constant > 0 else []
    elif node.op == "Reshape" and node.inputs[1] in sizes.items:
        given, wanted = Counter(dims), Counter(sizes.items[node.inputs[1]])
        sides = given - wanted, wanted - given - Counter([of(-1)])
        old, new = (math.prod(side.elements(), start=of(1)) for side in sides)
        if of(-1) not in wanted:
            yield old - new, True
        elif not new.terms and new.constant > 0:
            yield old - old // new.constant * new, True


def _depth(node: Node, dims: tuple[Formula, ...], operand: int) -> Formula:
    """The size that a matrix product sums over, as this operand has it."""
    is_swapped = node.attr((("transpose_a", "transpose_b") if node.op == "MatMul" else ("adj_x", "adj_y"))[operand])
    return dims[-2 if bool(is_swapped) != bool(operand) else -1]


def _products_per_element(node: Node, sizes: Sizes) -> Formula:
    dims = [sizes.dims.get(each, ()) for each in node.inputs[:2]]
    if node.op in PRODUCTS and len(dims[0]) > 1:
        return _depth(node, dims[0], 0)
    if node.op == "Einsum" and dims[0]:
        return dims[0][-1]
    if node.op in (*CONVOLUTIONS, "Conv2DBackpropInput"):
        return math.prod(dims[1][: -2 if node.op.startswith("Depthwise") else -1], start=of(1))
    return of(0)
