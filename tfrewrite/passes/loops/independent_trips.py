"""Does the trips of a loop at once where none depends on another, as in `tf.map_fn`.

Before: for i in range(n): list[i] = tanh(x[i] @ w)
After:  for i in range(0, n, chunk): list[i : i + chunk] = tanh(x[i : i + chunk] @ w)
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfrewrite.ir import calls, clones
from tfrewrite.ir.builder import Builder
from tfrewrite.ir.facts import Symbol, is_static
from tfrewrite.ir.graph import Node, Value
from tfrewrite.ir.loop import Loop
from tfrewrite.passes.loops.chunk_work import Hoisting
from tfrewrite.passes.loops.counters import GATHERED_TYPES
from tfrewrite.passes.loops.vectorizer import RESHAPES, can_vectorize, vectorize
from tfrewrite.passes.loops.writes import Write

BLOCK_ELEMENTS = 2**15
"""A chunk has as many trips as keep its blocks this small, and so in the cache."""
_MAX_ROW_ELEMENTS = 2**14  # larger trips gain nothing
_MAX_GROWTH = 8  # of a value whose size is not static, over a row that the lists hold anyway
_MAX_RANK = 3  # many of LiteRT's kernels stop at four axes


class Batching:
    def __init__(self, loop: Loop, writes: Sequence[Write], hoisting: Hoisting, read_only: Collection[Value]) -> None:
        """The loop must be counted."""
        self._loop, self._body, self._args, self._counters = loop, loop.body, loop.body.args[:], loop.counters
        self._writes, self._hoisting, self._fixed, self._read_only = writes, hoisting, hoisting.fixed, read_only
        self._items = [write.node.inputs[-1] for write in writes if write.node]
        self._blocks = {self._args[each.slot] for each in self._counters}
        self.is_possible = self._only_writes() and self._find_blocks() and self._is_small()

    @property
    def chunk(self) -> int:
        """How many trips suit the largest block. 1 if its size is not static."""
        shapes: list[Any] = [value.shape for value in self._blocks]
        return BLOCK_ELEMENTS // max(1, *map(math.prod, shapes)) if all(map(is_static, shapes)) else 1

    def apply(self, b: Builder, count: Value) -> list[Value]:
        """Computes the rows of each write, in the list's order. `b` builds in the loop over chunks."""
        steps = b.range(count) if self._writes[0].step > 0 else b.op("Range", count - 1, -1, -1)
        values = dict(zip(self._args, b.body.args))
        values |= {self._args[each.slot]: b.body.args[each.slot] + steps * each.step for each in self._counters}
        for node in self._body.ordered(item.node for item in self._items):
            result = node.outputs[0] if node.outputs else None
            if result in self._blocks:
                operands = [values.get(each, values.get(each.source(), each)) for each in node.inputs]
                values.update(zip(node.outputs, vectorize(b, node, operands, count, self._hoisting.is_weight)))
            elif self._fixed.issuperset(node.outputs):
                clones.copy_nodes([node], b.body, values)
            elif result and result.fact.is_constant:
                values[result] = b.constant(np.reshape(result.fact.items, result.shape), result.dtype)  # type: ignore[arg-type]
        return [values[item] for item in self._items]

    def _only_writes(self) -> bool:
        writes = self._writes
        if not writes or len({write.step for write in writes}) > 1 or any(w.reads or not w.node for w in writes):
            return False
        may_change = {each.slot for each in self._counters} | {write.slot for write in writes}
        has_effects = any(map(calls.has_effects, self._body.nodes.values()))
        return not has_effects and all(arg.index in may_change for arg in self._loop.variables)

    def _find_blocks(self) -> bool:
        """Follows the data from the counters on. What cannot be vectorized is no block, and neither is what uses it."""
        for node in self._body.ordered(item.node for item in self._items):
            if not node.outputs or node.outputs[0] in self._fixed or node.controls:
                continue
            if all(map(self._fits, node.outputs)) and self._takes(node):
                self._blocks.update(node.outputs)
        return self._blocks.issuperset(self._items)

    def _fits(self, result: Value) -> bool:
        is_plain = result.dtype in GATHERED_TYPES and not result.fact.is_constant
        return is_plain and self._loop.settles(result.fact.dims) and (result.rank or 0) <= _MAX_RANK

    def _takes(self, node: Node) -> bool:
        is_block = [value in self._blocks for value in node.inputs]
        if node.op not in RESHAPES and not all(map(self._is_at_hand, node.inputs)):
            return False
        if node.op == "TensorListGetItem":
            return node.inputs[0] in self._read_only and is_block == [False, True, False]
        return can_vectorize(node, is_block)

    def _is_at_hand(self, value: Value) -> bool:
        is_constant = value.fact.is_constant and len(value.node.outputs) == 1 and value.node is not self._body.entry
        is_passed_list = value.dtype == tf.variant and value.source() in self._fixed
        return is_constant or is_passed_list or value in self._blocks or value in self._fixed

    def _is_small(self) -> bool:
        """Memory grows with the trips of a chunk."""
        read = [value for value in self._blocks if value.node.op == "TensorListGetItem"]
        rows = [_size(value) for value in (*read, *self._items)]
        return all(
            any(symbols <= row and factor <= _MAX_GROWTH * most for row, most in rows)
            if symbols
            else factor <= _MAX_ROW_ELEMENTS
            for symbols, factor in map(_size, self._blocks)
        )


def _size(value: Value) -> tuple[Counter[Symbol], int]:
    dims = value.fact.dims or ()
    return Counter(dim for dim in dims if isinstance(dim, Symbol)), math.prod(d for d in dims if isinstance(d, int))
