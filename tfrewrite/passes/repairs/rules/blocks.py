"""Moving blocks of space into the batch and back, and patches of volumes.

The converter fuses SpaceToBatchND, a convolution and BatchToSpaceND into a dilated convolution. It takes the padding
for VALID if it equals the crops, and else for SAME. So unless that is right, the padding and the crops become ops of
their own.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow as tf

from tfrewrite.ir.builder import Operand
from tfrewrite.ir.graph import Node, Value
from tfrewrite.passes.repairs.repair_builder import RepairBuilder
from tfrewrite.passes.repairs.rules.windows import take_windows
from tfrewrite.passes.rule import RuleSet
from tfrewrite.support.diagnostics import Declined

RULES = RuleSet()

_BUILTIN_TYPES = (tf.float32, tf.int32, tf.int64, tf.int8, tf.uint8)
_CONVOLUTIONS = ("Conv2D", "DepthwiseConv2dNative")


def _only_user(node: Node | None) -> Node | None:
    users = list(node.outputs[0].users) if node and node.outputs else []
    return users[0] if len(users) == 1 else None


def _fuses_rightly(b: RepairBuilder, start: Node) -> bool:
    convolution = _only_user(start)
    end = _only_user(convolution)
    if not (convolution and end) or convolution.op not in _CONVOLUTIONS or end.op != "BatchToSpaceND":
        return False
    block, paddings, same_block, crops = (b.known(each) for each in (*start.inputs[1:], *end.inputs[1:]))
    window = (convolution.inputs[1].shape or (None,))[:2]
    if any(each is None for each in (block, paddings, same_block, crops, *window)):
        return False
    if convolution.attr("padding") != "VALID" or not np.array_equal(block, same_block):
        return False
    missing = (np.array(window) - 1) * block
    same = np.stack([missing // 2, missing - missing // 2], 1)
    return np.array_equal(paddings, crops) or np.array_equal(paddings - crops, same)


def _has_builtin(b: RepairBuilder, node: Node) -> bool:
    x, block, _ = node.inputs
    is_plain = x.rank == 4 and block.shape == (2,) and x.dtype in _BUILTIN_TYPES and block.dtype == tf.int32
    return is_plain and b.known(block) is not None and node.inputs[2].dtype == tf.int32


def _is_zero(b: RepairBuilder, amounts: Value) -> bool:
    known = b.known(amounts)
    return known is not None and not known.any()


def _blocks(b: RepairBuilder, block: Value) -> list[Operand]:
    if (known := b.known(block)) is not None:
        return list(known.tolist())
    if not block.shape or block.shape[0] is None:
        raise Declined("the number of its block's dimensions is unknown")
    return [b.gather(b.cast(block, tf.int32), axis) for axis in range(block.shape[0])]


def _for_all_axes(b: RepairBuilder, amounts: Value, count: int, rank: int) -> Value:
    around = [[1, rank - 1 - count], [0, 0]]
    if (known := b.known(amounts)) is not None:
        return b.constant(np.pad(known, around), tf.int32)
    return b.op("Pad", b.cast(amounts, tf.int32), around)


def _reshaped(b: RepairBuilder, x: Value, *groups: list[Operand]) -> Value:
    return b.reshape(x, [b.product(group) for group in groups])


@RULES.add(
    "SpaceToBatchND",
    action="replaced by Pad, and by Reshape and Transpose if it is no image",
    when="Not in a dilated convolution that the converter fuses rightly",
)
def space_to_batch_nd(b: RepairBuilder, node: Node, x: Value, block: Value, paddings: Value) -> Value | None:
    has_builtin = _has_builtin(b, node) and not _has_padded_convolution(node)
    if has_builtin and (_is_zero(b, paddings) or _fuses_rightly(b, node)):
        return None
    blocks, shape = _blocks(b, block), b.sizes(x)
    if not _is_zero(b, paddings):
        x = b.op("Pad", x, _for_all_axes(b, paddings, len(blocks), len(shape)))
        shape = [shape[0], *b.sizes(x, len(shape))[1 : len(blocks) + 1], *shape[len(blocks) + 1 :]]
    if has_builtin:
        return b.op(node.op, b.reshape(x, shape), block, b.constant(np.zeros((2, 2)), tf.int32))
    for axis, size in reversed(list(enumerate(blocks, 1))):  # so that the first block varies slowest
        shape[axis] = b.op("FloorDiv", shape[axis], size)
        x = b.transpose(_reshaped(b, x, shape[: axis + 1], [size], shape[axis + 1 :]), [1, 0, 2])
        shape[0] = b.mul(shape[0], size)
    return b.reshape(x, shape)


def _has_padded_convolution(node: Node) -> bool:
    """The fusion would move that padding to the whole image."""
    return any(user.op in _CONVOLUTIONS and user.attr("padding") != "VALID" for user in node.outputs[0].users)


@RULES.add(
    "BatchToSpaceND",
    action="replaced by Slice, and by Reshape and Transpose if it is no image",
    when="Not in a dilated convolution that the converter fuses rightly",
)
def batch_to_space_nd(b: RepairBuilder, node: Node, x: Value, block: Value, crops: Value) -> Value | None:
    has_builtin, start = _has_builtin(b, node), x.node.inputs[0].node if x.node.inputs else None
    is_fused = start is not None and start.op == "SpaceToBatchND" and _fuses_rightly(b, start)
    if has_builtin and (_is_zero(b, crops) or is_fused):
        return None
    blocks, shape = _blocks(b, block), b.sizes(x)
    for axis, size in enumerate(blocks, 1):
        shape[0] = b.op("FloorDiv", shape[0], size)
        if not has_builtin:
            x = b.transpose(_reshaped(b, x, [size], shape[: axis + 1], shape[axis + 1 :]), [1, 0, 2])
        shape[axis] = b.mul(shape[axis], size)
    if has_builtin:
        x = b.op(node.op, x, block, b.constant(np.zeros((2, 2)), tf.int32))
    if _is_zero(b, crops):
        return b.reshape(x, shape)
    starts, kept = [b.tensor(0)] * len(shape), list(shape)
    for axis in range(1, len(blocks) + 1):
        pair = b.gather(b.cast(crops, tf.int32), axis - 1)
        starts[axis] = b.gather(pair, 0)
        kept[axis] = shape[axis] - (starts[axis] + b.gather(pair, 1))
    return b.reshape(b.op("Slice", b.reshape(x, shape), starts, kept), kept)


@RULES.add("SpaceToBatch", "BatchToSpace", action="replaced by its form for any rank")
def square_blocks(b: RepairBuilder, node: Node, x: Value, amounts: Value) -> Value:
    return b.op(f"{node.op}ND", b.reshape(x, b.sizes(x, 4)), [node.attr("block_size")] * 2, amounts)


@RULES.add("ExtractVolumePatches", action="replaced by Pad and Gather", when="The size of the volume must be known.")
def extract_volume_patches(b: RepairBuilder, node: Node, x: Value) -> Any:
    if node.outputs[0].rank == 4:
        raise Declined("the size of its volume is unknown, and TensorFlow then records a wrong rank for its result")
    batch, *_, channels = b.sizes(x, 5)
    window, counts = node.attr("ksizes"), []
    for axis in (1, 2, 3):
        x, count = take_windows(b, x, 5, axis, window[axis], node.attr("strides")[axis], 1, node.attr("padding"))
        counts.append(count)
    row = b.mul(channels, window[3])
    x = b.reshape(x, [b.mul(batch, counts[0]), window[1], counts[1], window[2], counts[2], row])
    return b.reshape(b.transpose(x, [0, 2, 4, 1, 3, 5]), [batch, *counts, row * (window[1] * window[2])])
