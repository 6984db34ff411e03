"""Sizes for a signature's unknown dimensions, and what the graph says about its inputs' values."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from tfrewrite.ir import calls, traits
from tfrewrite.ir.analysis.constants import as_converted_in_loops, literal
from tfrewrite.ir.graph import Node, Value
from tfrewrite.ir.module import Module, Signature
from tfrewrite.support.shapes import Shape

Shapes = dict[str, tuple[int, ...]]
MAX_FREE_ELEMENTS = 2**22
"""No unknown dimension is made so large that the inputs hold more than this."""

_LAYOUTS = ("by_axis", "by_peers", "one_length", "square", "one_example", "time_major")
_STRETCHES = (0, 8, 32, 64, 224, 1024, 16000)
_RANKS = (2, 1, 3, 4, 0)
_SAME_VALUES = (
    *("Identity", "Cast", "Reshape", "ExpandDims", "Squeeze", "Transpose", "StridedSlice", "Slice", "Unpack"),
    *("ReverseV2", "Tile", "Enter", "Switch", "TensorListFromTensor", "TensorListGetItem", "StopGradient"),
)
_MIXING = ("ConcatV2", "Pack", "SelectV2", "Select", "AddV2", "Add", "Mul", "Sub", "RealDiv", "Pad", "Relu", "Tanh")
_MAX_STEPS = 300


@dataclass(frozen=True)
class Clues:
    """What one input's readers expect of it."""

    shape: Shape
    last_size: int | None = None
    id_bound: int | None = None
    compared: tuple[float, ...] = ()
    """The constants that it is compared with."""
    readers: frozenset[str] = frozenset()
    """The ops that take its values as they are. A comparison with itself counts as IsNan."""


def clues_for(module: Module, signature: Signature) -> dict[str, Clues]:
    found = {}
    for name, port in signature.inputs.items():
        value = module.tensor(port.tensor)
        readers = list(_readers(value))
        sizes = (size for node, operand, _ in readers if (size := _last_size(node, operand)))
        bounds = (bound for node, operand, is_same in readers if is_same and (bound := _id_bound(node, operand)))
        compared = (number for node, _, is_same in readers if is_same for number in compared_numbers(node))
        ops = frozenset(_reading_op(node) for node, _, is_same in readers if is_same)
        numbers = tuple(dict.fromkeys(compared))
        found[name] = Clues(value.shape, next(sizes, None), min(bounds, default=None), numbers, ops)
    return found


def _reading_op(node: Node) -> str:
    if node.op in ("Equal", "NotEqual") and node.inputs[0] is node.inputs[1]:
        return "IsNan"
    return "ToFloat" if node.op == "Cast" and node.outputs[0].dtype.is_floating else node.op


def compared_numbers(node: Node) -> list[float]:
    """The scalar constants of a comparison."""
    operands = node.inputs if node.op in traits.COMPARISONS else ()
    numbers = (literal(as_converted_in_loops(value)) for value in operands if value.shape in ((), (1,)))
    flat = (number[0] if isinstance(number, list) else number for number in numbers)
    return [number for number in flat if isinstance(number, int | float) and math.isfinite(number)]


def _readers(start: Value) -> Iterator[tuple[Node, Value, bool]]:
    """The nearest nodes that read `start`, with the operand that carries it and whether its values are unchanged."""
    pending, seen = deque([(start, True)]), {start}
    while pending and len(seen) < _MAX_STEPS:
        value, is_same = pending.popleft()
        for node in list(value.users)[:_MAX_STEPS]:
            following: list[Value] = []
            if node.bodies:
                following = [target for source, target in calls.flows(node) if source is value]
            elif node is node.body.exit:
                owner = node.body.owner
                following = [target for source, target in calls.flows(owner) if source is value] if owner else []
            else:
                yield node, value, is_same
                if node.op in _MIXING or (node.op in _SAME_VALUES and node.inputs[0] is value):
                    following = node.outputs
            # Keras wraps negative ids with an add and a select, which leave the others as they are.
            stays_same = is_same and node.op not in ("Mul", "Sub", "RealDiv", "Relu", "Tanh")
            pending += [(each, stays_same) for each in following if each not in seen]
            seen.update(following)


