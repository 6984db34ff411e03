"""Chooses the nodes of a body that run on padded tensors. `padding.py` says why, and makes the edits."""

from __future__ import annotations

from dataclasses import dataclass, field

import tensorflow as tf

from tfrewrite.ir import calls, traits
from tfrewrite.ir.analysis.constants import Constants
from tfrewrite.ir.analysis.formulas import Formula, of
from tfrewrite.ir.analysis.size_rules import PRODUCTS, RESIZES
from tfrewrite.ir.analysis.sizes import Sizes
from tfrewrite.ir.analysis.windows import CONVOLUTIONS, POOLS, Window, windows_of
from tfrewrite.ir.graph import Body, Node, Value
from tfrewrite.support.words import words

SUMMING_PRODUCTS = (*PRODUCTS, "Einsum")
REFUSING = (*SUMMING_PRODUCTS, *CONVOLUTIONS, *POOLS, "SpaceToDepth", "DepthToSpace", "ReverseSequence")
"""Their builtins fail, crash or give another shape if an operand is empty."""
REFUSING_EMPTY_ROWS = ("Softmax", "LogSoftmax")
SIZE_OPERANDS = {
    **dict.fromkeys(("Reshape", "BroadcastTo", "Tile", "Pad", "PadV2", "SplitV", "TopKV2", "OneHot", *RESIZES), (1,)),
    **{"Fill": (0,), "Range": (0, 1, 2), "Slice": (1, 2), "StridedSlice": (1, 2, 3)},
}
_TAKING_ANY_VALUES = frozenset(
    (*REFUSING, *REFUSING_EMPTY_ROWS, *SIZE_OPERANDS, *traits.ELEMENTWISE - {"CheckNumerics"}, *traits.REDUCTIONS)
) | words(
    """IdentityN ExpandDims Squeeze Transpose ConcatV2 Pack Unpack Split Select BiasAdd Cumsum GatherV2 MatrixBandPart
    FusedBatchNorm FusedBatchNormV3 LRN Bitcast SpaceToBatchND BatchToSpaceND"""
)
_DIVIDING = ("Div", "Mod", "FloorDiv", "FloorMod", "TruncateDiv", "Pow")
_PADDED_TYPES = (tf.float32, tf.float16, tf.int32, tf.int64, tf.int8, tf.uint8, tf.bool)
_MAX_RANK = 6

Sources = frozenset[Formula]


@dataclass
class Plan:
    nodes: dict[Node, None] = field(default_factory=dict)
    """The nodes that run on padded tensors."""
    guarded: list[Node] = field(default_factory=list)
    """Those among them that need to."""
    origins: dict[Formula, tuple[Value, int] | tuple[Window, Formula]] = field(default_factory=dict)
    """Where a size is read: a tensor and its axis, or a window and the length that it moves along."""
    sources: dict[Formula, Sources] = field(default_factory=dict)
    """For each size, those of `origins` whose being 0 makes it 0. Nothing else does."""

    def sources_of(self, dims: tuple[Formula, ...]) -> Sources:
        return frozenset().union(*(self.sources[dim] for dim in dims if dim.terms))


def plan_padding(body: Body, nodes: list[Node], sizes: Sizes, constants: Constants) -> Plan:
    """Each node that refuses an empty operand, with the nodes before and behind it that are empty when it is."""
    planner = _Planner(sizes, constants)
    for arg in body.args:
        planner.read_from(arg)
    able = dict.fromkeys(filter(planner.admit, nodes))
    plan = planner.plan
    plan.guarded = list(filter(planner.needs_padding, able))
    needed = set(plan.guarded)
    for node in reversed(able):
        needed.update(value.node for value in node.inputs if node in needed and planner.sources_of(value))
    for node in able:
        if node in needed or any(value.node in plan.nodes and planner.sources_of(value) for value in node.inputs):
            plan.nodes[node] = None
    return plan


def parts_of(size: Formula) -> list[Formula]:
    """What a size is made of, if it is 0 just when one of those is."""
    scale, factors = size.factors()
    if scale > 1 or factors.total() > 1:
        return list(factors.elements())
    return list(size.term.parts) if size.term and size.term.kind in ("broadcast", "minimum") else []


def _is_handed_to_a_branch(weights: Value) -> bool:
    """The converter moves a constant into a branch only if it stands right before it."""
    source = weights.source()
    if (owner := source.body.owner) is None or source.node is not source.body.entry:
        return False
    operand = calls.operands(owner)[source.index]
    is_branch = not calls.is_loop(owner) and not calls.is_call(owner)
    return (is_branch and operand.source().node.op != "Const") or _is_handed_to_a_branch(operand)


