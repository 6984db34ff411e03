"""The converter forgets static sizes behind an op whose sizes are computed at run time, as in `tf.repeat`, or a Pad to
a multiple, and behind a branch. Some ops then have no builtin.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from tfrewrite.ir import calls
from tfrewrite.ir.analysis.constants import as_converted
from tfrewrite.ir.facts import is_static, static
from tfrewrite.ir.graph import Node, Value
from tfrewrite.passes.repairs.repair_builder import RepairBuilder
from tfrewrite.passes.rule import EDITED, RuleSet, Stage

RULES = RuleSet()

_CONVOLUTIONS = ("Conv2D", "DepthwiseConv2dNative")
_FORGETTING = ("Reshape", "Pad", "PadV2", "MirrorPad", "Tile", "Slice", "BroadcastTo", "Fill", "ScatterNd")
_FIRST_SIZE_OPERAND = {"Fill": slice(0, 1), "ScatterNd": slice(2, 3), "Slice": slice(2, 3)}


@RULES.add(
    *_CONVOLUTIONS,
    action="kept its channel count known to the converter",
    when="Such an op stands before it, as Keras's UpSampling2D does at any image size.",
    stage=Stage.LAST,
)
def convolution(b: RepairBuilder, node: Node, x: Value, _: Value) -> Any:
    lost = list(forgotten_before(b, x, _CONVOLUTIONS))
    for value in lost:
        _restate_sizes(b.inside(value.body), value)
    return EDITED if lost else None


def forgotten_before(b: RepairBuilder, start: Value, ends: tuple[str, ...] = ()) -> Iterator[Value]:
    """The values on the way to `start` of which the converter may know less than is known here. It goes back to the
    ops in `ends`, and to those that state their sizes.
    """
    pending, seen = [start], set[Value]()
    while pending:
        if (value := pending.pop()) in seen or not value.shape or value.shape.count(None) == len(value.shape):
            continue
        seen.add(value)
        node, owner = value.node, value.body.owner
        if calls.first_operand(node) and value.declared != value.shape:  # it looks no further than the stated shape
            yield from [value] * (not _is_restated(b, value))
        elif node.bodies or (node is value.body.entry and owner):
            site = node if node.bodies else owner
            pending += (source for source, target in calls.flows(site) if target is value)  # type: ignore[arg-type]
        elif _forgets(b, value):
            yield value
        elif node.op not in (*ends, "Reshape", "Shape", "Fill") and not is_static(value.shape):
            pending += node.inputs


def _forgets(b: RepairBuilder, value: Value) -> bool:
    node = value.node
    if _is_restated(b, value):
        return False
    if node.op in _FORGETTING:
        return not _states_sizes(b, node)
    return bool(node.inputs and node.inferred) and static(node.inferred[1][value.index].dims) != value.shape  # type: ignore[index]


def _is_restated(b: RepairBuilder, value: Value) -> bool:
    return len(value.users) == 1 and _states_sizes(b, next(iter(value.users)))


def _states_sizes(b: RepairBuilder, node: Node) -> bool:
    """The converter reads a constant, and the constants in a Pack."""
    if node.op not in _FORGETTING:
        return False
    sizes = as_converted(node.inputs[_FIRST_SIZE_OPERAND.get(node.op, slice(1, 2))][0])
    if node.op not in ("Reshape", "BroadcastTo", "Fill", "Slice") and not b.folding.likely.includes(sizes):
        return False
    entries = sizes.node.inputs if sizes.node.op == "Pack" else [sizes] * (node.outputs[0].rank or 0)
    return all(
        size is None or b.folding.likely.includes(each) for size, each in zip(node.outputs[0].shape or (), entries)
    )


def _restate_sizes(b: RepairBuilder, value: Value) -> None:
    """A Reshape gets its sizes as a Pack, which costs nothing. Any other op is followed by such a Reshape."""
    node, users = value.node, list(value.users)
    if node.op == "Reshape":
        known, asked = value.shape or (), node.inputs[1]
        node.set_input(
            1, b.tensor([b.gather(asked, n) if size is None else size for n, size in enumerate(known)], asked.dtype)
        )
        return
    restated = b.reshape(value, b.dims(value))
    for user in users:
        user.set_inputs([restated if each is value else each for each in user.inputs])
