"""Gives a loop's states and inputs one batch before it starts.

A state that comes from another input than the sequence may have another batch, and broadcast in the first step. The
rows then have no size that is known before the loop, and need the slow padded layout. Where every op treats the members
of the batch alike and every result depends on all operands, broadcasting them beforehand gives the same results.
"""

from __future__ import annotations

from functools import reduce
from typing import Any

import tensorflow as tf

from tfrewrite.ir import traits
from tfrewrite.ir.analysis import slices
from tfrewrite.ir.analysis.contents import list_of
from tfrewrite.ir.builder import Builder
from tfrewrite.ir.facts import Symbol, is_static
from tfrewrite.ir.graph import Node, Value
from tfrewrite.ir.loop import Loop
from tfrewrite.ir.module import Module
from tfrewrite.passes.context import Context
from tfrewrite.passes.loops.counters import GATHERED_TYPES, takes_all


def settle_batches(module: Module, context: Context) -> bool:
    """Broadcasts the batches before each loop that would do so in its first trip.

    Before: h = state; for t: h = cell(h, x[t])
    After:  h, x = broadcast(state, x); for t: h = cell(h, x[t])
    """
    found = [batch for batch in map(_Batch, Loop.among(module.editable(), with_lists=True)) if batch.can_be_settled]
    for batch in found:
        batch.settle(Builder.replacing(module, batch.loop.node))
    return bool(found)