class _Planner:
    def __init__(self, sizes: Sizes, constants: Constants) -> None:
        self._sizes, self._constants, self.plan = sizes, constants, Plan()

    def sources_of(self, value: Value) -> Sources:
        return self.plan.sources_of(self._sizes.dims.get(value, ()))

    def read_from(self, value: Value) -> None:
        for axis, dim in enumerate(self._sizes.dims.get(value, ())):
            self._note(dim, (value, axis))

    def admit(self, node: Node) -> bool:
        """Whether the node can run on padded tensors: each of its results is empty whenever padding would show."""
        is_able = self._has_plain_form(node) and self._hides_padding(node)
        for value in node.outputs if not is_able else ():
            self.read_from(value)
        return is_able

    def needs_padding(self, node: Node) -> bool:
        if node.op in REFUSING_EMPTY_ROWS:
            return bool(self.plan.sources_of(self._sizes.dims[node.inputs[0]][-1:]))
        if node.op in PRODUCTS and node.inputs[1].rank == 2 and self._constants.includes(node.inputs[1]):
            is_flipped = node.attr("transpose_a") or node.attr("adj_x")
            return bool(is_flipped or _is_handed_to_a_branch(node.inputs[1]))  # else FULLY_CONNECTED, which copes
        return node.op in REFUSING

    def _note(self, size: Formula, origin: tuple[Value, int] | tuple[Window, Formula]) -> None:
        if size.terms and not self._follows(size):
            self.plan.origins[size] = origin
            self.plan.sources[size] = frozenset([size] if self._sizes.least(size) < 1 else [])

    def _follows(self, size: Formula) -> bool:
        """Whether it is among the sizes seen so far, or follows from them."""
        if not size.terms or size in self.plan.sources:
            return size != of(0)
        if (parts := parts_of(size)) and all(map(self._follows, parts)):
            self.plan.sources[size] = self.plan.sources_of(tuple(parts))
        return size in self.plan.sources

    def _has_plain_form(self, node: Node) -> bool:
        """Whether zeros are fit operands, and each tensor can be padded and cut."""
        values = [*node.inputs, *node.outputs[: 1 if node.op.startswith("FusedBatchNorm") else None]]
        if node.op not in _TAKING_ANY_VALUES or node.attr("is_training") or any(v.rank is None for v in values):
            return False
        if any(value.dtype not in _PADDED_TYPES or (value.rank or 0) > _MAX_RANK for value in values):
            return False
        if node.op == "GatherV2" or (node.op in _DIVIDING and node.inputs[1].dtype.is_integer):
            return not self.sources_of(node.inputs[1])
        return all(node.inputs[place] in self._sizes.items for place in SIZE_OPERANDS.get(node.op, ()))

    def _hides_padding(self, node: Node) -> bool:
        dims, windows = self._sizes.dims, windows_of(node)
        results = [dims[value] for value in node.outputs[: 1 if node.op.startswith("FusedBatchNorm") else None]]
        operands = [dims[value] for value in node.inputs]
        asked = [size for place in SIZE_OPERANDS.get(node.op, ()) for size in self._sizes.items[node.inputs[place]]]
        if any(of(0) in each for each in operands) or not all(self._follows(size) for size in asked if size.terms):
            return False
        if any(window.span < 1 and self.plan.sources_of((operands[0][axis],)) for axis, window in windows.items()):
            return False  # the converter pads the input itself
        for axis, window in windows.items():
            self._note(results[0][axis], (window, operands[0][axis]))
        if not all(self._follows(dim) for each in results for dim in each):
            return False
        if node.op == "Slice" and not all(map(self._has_room, operands[0], asked, results[0])):
            return False
        given = frozenset().union(*map(self.plan.sources_of, [*operands, tuple(asked)]))
        if node.op in REFUSING:
            return bool(given or self.plan.sources_of(results[0]))
        return bool(given) and all(self.plan.sources_of(each) == given for each in results)

    def _has_room(self, length: Formula, begin: Formula, size: Formula) -> bool:
        """Whether a slice's padded size fits its axis. That need not grow with it, as with a Pad before the slice."""
        if self.plan.sources_of((size,)) <= self.plan.sources_of((length,)):
            return True
        return size in self.plan.origins and self._sizes.least(length - begin) >= 1
