"""Keeps the converter from folding large buffers of zeros into the file."""

from __future__ import annotations

import math

import tensorflow as tf

from tfrewrite.ir import calls
from tfrewrite.ir.builder import Builder
from tfrewrite.ir.facts import is_static
from tfrewrite.ir.graph import Body, Node, Value
from tfrewrite.ir.module import Module
from tfrewrite.passes.context import Context

MAX_FOLDED_BYTES = 4096
_FILLED_TYPES = (tf.float32, tf.int32, tf.int64, tf.int8, tf.bool)


def hide_zero_buffers(module: Module, context: Context) -> bool:
    """Fills each with a zero that is only known at run time. Its shape stays static."""
    zeros: dict[Body, Value] = {}
    for node in filter(_is_large_zeros, module.editable() if module.has_lowered_lists else ()):
        b, home = Builder.replacing(module, node), node.body
        while home.owner is not None and not calls.is_call(home.owner):
            home = home.owner.body
        if home not in zeros:
            zeros[home] = looped_zero(b.inside(home))
        buffer = node.outputs[0]
        node.replace_with([b.op("Fill", buffer.shape, b.cast(b.capture(zeros[home]), buffer.dtype))])
    return bool(zeros)


def looped_zero(b: Builder) -> Value:
    """An int32 zero that the converter cannot know, since it does not evaluate loops."""
    return b.loop([1], lambda b, n: b.op("Greater", n[0], 0), lambda b, n: [b.sub(n[0], 1)])[0]


def _is_large_zeros(node: Node) -> bool:
    if node.op not in ("Fill", "ZerosLike", "Const") or not is_static(shape := node.outputs[0].shape):
        return False
    dtype = node.outputs[0].dtype
    if dtype not in _FILLED_TYPES or math.prod(shape) * dtype.size <= MAX_FOLDED_BYTES:  # type: ignore[arg-type]
        return False
    if node.op == "Const":  # only a state: weights must stay constant
        is_state = any(
            calls.is_loop(user) and not calls.is_invariant(user, user.inputs.index(node.outputs[0]))
            for user in node.outputs[0].users
        )
        return is_state and _holds_zeros(node)
    return node.op == "ZerosLike" or _holds_zeros(node.inputs[1].source().node)


def _holds_zeros(node: Node) -> bool:
    return node.op == "Const" and not tf.make_ndarray(node.attr("value")).any()
