"""How large each float may be, and whether it may be NaN.

An input may be anything. Two things are assumed and not proved:

- A network's activations are moderate numbers, and behind its second product they are small. The results of its last
  products are moderate too, but may be NaN.
- Sums and products of moderate numbers stay moderate.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from functools import reduce
from typing import NamedTuple

import numpy as np

from tfrewrite.ir import traits
from tfrewrite.ir.analysis.activations import Activations, is_float, is_product, reached
from tfrewrite.ir.analysis.constants import Constants
from tfrewrite.ir.facts import is_static
from tfrewrite.ir.graph import Node, Value
from tfrewrite.ir.module import Module
from tfrewrite.support.words import words

SMALL, MODERATE = 2.0**18, 2.0**64
_MAX_READ_SIZE = 2**16
"""A larger constant is taken for weights, and so for moderate."""


class Bounds(NamedTuple):
    low: float
    high: float
    may_be_nan: bool = False

    @property
    def size(self) -> float:
        return max(-self.low, self.high)

    @property
    def may_be_vast(self) -> bool:
        """Beyond moderate, or infinite."""
        return self.size > MODERATE

    @property
    def is_ordinary(self) -> bool:
        return not (self.may_be_nan or self.may_be_vast)


ANY = Bounds(-math.inf, math.inf, True)


class FloatBounds:
    """Finds the bounds of a value when they are first asked for. `constants` tells what the converter will fold."""

    def __init__(self, module: Module, constants: Constants) -> None:
        self.activations = Activations(module)
        self.constants = constants
        self._known: dict[Value, Bounds] = {}

    def of(self, value: Value) -> Bounds:
        if value not in self._known and not self._settle(value):
            self._solve(reached([value], self.activations.sources, self._settle))
        return self._known.get(value, ANY)

    def _settle(self, value: Value) -> bool:
        """Notes the bounds of a value that needs no look at its sources. Tells whether they are now known."""
        node, activations = value.node, self.activations
        if value in self._known:
            return True
        if activations.includes(value):
            self._known[value] = _within(SMALL if activations.is_deep(value) else MODERATE)
        elif is_product(node) and activations.is_network:
            self._known[value] = _within(MODERATE, activations.depends_on_float_input(value))
        elif value.dtype.is_complex:
            self._known[value] = ANY
        elif not activations.sources.get(value):
            self._known[value] = self._of_constant(value) or _of_source(node)
        return value in self._known

    def _of_constant(self, value: Value) -> Bounds | None:
        if not self.constants.includes(value):
            return None
        if not is_static(value.shape) or math.prod(value.shape) > _MAX_READ_SIZE:  # type: ignore[arg-type]
            return _within(MODERATE)
        if (array := self.constants.array(value)) is None:
            return None
        numbers = (wide := np.asarray(array, float))[~np.isnan(wide)]
        low, high = (numbers.min(), numbers.max()) if numbers.size else (0, 0)
        return Bounds(float(low), float(high), numbers.size < wide.size)

    def _solve(self, values: set[Value]) -> None:
        """A loop variable that keeps growing is widened, so that this ends after a few rounds."""
        known, sources = self._known, self.activations.sources
        pending = list(values)
        while pending:
            value = pending.pop()
            operands = [known[each] for each in sources[value] if each in known]
            if value.node.bodies or value.node is value.body.entry:
                new = _widened(known.get(value), _joined(operands)) if operands else None
            else:
                new = self._of_result(value, operands) if len(operands) == len(sources[value]) else None
            if new is not None and new != known.get(value):
                known[value] = new
                pending += (each for each in self.activations.targets.get(value, ()) if each in values)

    def _of_result(self, value: Value, operands: list[Bounds]) -> Bounds:
        found = _transfer(value.node, operands)
        if not any(each.may_be_vast for each in operands) and _is_arithmetic(value.node):
            found = found._replace(low=max(found.low, -MODERATE), high=min(found.high, MODERATE))
        return found if found.is_ordinary else self._of_constant(value) or found


def _within(size: float, may_be_nan: bool = False) -> Bounds:
    return Bounds(-size, size, may_be_nan)


def _of_source(node: Node) -> Bounds:
    """For an op that makes floats of no other floats."""
    if node.op == "Cast" and not is_float(node.inputs[0]):
        dtype = node.inputs[0].dtype
        return Bounds(0, 1) if dtype.is_bool else Bounds(float(dtype.min), float(dtype.max))
    if node.op == "ResourceGather":  # an embedding
        return _within(MODERATE)
    return {"RandomUniform": Bounds(0, 1), "RandomStandardNormal": _within(10)}.get(node.op, ANY)


def _joined(each: Iterable[Bounds]) -> Bounds:
    return reduce(lambda a, b: Bounds(min(a.low, b.low), max(a.high, b.high), a.may_be_nan or b.may_be_nan), each)


def _widened(old: Bounds | None, new: Bounds) -> Bounds:
    if old is None:
        return new

    def step(was: float, now: float) -> float:
        return was if now <= was else next(each for each in (0, 1, SMALL, MODERATE, math.inf) if now <= each)

    return Bounds(-step(-old.low, -new.low), step(old.high, new.high), old.may_be_nan or new.may_be_nan)


_CHOOSING = words(
    """Cast Reshape ExpandDims Squeeze Transpose Tile BroadcastTo Fill OneHot Slice StridedSlice ConcatV2 Pack Unpack
    Split SplitV XlaDynamicUpdateSlice Gather GatherV2 GatherNd Select SelectV2 PadV2 MirrorPad ReverseV2 EnsureShape
    ReverseSequence DepthToSpace SpaceToDepth BatchToSpaceND TopKV2 Max Min MaxPool Mean AvgPool ResizeBilinear
    ResizeNearestNeighbor CheckNumerics"""
) | frozenset(traits.PASS_THROUGH)
"""Each result is one of the operands' elements, or lies between them."""
_SHRINKING = words("Pad SpaceToBatchND MatrixBandPart MatrixDiag ZerosLike LeakyRelu")
"""Each result lies between zero and an element."""
_SUMMING = words("Sum Cumsum AddN ScatterNd UnsortedSegmentSum")
_MIXING = words("FusedBatchNorm FusedBatchNormV3 LogSoftmax LRN Selu Range")
"""Of moderate numbers they make moderate ones."""
_ARITHMETIC = words("Add AddV2 BiasAdd Sub Mul Square SquaredDifference") | _SUMMING | _MIXING
_RANGES = {
    **dict.fromkeys(("Tanh", "Sin", "Cos", "Sign", "Softsign", "Erf"), (-1, 1)),
    **dict.fromkeys(("Sigmoid", "Softmax", "OnesLike"), (0, 1)),
    **{"Relu6": (0, 6), "Erfc": (0, 2), "Atan2": (-4, 4)},
}
_TAKING_INFINITY = words("Tanh Sign Erf Sigmoid OnesLike Relu6 Erfc Atan2")
_MONOTONE: dict[str, Callable[..., np.ndarray]] = {
    **{"Exp": np.exp, "Log": np.log, "Sqrt": np.sqrt, "Floor": np.floor, "Ceil": np.ceil, "Round": np.round},
    **{"Relu": lambda x: np.maximum(x, 0), "Elu": lambda x: np.maximum(x, np.expm1(np.minimum(x, 0)))},
    **{"Softplus": lambda x: np.logaddexp(x, 0), "Maximum": np.maximum, "Minimum": np.minimum},
    **dict.fromkeys(("Add", "AddV2", "BiasAdd"), np.add),
    **{"Neg": np.negative, "Sub": np.subtract, "Mul": np.multiply, "Rsqrt": lambda x: 1 / np.sqrt(x)},
    **{"RealDiv": np.divide, "Div": np.divide, "Reciprocal": np.reciprocal, "Inv": np.reciprocal},
}
"""In each operand, as long as no divisor is zero. So the extremes lie at the corners."""


