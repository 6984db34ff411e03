"""Nests a loop, so that each step copies a small buffer.

LiteRT copies every changed loop variable in every iteration, which makes a loop that fills a list quadratic. Here the
old body runs in an inner loop that fills a short list, and the outer loop writes that into the long one at once.
"""

from __future__ import annotations

import math
from collections.abc import Collection

import numpy as np
import tensorflow as tf

from tfrewrite.ir import calls, copying
from tfrewrite.ir.analysis import counters
from tfrewrite.ir.builder import Builder
from tfrewrite.ir.facts import Fact, forget
from tfrewrite.ir.graph import Body, Node, Value
from tfrewrite.ir.module import Module
from tfrewrite.passes.cleanup.settling import update_facts
from tfrewrite.passes.context import Context
from tfrewrite.passes.lists.families import Family, lowerable_families
from tfrewrite.passes.loops.attention import has_wide_cache
from tfrewrite.passes.loops.batching import Batching
from tfrewrite.passes.loops.hoisting import COSTLY, Hoisting
from tfrewrite.passes.loops.pairing import can_pair, pair_steps
from tfrewrite.passes.loops.twins import Twins
from tfrewrite.passes.loops.windows import Windows
from tfrewrite.passes.loops.writes import Write, find_write, set_rows

MIN_CHUNK = 32
_BALANCE = 1.5  # the long list is copied more often for a chunk than the short one for a step
LONG_CHUNK = 256
"""The least chunk of a loop that is nested twice."""
WIDE_ROW = 16  # elements; a chunk of narrower rows is copied in no time
_NESTED_AGAIN = "_tfrewrite_nested_again"


def chunk_loops(module: Module, context: Context) -> bool:
    """Nests each loop over lists where that pays."""
    return _chunk(module, context, [node for node in module.walk() if calls.is_loop(node)], may_nest_twice=True)


def chunk_long_chunks(module: Module, context: Context) -> bool:
    """A step that is little more than its write spends half its time on copies even so. It gets a third loop."""
    if not (loops := [node for node in module.walk() if calls.is_loop(node) and node.attr(_NESTED_AGAIN)]):
        return False
    update_facts(module)
    for loop in loops:
        loop.drop_attr(_NESTED_AGAIN)
    _chunk(module, context, loops, may_nest_twice=False)
    return True


def _chunk(module: Module, context: Context, loops: list[Node], may_nest_twice: bool) -> bool:
    families = lowerable_families(module)
    lists = {value: family for family in families if family.is_list for value in family.values}
    read_only = {value for family in families if not family.is_changed for value in family.values}
    loops = [loop for loop in loops if not lists.keys().isdisjoint(loop.inputs) or has_wide_cache(loop)]
    # All are judged first, while each loop still has the form that inference saw.
    accesses = (
        n for loop in loops for n in loop.bodies[1].walk() if n.op in ("TensorListGetItem", "TensorListSetItem")
    )
    for node in (proved := list(filter(counters.is_in_range, accesses))):
        counters.mark_in_range(node)
    changed = bool(proved)
    for loop in reversed(loops):
        nest = _Nest(module, context, loop, lists, read_only)
        if nest.pays:
            nest.build(twice=may_nest_twice and nest.is_mostly_copying)
            changed = True
    return changed


