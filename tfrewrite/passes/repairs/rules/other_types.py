"""Ops on types that their builtin lacks. They run in a type that it has, between casts.

Which builtin takes which type is [measured](repairs.md#types).
"""

from __future__ import annotations

from collections.abc import Iterator

import tensorflow as tf

from tfrewrite.ir import calls, traits
from tfrewrite.ir.graph import Node, Value
from tfrewrite.passes.repairs import builtin_table, carriers
from tfrewrite.passes.repairs.carriers import HALVES
from tfrewrite.passes.repairs.repair_builder import RepairBuilder
from tfrewrite.passes.rule import ANY_OP, RuleSet, Stage
from tfrewrite.support import tf_private

RULES = RuleSet()

# What these do depends on the bits of their type, or they only hand a value on.
_KEEPING_THEIR_TYPE = (
    *(*traits.STRUCTURE, *traits.PASS_THROUGH),
    *("Cast", "Bitcast", "NextAfter", "AsString", "Print", "EnsureShape", "ShapeN"),
)
# No builtin takes these, and their rules take some integers.
_INTEGER_RULE_OPS = ("Mod", "TruncateMod", "ClipByValue", "Cumprod", "BitwiseAnd", "BitwiseOr", "Invert")
# Their builtins lack int64, and their rules take it.
_INT64_RULE_OPS = (
    *("Div", "FloorDiv", "TruncateDiv", "Pow", "SegmentSum"),
    *("UnsortedSegmentSum", "UnsortedSegmentProd", "UnsortedSegmentMax", "UnsortedSegmentMin"),
)


def _types_of(node: Node) -> Iterator[tuple[str, tf.DType]]:
    op_def = tf_private.op_def(node.op)
    return ((attr.name, node.attr(attr.name)) for attr in (op_def.attr if op_def else ()) if attr.type == "type")


def _computes(node: Node) -> bool:
    """A random op would draw other numbers in another type."""
    if node.op in _KEEPING_THEIR_TYPE or node.op.startswith("Stateless"):
        return False
    return not (node.bodies or calls.is_stateful(node) or calls.carries(node, tf.variant, tf.resource))


@RULES.add(
    ANY_OP,
    action="computed in float32",
    when="float16 and bfloat16 arithmetic. Each result is rounded to its own type again.",
    error=8e-3,
    types=HALVES,
    stage=Stage.BEFORE_LISTS,
    only_if=lambda node: node.op not in carriers.MOVING_OPS and _computes(node),
)
def compute_in_float32(b: RepairBuilder, node: Node, *_: Value) -> list[Value] | None:
    """Before the other rules, which may then count on float32. LiteRT's own float16 kernels depend on the CPU."""
    if not builtin_table.converts(node.op) and not any(node.op in rule.ops for rule in b.context.rules):
        return None
    halves = {attr: tf.float32 for attr, dtype in _types_of(node) if dtype in HALVES}
    return carriers.carried(b, node, halves) if halves and _allows(node, halves) else None


def _allows(node: Node, types: dict[str, tf.DType]) -> bool:
    allowed = {attr.name: attr.allowed_values.list.type for attr in tf_private.op_def(node.op).attr}
    return all(not allowed[name] or dtype.as_datatype_enum in allowed[name] for name, dtype in types.items())


def _carriers_for(node: Node) -> dict[str, tf.DType]:
    found = {}
    for attr, dtype in _types_of(node) if node.op != "Cast" else ():
        native = [tf.int32, tf.int64] if attr == "T" and node.op in _INTEGER_RULE_OPS else None
        native = builtin_table.native_types(node.op, attr) or native
        native = [*native, tf.int64] if native and attr == "T" and node.op in _INT64_RULE_OPS else native
        if native and dtype not in native and (carrier := carriers.choose(node, attr, native)):
            found[attr] = carrier
    return found


@RULES.add(
    ANY_OP,
    action="computed in a type that the builtin has",
    when="Integers, bool, and sizes and indices. An integer that the other type cannot hold fails at run time.",
    only_if=lambda node: bool(_carriers_for(node)),
)
def compute_in_carrier(b: RepairBuilder, node: Node, *_: Value) -> list[Value]:
    return carriers.carried(b, node, _carriers_for(node))


@RULES.add("Cast", action="went through int64", when="uint64", error=2e-7, types=(tf.uint64,))
def cast_uint64(b: RepairBuilder, node: Node, x: Value) -> Value | None:
    dtype, wrap = node.outputs[0].dtype, 2.0**64
    if dtype == x.dtype or not {dtype, x.dtype}.isdisjoint((tf.float64, tf.complex64, tf.complex128)):
        return None
    if dtype == tf.uint64:
        if x.dtype.is_floating:
            x = b.select(b.float(x) < wrap / 2, b.float(x), b.float(x) - wrap)
        return b.op("Bitcast", b.cast(x, tf.int64), type=dtype)
    x = carriers.as_signed(b, x)
    return b.cast(b.select(x < 0, b.float(x) + wrap, b.float(x)) if dtype.is_floating else x, dtype)
