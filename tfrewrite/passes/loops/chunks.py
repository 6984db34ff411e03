"""Nests a loop, so that each trip copies a small buffer.

LiteRT copies every changed loop variable in every trip, which makes a loop that fills a list quadratic.

Before: while i < n: list[i] = f(i)
After:  while i < n: (for k in range(chunk): short[k] = f(i + k)); list[i : i + chunk] = short
"""

from __future__ import annotations

import math
from collections.abc import Collection

import numpy as np
import tensorflow as tf

from tfrewrite.ir import calls, clones
from tfrewrite.ir.analysis.indices import IN_RANGE, is_in_range, mark_in_range
from tfrewrite.ir.builder import Builder
from tfrewrite.ir.facts import Fact, forget
from tfrewrite.ir.graph import Body, Value
from tfrewrite.ir.loop import Loop
from tfrewrite.ir.module import Module
from tfrewrite.passes.cleanup.fresh_facts import update_facts
from tfrewrite.passes.context import Context
from tfrewrite.passes.lists.families import Family, lowerable_families
from tfrewrite.passes.loops.attention import has_wide_cache
from tfrewrite.passes.loops.chunk_work import COSTLY, Hoisting
from tfrewrite.passes.loops.independent_trips import Batching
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
    """Nests each loop over lists where that pays, so that a write copies a chunk and not the whole buffer.

    Before: for t in range(n): ys[t] = cell(xs[t] @ w)
    After:  for chunk: part = xs[chunk] @ w; for t in chunk: rows[t] = cell(part[t]); ys[chunk] = rows
    """
    return _chunk(module, context, Loop.among(module.walk()), may_nest_twice=True)


def chunk_long_chunks(module: Module, context: Context) -> bool:
    """Nests a loop once more if its trip is little more than a write, which spends half its time on copies even so."""
    if not (loops := Loop.among(node for node in module.walk() if node.attr(_NESTED_AGAIN))):
        return False
    update_facts(module)
    for loop in loops:
        loop.node.drop_attr(_NESTED_AGAIN)
    _chunk(module, context, loops, may_nest_twice=False)
    return True


def _chunk(module: Module, context: Context, loops: list[Loop], may_nest_twice: bool) -> bool:
    families = lowerable_families(module)
    lists = {value: family for family in families if family.is_list for value in family.values}
    read_only = {value for family in families if not family.is_changed for value in family.values}
    loops = [loop for loop in loops if not lists.keys().isdisjoint(loop.inputs) or has_wide_cache(loop)]
    # All are judged first, while each loop still has the form that inference saw.
    accesses = (n for loop in loops for n in loop.body.walk() if n.op in ("TensorListGetItem", "TensorListSetItem"))
    changed = bool([mark_in_range(node.outputs[0]) for node in list(filter(is_in_range, accesses))])
    for loop in reversed(loops):
        nest = _Nest(module, context, loop, lists, read_only)
        if nest.pays:
            nest.build(twice=may_nest_twice and nest.is_mostly_copying)
            changed = True
    return changed


