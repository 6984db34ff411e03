"""Streams the ops around the loops. Each rule returns the new value, or None if the node can stay."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from tfrewrite.ir.analysis import slices
from tfrewrite.ir.builder import Builder
from tfrewrite.ir.graph import Node, Value
from tfrewrite.passes.streaming import axes
from tfrewrite.passes.streaming.axes import Place
from tfrewrite.passes.streaming.state import LATER, Frames, Streaming, refusal, resized

Outcome = tuple[Value | None, Frames | None]
"""The value, and its frames. With none it is the answer so far."""

_JOINS = {"Sum": "AddV2", "Prod": "Mul", "Max": "Maximum", "Min": "Minimum", "Any": "LogicalOr", "All": "LogicalAnd"}
_MIXING = (
    "MatMul",
    "Einsum",
    "Softmax",
    "Reverse",
    "Arg",
    "TopK",
    "Gather",
    "Split",
    "FFT",
    "FusedBatchNorm",
)


def frame_wise(s: Streaming, b: Builder, node: Node) -> Outcome | None:
    """None if the op does not treat each frame alone."""
    marks = {place: s.frames[value] for place, value in enumerate(node.inputs) if value in s.frames}
    results = {axes.axis_in_result(node, place, mark.axis, len(mark.whole)) for place, mark in marks.items()}
    if len(results) > 1 or (axis := results.pop()) is None:
        return None
    place, mark = next(iter(marks.items()))
    if len({replace(each.at(0), whole=()) for each in marks.values()}) > 1:
        raise refusal(node, "its operands do not hold the same frames")
    if node.op.startswith("FusedBatchNorm") and any(each.users for each in node.outputs[1:]):
        raise refusal(node, "its statistics are read")
    size = node.inputs[place].shape[mark.axis]  # type: ignore[index]
    for place, value in enumerate(node.inputs):
        shape = () if place in marks else value.shape or ()
        for own in (own for own, length in enumerate(shape) if length not in (0, 1)):
            if axes.axis_in_result(node, place, own, len(shape)) == axis:
                node.set_input(place, _repeated(s, b, node, value, own, size))
    return None, mark.at(axis)


def _repeated(s: Streaming, b: Builder, node: Node, value: Value, axis: int, size: Any) -> Value:
    """An operand that has the sequence's length and is the same for each frame, for `size` frames."""
    maker, shape = value.source().node, resized(value.shape, axis, size)
    if maker.op == "Fill":
        return b.op("Fill", shape, maker.inputs[1])
    if maker.op in ("Tile", "BroadcastTo") and (small := maker.inputs[0].shape) is not None:
        small = (1,) * (len(shape) - len(small)) + small
        if small[axis] == 1:
            return b.op(
                "Tile", b.reshape(maker.inputs[0], small), [new // (old or 1) for new, old in zip(shape, small)]
            )
    array = s.constant(value)
    if array is None or (array != (first := np.take(array, [0], axis))).any():
        raise refusal(node, f"its operand {maker.origin} differs from frame to frame, and is no input's sequence")
    return b.constant(np.repeat(first, size, axis), value.dtype)


def reshape(s: Streaming, b: Builder, node: Node, mark: Frames) -> Outcome:
    shape: Any = node.outputs[0].shape
    if not (place := axes.reshaped(mark.place, mark.whole, shape)):
        raise refusal(node, "it spreads the frames over several axes")
    length = node.inputs[0].shape[mark.axis] // (mark.place.outer * mark.place.inner)  # type: ignore[index,operator]
    return b.reshape(node.inputs[0], resized(shape, place.axis, length * place.outer * place.inner)), replace(
        mark, place=place
    )


def sliced(s: Streaming, b: Builder, node: Node, mark: Frames) -> Outcome:
    x, shape, cuts = node.inputs[0], node.outputs[0].shape, slices.cuts(node, len(mark.whole))
    if cuts is None or not all(cut.is_constant for cut in cuts):
        raise refusal(node, "it takes a part that is known only at run time")
    taken = [cut.entries(size) for cut, size in zip(cuts, mark.whole)]
    frames, whole, size = taken[mark.axis], mark.whole[mark.axis], x.shape[mark.axis]  # type: ignore[index]
    assert size is not None
    left_out, result_axis = whole - len(frames), cuts[mark.axis].result_axis
    if frames.step == 1 and result_axis is not None and left_out <= mark.history * mark.is_plain:
        taken[mark.axis] = range(frames.start, frames.start + size - left_out)
        part = b.reshape(_take(b, x, taken), resized(shape, result_axis, size - left_out))
        return part, replace(mark.at(result_axis), history=mark.history - left_out)
    if not mark.is_plain or list(frames) not in ([0], [whole - 1]):
        raise refusal(node, f"{LATER}, or takes only some")
    taken[mark.axis] = range(size)[-1:] if frames[0] else range(1)
    return end_frame(s, b, b.reshape(_take(b, x, taken), list(shape or ())), bool(frames[0]))


def _take(b: Builder, x: Value, taken: list[range]) -> Value:
    if all(each == range(size or 0) for each, size in zip(taken, x.shape or ())):
        return x
    open_ends = sum(1 << axis for axis, each in enumerate(taken) if each.stop < 0)
    bounds = ([getattr(each, name) for each in taken] for name in ("start", "stop", "step"))
    return b.op("StridedSlice", x, *bounds, end_mask=open_ends)


def end_frame(s: Streaming, b: Builder, frame: Value, is_last: bool) -> Outcome:
    """The last frame is the answer so far. The first is kept in a state, and is then like any fixed value."""
    if is_last:
        return frame, None
    state, kept = s.starting_at(b, frame)
    state.following, s.first_call[kept] = lambda _: kept, frame
    return kept, None


def reduced(s: Streaming, b: Builder, node: Node, mark: Frames) -> Outcome:
    """A sum over time becomes a running sum."""
    if node.op not in (*_JOINS, "Mean") or mark.history or mark.dilation > 1 or not node.inputs[1].fact.is_constant:
        raise unknown(node)
    block = b.op(node.op, *node.inputs, keep_dims=node.attr("keep_dims"))
    state = s.state(b, block.dtype, block.shape)
    if node.op == "Mean":
        if not block.dtype.is_floating:
            raise refusal(node, "a running mean of integers would round otherwise")
        calls = s.state(b, block.dtype, [1])
        count = b.add(calls.current, 1)
        calls.following = lambda _: count
        share = b.reshape(b.op("RealDiv", b.constant(1, block.dtype), count), [])
        total = b.add(state.current, b.mul(b.sub(block, state.current), share))
    else:
        total = b.op(_JOINS[node.op], state.current, block)
        total = total if node.op in ("Sum", "Any") else b.select(s.has_started, total, block)
    state.following = lambda _: total
    return total, None


def cumulated(s: Streaming, b: Builder, node: Node, mark: Frames) -> Outcome:
    x = node.inputs[0]
    if node.attr("reverse") or mark.history or not mark.is_plain or not node.inputs[1].fact.is_constant:
        raise refusal(node, LATER)
    state = s.state(b, x.dtype, resized(x.shape, mark.axis, 1))
    state.following = lambda b: b.add(state.current, b.op("Sum", x, mark.axis, keep_dims=True))
    return b.add(b.op("Cumsum", x, mark.axis, exclusive=node.attr("exclusive")), state.current), mark


def list_op(s: Streaming, b: Builder, node: Node, mark: Frames) -> Outcome:
    """A list of frames is marked like the tensor that it stacks to."""
    if mark.place != Place(0) or mark.history or mark.dilation > 1:
        raise refusal(node, "its list does not hold one entry for each frame")
    if node.op == "TensorListStack":
        node.set_attr("num_elements", mark.count)
    if node.op != "TensorListGetItem":
        return None, mark
    if (index := node.inputs[1].fact.scalar) not in (0, mark.whole[0] - 1):
        raise refusal(node, f"{LATER}, or takes only some")
    place = mark.count - 1 if index else 0
    frame = b.op(node.op, node.inputs[0], place, node.inputs[2], element_dtype=node.attr("element_dtype"))
    return end_frame(s, b, frame, bool(index))


def unknown(node: Node) -> Exception:
    if node.op == "Unpack":
        return refusal(node, "it takes the frames apart", "export the model with its loop, as with unroll=False")
    if any(kind in node.op for kind in _MIXING):
        return refusal(node, f"it mixes the frames, so {LATER}")
    return refusal(node, "it is not known to treat each frame alone")