def _last_size(node: Node, operand: Value) -> int | None:
    is_transposed = node.op.startswith(("Conv2DBackpropInput", "Conv3DBackpropInput"))
    other = node.inputs[1].shape if len(node.inputs) > 1 and node.inputs[2 * is_transposed] is operand else None
    if not other or (operand.shape and operand.shape[-1] is not None):  # then it is not the input's own last axis
        return None
    if node.op.startswith(("Conv2D", "Conv3D", "DepthwiseConv2d")) and len(other) > 1:
        return other[-1 if is_transposed else -2]
    if "MatMul" in node.op and len(other) > 1:
        return other[-1 if node.attr("transpose_b") or node.attr("adj_y") else -2]
    return other[-1] if node.op in ("BiasAdd", "FusedBatchNormV3") else None


def _id_bound(node: Node, operand: Value) -> int | None:
    if node.op == "OneHot" and node.inputs[0] is operand:
        depth = node.inputs[1].fact.scalar
        return depth if isinstance(depth, int) else None
    if node.op not in ("Gather", "GatherV2", "ResourceGather") or node.inputs[1] is not operand:
        return None
    table = node.inputs[0]
    shape = getattr(table.fact.content, "shape", None) if node.op == "ResourceGather" else table.shape
    axis = node.inputs[2].fact.scalar if node.op == "GatherV2" else 0
    return shape[axis] if shape and isinstance(axis, int) and -len(shape) <= axis < len(shape) else None


def shapes_to_try(clues: Mapping[str, Clues], batch: int, length: int, has_loops: bool = True) -> list[Shapes]:
    """The likeliest first. Which dimensions must agree only a run can tell."""
    ranks = _RANKS if any(each.shape is None for each in clues.values()) else _RANKS[:1]
    choices = [
        (a + b + c, layout, stretch, rank)
        for a, layout in enumerate(_LAYOUTS)
        for b, stretch in enumerate(_STRETCHES)
        for c, rank in enumerate(ranks)
    ]
    shapes = [each.shape for each in clues.values() if each.shape]
    stated = {axis: size for shape in reversed(shapes) for axis, size in enumerate(shape) if size}
    is_sequence = not any(None in shape[1:] for shape in shapes) and (has_loops or max(map(len, shapes), default=0) < 2)
    peers = _Peers(stated, max(map(len, shapes), default=0), is_sequence)
    found: dict[object, Shapes] = {}
    for _, layout, stretch, rank in sorted(choices, key=lambda choice: (choice[2] > 0, choice[0])):
        # A stretched size is round, since strides and pools often need one.
        size = stretch * (1 + (length > 1) + (length > 3)) if stretch else length
        made = {name: _shape(each, peers, layout, batch, size, rank) for name, each in clues.items()}
        if not found or sum(map(math.prod, made.values())) <= MAX_FREE_ELEMENTS:
            found.setdefault(tuple(made.values()), made)
    return list(found.values())


class _Peers(NamedTuple):
    """What all inputs of a signature have in common."""

    stated: dict[int, int]
    """The first fixed size at each axis."""
    rank: int
    first_axis_is_time: bool


def _shape(own: Clues, peers: _Peers, layout: str, batch: int, length: int, rank: int) -> tuple[int, ...]:
    shape = (None,) * rank if own.shape is None else own.shape

    def size(axis: int) -> int:
        if axis and axis == len(shape) - 1 and own.last_size and layout != "square":
            return own.last_size
        if layout == "by_peers":
            return peers.stated.get(axis, length if axis else batch)
        if layout == "time_major":
            return length if axis == 0 and len(shape) >= peers.rank else batch
        if axis == 0:
            is_time = peers.first_axis_is_time and own.shape is not None
            return {"square": length, "one_example": 1}.get(layout, length if is_time else batch)
        # Sizes that differ show axes that were mixed up. Only one axis is long, or images would take minutes.
        return (min(length, 3) + axis - 1 if length > 1 else 1) if layout == "by_axis" and axis > 1 else length

    return tuple(size(axis) if dim is None else dim for axis, dim in enumerate(shape))