class _Nest:
    def __init__(
        self, module: Module, context: Context, loop: Loop, lists: dict[Value, Family], read_only: Collection[Value]
    ) -> None:
        # The loop's node is about to get a new body, so what holds for the old one is read first.
        self._module, self._loop, self._condition, self._body = module, loop, loop.condition, loop.body
        self._counters, self._bounds, self._is_counted = loop.counters, loop.bounds, loop.is_counted
        self._trips = loop.trips if self._is_counted else loop.most_trips
        self._dtypes = {arg.index: lists[arg].element_dtypes().pop() for arg in self._body.args if arg in lists}
        self._writes = [write for slot in self._dtypes if (write := find_write(loop, slot, may_read=True))]
        self._hoisting = Hoisting(loop, read_only)
        batching = Batching(loop, self._writes, self._hoisting, read_only) if self._is_counted else None
        self._batching = batching if batching and batching.is_possible else None
        windows = Windows(loop, context.options)
        self._windows = windows if windows.are_found else None
        # Stacked weights would share one scale.
        may_join = self._is_counted and not context.options.quantize and not self._windows
        twins = Twins(loop, self._writes, self._hoisting) if may_join else None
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
            clones.copy_output(arg, outer.entry).fact = _outside_fact(arg)
        outer.exit.set_inputs(outer.args)
        variables = [arg.index for arg in loop.variables]
        for slot in variables:
            calls.mark_changing(outer, slot)
        loop.node.adopt([self._condition, outer])
        with Builder(self._module, outer, loop.node.name, loop.node.origin) as b:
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
        return {each.slot: b.body.args[each.slot] + done * each.step for each in self._counters}

    def _nest(self, b: Builder, variables: list[int], twice: bool) -> dict[int, Value]:
        """Runs the old body in an inner loop. Returns the variables after a chunk."""
        inner = Loop(b.bare_node(self._loop.node.op, b.body.args))
        inner.node.adopt([self._copy_of_condition(), self._body])
        for arg in b.body.args:
            inner.node.add_output(arg.dtype, arg.declared).fact = arg.fact
        b.body.exit.add_controls([inner.node] if calls.has_effects(inner.node) else [])
        if twice:
            inner.node.set_attr(_NESTED_AGAIN, True, "bool")
        is_copied = self._writes or has_wide_cache(inner)
        inside, (full, count) = b.inside(inner.body), self._chunk_size(b, MIN_CHUNK * (1 if is_copied else 2), twice)
        step = inner.add_variable(b.constant(0), ())
        inner.set_next(step.index, inside.add(step, 1))
        self._end_after(b.inside(inner.condition), step.index, count)
        done = count if self._is_counted else inner.outputs[step.index]

        results = {slot: inner.outputs[slot] for slot in variables} | self._counted_on(b, done)
        if self._twins:
            self._twins.skip_empty_batch(b.inside(self._condition))
            lists, states = self._twins.join(b, inner, step, count)
            written = {write.slot: _set_rows(b, write, rows, count, done) for write, rows in zip(self._writes, lists)}
            return results | states | written
        self._hoisting.apply(b, inside, count, step)
        for write in self._writes:
            _carry_rows(b, inner, write)
        results |= {write.slot: self._collect(b, inner, write, count, done, step) for write in self._writes}
        return results | (self._windows.apply(b, inner, step, done, full) if self._windows else {})

    def _copy_of_condition(self) -> Body:
        if not self._is_counted:
            return clones.copy_body(self._condition)
        condition = Body(f"{self._condition.name}_chunk")
        for arg in self._condition.args:
            clones.copy_output(arg, condition.entry)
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
        for counter, limit in self._bounds:
            place = b.body.args[counter.slot] + counter.offset
            size = b.minimum(size, b.evaluate(limit) - place if counter.step > 0 else place - b.evaluate(limit))
        return full, b.maximum(size, 1)  # a distance may overflow

    def _collect(self, b: Builder, inner: Loop, write: Write, count: Value, done: Value, step: Value) -> Value:
        """Makes the inner loop write to a short list. Returns the long list with those rows in it."""
        shape = b.op("TensorListElementShape", b.body.args[write.slot], shape_type=tf.int32)
        short = b.op("TensorListReserve", shape, count if write.node else 0, element_dtype=self._dtypes[write.slot])
        mark_in_range(short)
        if write.node is None:
            inner.node.set_input(write.slot, short)
            rows = inner.outputs[write.slot]
            rows.fact = Fact(())  # what was known of the long list does not hold for this one
            return _set_rows(b, write, rows, count, b.op("TensorListLength", rows))
        # The long list stays, for whatever asks for its length.
        held, inside = inner.add_variable(short, ()), Builder.replacing(self._module, write.node)
        index = step if write.step > 0 else inside.sub(inside.capture(count - 1), step)
        written = mark_in_range(inside.op("TensorListSetItem", held, index, write.node.inputs[-1]))
        inner.set_next(held.index, written)
        write.node.replace_with([write.node.inputs[0]], [written.node])
        return _set_rows(b, write, inner.outputs[held.index], count, done)


def _carry_rows(b: Builder, inner: Loop, write: Write) -> None:
    """Hands the last rows written from trip to trip, since the long list lacks them until the chunk ends."""
    if not write.reads or write.node is None or write.counter is None:
        return
    oldest, most = max(write.reads, key=lambda read: read[1])
    shape = b.constant(np.reshape(oldest.inputs[2].fact.items, oldest.inputs[2].shape), tf.int32)  # type: ignore[arg-type]
    row, carried = oldest.outputs[0], []
    for age in range(1, most + 1):
        index = b.body.args[write.counter.slot] + (write.counter.offset - age * write.step)
        first = b.op("TensorListGetItem", b.body.args[write.slot], index, shape, element_dtype=row.dtype)
        carried.append(inner.add_variable(first, row.shape))
    for older, newer in zip(carried, [write.node.inputs[-1], *carried]):
        inner.set_next(older.index, newer)
    for read, age in write.reads:
        if age > 0:
            read.replace_with([clones.identity(carried[age - 1], read.name)])


def _set_rows(b: Builder, write: Write, rows: Value, count: Value, done: Value) -> Value:
    """The long list after a chunk of `count` steps, of which `done` were taken."""
    items = b.body.args[write.slot]
    skipped = b.constant(0) if write.step > 0 else b.sub(count, done)
    if write.counter is None:
        start = b.op("TensorListLength", items)
    else:
        first = b.body.args[write.counter.slot] + write.counter.offset
        start = first if write.step > 0 else first + 1 - done
    return set_rows(
        *(b, items, start, rows, skipped, done),
        is_in_range=bool(write.node and write.node.attr(IN_RANGE)),
        grows=write.grows,
        appends=write.counter is None,
        takes_all=done is count and (rows.node.op != "TensorListFromTensor" or rows.node.attr(IN_RANGE, False)),
    )


def _even_chunk(trips: int, least: int) -> int | None:
    """A good chunk size that leaves no remainder, if there is one."""
    ideal = max(MIN_CHUNK, least, math.isqrt(trips))
    sizes = [size for size in range(max(ideal // 2, 1), 2 * ideal + 1) if trips % size == 0]
    return trips if trips <= 2 * max(MIN_CHUNK, least) else min(sizes, key=lambda size: abs(size - ideal), default=None)


def _outside_fact(value: Value) -> Fact:
    """What holds for a loop variable in the loop over chunks too."""
    return forget(value.fact, lambda symbol: symbol.value.body is value.body)
