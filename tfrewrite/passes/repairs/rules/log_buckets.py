"""Integers that are put into buckets by a float64 logarithm, as the relative positions of MPNet and DeBERTa are.

In float32 an integer at a bucket's edge may land in the neighbour. There are few edges, so a table of them is exact.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import tensorflow as tf

from tfrewrite.ir.graph import Node, Value
from tfrewrite.ops import indexing as ix
from tfrewrite.passes.repairs.repair_builder import RepairBuilder
from tfrewrite.passes.rule import RuleSet, Stage

RULES = RuleSet()

_MAX_BUCKETS = 2**14
_ROUNDING = ("Floor", "Ceil", "Round")
_LOGARITHMS = ("Log", "Log1p")
_UNARY = ("Identity", "Neg", *_ROUNDING, *_LOGARITHMS)
_BINARY = ("Add", "AddV2", "Sub", "Mul", "RealDiv", "Minimum", "Maximum")
_FLOATS = (tf.float32, tf.float64)


def _monotone_chain(value: Value) -> tuple[Value, list[Node]]:
    """Walks back from a float through ops that keep or reverse the order. Returns where it ends, and those ops."""
    chain: list[Node] = []
    while value.dtype in _FLOATS and value.node.op in ("Cast", *_UNARY, *_BINARY):
        chain.insert(0, value.node)
        value = value.node.inputs[_place_of_operand(value.node)]
    return value, chain


def _place_of_operand(node: Node) -> int:
    """A quotient is monotone only in its dividend."""
    return int(node.op in _BINARY and node.op != "RealDiv" and node.inputs[0].rank == 0 != node.inputs[1].rank)


def _chain_for(node: Node) -> tuple[Value, list[Node]]:
    return _monotone_chain(node.inputs[0] if node.outputs[0].dtype.is_integer else node.outputs[0])


def _buckets_integers(node: Node) -> bool:
    """With one logarithm, NaN lies at one end. Two integers that share a bucket then share it with all between."""
    if node.outputs[0].dtype not in (tf.float32, tf.int32, tf.int64):
        return False
    integers, chain = _chain_for(node)
    logarithms = [each.outputs[0].dtype for each in chain if each.op in _LOGARITHMS]
    return integers.dtype in (tf.int32, tf.int64) and logarithms == [tf.float64]


def _as_step(b: RepairBuilder, node: Node) -> Callable[[tf.Tensor], tf.Tensor] | None:
    """The node as a function of its one operand, or None if the other is no ordinary constant."""
    if node.op == "Cast":
        return partial(tf.cast, dtype=node.outputs[0].dtype)
    if node.op == "Identity":
        return tf.identity
    op, place = getattr(tf.raw_ops, node.op), _place_of_operand(node)
    if node.op in _UNARY:
        return lambda x: op(x=x)
    number = b.known(other) if (other := node.inputs[1 - place]).rank == 0 else None
    if number is None or not np.isfinite(number) or (number == 0 and node.op in ("Mul", "RealDiv")):
        return None
    return lambda x: op(x=number, y=x) if place else op(x=x, y=number)


def _first_of_each_bucket(bucket: Callable[[np.ndarray], np.ndarray], dtype: tf.DType) -> np.ndarray | None:
    """Halves each range whose ends lie in different buckets. None if there are too many."""
    low, high = np.array([dtype.min], dtype.as_numpy_dtype), np.array([dtype.max], dtype.as_numpy_dtype)
    firsts = [low]
    while low.size:
        differ = ~np.isclose(bucket(low), bucket(high), rtol=0, atol=0, equal_nan=True)
        firsts.append(high[differ & (low + 1 == high)])
        low, high = (each[differ & (low + 1 < high)] for each in (low, high))
        if low.size + sum(map(len, firsts)) > _MAX_BUCKETS:
            return None
        middle = (low & high) + ((low ^ high) >> 1)  # their sum might overflow
        low, high = np.concatenate([low, middle]), np.concatenate([middle, high])
    return np.sort(np.concatenate(firsts))


def _apply(steps: Sequence[Callable[[tf.Tensor], tf.Tensor]], integers: np.ndarray) -> np.ndarray:
    x = tf.constant(integers)
    for step in steps:
        x = step(x)
    return x.numpy()


@RULES.add(
    "Cast",
    *_ROUNDING,
    action="looked up in a table of the buckets' edges",
    when="It rounds a float64 logarithm of integers, which only constants have shifted, scaled or clipped.",
    stage=Stage.BEFORE_LISTS,
    only_if=_buckets_integers,
)
def look_up_bucket(b: RepairBuilder, node: Node, _: Value) -> list[Value] | None:
    (integers, chain), dtype = _chain_for(node), node.outputs[0].dtype
    steps = [step for each in chain if (step := _as_step(b, each))]
    if len(steps) < len(chain):
        return None
    rounded = np.trunc if dtype.is_integer else np.asarray
    firsts = _first_of_each_bucket(lambda x: rounded(_apply(steps, x)), integers.dtype)
    if firsts is None:
        return None
    buckets = _apply([*steps, partial(tf.cast, dtype=dtype)], firsts)

    def log_buckets(x: tf.Tensor) -> tf.Tensor:
        places = ix.search(tf.constant(firsts[None]), tf.reshape(x, [1, -1]), is_after_equals=True) - 1
        return tf.reshape(tf.gather(buckets, places[0]), tf.shape(x))

    return b.trace(log_buckets, integers)
