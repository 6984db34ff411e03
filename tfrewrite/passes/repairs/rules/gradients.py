"""The ops that only gradients use, for training on the device."""

from __future__ import annotations

import numpy as np
import tensorflow as tf

from tfrewrite.ir.facts import is_static
from tfrewrite.ir.graph import Node, Value
from tfrewrite.passes.repairs.repair_builder import RepairBuilder
from tfrewrite.passes.rule import FLOAT32, RuleSet

RULES = RuleSet()

_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772


@RULES.add("BroadcastGradientArgs", action="replaced by Equal and Where", when="The shapes are dynamic.")
def broadcast_gradient_args(b: RepairBuilder, node: Node, *shapes: Value) -> list[Value]:
    """The axes where each shape has a 1 or nothing, and none if the shapes are the same."""
    first, second = (shape.fact.items for shape in shapes)
    if first is not None and first == second and None not in first:
        return [b.constant([], shape.dtype) for shape in shapes]
    ranks = [b.sizes(shape, 1)[0] for shape in shapes]
    rank = b.maximum(*ranks)
    # Less 1, so that padding adds a 1. One more entry keeps the shape of a scalar from being empty.
    padded = [
        b.concat([b.pad_axis(b.cast(shape, tf.int32) - 1, 1, 0, rank - own, 0), [1]])
        if own != 0
        else b.pad_axis(b.constant([1]), 1, 0, rank, 0)
        for shape, own in zip(shapes, ranks)
    ]
    differ = b.op("NotEqual", *ranks) | b.any(b.op("NotEqual", *padded))
    places = (b.op("Where", b.op("Equal", each, 0) & differ) for each in padded)
    return [b.cast(b.reshape(each, [-1]), shapes[0].dtype) for each in places]


@RULES.add("ShapeN", action="replaced by Shape", when="A shape is dynamic.")
def shape_n(b: RepairBuilder, node: Node, *inputs: Value) -> list[Value] | None:
    if all(is_static(x.shape) for x in inputs):
        return None
    return [b.op("Shape", x, out_type=node.attr("out_type")) for x in inputs]


@RULES.add("ConcatOffset", action="replaced by a running sum", when="The shapes are dynamic.")
def concat_offset(b: RepairBuilder, node: Node, axis: Value, *shapes: Value) -> list[Value]:
    rank = b.dim(shapes[0], 0)
    is_axis = b.op("Equal", b.range(rank), axis % rank)
    offsets = [b.zeros([rank], shapes[0].dtype)]
    for shape in shapes[:-1]:
        offsets.append(b.select(is_axis, b.add(offsets[-1], shape), 0))
    return offsets


@RULES.add("InvertPermutation", action="replaced by ScatterNd", when="The length is dynamic.")
def invert_permutation(b: RepairBuilder, node: Node, x: Value) -> Value | None:
    if is_static(x.shape):
        return None
    places = b.expand(b.cast(x, tf.int32), 1)
    return b.cast(b.op("ScatterNd", places, b.range(b.dim(x, 0)), b.shape(x)), x.dtype)


@RULES.add("StridedSliceGrad", action="replaced by StridedSlice of places, and UnsortedSegmentSum", types=FLOAT32)
def strided_slice_grad(b: RepairBuilder, node: Node, shape: Value, *rest: Value) -> Value:
    *bounds, gradient = rest
    shape = b.cast(shape, tf.int32)
    count = b.op("Prod", shape, 0)
    masks = {
        f"{name}_mask": node.attr(f"{name}_mask") for name in ("begin", "end", "ellipsis", "new_axis", "shrink_axis")
    }
    places = b.op("StridedSlice", b.reshape(b.range(count), shape), *bounds, **masks)
    return b.reshape(b.op("UnsortedSegmentSum", b.reshape(gradient, [-1]), b.reshape(places, [-1]), count), shape)


