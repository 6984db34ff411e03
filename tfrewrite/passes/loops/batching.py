"""Does the steps of a loop at once where none depends on another, as in `tf.map_fn`.

Each value of the body becomes a block, with one more axis in front for the steps of a chunk.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from typing import Any

import tensorflow as tf

from tfrewrite.ir import calls, copying
from tfrewrite.ir.analysis import counters
from tfrewrite.ir.builder import Builder
from tfrewrite.ir.facts import Symbol, is_static
from tfrewrite.ir.graph import Node, Value
from tfrewrite.passes.loops.counting import GATHERED_TYPES
from tfrewrite.passes.loops.elementwise import BINARY, UNARY
from tfrewrite.passes.loops.sizes import are_settled
from tfrewrite.passes.loops.writes import Write

BLOCK_ELEMENTS = 2**15
"""A chunk has as many steps as keep its blocks this small, and so in the cache."""
_MAX_ROW_ELEMENTS = 2**14  # larger steps gain nothing
_MAX_GROWTH = 8  # of a value whose size is not static, over a row that the lists hold anyway
_MAX_RANK = 3  # many of LiteRT's kernels stop at four axes
_REDUCTIONS = ("Sum", "Mean", "Max", "Min", "Prod", "Any", "All", "ArgMax", "ArgMin")
_PRODUCTS = ("MatMul", "BatchMatMul", "BatchMatMulV2")
_RESHAPING = ("Reshape", "ExpandDims", "Squeeze")

_Rule = Callable[[Builder, Node, list[Value]], Value]


class Batching:
    def __init__(self, loop: Node, writes: Sequence[Write], fixed: Collection[Value], read_only: Collection[Value]):
        """`fixed` holds the values that no step changes. The loop's counters alone must end it."""
        self._loop, self._body = loop, loop.bodies[1]
        self._writes, self._fixed, self._read_only = writes, fixed, read_only
        self._steps = counters.counter_steps(loop)
        self._args = self._body.args[:]
        self._items = [write.node.inputs[-1] for write in writes if write.node]
        self._rules: dict[Node, _Rule] = {}
        self._blocks = {self._args[slot] for slot in self._steps}
        self.is_possible = self._only_writes() and self._find_rules() and self._is_small()

    @property
    def chunk(self) -> int:
        """How many steps suit the largest block. 1 if its size is not static."""
        shapes: list[Any] = [value.shape for value in self._blocks]
        return BLOCK_ELEMENTS // max(1, *map(math.prod, shapes)) if all(map(is_static, shapes)) else 1

    def apply(self, b: Builder, count: Value) -> list[Value]:
        """The rows of each write in the list's order. `b` builds in the loop over chunks."""
        self._count = count
        steps = b.range(count) if self._writes[0].step > 0 else b.op("Range", b.sub(count, 1), -1, -1)
        values = dict(zip(self._args, b.body.args))
        values |= {self._args[slot]: b.add(b.body.args[slot], b.mul(steps, by)) for slot, by in self._steps.items()}
        for node in self._body.ordered(item.node for item in self._items):
            if node in self._rules:
                values[node.outputs[0]] = self._rules[node](b, node, [values.get(each, each) for each in node.inputs])
            elif self._is_fixed(node):
                copying.copy_nodes([node], b.body, values)
            elif node.outputs[0].fact.is_constant:
                values[node.outputs[0]] = _constant(b, node.outputs[0])
        return [values[item] for item in self._items]

    def _only_writes(self) -> bool:
        writes = self._writes
        if not writes or len({write.step for write in writes}) > 1 or any(w.reads or not w.node for w in writes):
            return False
        changing = {arg.index for arg in self._args if not calls.is_invariant(self._loop, arg.index)}
        has_effects = any(map(calls.has_effects, self._body.nodes.values()))
        return not has_effects and changing <= {*self._steps, *(write.slot for write in writes)}

    def _is_fixed(self, node: Node) -> bool:
        return all(value in self._fixed for value in node.outputs)

    def _find_rules(self) -> bool:
        """Follows the data from the counters on. What has no rule is no block, and neither is what uses it."""
        for node in self._body.ordered(item.node for item in self._items):
            if len(node.outputs) != 1 or self._is_fixed(node) or node.controls:
                continue
            (result,) = node.outputs
            fits = result.dtype in GATHERED_TYPES and are_settled(result.fact.dims, self._loop)
            if fits and not result.fact.is_constant and (result.rank or 0) <= _MAX_RANK and (rule := self._rule(node)):
                self._rules[node] = rule
                self._blocks.add(result)
        return self._blocks.issuperset(self._items)

    def _rule(self, node: Node) -> _Rule | None:
        op, inputs = node.op, node.inputs
        is_block = [value in self._blocks for value in inputs]
        if op in _RESHAPING:  # inference has the sizes, so the other operand does not count
            return self._reshape if is_block[0] else None
        if not any(is_block) or not all(self._is_at_hand(value) for value in inputs):
            return None
        if op == "TensorListGetItem":
            is_read_only = inputs[0] in self._read_only and inputs[0].source() in self._fixed
            return self._read if is_read_only and not is_block[2] else None
        if any(value.rank is None for value in inputs):
            return None
        is_first_alone = not any(is_block[1:])
        if op in UNARY or (op in ("Softmax", "LogSoftmax") and inputs[0].rank):
            return _like
        if op in BINARY or (op == "BiasAdd" and node.attr("data_format") == "NHWC"):
            return self._broadcast
        if op in _REDUCTIONS and is_first_alone and inputs[1].fact.is_constant and inputs[0].rank:
            return _reduce
        if op == "Transpose" and is_first_alone and inputs[1].fact.is_constant:
            return _transpose
        if op in _PRODUCTS and all(value.rank == 2 and value.dtype == tf.float32 for value in inputs):
            return self._product
        if op == "GatherV2" and inputs[2].fact.scalar == 0 and not node.attr("batch_dims") and not is_block[0]:
            return _like
        if op == "ConcatV2" and all(is_block[:-1]) and inputs[-1].fact.is_constant:
            return _concat
        if op == "Pack" and all(is_block):
            return _pack
        if op == "StridedSlice" and is_first_alone and all(value.fact.is_constant for value in inputs[1:]):
            return _slice
        return None

    def _is_at_hand(self, value: Value) -> bool:
        is_constant = value.fact.is_constant and len(value.node.outputs) == 1 and value.node is not self._body.entry
        return is_constant or value in self._blocks or value in self._fixed or self._is_passed_list(value)

    def _is_passed_list(self, value: Value) -> bool:
        return value.dtype == tf.variant and value.source() in self._fixed

    def _is_small(self) -> bool:
        """Memory grows with the steps of a chunk."""
        read = [node.outputs[0] for node in self._rules if node.op == "TensorListGetItem"]
        rows = [_size(value) for value in (*read, *self._items)]
        return all(
            any(symbols <= row and factor <= _MAX_GROWTH * most for row, most in rows)
            if symbols
            else factor <= _MAX_ROW_ELEMENTS
            for symbols, factor in map(_size, self._blocks)
        )

    def _read(self, b: Builder, node: Node, inputs: list[Value]) -> Value:
        items = b.body.args[node.inputs[0].source().index]
        block = b.op("TensorListGather", items, *inputs[1:], element_dtype=node.outputs[0].dtype)
        if node.attr(counters.IN_RANGE):
            counters.mark_in_range(block.node)
        return block

    def _reshape(self, b: Builder, node: Node, inputs: list[Value]) -> Value:
        return b.reshape(inputs[0], [self._count, *map(b.evaluate, node.outputs[0].fact.dims or ())])

    def _broadcast(self, b: Builder, node: Node, inputs: list[Value]) -> Value:
        """The axes that broadcasting adds to a row go behind the axis of the steps."""
        for place, row in enumerate(node.inputs):
            for _ in range((node.outputs[0].rank or 0) - (row.rank or 0) if row in self._blocks else 0):
                inputs[place] = b.expand(inputs[place], 1)
        return b.add(*inputs) if node.op == "BiasAdd" else _like(b, node, inputs)

    def _product(self, b: Builder, node: Node, inputs: list[Value]) -> Value:
        (left, right), flips = inputs, [node.attr(f"transpose_{a}", node.attr(f"adj_{b}")) for a, b in ("ax", "by")]
        if self._blocks.issuperset(node.inputs):
            return b.op("BatchMatMulV2", left, right, adj_x=flips[0], adj_y=flips[1])
        if node.inputs[0] in self._blocks:
            return self._with_weights(b, left, flips[0], right, flips[1])
        return self._flipped(b, self._with_weights(b, right, not flips[1], left, not flips[0]))

    def _with_weights(self, b: Builder, block: Value, flips_block: bool, weights: Value, flips_weights: bool) -> Value:
        block = self._flipped(b, block) if flips_block else block
        _, rows, width = b.dims(block)
        flat = b.reshape(block, [b.mul(self._count, rows), width])
        product = b.op("MatMul", flat, weights, transpose_b=flips_weights)
        return b.reshape(product, [self._count, rows, b.dims(product)[1]])

    def _flipped(self, b: Builder, block: Value) -> Value:
        if 1 not in (block.shape or ())[1:]:
            return b.op("Transpose", block, [0, 2, 1])
        _, rows, columns = b.dims(block)
        return b.reshape(block, [self._count, columns, rows])