class _Nest:
    def __init__(
        self, module: Module, context: Context, loop: Node, lists: dict[Value, Family], read_only: Collection[Value]
    ) -> None:
        self._module, self._loop = module, loop
        self._condition, self._body = loop.bodies
        self._steps = counters.counter_steps(loop)
        self._bounds, is_complete = counters.bounds(loop)
        self._is_counted = is_complete and bool(self._bounds)
        """Whether the bounds alone end the loop, so that the steps of a chunk are known before it starts."""
        self._dtypes = {arg.index: lists[arg].element_dtypes().pop() for arg in self._body.args if arg in lists}
        most, is_fixed = counters.static_trips(loop)
        self._trips = most if is_fixed or not self._is_counted else None
        """How many steps the loop takes at most, if constants say."""
        self._writes = [write for slot in self._dtypes if (write := find_write(loop, slot, may_read=True))]
        self._hoisting = Hoisting(loop, read_only, self._is_counted)
        batching = Batching(loop, self._writes, self._hoisting.fixed, read_only) if self._is_counted else None
        self._batching = batching if batching and batching.is_possible else None
        windows = Windows(loop, context.options)
        self._windows = windows if windows.are_found else None
        # With several bounds a distance may overflow, and leave a chunk odd that is not the last.
        may_pair = self._is_counted and self._trips is None and len(set(self._bounds)) == 1 and not self._batching
        self._pairs = may_pair and not self._windows and can_pair(loop, self._steps, self._writes)
        # Stacked weights would share one scale.
        may_join = self._is_counted and not context.options.quantize and not self._windows
        twins = Twins(loop, self._steps, self._writes, self._hoisting) if may_join else None
        self._twins = twins if twins and twins.are_found else None

    @property
    def pays(self) -> bool:
        test, trips = self._condition.results[0], self._trips
        if test.dtype != tf.bool or test.shape != () or any(map(calls.has_effects, self._condition.nodes.values())):
            return False  # the condition is evaluated once more for each chunk
        if self._batching:
            return trips is None or trips > 1
        if trips is not None and trips <= MIN_CHUNK:
            return self._hoisting.pays_alone and trips > MIN_CHUNK // 4
        return bool(self._writes) or self._hoisting.pays_alone or has_wide_cache(self._loop)

    @property
    def is_mostly_copying(self) -> bool:
        """Whether the loop may be long, and its step does little besides writing rows of a fixed size."""
        if not self._is_counted or (self._trips is not None and self._trips < 4 * LONG_CHUNK):
            return False
        if any(node.bodies or node.op in COSTLY for node in self._body.nodes.values()):
            return False
        if any(write.grows or write.step < 0 for write in self._writes):
            return False  # the second nesting needs an index that counts up
        shapes = [write.node and write.node.inputs[-1].shape for write in self._writes]
        return bool(shapes) and all(shape and math.prod(size or 0 for size in shape) >= WIDE_ROW for shape in shapes)

    def build(self, twice: bool) -> None:
        loop, body = self._loop, self._body
        outer = Body(f"{body.name}_chunk")
        for arg in body.args:
            copying.copy_output(arg, outer.entry).fact = _outside_fact(arg)
        outer.exit.set_inputs(outer.args)
        variables = [arg.index for arg in body.args if not calls.is_invariant(loop, arg.index)]
        for slot in variables:
            calls.mark_changing(outer, slot)
        loop.adopt([self._condition, outer])
        b = Builder(self._module, outer, loop.name, loop.origin)
        results = self._batch(b, self._batching) if self._batching else self._nest(b, variables, twice)
        for slot, result in results.items():
            outer.exit.set_input(slot, result)

    def _batch(self, b: Builder, batching: Batching) -> dict[int, Value]:
        _, count = self._chunk_size(b, batching.chunk)
        results = self._counted_on(b, count)
        for write, block in zip(self._writes, batching.apply(b, count)):
            shape = b.op("TensorListElementShape", b.body.args[write.slot], shape_type=tf.int32)
            rows = b.op("TensorListFromTensor", block, shape)
            results[write.slot] = _set_rows(b, write, rows, count, count)
        return results

    def _counted_on(self, b: Builder, done: Value) -> dict[int, Value]:
        return {slot: b.add(b.body.args[slot], b.mul(done, by)) for slot, by in self._steps.items()}

    def _nest(self, b: Builder, variables: list[int], twice: bool) -> dict[int, Value]:
        """Runs the old body in an inner loop. Returns the variables after a chunk."""
        loop, body, outer = self._loop, self._body, b.body
        inner_condition = self._copy_of_condition()
        originals = outer.args[:]
        inner = b.bare_node(loop.op, originals)
        inner.adopt([inner_condition, body])
        for arg in originals:
            inner.add_output(arg.dtype, arg.declared).fact = arg.fact
        outer.exit.add_controls([inner] if calls.has_effects(inner) else [])
        if twice:
            inner.set_attr(_NESTED_AGAIN, True, "bool")
        is_copied = self._writes or has_wide_cache(inner)
        inside, (full, count) = b.inside(body), self._chunk_size(b, MIN_CHUNK * (1 if is_copied else 2), twice)
        step_slot = calls.add_variable(inner, b.constant(0), ())
        step = body.args[step_slot]
        body.exit.set_input(step_slot, inside.add(step, 1))
        self._end_after(b.inside(inner_condition), step_slot, count)
        done = count if self._is_counted else inner.outputs[step_slot]

        room = b.add(count, b.op("FloorMod", count, 2)) if self._pairs else count
        results = {slot: inner.outputs[slot] for slot in variables} | self._counted_on(b, done)
        stacked: dict[int, list[int]] = {}
        if self._twins:
            self._twins.skip_empty_batch(b.inside(self._condition))
            lists, stacked = self._twins.join(b, inner, step, count, room)
            results |= {write.slot: _set_rows(b, write, rows, count, done) for write, rows in zip(self._writes, lists)}
        else:
            self._hoisting.apply(b, inside, count, step)
            for write in self._writes:
                self._carry_rows(b, inner, write)
            results |= {write.slot: self._collect(b, inner, write, room, done, step) for write in self._writes}
        if self._windows:
            results |= self._windows.apply(b, inner, step, done, full)
        if self._pairs:
            read_later = {value.index for value in loop.outputs if value.users}
            read_later |= {slot for slot, halves in stacked.items() if read_later.intersection(halves)}
            results |= pair_steps(b, inner, self._steps | {step_slot: 1}, step, count, read_later, bool(stacked))
        for slot, halves in stacked.items():
            results |= zip(halves, b.node("Unpack", results.pop(slot, inner.outputs[slot]), num=2).outputs)
        return results

    def _carry_rows(self, b: Builder, inner: Node, write: Write) -> None:
        """Hands the last rows written from step to step, since the long list lacks them until the chunk ends."""
        if not write.reads or write.node is None or write.counter is None:
            return
        oldest, most = max(write.reads, key=lambda read: read[1])
        shape = b.constant(np.reshape(oldest.inputs[2].fact.items, oldest.inputs[2].shape), tf.int32)  # type: ignore[arg-type]
        row, slots = oldest.outputs[0], []
        for age in range(1, most + 1):
            index = b.add(b.body.args[write.counter], write.offset - age * write.step)
            first = b.op("TensorListGetItem", b.body.args[write.slot], index, shape, element_dtype=row.dtype)
            slots.append(calls.add_variable(inner, first, row.shape))
        carried = [self._body.args[slot] for slot in slots]
        for slot, newer in zip(slots, [write.node.inputs[-1], *carried]):
            self._body.exit.set_input(slot, newer)
        for read, age in write.reads:
            if age > 0:
                read.replace_with([copying.identity(carried[age - 1], read.name)])

    def _copy_of_condition(self) -> Body:
        if not self._is_counted:
            return copying.copy_body(self._condition)
        condition = Body(f"{self._condition.name}_chunk")
        for arg in self._condition.args:
            copying.copy_output(arg, condition.entry)
        return condition

    def _end_after(self, b: Builder, step_slot: int, count: Value) -> None:
        is_within = b.op("Less", b.body.args[step_slot], b.capture(count))
        b.body.exit.set_inputs([b.op("LogicalAnd", is_within, *b.body.results) if b.body.results else is_within])

    def _chunk_size(self, b: Builder, least: int, twice: bool = False) -> tuple[Value, Value]:
        """The steps of a full chunk, and of this one.

        A root of the list's length balances the copies of the short list against those of the long one.
        """
        least = LONG_CHUNK if twice else least
        trips = self._trips if self._is_counted else None
        if trips is not None and (even := _even_chunk(trips, least if self._batching or twice else 0)):
            return b.constant(even), b.constant(even)  # a static model stays static
        full = b.constant(max(least, MIN_CHUNK))
        if self._writes and not self._windows:
            length = b.cast(b.op("TensorListLength", b.body.args[self._writes[0].slot]), tf.float32)
            root = b.op("Pow", length, 2 / 3) if twice else b.op("Sqrt", length)
            full = b.maximum(b.cast(b.mul(root, _BALANCE), tf.int32), full)
        size = full
        for bound in dict.fromkeys(self._bounds):
            place, limit = b.add(b.body.args[bound.slot], bound.offset), b.evaluate(bound.limit)
            left = b.sub(limit, place) if self._steps[bound.slot] > 0 else b.sub(place, limit)
            size = b.minimum(_balanced_pairs(b, size, left) if self._pairs else size, left)
        return full, b.maximum(size, 1)  # a distance may overflow

    def _collect(self, b: Builder, inner: Node, write: Write, count: Value, done: Value, step: Value) -> Value:
        """Makes the inner loop write to a short list. Returns the long list with those rows in it."""
        items = b.body.args[write.slot]
        shape = b.op("TensorListElementShape", items, shape_type=tf.int32)
        short = b.op("TensorListReserve", shape, count if write.node else 0, element_dtype=self._dtypes[write.slot])
        counters.mark_in_range(short.node)
        if write.node is None:
            inner.set_input(write.slot, short)
            rows = inner.outputs[write.slot]
            rows.fact = Fact(())  # what was known of the long list does not hold for this one
            done = b.op("TensorListLength", rows)
        else:
            rows = self._redirect(inner, write.node, short, step, None if write.step > 0 else b.sub(count, 1))
        return _set_rows(b, write, rows, count, done)

    def _redirect(self, inner: Node, old: Node, short: Value, step: Value, last: Value | None) -> Value:
        """Writes row `step`, or backwards from `last`. The long list stays, for whatever asks for its length."""
        slot = calls.add_variable(inner, short, ())
        inside = Builder.replacing(self._module, old)
        index = inside.sub(inside.capture(last), step) if last else step
        new = inside.node("TensorListSetItem", self._body.args[slot], index, old.inputs[-1])
        counters.mark_in_range(new)
        self._body.exit.set_input(slot, new.outputs[0])
        old.replace_with([old.inputs[0]], [new])
        return inner.outputs[slot]