@RULES.add(
    "DynamicStitch",
    "ParallelDynamicStitch",
    action="replaced by UnsortedSegmentMax and Gather",
    when="Indices or shapes are dynamic, or the indices repeat or leave gaps.",
)
def stitch(b: RepairBuilder, node: Node, *inputs: Value) -> Value | None:
    """The last of equal indices wins, and a row that no index names is zero."""
    indices, data = inputs[: node.attr("N")], inputs[node.attr("N") :]
    known = [b.known(each) for each in indices]
    if node.op == "DynamicStitch" and all(each is not None for each in known) and all(is_static(x.shape) for x in data):
        named = np.concatenate([each.ravel() for each in known])
        if np.array_equal(np.sort(named), np.arange(named.size)):
            return None
    row = b.op("Slice", b.shape(data[0]), [b.op("Rank", indices[0])], [-1])
    rows = b.concat([b.reshape(each, b.concat([[b.op("Size", at)], row])) for at, each in zip(indices, data)])
    places = b.concat([b.reshape(each, [-1]) for each in indices])
    count = b.op("Max", b.concat([places, [-1]]), 0) + 1
    rows = b.concat([b.zeros(b.concat([[1], row]), rows.dtype), rows])
    sources = b.op("UnsortedSegmentMax", b.range(b.dim(places, 0)) + 1, places, count)
    return b.gather(rows, b.maximum(sources, 0))


@RULES.add(
    *("ReluGrad", "Relu6Grad", "LeakyReluGrad", "EluGrad", "SeluGrad", "SoftplusGrad", "SoftsignGrad"),
    action="replaced by the derivative",
    error=1e-6,
    types=FLOAT32,
    guarded=True,
)
def activation_gradient(b: RepairBuilder, node: Node, gradient: Value, x: Value) -> Value:
    """For Elu and Selu, `x` is the activation's result."""
    slopes = {
        "ReluGrad": lambda: b.float(x > 0),
        "Relu6Grad": lambda: b.float((x > 0) & (x < 6)),
        "LeakyReluGrad": lambda: b.select(x > 0, 1.0, node.attr("alpha")),
        "EluGrad": lambda: b.select(x < 0, x + 1, 1),
        "SeluGrad": lambda: b.select(x >= 0, _SELU_SCALE, x + _SELU_SCALE * _SELU_ALPHA),
        "SoftplusGrad": lambda: b.op("Sigmoid", x),
        "SoftsignGrad": lambda: 1 / b.square(b.abs(x) + 1),
    }
    return gradient * slopes[node.op]()


@RULES.add(
    "ReciprocalGrad", "InvGrad", "SqrtGrad", "RsqrtGrad", action="replaced by the derivative", error=1e-6, types=FLOAT32
)
def power_gradient(b: RepairBuilder, node: Node, y: Value, gradient: Value) -> Value:
    """A zero gradient stays zero, even where the derivative is infinite."""
    if node.op == "SqrtGrad":
        product = gradient * 0.5 / y
    elif node.op == "RsqrtGrad":
        product = b.square(y) * -0.5 * (y * gradient)
    else:
        product = -(gradient * b.square(y))
    return b.select(b.op("Equal", gradient, 0), 0, product)


@RULES.add(
    "SparseSoftmaxCrossEntropyWithLogits",
    action="replaced by LogSoftmax",
    when="The shape is dynamic.",
    error=2e-6,
    types=FLOAT32,
)
def sparse_softmax_cross_entropy_with_logits(
    b: RepairBuilder, node: Node, logits: Value, labels: Value
) -> list[Value] | None:
    if is_static(logits.shape):
        return None
    classes = b.range(b.sizes(logits, 2)[1])
    is_label = b.op("Equal", b.expand(b.gather(classes, labels), 1), classes)  # Gather rejects a bad label
    loss = -b.op("Sum", b.select(is_label, b.op("LogSoftmax", logits), 0), 1)
    return [loss, b.op("Softmax", logits) - b.float(is_label)]
