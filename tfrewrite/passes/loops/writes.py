"""Proves that a loop only adds rows to a list, so that the rows can be collected first and written together."""

from __future__ import annotations

from dataclasses import dataclass, replace

import tensorflow as tf

from tfrewrite.ir import calls
from tfrewrite.ir.analysis.contents import SET_ROWS
from tfrewrite.ir.analysis.indices import IN_RANGE
from tfrewrite.ir.builder import Builder
from tfrewrite.ir.graph import Node, Value
from tfrewrite.ir.loop import Counter, Loop
from tfrewrite.passes.loops.counters import GATHERED_TYPES

MAX_CARRIED_ROWS = 8
_LOOK_AT_NO_ROW = ("TensorListLength", "TensorListElementShape")


@dataclass(frozen=True)
class Write:
    slot: int
    node: Node | None
    """The one op that writes a row in each iteration. None if the loop appends any number of rows."""
    counter: Counter | None = None
    """The index. None if the row is appended."""
    reads: tuple[tuple[Node, int], ...] = ()
    """Each op that reads the list, and how many steps ago its row was written. 0 or less if that is yet to come."""

    @property
    def step(self) -> int:
        return self.counter.step if self.counter else 1

    @property
    def grows(self) -> bool:
        return self.counter is None or bool(self.node and self.node.attr("resize_if_index_out_of_bounds"))


def find_write(loop: Loop, slot: int, may_read: bool = False) -> Write | None:
    """Finds how the loop writes the list in this slot, if it looks at no rows, or with `may_read` only at near ones."""
    items, node = loop.body.args[slot], loop.updater(slot)
    if loop.is_invariant(slot) or items.shape != ():
        return None
    is_only_write = node.op in ("TensorListSetItem", "TensorListPushBack") and node.inputs[0].source() is items
    if not loop.is_tested(slot) and _only_appends(loop, slot):
        return Write(slot, node if is_only_write else None)
    if not is_only_write or node.op != "TensorListSetItem" or not (counter := loop.counter(node.inputs[1])):
        return None
    write = Write(slot, node, counter)
    users = [user for value in (loop.condition.args[slot], items, node.outputs[0]) for user in value.uses()]
    reads = _near_reads(loop, write) if may_read else ()
    others = [user for user in users if (write.grows or user.op not in _LOOK_AT_NO_ROW) and user not in dict(reads)]
    return replace(write, reads=reads) if others == [node, loop.body.exit] else None


def _near_reads(loop: Loop, write: Write) -> tuple[tuple[Node, int], ...]:
    """The reads at a fixed distance from the write, if the rows between can be read early without a new error."""
    assert write.node and write.counter
    item, reads = write.node.inputs[-1], []
    for user in loop.body.args[write.slot].uses():
        if user.op == "TensorListGetItem" and (counter := loop.counter(user.inputs[1])):
            row = user.outputs[0]
            is_alike = loop.settles(row.fact.dims) and row.shape == item.shape and row.dtype in GATHERED_TYPES
            if counter.slot == write.counter.slot and is_alike and user.inputs[2].fact.is_constant:
                reads.append((user, (write.counter.offset - counter.offset) * write.step))
    ages = {age for _, age in reads}
    if max(ages, default=0) > MAX_CARRIED_ROWS or (write.grows and ages != set(range(1, len(ages) + 1))):
        return ()
    return tuple(reads)


def set_rows(b: Builder, *operands: Value, is_in_range: bool, **marks: bool) -> Value:
    """Writes rows together. The operands are the list, where to start, a list of rows, how many to skip and to take."""
    node = b.bare_node(SET_ROWS, operands)
    for name, value in {"grows": False, "appends": False, "takes_all": False, **marks}.items():
        node.set_attr(name, value, "bool")
    node.set_attr(IN_RANGE, is_in_range, "bool")
    return node.add_output(tf.variant, ())


def _only_appends(loop: Loop, slot: int) -> bool:
    """Whether the body would do the same to an empty list: through any branches and inner loops, it only appends."""
    body = loop.body
    reached, pending, crossed = {body.args[slot]}, [body.args[slot]], set()
    while pending:
        value = pending.pop()
        for user in value.users:
            site = user.body.owner if user is user.body.exit else user
            assert site is not None
            if site is loop.node:
                following = []
            elif site.bodies:
                crossed.add(site)
                following = [target for source, target in calls.flows(site) if source is value]
            elif user.op == "Identity" or (_is_append(user) and user.inputs[-1] is not value):
                following = user.outputs
            elif user.op == "TensorListLength" and _only_says_where_to_append(user.outputs[0]):
                following = []
            else:
                return False
            pending += [each for each in following if each not in reached]
            reached.update(following)
    returned = [index for index, result in enumerate(body.results) if result in reached]
    is_unmixed = all(source in reached for site in crossed for source, target in calls.flows(site) if target in reached)
    return returned == [slot] and is_unmixed


def _is_append(node: Node) -> bool:
    if node.op != "TensorListSetItem" or not node.attr("resize_if_index_out_of_bounds"):
        return node.op == "TensorListPushBack"
    length = node.inputs[1].source().node
    return length.op == "TensorListLength" and length.inputs[0].source() is node.inputs[0].source()


def _only_says_where_to_append(length: Value) -> bool:
    return all(
        user.op == "TensorListSetItem" and _is_append(user) and user.inputs[2].source() is not length
        for user in length.uses()
    )
