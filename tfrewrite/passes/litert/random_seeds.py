"""LiteRT starts a seeded generator again whenever it prepares the op: in each step of a loop, and on each resize."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import tensorflow as tf

from tfrewrite.ir import calls, clones
from tfrewrite.ir.builder import Builder
from tfrewrite.ir.facts import is_static
from tfrewrite.ir.graph import Body, Node, Value
from tfrewrite.ir.module import Module
from tfrewrite.passes.context import Context
from tfrewrite.passes.repairs.repairer import record

_STATELESS_FORMS = {
    "RandomUniform": "StatelessRandomUniform",
    "RandomUniformInt": "StatelessRandomUniformInt",
    "RandomStandardNormal": "StatelessRandomNormal",
    "TruncatedNormal": "StatelessTruncatedNormal",
    "Multinomial": "StatelessMultinomial",
    "RandomShuffle": "StatelessShuffle",
}
_KEEPING_SIZES_FIXED = ("Cast", "GatherV2", "ResourceGather", "Identity", "OneHot")
_PHILOX = 1


def unseed_random_ops(module: Module, context: Context) -> bool:
    """Drops the seeds, so that steps and calls draw new numbers. Ops that share a seed keep drawing alike.

    RandomUniform(shape, seed=7)   becomes   RandomUniform(shape)
    two of those                   become    key = RandomUniform([2]), and twice StatelessRandomUniform(shape, key)
    """
    seeded = _seeded_nodes(module)
    if not seeded or _is_prepared_once(module):
        return False
    if len(set(map(_seeds, seeded))) < len(seeded):
        _inline_calls_around(module, seeded)
    groups: dict[tuple[Body, Any], list[Node]] = defaultdict(list)
    for node in _seeded_nodes(module):
        groups[node.body, _seeds(node)].append(node)
        record(module, node, "dropped its seed, with which LiteRT would repeat its numbers")
    for first, *others in groups.values():
        if others:
            _draw_from_one_key(module, [first, *others])
        else:
            first.set_attr("seed", 0)
            first.set_attr("seed2", 0)
    module.notes.warn(
        f"{seeded[0].op} {seeded[0].origin} draws other numbers on each load of the model, since its seed was dropped. "
        "For numbers that can be had again, use a stateless op with the seed as an input."
    )
    return True


def _seeds(node: Node) -> tuple[int, int]:
    return node.attr("seed"), node.attr("seed2")


def _seeded_nodes(module: Module) -> list[Node]:
    return [node for node in module.editable() if node.op in _STATELESS_FORMS and any(_seeds(node))]


def _is_prepared_once(module: Module) -> bool:
    """Whether no size is found at run time. A computed integer may be one, and MULTINOMIAL's own size always is."""
    for node in module.walk():
        if calls.is_call(node):
            continue
        if node.bodies or not all(is_static(value.shape) for value in node.outputs):
            return False
        computed = (each for each in node.inputs if each.dtype and each.dtype.is_integer and not each.fact.is_constant)
        if node.op not in _KEEPING_SIZES_FIXED and any(computed):
            return False
    return sum(node.op == "Multinomial" for node in module.walk()) == 0 or len(_seeded_nodes(module)) == 1


def _inline_calls_around(module: Module, nodes: list[Node]) -> None:
    """The calls of signatures stay."""
    holding: set[Node] = set()
    for node in nodes:
        while (owner := node.body.owner) is not None:
            holding.add(node := owner)
    for call in reversed(list(module.walk())):  # inner ones first, since inlining copies them
        if call in holding and calls.is_call(call) and not (call.body is module.graph and call.bodies[0].is_public):
            clones.inline(call, call.bodies[0])


def _draw_from_one_key(module: Module, nodes: list[Node]) -> None:
    b = Builder(module, nodes[0].body, nodes[0].name, nodes[0].origin)
    key = b.cast(b.mul(b.op("RandomUniform", [2], dtype=tf.float32), 2.0**23), tf.int32)
    for node in nodes:
        node.replace_with([_stateless(Builder.replacing(module, node), node, key)])


def _stateless(b: Builder, node: Node, key: Value) -> Value:
    op, dtype = _STATELESS_FORMS[node.op], node.outputs[0].dtype
    if node.op == "RandomShuffle":
        return b.op(op, node.inputs[0], *b.node("StatelessRandomGetKeyCounter", key).outputs, _PHILOX)
    if node.op == "Multinomial":
        return b.op(op, *node.inputs, key, output_dtype=dtype)
    return b.op(op, node.inputs[0], key, *node.inputs[1:], dtype=dtype)
