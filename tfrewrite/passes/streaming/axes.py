"""Where an axis of an operand ends up, for ops that treat each place along it alone."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from tfrewrite.ir import traits
from tfrewrite.ir.graph import Node, Value

RESHAPES = ("Reshape", "ExpandDims", "Squeeze")
WINDOWS = ("Conv2D", "Conv3D", "DepthwiseConv2dNative", "MaxPool", "AvgPool", "MaxPool3D", "AvgPool3D")
PADS = ("Pad", "PadV2", "MirrorPad")
_ALONG_LAST = ("Softmax", "LogSoftmax", "TopKV2", "LRN", "RFFT", "IRFFT", "FFT", "IFFT")


def numbers(value: Value) -> list[int]:
    """An operand that is not constant gives none, and so matches no case that needs it."""
    return list(value.fact.items or ()) if value.fact.is_constant else []  # type: ignore[arg-type]


def axis_in_result(node: Node, place: int, axis: int, rank: int) -> int | None:
    """For an axis of operand `place`, which has this rank. None if the op mixes what lies along it, or is unknown."""
    op, result_rank = node.op, node.outputs[0].rank if node.outputs else None
    if result_rank is None:
        return None

    def named(operand: int) -> list[int]:
        return [each % rank for each in numbers(node.inputs[operand])]

    def unless(is_mixed: object, result: int = axis) -> int | None:
        return None if is_mixed else result

    if op in traits.ELEMENTWISE or op == "LookupTableFindV2":
        return axis + result_rank - rank
    if op == "Select":
        return axis
    if op == "BiasAdd" or op.startswith("FusedBatchNorm"):
        channels = 1 if node.attr("data_format").startswith("NC") else result_rank - 1
        return channels if place else unless(node.attr("is_training") and axis != channels)
    if op in ("MatMul", "BatchMatMul", "BatchMatMulV2", "BatchMatMulV3"):
        is_flipped = node.attr(("transpose_a", "transpose_b")[place]) or node.attr(("adj_x", "adj_y")[place])
        if axis < rank - 2:
            return axis + result_rank - rank
        return unless(axis - (rank - 2) != place ^ bool(is_flipped), result_rank - 2 + place)
    if op == "Einsum":
        return _einsum_axis(node.attr("equation"), place, axis, rank, result_rank)
    if op == "ConcatV2":
        return unless(named(-1) in ([], [axis]))
    if op == "Pack":
        return axis + (axis >= node.attr("axis") % result_rank)
    if op == "Split":
        return unless(place != 1 or named(0) in ([], [axis]))
    if op in ("GatherV2", "ResourceGather") and not node.attr("batch_dims"):
        return _gather_axis(node, place, axis, rank, result_rank)
    if place:
        return None
    if op in traits.REDUCTIONS:
        reduced = set(named(1))
        return unless(
            axis in reduced or not node.inputs[1].fact.is_constant,
            axis - sum(each < axis for each in reduced) * (result_rank < rank),
        )
    if op == "Unpack":
        return unless(axis == node.attr("axis") % rank, axis - (axis > node.attr("axis") % rank))
    if op == "OneHot":
        return axis + (axis >= node.attr("axis") % result_rank)
    if op == "Transpose":
        return named(1).index(axis) if named(1) else None
    if op in ("Cumsum", "Cumprod", "ReverseV2", "SplitV"):
        return unless(not named(-1) or axis in named(-1))
    if op == "Tile":
        return unless(numbers(node.inputs[1])[axis : axis + 1] != [1])
    if op in PADS:
        return unless(numbers(node.inputs[1])[2 * axis : 2 * axis + 2] != [0, 0])
    if op in WINDOWS:
        return unless(axis)
    return unless(op not in _ALONG_LAST or axis == rank - 1)


def _einsum_axis(equation: str, place: int, axis: int, rank: int, result_rank: int) -> int | None:
    def labels(term: str, count: int) -> list[Any]:
        head, dots, tail = term.partition("...")
        return [*head, *range(len(head) + len(tail) - count, 0), *tail] if dots else list(term)

    operands, _, result = equation.partition("->")
    own, results = labels(operands.split(",")[place], rank), labels(result, result_rank)
    return results.index(own[axis]) if own[axis] in results and own.count(own[axis]) == 1 else None


def _gather_axis(node: Node, place: int, axis: int, rank: int, result_rank: int) -> int | None:
    along = numbers(node.inputs[2]) if node.op == "GatherV2" else [0]
    if not along or place > 1:
        return None
    if place == 1:
        return axis + along[0] % (result_rank - rank + 1)
    return None if axis == along[0] % rank else axis + (result_rank - rank) * (axis > along[0] % rank)


class Place(NamedTuple):
    """Where time lies in a shape. A reshape may have merged it with sizes before and behind it."""

    axis: int
    outer: int = 1
    inner: int = 1


def reshaped(place: Place, old: Sequence[Any], new: Sequence[Any]) -> Place | None:
    """None if the new shape cuts time in two."""
    before = math.prod(old[: place.axis]) * place.outer
    through = before * old[place.axis] // (place.outer * place.inner)
    for axis, size in enumerate(new):
        start = math.prod(new[:axis])
        if start and before % start == 0 and start * size % through == 0:
            return Place(axis, before // start, start * size // through)
    return None
