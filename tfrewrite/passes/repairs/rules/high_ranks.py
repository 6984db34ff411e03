"""Ops whose builtins stop at rank 5. Dimensions that do not matter are merged."""

from __future__ import annotations

import tensorflow as tf

from tfrewrite.ir.graph import Node, Value
from tfrewrite.passes.repairs.repair_builder import RepairBuilder
from tfrewrite.passes.rule import FLOAT32, RuleSet

RULES = RuleSet()

_MAX_RANK = 5


@RULES.add("Pad", "PadV2", action="padded one axis at a time", when="Rank 6 or more")
def pad(b: RepairBuilder, node: Node, x: Value, paddings: Value, *filler: Value) -> Value | None:
    if x.rank is None or x.rank <= _MAX_RANK:
        return None
    sizes, paddings = b.dims(x), b.cast(paddings, tf.int32)
    for axis in range(len(sizes)):
        before, after = (b.gather(b.gather(paddings, axis), side) for side in (0, 1))
        if before.fact.items == after.fact.items == (0,):
            continue
        x = b.reshape(x, [b.product(sizes[:axis]), sizes[axis], b.product(sizes[axis + 1 :])])
        x = b.op(node.op, x, [[0, 0], [before, after], [0, 0]], *filler)
        sizes[axis] = sizes[axis] + (before + after)
    return b.reshape(x, sizes)


@RULES.add(
    "BatchMatMul",
    "BatchMatMulV2",
    action="merged its batch dimensions",
    when="Rank 6 or more",
    error=1e-6,
    types=FLOAT32,
)
def batch_matmul(b: RepairBuilder, node: Node, x: Value, y: Value) -> Value | None:
    if x.rank is None or y.rank is None or max(x.rank, y.rank) <= _MAX_RANK:
        return None
    shapes = [[1] * (max(x.rank, y.rank) - len(sizes)) + sizes for sizes in (b.dims(x), b.dims(y))]
    batch = [b.select(b.op("Equal", one, 1), other, one) for one, other in zip(shapes[0][:-2], shapes[1][:-2])]
    factors = []
    for factor, shape in zip((x, y), shapes):
        if (x.fact.dims or ())[:-2] != (y.fact.dims or ())[:-2]:
            factor = b.op("BroadcastTo", factor, [*batch, *shape[-2:]])
        factors.append(b.reshape(factor, [b.product(batch), *shape[-2:]]))
    (result,) = b.like(node, factors)
    return b.reshape(result, [*batch, *b.sizes(result, 3)[1:]])
