"""Ops that are a few builtins by definition."""

from __future__ import annotations

import tensorflow as tf

from tfrewrite.ir.graph import Node, Value
from tfrewrite.ops import Tensor, shapes
from tfrewrite.passes.repairs.repair_builder import RepairBuilder
from tfrewrite.passes.rule import FLOAT32, RuleSet

RULES = RuleSet()

_NUMBERS = (tf.float32, tf.int32, tf.int64)


@RULES.add("ClipByValue", action="replaced by Minimum and Maximum", types=_NUMBERS, guarded=True)
def clip_by_value(b: RepairBuilder, node: Node, x: Value, low: Value, high: Value) -> Value:
    return b.clip(x, low, high)


@RULES.add("ApproximateEqual", action="replaced by Sub, Abs and Less", types=FLOAT32)
def approximate_equal(b: RepairBuilder, node: Node, x: Value, y: Value) -> Value:
    return b.abs(x - y) < node.attr("tolerance")


@RULES.add("EuclideanNorm", action="replaced by Sum and Sqrt", error=1e-6, types=FLOAT32, guarded=True)
def euclidean_norm(b: RepairBuilder, node: Node, x: Value, axes: Value) -> Value:
    return b.op("Sqrt", b.op("Sum", b.square(x), b.cast(axes, tf.int32), keep_dims=node.attr("keep_dims")))


@RULES.add("Cross", action="replaced by Gather, Mul and Sub", error=1e-6, types=FLOAT32)
def cross(b: RepairBuilder, node: Node, x: Value, y: Value) -> Value:
    def term(first: Value, second: Value) -> Value:
        return b.gather(first, [1, 2, 0], -1) * b.gather(second, [2, 0, 1], -1)

    return term(x, y) - term(y, x)


@RULES.add("Cumprod", action="replaced by a loop", error=1e-6, types=_NUMBERS)
def cumprod(b: RepairBuilder, node: Node, x: Value, axis: Value) -> Value:
    """In the kernel's order: any other may overflow in a partial product, and then multiply that by zero."""
    folded, _ = b.around_axis(x, axis)
    (products,) = b.trace(_running_products, folded, exclusive=node.attr("exclusive"), reverse=node.attr("reverse"))
    return b.shaped_like(products, x)


def _running_products(x: Tensor, exclusive: bool, reverse: bool) -> Tensor:
    before, length, behind = shapes.sizes(x)
    # One more column and one more step keep every tensor of the loop from being empty.
    rows = tf.reshape(tf.transpose(x, [1, 0, 2]), [length, before * behind])
    rows = tf.pad(rows, [[0, 1] if reverse else [1, 0], [0, 1]], constant_values=1)
    products = tf.scan(tf.multiply, rows, tf.ones(tf.shape(rows)[1:], x.dtype), reverse=reverse)
    products = tf.slice(products, [int(exclusive == reverse), 0], [length, before * behind])
    return tf.transpose(tf.reshape(products, [length, before, behind]), [1, 0, 2])


@RULES.add("LinSpace", action="replaced by Range", error=1e-6, types=FLOAT32, traced=True)
def lin_space(start: Tensor, stop: Tensor, count: Tensor) -> Tensor:
    steps = tf.cast(tf.range(count), tf.float32)
    last = tf.cast(tf.maximum(count - 1, 1), tf.float32)
    return tf.where(tf.equal(steps, last), stop, start + steps * ((stop - start) / last))


@RULES.add("BatchNormWithGlobalNormalization", action="replaced by Mul and Add", error=1e-6, types=FLOAT32)
def batch_norm_with_global_normalization(b: RepairBuilder, node: Node, x: Value, *statistics: Value) -> Value:
    mean, variance, offset, scale = statistics
    factor = b.op("Rsqrt", variance + node.attr("variance_epsilon"))
    return (x - mean) * (factor * scale if node.attr("scale_after_normalization") else factor) + offset