def _is_arithmetic(node: Node) -> bool:
    return node.op in _ARITHMETIC or is_product(node)


def _transfer(node: Node, operands: list[Bounds]) -> Bounds:
    """`operands` are those of its float inputs."""
    op, joined = node.op, _joined(operands)
    is_nan, is_vast = joined.may_be_nan, joined.may_be_vast
    if op in _CHOOSING or op in _SHRINKING:
        return joined if op in _CHOOSING else _joined([joined, Bounds(0, 0)])
    if op in _RANGES:
        return Bounds(*_RANGES[op], is_nan or (is_vast and op not in _TAKING_INFINITY))
    if op in _SUMMING:
        low, high = -math.inf if joined.low < 0 else 0, math.inf if joined.high > 0 else 0
        return Bounds(low, high, is_nan or min(-joined.low, joined.high) > MODERATE)
    if op in _MIXING or is_product(node):
        return _within(math.inf, is_nan or is_vast)
    if op in ("Abs", "Square", "SquaredDifference") or (op == "Mul" and node.inputs[0] is node.inputs[1]):
        size = joined.size if op == "Abs" else 4 * joined.size * joined.size
        return Bounds(0, size, is_nan or (is_vast and op == "SquaredDifference"))
    if op == "FloorMod":
        return _within(operands[1].size, is_nan or is_vast or operands[1].low <= 0 <= operands[1].high)
    divides = op in ("RealDiv", "Div", "Reciprocal", "Inv")
    if op not in _MONOTONE or (divides and operands[-1].low <= 0 <= operands[-1].high):
        return ANY
    with np.errstate(all="ignore"):
        corners = _MONOTONE[op](*np.meshgrid(*(np.array(each[:2], float) for each in operands)))
    if np.isnan(corners).any():
        return ANY
    return Bounds(float(corners.min()), float(corners.max()), is_nan or (is_vast and op == "Mul"))
