"""The pass: it follows time from the inputs to the outputs, and rebuilds each node on the way."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import tensorflow as tf

from tfrewrite.ir import calls, clones, traits
from tfrewrite.ir.builder import Builder
from tfrewrite.ir.facts import is_static
from tfrewrite.ir.graph import Node
from tfrewrite.ir.loop import Loop
from tfrewrite.ir.module import Module, Port, Signature
from tfrewrite.ir.stream import Stream
from tfrewrite.passes.cleanup.dead_code import remove_dead_code
from tfrewrite.passes.cleanup.fresh_facts import update_facts
from tfrewrite.passes.cleanup.sizes import fold_sizes
from tfrewrite.passes.context import Context
from tfrewrite.passes.control_flow import fixed_batch
from tfrewrite.passes.control_flow.branches import fold_known_branches
from tfrewrite.passes.loops.final_sizes import presize_lists
from tfrewrite.passes.streaming import axes, frames, windows
from tfrewrite.passes.streaming.axes import Place
from tfrewrite.passes.streaming.loops import FrameLoop
from tfrewrite.passes.streaming.state import LATER, Frames, Streaming, refusal, resized
from tfrewrite.passes.streaming.time_axes import find_timing
from tfrewrite.passes.streaming.time_distributed import roll_up_frames
from tfrewrite.support.diagnostics import UsageError

_ALONG_TIME: dict[str, Callable[[Streaming, Builder, Node, Frames], frames.Outcome]] = {
    **dict.fromkeys(axes.RESHAPES, frames.reshape),
    **dict.fromkeys(traits.REDUCTIONS, frames.reduced),
    **dict.fromkeys(axes.PADS, windows.padded),
    **dict.fromkeys(axes.WINDOWS, windows.windowed),
    **dict.fromkeys(("Slice", "StridedSlice"), frames.sliced),
    **dict.fromkeys(("TensorListFromTensor", "TensorListStack", "TensorListGetItem"), frames.list_op),
    **{"Cumsum": frames.cumulated, "ConcatV2": windows.concatenated},
    **{"SpaceToBatchND": windows.dilated, "BatchToSpaceND": windows.undilated},
}
_SIZE_OPS = ("Shape", "ShapeN", "Size", "Rank", "TensorListLength")


def stream(module: Module, context: Context) -> bool:
    """Makes a model of whole sequences take a few frames a call.

    Before: ys = rnn(xs, zeros)
    After:  ys, next_state_0 = rnn(frames, state_0)
    """
    if (count := context.options.stream_frames) is None:
        return False
    if not module.uses_shape_functions:
        raise UsageError("--stream_frames needs shapes. Drop --noenable_shape_inference.")
    _flatten(module)
    if roll_up_frames(module):
        remove_dead_code(module.graph)
        update_facts(module)
    presize_lists(module, context)
    timing = find_timing(module, count)
    if timing.length and count > timing.length:
        raise UsageError(f"--stream_frames={count} is more than the model's {timing.length} frames.")
    fold_sizes(module, context, timing.varying)  # what is read off the whole sequence must not follow the block
    remove_dead_code(module.graph)
    s = Streaming(module, timing.varying, timing.length is None, context.options.time_limit)
    ((key, signature),) = module.signatures.items()
    for name, port in signature.inputs.items():
        value = module.tensor(port.tensor)
        if (axis := timing.input_axes.get(name)) is not None:
            s.frames[value] = Frames(Place(axis), count, value.shape)  # type: ignore[arg-type]
        fixed_batch.pin(
            module, name, port.tensor, value.shape if axis is None else tuple(resized(value.shape, axis, count))
        )
    for node in module.graph.ordered(module.roots()):
        _rebuild(s, node)
    output_axes = _output_axes(s, signature)
    remove_dead_code(module.graph)
    _refuse_lengths(s)
    if timing.refusal:  # last, since the others say more
        raise timing.refusal
    module.signatures[key], states = _with_states(s, signature)
    module.stream = Stream(count, timing.length, timing.input_axes, output_axes, states)
    module.has_new_interface = True
    return True


def _flatten(module: Module) -> None:
    """Leaves one graph with loops and branches in it. Nothing may write, so the order of its nodes is free."""
    for node in reversed(list(filter(calls.is_call, module.walk()))):
        clones.inline(node, node.bodies[0])
    for node in list(module.walk()):
        if traits.writes_variable(node.op):
            raise refusal(
                node, "the model keeps a state of its own in a variable", "drop --stream_frames: it streams as it is"
            )
        if node.op == "EnsureShape":
            node.outputs[0].replace_with(node.inputs[0])
        if node.op in ("Assert", "Print", "PrintV2") and not node.outputs:
            node.body.remove(node)
    for node in list(module.walk()):
        for each in (node, *(body.exit for body in node.bodies)):
            for control in list(each.controls):
                each.drop_control(control)
    remove_dead_code(module.graph)
    update_facts(module)
    if fold_known_branches(module):
        _flatten(module)


def _rebuild(s: Streaming, node: Node) -> None:
    marks = [s.frames[value] for value in node.inputs if value in s.frames]
    summary = next((s.final[value] for value in node.inputs if value in s.final), None)
    if node.op in _SIZE_OPS:
        return
    if not marks:
        s.final.update(dict.fromkeys(node.outputs, summary) if summary else {})
        return
    if summary:
        raise refusal(node, f"it joins each frame with what {summary.origin} makes of all of them, so {LATER}")
    b = Builder.replacing(s.module, node)
    if calls.is_loop(node):
        FrameLoop(s, b, Loop(node)).stream()
        return
    if not all(is_static(value.shape) for value in node.outputs[:1]):
        raise refusal(node, "the size of its result is known only at run time")
    outcome = frames.frame_wise(s, b, node)
    if not outcome and (node.op not in _ALONG_TIME or (node.inputs[0] not in s.frames and node.op != "ConcatV2")):
        raise frames.unknown(node)
    value, mark = outcome or _ALONG_TIME[node.op](s, b, node, marks[0])
    wholes = [each.shape if each.dtype != tf.variant else marks[0].whole for each in node.outputs]
    for each in node.outputs:
        each.declared = None
    if value:
        value = value if value in s.first_call else b.op("Identity", value)
        node.replace_with([value])
    else:
        b.infer(node)
    for each, whole in zip([value] if value else node.outputs, wholes):
        if mark:
            s.frames[each] = replace(mark, whole=whole)  # type: ignore[arg-type]
        elif each not in s.first_call:
            s.final[each] = node


def _output_axes(s: Streaming, signature: Signature) -> dict[str, int]:
    values = {name: s.module.tensor(port.tensor) for name, port in signature.outputs.items()}
    marks = {name: s.frames[value] for name, value in values.items() if value in s.frames}
    for name, mark in marks.items():
        if mark.history or mark.dilation > 1 or mark.place.outer > 1:
            raise refusal(values[name].source().node, f"the output '{name}' does not hold one entry for each frame")
    return {name: mark.axis for name, mark in marks.items()}


def _refuse_lengths(s: Streaming) -> None:
    for node in s.module.walk():
        for value in node.inputs:
            if value in s.varying and value.node.op in _SIZE_OPS:
                raise refusal(node, "it uses the length of the sequence, which is known only at its end")


def _with_states(s: Streaming, signature: Signature) -> tuple[Signature, dict[str, str]]:
    """The names sort as the states stand, since an app may see them sorted."""
    module, states = s.module, [each for each in s.states if each.current.node.is_alive]
    inputs, outputs, names, stem = dict(signature.inputs), dict(signature.outputs), {}, "state"
    while any(name.startswith((f"{stem}_", f"next_{stem}_")) for name in (*inputs, *outputs, *module.graph.nodes)):
        stem = f"stream_{stem}"
    for number, state in enumerate(states):
        name, node = f"{stem}_{number:0{len(str(len(states) - 1))}}", state.current.node
        names[name] = f"next_{name}"
        module.graph.rename(node, name)
        assert state.following is not None
        following = clones.identity(state.following(Builder.replacing(module, node)), names[name])
        for side, value in ((inputs, state.current), (outputs, following)):
            side[value.node.name] = Port(f"{value.node.name}:0", value.dtype, value.shape)
            module.pin(f"{value.node.name}:0", value)
    return replace(signature, inputs=inputs, outputs=outputs), names
