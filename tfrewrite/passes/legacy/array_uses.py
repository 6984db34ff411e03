"""Which ops work on each TensorArray, and which of its writes each of them sees.

A TensorArray is mutable state behind a handle, and its flow values only order the ops. So the flows are not taken for
the list. An op sees the writes that the graph orders before it, by a flow or by any other edge.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from tfrewrite.ir import calls
from tfrewrite.ir.graph import Body, Node, Value
from tfrewrite.ir.module import Module
from tfrewrite.passes.legacy.conditions import Condition, Conditions, has_switches
from tfrewrite.passes.legacy.regions import CONTROL_FLOW_OPS
from tfrewrite.support.diagnostics import Blocker

_WRITES = ("Write", "Scatter", "Split", "Unpack")
_READS = ("Read", "Gather", "Concat", "Pack")
_CUT_HINT = "cut the graph around it with --input_arrays and --output_arrays"
_RAISE_HINT = "leave --upgrade_legacy on, and see the warnings"


def kind_of(op: str) -> str | None:
    """Is "Read" for TensorArrayReadV3 and its older versions, "" for the op that makes an array, None for other ops."""
    found = re.fullmatch(r"TensorArray(\w*?)(V[23])?", op)
    return found.group(1) if found else None


@dataclass
class Use:
    """What one node does to an array, itself or in its functions."""

    reads: bool = False
    writes: bool = False
    version: int = 0
    """How many of the writers in its body come before it."""


@dataclass(eq=False)
class Array:
    creator: Node
    ops: list[Node] = field(default_factory=list)
    aliases: list[Node] = field(default_factory=list)
    """The Identity nodes that its handle passes."""
    refusal: Blocker | None = None

    @property
    def grows(self) -> bool:
        return bool(self.creator.attr("dynamic_size"))

    def refuse(self, reason: str, hint: str) -> None:
        hint += "; or --allow_tensorlist_pass_through keeps this TensorArray and lowers the other lists"
        self.refusal = self.refusal or Blocker(self.creator.op, self.creator.origin, reason, hint)


Uses = dict[Node, dict[Array, Use]]


def find_arrays(module: Module) -> tuple[list[Array], Uses]:
    """The arrays that the signatures need. One that cannot become a list has a refusal."""
    needed = [node for node in module.walk() if kind_of(node.op) is not None]
    arrays = [Array(node) for node in needed if kind_of(node.op) == ""]
    uses: Uses = defaultdict(dict)
    for array in arrays:
        _follow_handle(array)
        uses[array.creator][array] = Use()
        for node in array.ops:
            _note_use(array, node, uses)
    for body in dict.fromkeys(node.body for node in uses):
        _check_control_flow(body, uses)
        _assign_versions(body, uses)
    if not any(array.refusal for array in arrays):
        for node in needed:
            if node not in uses:
                arrays.append(Array(node))
                arrays[-1].refuse(f"the TensorArray of {node.origin} is made outside the model", _CUT_HINT)
                break
    return arrays, uses


def _follow_handle(array: Array) -> None:
    pending = [array.creator.outputs[0]]
    while pending:
        handle = pending.pop()
        for user in handle.users:
            kind = kind_of(user.op)
            if kind in (*_WRITES, *_READS, "Size", "Close") and handle not in user.inputs[1:]:
                array.ops.append(user)
            elif kind in ("Grad", "GradWithShape"):
                reason = f"{user.op} {user.origin} makes a gradient array of it, which has no list form"
                array.refuse(reason, "compute the gradient with tf.GradientTape in TF2, or cut the graph before it")
            elif user.op in CONTROL_FLOW_OPS:
                _refuse_control_flow(array, user)
            elif user.op in ("Identity", "RefIdentity"):
                array.aliases.append(user)
                pending += user.outputs
            else:
                for place in (place for place, value in enumerate(user.inputs) if value is handle):
                    pending += _passed_on(array, user, place)


def _passed_on(array: Array, user: Node, place: int) -> Iterator[Value]:
    """The other names that a handle gets as an operand of a While, If or call."""
    owner, slot = user.body.owner, place - calls.first_operand(user)
    if user is user.body.exit:
        if not (owner and calls.is_loop(owner) and calls.is_invariant(owner, place)):
            array.refuse("the TensorArray's handle is a result of the model or of a function", _CUT_HINT)
    elif user.bodies and calls.is_invariant(user, slot) and not user.bodies[0].is_public:
        yield from (body.args[slot] for body in user.bodies)
        if calls.is_loop(user):
            yield user.outputs[slot]
    else:
        array.refuse(f"the TensorArray's handle is used by {user.op} {user.origin}", _CUT_HINT)


def _refuse_control_flow(array: Array, node: Node) -> None:
    reason = f"the TensorArray passes through TF1 control flow at {node.origin}, which was not raised to While or If"
    array.refuse(reason, _RAISE_HINT)


def _note_use(array: Array, op: Node, uses: Uses) -> None:
    kind, node = kind_of(op.op), op
    while True:
        use = uses[node].setdefault(array, Use())
        use.reads |= kind in _READS or (kind == "Size" and array.grows)
        use.writes |= kind in _WRITES
        owner = node.body.owner
        if owner is None or node.body is array.creator.body:
            return
        if use.writes and node.body not in calls.result_bodies(owner):
            array.refuse(f"{op.op} {op.origin} writes it in a loop's condition", "write it in the loop's body")
        node = owner


def _check_control_flow(body: Body, uses: Uses) -> None:
    """Where TF1 control flow stays, a list would lose all its rows to one write that does not run."""
    if not has_switches(body):
        return
    in_frames, conditions = calls.nodes_in_frames(body), Conditions(body)
    first: dict[Array, Condition] = {}
    for node in conditions.order:
        for array in uses.get(node, ()):
            expected = conditions.of_node[node if node is array.creator else body.entry]
            if node in in_frames or first.setdefault(array, expected) != conditions.of_node[node]:
                _refuse_control_flow(array, node)


def _assign_versions(body: Body, uses: Uses) -> None:
    """The writers of a body make one chain of lists. A reader gets the link that holds exactly its ancestors."""
    upstream: dict[Node, int] = {}  # a bit for each writer that has run when the node has
    writers: dict[Array, int] = defaultdict(int)
    bit = 1
    for node in body.ordered():
        before = 0
        for other in node.predecessors():
            before = before | upstream.get(other, 0) if before else upstream.get(other, 0)
        upstream[node] = before
        own = uses.get(node, {})
        for array, use in own.items():
            seen = before & writers[array]
            held = writers[array] if use.writes else writers[array] & ((1 << seen.bit_length()) - 1)
            use.version = held.bit_count()
            if use.reads and held != seen:
                reason = f"its writes branch, and only some of them are sure to come before {node.op} {node.origin}"
                array.refuse(reason, "pass the TensorArray that each write returns on to the next")
            if use.writes:
                writers[array] |= bit
        if any(use.writes for use in own.values()):
            upstream[node] |= bit
            bit <<= 1
