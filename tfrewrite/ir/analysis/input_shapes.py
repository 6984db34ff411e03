"""Sizes for a signature's unknown dimensions, and what the graph says about its inputs' values."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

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
_MAX_RECEPTIVE_FIELD = 2**15


@dataclass(frozen=True)
class Clues:
    """What one input's readers expect of it."""

    shape: Shape
    last_size: int | None = None
    id_bound: int | None = None
    compared: tuple[float, ...] = ()
    """The constants that it is compared with."""


def clues_for(module: Module, signature: Signature) -> dict[str, Clues]:
    found = {}
    for name, port in signature.inputs.items():
        value = module.tensor(port.tensor)
        readers = list(_readers(value))
        sizes = (size for node, operand, _ in readers if (size := _last_size(node, operand)))
        bounds = (bound for node, operand, is_same in readers if is_same and (bound := _id_bound(node, operand)))
        compared = (number for node, _, is_same in readers if is_same for number in compared_numbers(node))
        found[name] = Clues(value.shape, next(sizes, None), min(bounds, default=None), tuple(dict.fromkeys(compared)))
    return found


def compared_numbers(node: Node) -> list[float]:
    """The scalar constants of a comparison."""
    operands = node.inputs if node.op in traits.COMPARISONS else ()
    numbers = (literal(as_converted_in_loops(value)) for value in operands if value.shape in ((), (1,)))
    flat = (number[0] if isinstance(number, list) else number for number in numbers)
    return [number for number in flat if isinstance(number, int | float) and math.isfinite(number)]


def receptive_field(module: Module, signature: Signature) -> int:
    """A length at which every convolution and pool without padding has an output, and a framed signal has frames."""
    reach: dict[Value, tuple[int, int]] = {}  # the input length that one entry needs, and the stride between entries

    def follow(nodes: list[Node]) -> None:
        for node in nodes:
            for body in node.bodies:
                reach.update(
                    (arg, reach[value]) for value, arg in zip(calls.operands(node), body.args) if value in reach
                )
                follow(body.ordered())
            sources = [*node.inputs, *(result for body in node.bodies for result in body.results)]
            need, stride = max((reach.get(value, (1, 1)) for value in sources), default=(1, 1))
            window, step = _window(node)
            if (need, stride, window, step) != (1, 1, 1, 1):
                reach.update(dict.fromkeys(node.outputs, (need + (window - 1) * stride, stride * step)))

    follow(module.graph.ordered(module.roots([signature])))
    return min(max((need for need, _ in reach.values()), default=1), _MAX_RECEPTIVE_FIELD)


def _window(node: Node) -> tuple[int, int]:
    """The span that must fit, and the stride."""
    if node.op in ("Conv2D", "Conv3D", "DepthwiseConv2dNative"):
        sizes = (node.inputs[1].shape or ())[:-2]
    elif node.op in ("MaxPool", "AvgPool", "MaxPool3D", "AvgPool3D"):
        sizes = node.attr("ksize")
    else:
        return _framing(node) or (1, 1)
    span = (max(filter(None, sizes), default=1) - 1) * max(node.attr("dilations", [1])) + 1
    is_padded = node.attr("padding") != "VALID" or _is_padded_before(node.inputs[0])
    return 1 if is_padded else span, max(node.attr("strides"))


def _framing(node: Node) -> tuple[int, int] | None:
    """The span of three frames, and their stride, for the Gather by which `tf.signal.frame` picks pieces."""
    if node.op != "GatherV2" or (places := node.inputs[1]).node.op not in ("Add", "AddV2") or places.rank != 2:
        return None
    starts, offsets = (value.node for value in places.node.inputs)
    hops = starts.inputs[0].node if starts.op == "Reshape" else starts
    if hops.op != "Mul" or hops.inputs[0].node.op != "Range" or offsets.op not in ("Reshape", "Const"):
        return None
    axis, pieces, hop = node.inputs[2].fact.scalar, (places.shape or ())[1], hops.inputs[1].fact.scalar
    piece = dict(enumerate(node.inputs[0].shape or ())).get(axis + 1) if isinstance(axis, int) else None
    return ((pieces + 2 * hop) * piece, hop * piece) if pieces and piece and isinstance(hop, int) and hop > 0 else None


def _is_padded_before(value: Value) -> bool:
    while (node := value.source().node).op in ("ExpandDims", "Reshape", "Transpose", "SpaceToBatchND"):
        value = node.inputs[0]
    return node.op in ("Pad", "PadV2", "MirrorPad")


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


def shapes_to_try(clues: Mapping[str, Clues], batch: int, length: int, margin: int = 0) -> list[Shapes]:
    """The likeliest first. Which dimensions must agree only a run can tell. `margin` is added to each length."""
    ranks = _RANKS if any(each.shape is None for each in clues.values()) else _RANKS[:1]
    choices = [
        (a + b + c, layout, stretch, rank)
        for a, layout in enumerate(_LAYOUTS)
        for b, stretch in enumerate(_STRETCHES)
        for c, rank in enumerate(ranks)
    ]
    found: dict[object, Shapes] = {}
    for _, layout, stretch, rank in sorted(choices, key=lambda choice: (choice[2] > 0, choice[0])):
        # A stretched size is round, since strides and pools often need one.
        size = stretch * (1 + (length > 1) + (length > 3)) if stretch else length + margin
        shapes = {name: _shape(each, clues, layout, batch, size, rank, margin) for name, each in clues.items()}
        if not found or sum(map(math.prod, shapes.values())) <= MAX_FREE_ELEMENTS:
            found.setdefault(tuple(shapes.values()), shapes)
    return list(found.values())


def _shape(
    own: Clues, all_clues: Mapping[str, Clues], layout: str, batch: int, length: int, rank: int, margin: int
) -> tuple[int, ...]:
    shape = (None,) * rank if own.shape is None else own.shape
    peers = [each.shape for each in all_clues.values() if each.shape]

    def size(axis: int) -> int:
        if axis and axis == len(shape) - 1 and own.last_size and layout != "square":
            return own.last_size
        if layout == "by_peers":
            return next((n for peer in peers if (n := dict(enumerate(peer)).get(axis))), length if axis else batch)
        if layout == "time_major":
            return length if axis == 0 and len(shape) >= max(map(len, peers), default=0) else batch
        if axis == 0:
            return {"square": length, "one_example": 1}.get(layout, batch if has_other_axes else length)
        # Sizes that differ show axes that were mixed up. Only one axis is long, or images would take minutes.
        return (min(length, 7 + margin) + axis - 1 if length > 1 else 1) if layout == "by_axis" and axis > 1 else length

    # With no other unknown dimension, the first is the one that a loop may run over.
    has_other_axes = own.shape is None or any(None in peer[1:] for peer in peers)
    return tuple(size(axis) if dim is None else dim for axis, dim in enumerate(shape))
