"""The converter drops Assert. An id that the model rejects, such as that of an unknown word, would get an answer."""

from __future__ import annotations

import tensorflow as tf

from tfrewrite.ir import calls, traits
from tfrewrite.ir.builder import Builder
from tfrewrite.ir.graph import Node, Value
from tfrewrite.ir.module import Module
from tfrewrite.passes.context import Context
from tfrewrite.support.words import words

_SIZES = ("Shape", "Size", "Rank")
_PLAIN = words(
    """AddV2 All Any Cast ConcatV2 Const Equal ExpandDims GatherV2 Greater GreaterEqual Identity Less LessEqual
    LogicalAnd LogicalNot LogicalOr Max Min Mul NotEqual Pack Range Rank Reshape SelectV2 Shape Size Squeeze
    StridedSlice Sub Sum Where"""
)
"""These convert, so a model is never refused for a test that the converter would have dropped."""
_INTEGERS = (tf.int32, tf.int64)


def keep_assertions(module: Module, context: Context) -> bool:
    """Makes the readers of integers fail if an assertion on those does. A test of floats might fail for rounding alone.

    Before: Assert(All(ids >= 0));  y = Gather(table, ids)
    After:  Assert(All(ids >= 0));  y = Gather(table, ids + Gather([0], Cast(Not(All(ids >= 0)))))
    """
    conditions = dict.fromkeys(_condition(node) for node in module.editable() if node.op == "Assert")
    return any([_keep(module, each) for each in conditions if not each.fact.is_constant])  # noqa: C419


def _condition(assertion: Node) -> Value:
    """tf.debugging puts its Assert into the else branch of an If on the same condition."""
    condition, owner = assertion.inputs[0].source(), assertion.body.owner
    if owner and owner.op in traits.IFS and condition.node is owner.bodies[1].entry:
        outer, predicate = calls.operands(owner)[condition.index].source(), owner.inputs[0].source()
        if outer is (predicate.node.inputs[0].source() if predicate.node.op == "Squeeze" else predicate):
            return outer
    return condition


def _keep(module: Module, condition: Value) -> bool:
    body = condition.body
    needed = _computing(module.roots() if body is module.graph else [body.exit])
    tested = _tested(condition, needed)
    before = [body.entry, *body.ordered([condition.node])]
    sizes, earlier = _sizes_among(before), set(before)
    # The last one: a guard on an earlier one would feed its own condition.
    for value in (each for node in reversed(before) for each in node.outputs if each in tested and each not in sizes):
        if readers := [user for user in value.users if user in needed and user not in earlier]:
            b = Builder(module, body, condition.node.name, condition.node.origin)
            checked = b.guarded(value, b.op("LogicalNot", condition))
            for reader in readers:
                reader.set_inputs([checked if each is value else each for each in reader.inputs])
            return True
    return False


def _computing(roots: list[Node]) -> set[Node]:
    """The nodes whose values these are computed from, without those that they merely wait for."""
    found, pending = set(roots), list(roots)
    while pending:
        fresh = {value.node for value in pending.pop().inputs} - found
        found |= fresh
        pending += fresh
    return found


def _tested(condition: Value, needed: set[Node]) -> set[Value]:
    """The model's integers whose values the condition reads. None of them if it is not plain, or is kept already."""
    tested, seen, pending = set(), set(), [condition]
    while pending:
        node = (value := pending.pop()).node
        if node in needed:
            tested.add(value)
        elif node.op not in _PLAIN or value.dtype not in (*_INTEGERS, tf.bool):
            return set()
        elif node not in seen:
            seen.add(node)
            pending += [each for each in node.inputs if node.op not in _SIZES or each.node not in needed]
    return {each for each in tested if each.dtype in _INTEGERS}


def _sizes_among(ordered: list[Node]) -> set[Value]:
    """What follows from shapes and constants alone. A guard would hide it from the analysis of sizes."""
    sizes: set[Value] = set()
    for node in ordered:
        if node.op in (*_SIZES, "Const") or (node.inputs and node.op in _PLAIN and sizes.issuperset(node.inputs)):
            sizes.update(node.outputs)
    return sizes