class _Batch:
    def __init__(self, loop: Loop) -> None:
        self.loop, self._body = loop, loop.body
        self._states: dict[int, Symbol] = {}
        self._sequences: dict[int, Symbol] = {}
        for slot, value in enumerate(loop.inputs):
            if value.dtype != tf.variant:
                if size := self._open_size(slot, value, 0):
                    self._states[slot] = size
            elif (maker := value.source().node).op == "TensorListFromTensor" and loop.is_invariant(slot):
                size = self._open_size(slot, maker.inputs[0], 1)
                if size and _promises_no_batch(maker.inputs[1]):
                    self._sequences[slot] = size
        self._sizes = list(dict.fromkeys([*self._states.values(), *self._sequences.values()]))
        self._written: list[int] = []

    def _open_size(self, slot: int, value: Value, axis: int) -> Symbol | None:
        dims = value.fact.dims or ()
        if len(dims) < axis + 2 or not is_static(dims[axis + 1 :]) or value.dtype not in GATHERED_TYPES:
            return None
        size = dims[axis]
        return size if isinstance(size, Symbol) and self._body.args[slot].users else None

    @property
    def can_be_settled(self) -> bool:
        loop = self.loop
        if len(self._sizes) < 2 or not self._sequences or not self._takes_a_step_for_each_row():
            return False
        slots = [*self._states, *self._sequences]
        kept = [slot for slot in slots if loop.is_invariant(slot)]
        if any(loop.condition.args[slot].users for slot in slots) or any(loop.outputs[slot].users for slot in kept):
            return False
        batches = self._batches()
        changing = (self._body.results[slot] for slot in self._states if slot not in kept)
        others = (result for slot, result in enumerate(self._body.results) if slot not in slots)
        return (
            batches is not None
            and bool(self._written)
            and all(batches.get(result) == set(self._sizes) for result in changing)
            and not any(result in batches for result in others)
        )

    def _takes_a_step_for_each_row(self) -> bool:
        """So that the loop runs unless the sequences are empty."""
        loop, lengths = self.loop, {list_of(self.loop.inputs[slot]).length for slot in self._sequences}
        limits = set(loop.limits)
        return loop.is_counted and len(loop.limits) == len(loop.bounds) and len(limits) == 1 and limits <= lengths

    def _batches(self) -> dict[Value, set[Symbol]] | None:
        """For each value with a batch, the sizes that broadcast to it. None if an op looks across the batch."""
        batches = {self._body.args[slot]: {size} for slot, size in self._states.items()}
        lists = {self._body.args[slot]: size for slot, size in self._sequences.items()}
        for node in self._body.ordered():
            sizes = set().union(*(batches.get(value, ()) for value in node.inputs))
            if any(value.source() in lists for value in node.inputs) and node.op != "Identity":
                if node.op != "TensorListGetItem" or not _promises_no_batch(node.inputs[2]):
                    return None
                batches[node.outputs[0]] = {lists[node.inputs[0].source()]}
            elif sizes and node.op == "TensorListSetItem":
                items = node.inputs[0].source()
                if sizes != set(self._sizes) or items.node is not self._body.entry:
                    return None
                self._written.append(items.index)
            elif sizes:
                if not _keeps_members_apart(node, [value in batches for value in node.inputs]):
                    return None
                batches.update(dict.fromkeys(node.outputs, sizes))
        passed_on = [slot for slot, result in enumerate(self._body.results) if result.source() in lists]
        return batches if passed_on == list(self._sequences) else None

    def settle(self, b: Builder) -> None:
        loop = self.loop
        sizes: list[Any] = [b.evaluate(size) for size in self._sizes]
        common = reduce(lambda first, second: b.select(b.op("Equal", first, 1), second, first), sizes)
        runs = b.op("Greater", b.evaluate(loop.limits[0]), 0)
        is_misfit = b.op("LogicalAnd", b.op("NotEqual", sizes, common), b.op("NotEqual", sizes, 1))
        # A loop that takes no step broadcasts nothing and checks nothing. No member is gathered for it.
        common = b.mul(b.guarded(common, b.op("LogicalAnd", is_misfit, runs)), b.cast(runs, tf.int32))
        members = b.range(common)

        def spread(value: Value, axis: int) -> Value:
            return b.gather(value, b.mul(members, b.cast(b.op("NotEqual", b.dim(value, axis), 1), tf.int32)), axis)

        for slot in self._sequences:
            rows, shape = loop.maker(slot).inputs
            loop.node.set_input(slot, b.op("TensorListFromTensor", spread(rows, 1), shape))
        for slot in self._states:
            first, last = loop.inputs[slot], loop.outputs[slot]
            loop.node.set_input(slot, spread(first, 0))
            if users := list(last.users):
                unspread = b.slice_axis(first, 0, 0, b.select(runs, 0, b.dim(first, 0)))
                joined = b.concat([last, unspread])
                for user in users:
                    user.set_inputs([joined if value is last else value for value in user.inputs])


def _promises_no_batch(element_shape: Value) -> bool:
    return element_shape.fact.is_constant and (element_shape.fact.items or ())[:1] == (-1,)


def _keeps_members_apart(node: Node, has_batch: list[bool]) -> bool:
    """Whether axis 0 of each result is the broadcast of axis 0 of the operands that have a batch, member by member."""
    op, inputs, rank = node.op, node.inputs, node.outputs[0].rank if node.outputs else None
    if rank is None or rank < 2 or any(value.rank != rank for value, has in zip(inputs, has_batch) if has):
        return False
    if op in traits.BROADCASTING:
        others = (value.shape for value, has in zip(inputs, has_batch) if not has)
        return all(shape is not None and (len(shape) < rank or shape[0] == 1) for shape in others)
    if op in ("Split", "SplitV"):
        axis = inputs[0 if op == "Split" else 2].fact.scalar
        return isinstance(axis, int) and axis % rank != 0
    if any(has_batch[1:]):
        return False
    if op == "StridedSlice":
        cuts = slices.cuts(node, rank)
        return bool(cuts and takes_all(cuts[0]) and cuts[0].result_axis == 0)
    if op == "Tile":
        return (inputs[1].fact.items or ())[:1] == (1,)
    return op in (*traits.UNARY, "BiasAdd", "Softmax") or (op == "MatMul" and not node.attr("transpose_a"))
