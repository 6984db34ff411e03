"""Integer arithmetic that TFLite lacks, or that TensorFlow does in float64."""

from __future__ import annotations

import numpy as np
import tensorflow as tf

from tfrewrite.ir.graph import Node, Value
from tfrewrite.ops import Tensor, shapes
from tfrewrite.passes.repairs import builtin_table
from tfrewrite.passes.repairs.repair_builder import RepairBuilder
from tfrewrite.passes.rule import RuleSet, Stage
from tfrewrite.support.diagnostics import Declined

RULES = RuleSet()

_DIVIDED_TYPES = (tf.int32, tf.int64)


def _lacks_integers(node: Node) -> bool:
    dtype = node.attr("T")
    return dtype.is_integer and dtype not in (builtin_table.native_types(node.op, "T") or ())


def _reads_int64(node: Node) -> bool:
    return node.attr("T") == tf.int64


@RULES.add(
    "Cast",
    action="divided its integers without float64",
    when="Of `i / j` for integers, which TensorFlow divides in float64, with or without `Floor` or `Ceil`",
    error=3e-7,
    types=(tf.float64,),
    stage=Stage.BEFORE_LISTS,
)
def true_division(b: RepairBuilder, node: Node, x: Value) -> Value | None:
    """`tf.cast(i / j, dtype)`, with or without a Floor or Ceil between. An integer result is exact."""
    dtype = node.outputs[0].dtype
    rounding = x.node.op if x.node.op in ("Floor", "Ceil") else None
    quotient = x.node.inputs[0].node if rounding else x.node
    if quotient.op != "RealDiv" or dtype not in (tf.float32, *_DIVIDED_TYPES):
        return None
    top, bottom = (_integer_behind(b, value) for value in quotient.inputs)
    if top is None or bottom is None:
        return None
    b.wait_for([*quotient.controls, *x.node.controls])
    if dtype == tf.float32 and not rounding:
        return b.float(top) / b.float(bottom)
    if tf.int64 in (top.dtype, bottom.dtype):
        return None  # beyond 2**53 TensorFlow rounds them
    result = b.op("FloorDiv" if rounding else "TruncateDiv", top, bottom)
    if rounding == "Ceil":
        result = result + b.cast(b.op("NotEqual", b.op("FloorMod", top, bottom), 0), tf.int32)
    return b.cast(result, dtype)


def _integer_behind(b: RepairBuilder, value: Value) -> Value | None:
    if value.node.op == "Cast" and value.node.inputs[0].dtype in _DIVIDED_TYPES:
        b.wait_for(value.node.controls)
        return value.node.inputs[0]
    array = b.known(value)
    is_integer = array is not None and np.all((np.abs(array) < 2**31) & (array == np.floor(array)))
    return b.constant(array, tf.int32) if is_integer else None


@RULES.add(
    "Mod",
    "TruncateMod",
    action="replaced by FloorMod",
    when="float32, int32, int64",
    types=(tf.float32, tf.int32, tf.int64),
)
def truncate_mod(b: RepairBuilder, node: Node, x: Value, y: Value) -> Value:
    if x.dtype == tf.float32:
        rest = b.abs(x) % b.abs(y)
        return b.select(x < 0, -rest, rest)
    rest = x % y
    has_wrong_sign = b.op("NotEqual", rest, 0) & b.op("NotEqual", x < 0, y < 0)
    return b.select(has_wrong_sign, rest - y, rest)


@RULES.add(
    *("Abs", "Sign", "Relu6", "Round", "BiasAdd", "BiasAddV1"),
    action="replaced by its form for integers",
    when="Integers that the builtin lacks",
    only_if=lambda node: _lacks_integers(node) and node.attr("data_format", "NHWC") == "NHWC",
)
def on_integers(b: RepairBuilder, node: Node, x: Value, *bias: Value) -> Value:
    forms = {
        "Abs": lambda: b.maximum(x, -x),
        "Sign": lambda: b.clip(x, -1, 1),
        "Relu6": lambda: b.clip(x, 0, 6),
        "Round": lambda: x,
    }
    return b.add(x, *bias) if bias else forms[node.op]()


@RULES.add(
    "Minimum",
    action="replaced by Select",
    when="Of integers and 6: with a Maximum, the converter makes a Relu6 of it, which takes no integers.",
    only_if=lambda node: node.attr("T") in _DIVIDED_TYPES and any(x.fact.items == (6,) for x in node.inputs),
)
def at_most_six(b: RepairBuilder, node: Node, x: Value, y: Value) -> Value:
    return b.select(x < y, x, y)


@RULES.add(
    "ArgMax",
    "ArgMin",
    action="looked for the extreme value",
    when="Integers beyond int32",
    only_if=lambda node: node.attr("T") in (tf.uint32, tf.int64, tf.uint64),
)
def place_of_extreme(b: RepairBuilder, node: Node, x: Value, axis: Value) -> Value:
    is_extreme = b.op("Equal", x, b.op(node.op.removeprefix("Arg"), x, axis, keep_dims=True))
    return b.op("ArgMax", b.cast(is_extreme, tf.int32), axis, output_type=node.attr("output_type"))


@RULES.add("Split", "Unpack", action="replaced by SplitV or Gather", when="int64", only_if=_reads_int64)
def split_int64(b: RepairBuilder, node: Node, *inputs: Value) -> list[Value]:
    x, count = inputs[-1], len(node.outputs)
    if node.op == "Split":
        shape = b.shape(x)
        size = b.gather(shape, inputs[0] % b.dim(shape, 0)) // count
        return b.node("SplitV", x, [size] * count, inputs[0], num_split=count).outputs
    shape, axis = b.shape(x), node.attr("axis")
    is_bad = b.op("NotEqual", b.gather(shape, axis % b.dim(shape, 0)), count)
    return [b.gather(x, b.guarded(place, is_bad), axis) for place in range(count)]


@RULES.add(
    *("MatMul", "BatchMatMul", "BatchMatMulV2"),
    action="replaced by a loop of outer products",
    when="Integers",
    only_if=_lacks_integers,
)
def integer_product(b: RepairBuilder, node: Node, x: Value, y: Value) -> list[Value]:
    """A float product would round."""
    flips = ("transpose_a", "transpose_b") if node.op == "MatMul" else ("adj_x", "adj_y")
    if node.op == "MatMul":
        x, y = (b.reshape(each, b.sizes(each, 2)) for each in (x, y))
    if x.rank is None or y.rank is None:
        raise Declined("the rank of its input is unknown")
    return b.trace(_sum_of_outer_products, x, y, flip_x=node.attr(flips[0]), flip_y=node.attr(flips[1]))


def _sum_of_outer_products(x: Tensor, y: Tensor, flip_x: bool, flip_y: bool) -> Tensor:
    x_axis, y_axis = x.shape.rank - 1 - flip_x, y.shape.rank - 2 + flip_y

    def step(k: Tensor, total: Tensor) -> tuple[Tensor, Tensor]:
        return k + 1, total + tf.expand_dims(tf.gather(x, k, axis=x_axis), -1) * tf.expand_dims(
            tf.gather(y, k, axis=y_axis), -2
        )

    outer = tf.expand_dims(tf.reduce_sum(x, x_axis), -1) + tf.expand_dims(tf.reduce_sum(y, y_axis), -2)
    depth = tf.maximum(tf.shape(x)[x_axis], tf.shape(y)[y_axis])  # if they differ, a Gather fails
    _, total = tf.while_loop(lambda k, _: k < depth, step, (0, tf.zeros(shapes.sizes(outer), x.dtype)))
    return tf.reshape(total, shapes.sizes(outer))
