"""A formula for each dimension, and for each entry of the small integer tensors that shapes are computed with.

Inference names each size that it cannot trace. This says how such a size follows from the others.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections import defaultdict
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
import tensorflow as tf

from tfrewrite.ir import traits
from tfrewrite.ir.analysis import arithmetic, formulas, slices
from tfrewrite.ir.analysis.formulas import Formula, maximum, minimum, of
from tfrewrite.ir.analysis.windows import windows_of
from tfrewrite.ir.facts import Fact, Symbol
from tfrewrite.ir.graph import Node, Value

Dims = tuple[Formula, ...]
RESIZES = ("ResizeBilinear", "ResizeNearestNeighbor")
PRODUCTS = ("MatMul", "BatchMatMul", "BatchMatMulV2", "BatchMatMulV3")

_ARITHMETIC: dict[str, Callable[..., Formula | None]] = {
    "Add": operator.add,
    "AddV2": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Neg": lambda a: a * -1,
    "Maximum": maximum,
    "Minimum": minimum,
    "FloorDiv": lambda a, b: a // b.constant if _is_positive(b) else None,
    "FloorMod": lambda a, b: a - a // b.constant * b if _is_positive(b) else None,
}
_RETYPING = (*traits.PASS_THROUGH, "Cast", "Reshape", "ExpandDims", "Squeeze")


class SizeRules:
    """`add` takes the values in order. One of unknown rank has no dimensions. `least` gives a lower bound."""

    def __init__(self, least: Callable[[Formula], float]) -> None:
        self._least = least
        self.dims: dict[Value, Dims] = {}
        self.items: dict[Value, Dims] = {}

    def add(self, value: Value, same_as: Value | None = None) -> None:
        """`same_as` is the value on the other side of a call."""
        if value.fact.dims is None:
            return
        is_new = any(isinstance(dim, Symbol) and dim.value is value for dim in value.fact.dims)
        found = self.dims.get(same_as, ()) if same_as else self._computed_dims(value) if is_new else ()
        self.dims[value] = tuple(
            self._clamped(self._formula(dim) or computed or formulas.unknown(Symbol(value, axis), 0))
            for axis, (dim, computed) in enumerate(zip(value.fact.dims, [*found, *[None] * len(value.fact.dims)]))
        )
        if value.dtype != tf.bool and arithmetic.is_tracked(value.dtype, value.fact.dims):
            known = [self._formula(item) for item in value.fact.items or ()]
            if not known or None in known:
                known = list(self.items.get(same_as, ()) if same_as else self._computed_items(value))
            known += [None] * (math.prod(value.shape) - len(known))  # type: ignore[arg-type]
            self.items[value] = tuple(each or formulas.unknown((value, n), -math.inf) for n, each in enumerate(known))

    def _clamped(self, size: Formula) -> Formula:
        return self._if_natural(size) or maximum(size, of(0))

    def _if_natural(self, size: Formula) -> Formula | None:
        """As an operand of Reshape or Slice, any other may be the -1 that stands for the rest."""
        return size if self._least(size) >= 0 else None

    def _formula(self, dim: Any) -> Formula | None:
        if not isinstance(dim, Symbol):
            return None if dim is None else of(dim)
        table = self.dims if dim.is_size else self.items
        return table[dim.value][dim.axis or 0] if dim.value in table else None

    def _array(self, value: Value) -> np.ndarray:
        return np.fromiter(self.items[value], object).reshape(value.shape)  # type: ignore[arg-type]

    def _computed_items(self, value: Value) -> Any:
        node = value.node
        try:
            if node.op in _RETYPING:
                return self.items[node.inputs[value.index]]
            if node.op in _ARITHMETIC:
                arrays = np.broadcast_arrays(*map(self._array, node.inputs))
                return list(map(_ARITHMETIC[node.op], *(each.flat for each in arrays)))
            if node.op == "Pad" and node.inputs[1].fact.is_constant:
                amounts = np.array(node.inputs[1].fact.items).reshape(-1, 2)
                return list(map(of, np.pad(self._array(node.inputs[0]), amounts).flat))
            if node.op == "Size":
                return [_product(self.dims[node.inputs[0]])]
            if node.op == "Prod" and value.shape in ((), (1,)):
                return [_product(self.items[node.inputs[0]])]
            return arithmetic.rearranged(node, value.index, self._array).flat
        except (KeyError, IndexError, ValueError, arithmetic.Unknown):
            return ()

    def _computed_dims(self, value: Value) -> Any:
        try:
            return self._dims_of(value.node, value)
        except (KeyError, IndexError, ValueError):  # an operand of unknown rank, or an op that cannot run
            return ()

    def _dims_of(self, node: Node, value: Value) -> Any:
        op, inputs = node.op, node.inputs
        if op in traits.BROADCASTING or op == "AddN":
            return _broadcast([self.dims[each] for each in inputs])
        if op in ("Fill", "BroadcastTo", "Conv2DBackpropInput", "Conv3DBackpropInputV2", "ScatterNd"):
            return self.items[inputs[{"BroadcastTo": 1, "ScatterNd": 2}.get(op, 0)]]
        if op == "Range":
            (start,), (limit,), (step,) = (self.items[each] for each in inputs)
            return [] if step.terms or not step.constant else [_count(start, limit, step.constant)]
        if op == "Split":
            dims, axis = list(self.dims[inputs[1]]), self._number(inputs[0])
            dims[axis] //= len(node.outputs)
            return dims
        return self._dims_from_first(node, value, list(self.dims[inputs[0]])) if inputs and not node.bodies else ()

    def _dims_from_first(self, node: Node, value: Value, dims: list[Any]) -> Any:
        op, inputs = node.op, node.inputs
        if windows := windows_of(node):
            return [
                windows[axis].places_in(dim) if axis in windows else _batch(axis, dim) for axis, dim in enumerate(dims)
            ]
        if op in PRODUCTS:
            other = self.dims[inputs[1]]
            swaps = [
                node.attr(name) for name in (("transpose_a", "transpose_b") if op == "MatMul" else ("adj_x", "adj_y"))
            ]
            return [*_broadcast([dims[:-2], other[:-2]]), dims[-1 if swaps[0] else -2], other[-2 if swaps[1] else -1]]
        if op == "Reshape":
            sizes = self.items[inputs[1]]
            stated = [each for each in sizes if each != of(-1)]
            # Beside a 0, TensorFlow leaves out the operand's empty axes: [batch * 0, 4] as [-1, 0, 4] is [1, 0, 4].
            is_exact = all(each in dims or self._least(each) > 0 for each in stated)
            rest = formulas.exact_quotient(_product(dims), _product(stated)) if is_exact else None
            return [rest if each == of(-1) else self._if_natural(each) for each in sizes]
        if op == "Slice":
            spots = zip(dims, self.items[inputs[1]], self.items[inputs[2]])
            return [dim - start if size == of(-1) else self._if_natural(size) for dim, start, size in spots]
        if op == "StridedSlice":
            return self._sliced(node, dims, value.rank or 0)
        if op == "Tile":
            return list(map(operator.mul, dims, self.items[inputs[1]]))
        if op in ("Pad", "PadV2", "MirrorPad"):
            return [dim + before + behind for dim, (before, behind) in zip(dims, self._array(inputs[1]))]
        if op == "ConcatV2":
            axis = self._number(inputs[-1])
            dims[axis] = reduce(operator.add, (self._exact_dims(each)[axis] for each in inputs[:-1]))
        elif op == "SplitV":
            axis, sizes = self._number(inputs[2]), self.items[inputs[1]]
            rest = reduce(operator.sub, sizes, dims[axis] - 1)
            dims[axis] = rest if sizes[value.index] == of(-1) else self._if_natural(sizes[value.index])
        elif op == "Pack":
            dims.insert(node.attr("axis") % (len(dims) + 1), None)
        elif op == "GatherV2":
            axis = self._number(inputs[2]) % len(dims)
            dims[axis : axis + 1] = self.dims[inputs[1]][node.attr("batch_dims") :]
        elif op == "TopKV2":
            dims[-1] = self.items[inputs[1]][0]
        elif op in RESIZES:
            dims[1:3] = self.items[inputs[1]]
        elif op == "DepthToSpace" and node.attr("data_format") == "NHWC":
            dims[1:] = [dims[1] * node.attr("block_size"), dims[2] * node.attr("block_size")]
        elif op in ("SpaceToBatchND", "BatchToSpaceND"):
            return self._with_blocks(node, dims)
        elif op == "Einsum":
            return self._einsum(node, value.rank or 0)
        elif op not in ("BiasAdd", "ReverseSequence", "XlaDynamicUpdateSlice", "MatrixSetDiag", "ClipByValue"):
            return self.dims[inputs[1]] if op == "Select" else ()
        return dims

    def _einsum(self, node: Node, rank: int) -> list[Formula]:
        terms, _, result = node.attr("equation").partition("->")
        sizes = defaultdict(list)
        for term, operand in zip(terms.split(","), node.inputs):
            for label, dim in zip(einsum_labels(term, len(self.dims[operand])), self.dims[operand]):
                sizes[label].append(dim)
        return [formulas.broadcast(sizes[label]) for label in einsum_labels(result, rank)]

    def _exact_dims(self, value: Value) -> Dims:
        """What a Fill was asked for, without the bound at 0, so that `n + (limit - n)` comes to `limit`."""
        return self.items[value.node.inputs[0]] if value.node.op == "Fill" else self.dims[value]

    def _number(self, value: Value) -> int:
        if not isinstance(number := value.fact.scalar, int):
            raise ValueError
        return number

    def _with_blocks(self, node: Node, dims: list[Any]) -> list[Any]:
        blocks = self.items[node.inputs[1]]
        if not all(map(_is_positive, blocks)):
            raise ValueError
        is_to_batch, count = node.op == "SpaceToBatchND", _product(blocks).constant
        for axis, (block, (before, behind)) in enumerate(zip(blocks, self._array(node.inputs[2])), 1):
            dim = dims[axis]
            dims[axis] = (dim + before + behind) // block.constant if is_to_batch else dim * block - before - behind
        return [dims[0] * count if is_to_batch else dims[0] // count, *dims[1:]]

    def _sliced(self, node: Node, dims: list[Formula], rank: int) -> list[Formula | None]:
        found: list[Formula | None] = [None] * rank
        bounds: Any = ([each if each.terms else each.constant for each in self.items[v]] for v in node.inputs[1:])
        facts = [node.inputs[0].fact, *(Fact(items=tuple(each)) for each in bounds)]
        for dim, cut in zip(dims, slices.cuts(node, len(dims), facts) or ()):
            if cut.result_axis is None or not isinstance(cut.step, int) or not cut.step:
                continue
            if cut.step < 0:
                found[cut.result_axis] = _count(of(0), dim, -cut.step) if cut[:2] == (None, None) else None
            elif (start := _place(cut.start, dim, of(0))) and (stop := _place(cut.stop, dim, dim)):
                is_suffix = isinstance(cut.start, int) and cut.start < 0 and cut.stop is None and cut.step == 1
                found[cut.result_axis] = minimum(dim, of(-cut.start)) if is_suffix else _count(start, stop, cut.step)
        return found


def einsum_labels(term: str, rank: int) -> list[str | int]:
    """One for each axis. Those of an ellipsis are numbered from its end."""
    before, dots, behind = term.partition("...")
    return [*before, *range(len(before) + len(behind) - rank if dots else 0, 0), *behind]


def _place(bound: Any, dim: Formula, default: Formula) -> Formula | None:
    """Where a slice starts or stops. A start beyond the end is left there, which counts no entries either."""
    if bound is None:
        return default
    if isinstance(bound, int) and bound < 0:
        return maximum(dim + bound, of(0))
    if of(bound).least() < 0:
        return None
    return minimum(of(bound), dim) if default is dim else of(bound)


def _count(start: Formula, stop: Formula, step: int) -> Formula:
    return ((stop - start if step > 0 else start - stop) + abs(step) - 1) // abs(step)


def _batch(axis: int, dim: Formula) -> Formula | None:
    return dim if axis == 0 else None


def _is_positive(formula: Formula) -> bool:
    return not formula.terms and formula.constant > 0


def _product(factors: Any) -> Formula:
    return reduce(operator.mul, factors, of(1))


def _broadcast(shapes: list[Any]) -> list[Formula]:
    columns = itertools.zip_longest(*map(reversed, shapes), fillvalue=of(1))
    return list(map(formulas.broadcast, columns))[::-1]