def _size(value: Value) -> tuple[Counter[Symbol], int]:
    dims = value.fact.dims or ()
    return Counter(dim for dim in dims if isinstance(dim, Symbol)), math.prod(d for d in dims if isinstance(d, int))


def _constant(b: Builder, value: Value) -> Value:
    return b.reshape(b.constant(value.fact.items, value.dtype), list(value.shape or ()))


def _like(b: Builder, node: Node, inputs: Sequence[Value], **attrs: Any) -> Value:
    """The same op on blocks."""
    copy = b.body.add(node.op, node.name, node.origin, inputs, node.proto)
    copy.changed_attrs = {**node.changed_attrs, "_output_shapes": None}
    for name, value in attrs.items():
        copy.set_attr(name, value)
    copy.add_output(node.outputs[0].dtype)
    b.infer(copy)
    return copy.outputs[0]


def _shifted(b: Builder, axes: Value, rank: Any) -> Value:
    moved = [axis % rank + 1 for axis in axes.fact.items or ()]
    return b.constant(moved if axes.rank else moved[0], axes.dtype)


def _reduce(b: Builder, node: Node, inputs: list[Value]) -> Value:
    return _like(b, node, [inputs[0], _shifted(b, node.inputs[1], node.inputs[0].rank)])


def _concat(b: Builder, node: Node, inputs: list[Value]) -> Value:
    return _like(b, node, [*inputs[:-1], _shifted(b, node.inputs[-1], node.inputs[0].rank)])


def _pack(b: Builder, node: Node, inputs: list[Value]) -> Value:
    return _like(b, node, inputs, axis=node.attr("axis") % node.outputs[0].rank + 1)


def _transpose(b: Builder, node: Node, inputs: list[Value]) -> Value:
    order: Any = node.inputs[1].fact.items
    return b.op("Transpose", inputs[0], [0, *(axis % len(order) + 1 for axis in order)])


def _slice(b: Builder, node: Node, inputs: list[Value]) -> Value:
    bounds = [b.constant([first, *(e.fact.items or ())], e.dtype) for first, e in zip((0, 0, 1), node.inputs[1:])]
    names = ("begin", "end", "ellipsis", "new_axis", "shrink_axis")
    masks = {f"{name}_mask": node.attr(f"{name}_mask") << 1 | (name in ("begin", "end")) for name in names}
    return _like(b, node, [inputs[0], *bounds], **masks)