def _set_rows(b: Builder, write: Write, rows: Value, count: Value, done: Value) -> Value:
    """The long list after a chunk of `count` steps, of which `done` were taken."""
    items = b.body.args[write.slot]
    skipped = b.constant(0) if write.step > 0 else b.sub(count, done)
    if write.counter is None:
        start = b.op("TensorListLength", items)
    else:
        first = b.add(b.body.args[write.counter], write.offset)
        start = first if write.step > 0 else b.sub(b.add(first, 1), done)
    return set_rows(
        *(b, items, start, rows, skipped, done),
        is_in_range=bool(write.node and write.node.attr(counters.IN_RANGE)),
        grows=write.grows,
        appends=write.counter is None,
        takes_all=done is count
        and (rows.node.op != "TensorListFromTensor" or rows.node.attr(counters.IN_RANGE, False)),
    )


def _balanced_pairs(b: Builder, most: Value, left: Value) -> Value:
    """The steps in the fewest equal chunks of at most `most` pairs. A short last chunk would cost as much to start."""
    later_pairs = b.op("FloorDiv", b.sub(b.maximum(left, 1), 1), 2)
    chunks = b.add(b.op("FloorDiv", later_pairs, most), 1)
    return b.mul(b.add(b.op("FloorDiv", later_pairs, chunks), 1), 2)


def _even_chunk(trips: int, least: int) -> int | None:
    """A good chunk size that leaves no remainder, if there is one."""
    ideal = max(MIN_CHUNK, least, math.isqrt(trips))
    sizes = [size for size in range(max(ideal // 2, 1), 2 * ideal + 1) if trips % size == 0]
    return trips if trips <= 2 * max(MIN_CHUNK, least) else min(sizes, key=lambda size: abs(size - ideal), default=None)


def _outside_fact(value: Value) -> Fact:
    """What holds for a loop variable in the loop over chunks too."""
    return forget(value.fact, lambda symbol: symbol.value.body is value.body)
