"""The window that a convolution or a pool moves along each axis."""

from __future__ import annotations

from typing import NamedTuple

from tfrewrite.ir.analysis.formulas import Formula
from tfrewrite.ir.graph import Node

CONVOLUTIONS = ("Conv2D", "Conv3D", "DepthwiseConv2dNative")
POOLS = ("MaxPool", "AvgPool", "MaxPool3D", "AvgPool3D")


class Window(NamedTuple):
    span: int
    """The shortest input that has one window: its own size, less the padding."""
    stride: int

    def places_in(self, length: Formula) -> Formula:
        """Negative for some lengths that are too short."""
        return (length - self.span) // self.stride + 1

    @property
    def shortest_accepted(self) -> int:
        """From this length up to the span, TensorFlow gives an empty result. Below it, an error."""
        return max(self.span - 2 * self.stride + 1, 0)


def windows_of(node: Node) -> dict[int, Window]:
    """One for each spatial axis of the first operand. None for other ops, or if the filter's size is unknown."""
    if node.op not in (*CONVOLUTIONS, *POOLS, "SpaceToDepth"):
        return {}
    layout = node.attr("data_format")
    axes = [axis for axis, letter in enumerate(layout[:5]) if letter in "DHW"]
    if node.op == "SpaceToDepth":
        return dict.fromkeys(axes, Window(node.attr("block_size"), node.attr("block_size")))
    sizes = [node.attr("ksize")[axis] for axis in axes] if node.op in POOLS else (node.inputs[1].shape or ())[:-2]
    if not sizes or None in sizes:
        return {}
    dilations, paddings = node.attr("dilations") or [1] * 5, node.attr("explicit_paddings") or []
    found = {}
    for axis, size in zip(axes, sizes):
        span = (size - 1) * dilations[axis] + 1 - sum(paddings[2 * axis : 2 * axis + 2])  # type: ignore[operator]
        found[axis] = Window(1 if node.attr("padding") == "SAME" else span, node.attr("strides")[axis])
    return found
