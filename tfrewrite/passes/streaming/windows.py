"""Causal padding becomes a state with the last frames, and a convolution or a pool uses those up."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from tfrewrite.ir.builder import Builder
from tfrewrite.ir.graph import Node, Value
from tfrewrite.passes.streaming import axes
from tfrewrite.passes.streaming.frames import Outcome
from tfrewrite.passes.streaming.state import LATER, Frames, Streaming, refusal, resized
from tfrewrite.support.diagnostics import UsageError

_CAUSAL = 'pad it on the left only, as padding="causal" does'


def padded(s: Streaming, b: Builder, node: Node, mark: Frames) -> Outcome:
    x, amounts = node.inputs[0], np.reshape(axes.numbers(node.inputs[1]), (-1, 2))
    if not amounts.size or amounts[mark.axis, 1] or node.op == "MirrorPad" or not mark.is_plain:
        raise refusal(node, f"it pads behind the last frame, so {LATER}", _CAUSAL)
    filler = node.inputs[2] if node.op == "PadV2" else b.constant(0, x.dtype)
    x, mark = _preceded(s, b, x, mark, b.op("Fill", resized(x.shape, mark.axis, int(amounts[mark.axis, 0])), filler))
    amounts[mark.axis] = 0
    return b.op(node.op, x, amounts.tolist(), *node.inputs[2:]) if amounts.any() else x, mark


def concatenated(s: Streaming, b: Builder, node: Node, mark: Frames) -> Outcome:
    *lead, x, _ = node.inputs
    if x not in s.frames or any(each in s.frames for each in lead) or not mark.is_plain:
        raise refusal(node, f"it puts something behind the last frame, so {LATER}")
    return _preceded(s, b, x, mark, b.concat(lead, mark.axis))


def _preceded(s: Streaming, b: Builder, x: Value, mark: Frames, lead: Value) -> tuple[Value, Frames]:
    count = lead.shape[mark.axis]  # type: ignore[index]
    if not count:
        return x, mark
    state, earlier = s.starting_at(b, lead)
    window = b.concat([earlier, x], mark.axis)
    state.following = lambda b: b.slice_axis(window, mark.axis, mark.count, count)
    return window, replace(mark, history=mark.history + count)


def windowed(s: Streaming, b: Builder, node: Node, mark: Frames) -> Outcome:
    layout = node.attr("data_format")
    if layout[mark.axis] == "C" or mark.place[1:] != (1, 1):
        raise refusal(node, f"it mixes the frames, so {LATER}")
    spatial = [axis for axis, letter in enumerate(layout) if letter not in "NC"].index(mark.axis)
    filters: Any = node.inputs[1].shape if len(node.inputs) > 1 else None
    size = filters[spatial] if filters else node.attr("ksize")[mark.axis]
    span = (size - 1) * node.attr("dilations", [1] * len(layout))[mark.axis] * mark.dilation + 1
    stride, padding = node.attr("strides")[mark.axis], node.attr("padding")
    if mark.count % stride:
        raise UsageError(
            f"--stream_frames: {node.origin} gets {mark.count} frames, and its stride is {stride}. Give a multiple."
        )
    history = (mark.history + mark.count - span) // stride + 1 - mark.count // stride
    if history < 0 or padding == "EXPLICIT" or (padding == "SAME" and span > 1) or (stride > 1 and mark.dilation > 1):
        raise refusal(node, f"its window reaches ahead, so {LATER}", _CAUSAL)
    return None, replace(mark, count=mark.count // stride, history=history)


def dilated(s: Streaming, b: Builder, node: Node, mark: Frames) -> Outcome:
    """TensorFlow dilates a convolution by dealing the frames out over the batch, padded to a multiple."""
    x, blocks, amounts = node.inputs[0], axes.numbers(node.inputs[1]), np.reshape(axes.numbers(node.inputs[2]), (-1, 2))
    if not mark.is_plain or not 1 <= mark.axis <= min(len(blocks), len(amounts)):
        raise refusal(node, f"it mixes the frames, so {LATER}")
    block, (before, behind) = blocks[mark.axis - 1], amounts[mark.axis - 1].tolist()
    if behind != -(mark.whole[mark.axis] + before) % block:
        raise refusal(node, f"it pads behind the last frame, so {LATER}", _CAUSAL)
    x, mark = _preceded(s, b, x, mark, b.zeros(resized(x.shape, mark.axis, before), x.dtype))
    amounts[mark.axis - 1] = 0, -(mark.count + mark.history) % block
    mark = replace(mark, dilation=block, filler=behind)
    return b.op(node.op, x, blocks, amounts.tolist()), mark


def undilated(s: Streaming, b: Builder, node: Node, mark: Frames) -> Outcome:
    x, blocks, crops = node.inputs[0], axes.numbers(node.inputs[1]), np.reshape(axes.numbers(node.inputs[2]), (-1, 2))
    place = mark.axis - 1
    if not 0 <= place < len(crops) or (blocks[place], *crops[place]) != (mark.dilation, 0, mark.filler):
        raise refusal(node, f"it keeps frames that come from padding behind the last, so {LATER}", _CAUSAL)
    crops[place, 1] = x.shape[mark.axis] * mark.dilation - mark.count - mark.history  # type: ignore[index,operator]
    return b.op(node.op, x, blocks, crops.tolist()), replace(mark, dilation=1, filler=0)
