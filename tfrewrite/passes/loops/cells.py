"""Spares a recurrent layer work that Keras writes into it."""

from __future__ import annotations

import tensorflow as tf

from tfrewrite.ir.builder import Builder
from tfrewrite.ir.loop import Loop
from tfrewrite.ir.module import Module

_SUMS = ("Add", "AddV2", "BiasAdd")


def fuse_biases(module: Module, loop: Loop) -> bool:
    """In `x @ W + h @ U + bias` the bias moves to the first product, which takes it at no cost."""
    changed = False
    for node in [node for node in loop.body.ordered() if node.op in _SUMS and node.inputs[0].node.op in _SUMS]:
        total, bias = node.inputs
        first, second = total.node.inputs
        if total.dtype != tf.float32 or not first.node.op == second.node.op == "MatMul" or total.node.controls:
            continue
        width = (first.shape or (None,))[1:]
        if len(first.users) == len(total.users) == 1 and None not in width and bias.shape == width:
            b = Builder.replacing(module, node)
            node.replace_with([b.add(b.op("BiasAdd", first, bias), second)])
            changed = True
    return changed


def skip_trial_step(module: Module, loop: Loop) -> bool:
    """A masked layer runs its cell once before the loop, only to get zeros of the result's shape."""
    changed = False
    for node in dict.fromkeys(value.source().node for value in loop.inputs):
        if node.op == "ZerosLike" and node.inputs[0].dtype == tf.float32 and node.inputs[0].rank == 2:
            b = Builder.replacing(module, node)
            node.replace_with([b.zeros([b.evaluate(size) for size in node.inputs[0].fact.dims or ()], tf.float32)])
            changed = True
    return changed
