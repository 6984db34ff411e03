"""Which values are one list, and whether that list can be lowered. A family is lowered wholly or not at all."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

import tensorflow as tf

from tfrewrite.ir import calls, traits
from tfrewrite.ir.graph import Node, Value
from tfrewrite.ir.module import Module
from tfrewrite.passes.lists import carriers
from tfrewrite.passes.lists.rules import LIST_OPS
from tfrewrite.support.diagnostics import Blocker

_LEGACY_OPS = ("Enter", "Exit", "Switch", "Merge", "NextIteration", "_SwitchN")
_PASS_THROUGH_HINT = "--allow_tensorlist_pass_through keeps this list and lowers the others"
_CUT_HINT = "change the model there"
_ELEMENT_AT = {  # where an op takes or gives one whole element: (is it an input, which one)
    "TensorListSetItem": (True, 2),
    "TensorListPushBack": (True, 1),
    "TensorListGetItem": (False, 0),
    "TensorListPopBack": (False, 1),
}
_LEAVE_ROWS_ALONE = frozenset(
    {
        *("TensorListFromTensor", "TensorListGetItem", "TensorListStack", "TensorListGather", "TensorListConcat"),
        *("TensorListConcatV2", "TensorListLength", "TensorListElementShape", "Identity", "IdentityN", "StopGradient"),
        *("PreventGradient", "Snapshot", "EnsureShape", "Shape", "ShapeN", "Size", "Rank", "Pack", "Unpack"),
        *("StridedSlice", "GatherV2"),
    }
)
_NEED_TENSOR_ROWS = frozenset(
    {
        *("TensorListFromTensor", "TensorListStack", "TensorListGather", "TensorListConcat", "TensorListConcatV2"),
        *("TensorListScatter", "TensorListScatterV2", "TensorListScatterIntoExistingList", "TensorListSplit"),
        *("TensorListPushBackBatch", "AddN", "ZerosLike"),
    }
)


@dataclass(eq=False)
class Family:
    """Values that flow into one another, so that they must share a layout."""

    values: list[Value] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    """The ops that work on these values; not those that only store them in another list."""
    elements: dict[int, Family] = field(default_factory=dict)
    """The families of what it holds, where those are lists or optionals too: by component."""
    refusal: Blocker | None = None

    @property
    def ops(self) -> set[str]:
        return {node.op for node in self.nodes}

    @property
    def is_list(self) -> bool:
        return any(map(traits.is_list_op, self.ops))

    @property
    def is_optional(self) -> bool:
        return any(op.startswith("Optional") for op in self.ops)

    @property
    def is_changed(self) -> bool:
        return not self.ops <= _LEAVE_ROWS_ALONE

    def element_dtypes(self) -> set[tf.DType]:
        return {dtype for node in self.nodes if (dtype := node.attr("element_dtype"))}


def find_families(module: Module) -> list[Family]:
    """All families of lists and optionals, each with its refusal if it has one. Other variants are left out."""
    finder = _Finder()
    for node in module.graph.walk():
        finder.visit(node)
    families = finder.families()
    in_frames = calls.nodes_in_frames(module.graph)
    for family in families:
        family.refusal = next(_refusals(family, in_frames), None)
    _share_refusals(families)
    return [family for family in families if family.is_list or family.is_optional]


def lowerable_families(module: Module) -> list[Family]:
    return [family for family in find_families(module) if not family.refusal]


class _Finder:
    """Union-find. Joining two lists of lists joins what they hold."""

    def __init__(self) -> None:
        self._parents: dict[Value, Value] = {}
        self._elements: dict[Value, dict[int, Value]] = {}
        self._nodes: list[tuple[Node, Value]] = []

    def _root(self, value: Value) -> Value:
        while (parent := self._parents.setdefault(value, value)) is not value:
            self._parents[value] = value = self._parents[parent]
        return value

    def _join(self, a: Value, b: Value) -> None:
        a, b = self._root(a), self._root(b)
        if a is not b:
            self._parents[b] = a
            for component, element in self._elements.pop(b, {}).items():
                self._hold(a, component, element)

    def _hold(self, container: Value, component: int, element: Value) -> None:
        self._join(self._elements.setdefault(self._root(container), {}).setdefault(component, element), element)

    def visit(self, node: Node) -> None:
        if not calls.carries(node, tf.variant):
            return
        if node.bodies or node.op == "IdentityN":
            for source, target in calls.flows(node) if node.bodies else zip(node.inputs, node.outputs):
                if source.dtype == tf.variant:
                    self._join(source, target)
                    self._nodes += [] if node.bodies else [(node, source)]
            return
        held = {component: value for component, value in _elements_of(node) if value.dtype == tf.variant}
        own = [value for value in (*node.inputs, *node.outputs) if value.dtype == tf.variant]
        for value in held.values():
            own.remove(value)
        for component, value in held.items():
            self._hold(own[0], component, value)
        is_one_list = node.op in (*LIST_OPS, *_LEGACY_OPS) and node.op != "ShapeN"
        for value in own:
            self._join(own[0] if is_one_list else value, value)
        self._nodes += [(node, value) for value in (own[:1] if is_one_list else own)]

    def families(self) -> list[Family]:
        by_root: dict[Value, Family] = {}
        for value in list(self._parents):
            by_root.setdefault(self._root(value), Family()).values.append(value)
        for node, value in self._nodes:
            by_root[self._root(value)].nodes.append(node)
        for root, elements in self._elements.items():
            by_root[root].elements = {component: by_root[self._root(value)] for component, value in elements.items()}
        return list(by_root.values())


def _elements_of(node: Node) -> list[tuple[int, Value]]:
    if node.op in ("OptionalFromValue", "OptionalGetValue"):
        return list(enumerate(node.inputs if node.op == "OptionalFromValue" else node.outputs))
    if node.op in _ELEMENT_AT:
        is_input, index = _ELEMENT_AT[node.op]
        return [(0, (node.inputs if is_input else node.outputs)[index])]
    return []


def _refusals(family: Family, in_frames: set[Node]) -> Iterator[Blocker]:
    own = [node for node in family.nodes if traits.is_list_op(node.op)] or family.nodes or [family.values[0].node]

    def refusal(reason: str, hint: str, node: Node = own[0]) -> Blocker:
        types = tuple(value.type for value in node.inputs)
        return Blocker(node.op, node.origin, reason, f"{hint}; or {_PASS_THROUGH_HINT}", types)

    for node in family.nodes:
        if node.op in _LEGACY_OPS or node in in_frames:
            reason = f"the list passes through TF1 control flow at {node.origin}, which was not raised to While or If"
            yield refusal(reason, "leave --upgrade_legacy on, and see the warnings")
        elif node.op in ("Placeholder", "PlaceholderWithDefault"):
            yield refusal(f"the list is an input of the model ({node.origin})", "take a stacked tensor instead")
        elif node.op not in LIST_OPS or not _is_plain_batch_op(node):
            yield refusal(f"the list is made or used by {node.op} {node.origin}, which has no rule", _CUT_HINT)
    for value in family.values:
        if value.body.owner is None and value.body.exit in value.users:
            yield refusal(f"the list is an output of the model ({value.node.origin})", "return its stack() instead")
        if value.shape not in ((), None) and (len(value.shape or ()) > 1 or value.shape == (None,)):
            yield refusal(f"{value.node.origin} is a tensor of lists, and not a vector of known size", _CUT_HINT)
    if family.is_list == family.is_optional:
        yield refusal("the value is used both as a list and as something else", _CUT_HINT)
    if any(value.dtype == tf.resource for node in family.nodes for _, value in _elements_of(node)):
        yield refusal("it holds resource handles, which no buffer can", _CUT_HINT)
    dtypes = family.element_dtypes()
    if len(dtypes) > 1:
        yield refusal(f"its ops disagree on the element type: {', '.join(sorted(d.name for d in dtypes))}", _CUT_HINT)
    if family.is_list and tf.variant in dtypes and (ops := family.ops & _NEED_TENSOR_ROWS):
        yield refusal(f"it is a list of lists, and {min(ops)} has no rule for those", _CUT_HINT)
    if family.is_changed and family.is_list:
        writer = next((node for node in own if node.op in ("TensorListSetItem", "TensorListPushBack")), own[0])
        if tf.string in dtypes:
            reason = "the list is written and holds strings, and TFLite has no builtin that joins string tensors"
            yield refusal(reason, "pass --text_as_bytes, or keep ids in the list and look the strings up later", writer)
        for dtype in dtypes - {tf.variant}:
            if not carriers.has_carrier(dtype):
                yield refusal(
                    f"the list is written and holds {dtype.name}, which no builtin op moves", _CUT_HINT, writer
                )
    if _holds(family, family, set()):
        yield refusal("the list holds itself", _CUT_HINT)


def _is_plain_batch_op(node: Node) -> bool:
    """A vector of lists can be packed from lists, and one of them picked by a constant."""
    if node.op in ("StridedSlice", "GatherV2"):
        index, size = node.inputs[1].fact.scalar, (node.inputs[0].shape or (0,))[0] or 0
        lowest = -size if node.op == "StridedSlice" and not node.attr("begin_mask") else 0
        return node.outputs[0].shape == () and isinstance(index, int) and lowest <= index < size
    if node.op in ("Unpack", "TensorListPushBackBatch"):
        return node.inputs[0].rank == 1
    return True


def _holds(container: Family, wanted: Family, seen: set[Family]) -> bool:
    fresh = set(container.elements.values()) - seen
    seen |= fresh
    return wanted in fresh or any(_holds(element, wanted, seen) for element in fresh)


def _share_refusals(families: list[Family]) -> None:
    """A container and what it holds stand or fall together, and so do the lists of one IdentityN or ShapeN."""
    links = [(family, element) for family in families for element in family.elements.values()]
    first_at: dict[Node, Family] = {}
    links += [
        (first_at.setdefault(node, family), family)
        for family in families
        for node in family.nodes
        if node.op in LIST_OPS
    ]
    while uneven := [(a, b) for a, b in links if (a.refusal is None) != (b.refusal is None)]:
        for a, b in uneven:
            a.refusal, b.refusal = a.refusal or b.refusal, b.refusal or a.refusal
