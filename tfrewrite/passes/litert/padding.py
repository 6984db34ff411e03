"""Keeps empty tensors from the builtins that refuse them: matrix products, Softmax, convolutions and pools.

While a tensor is empty, what is computed along with it does not matter. So a whole stretch of the graph runs on
tensors that are padded to one entry, and its results are cut back to their true sizes. For any other input the padding
adds nothing and the cut takes all, so a network pays for one copy at each end, and not for one at each op.
"""

from __future__ import annotations

from collections import defaultdict
from functools import reduce
from typing import Any

import tensorflow as tf

from tfrewrite.ir import calls
from tfrewrite.ir.analysis.constants import Folding
from tfrewrite.ir.analysis.formulas import Formula
from tfrewrite.ir.analysis.sizes import Sizes, accepted_sizes
from tfrewrite.ir.analysis.windows import Window, windows_of
from tfrewrite.ir.builder import Builder, Operand
from tfrewrite.ir.graph import Body, Node, Value
from tfrewrite.ir.module import Module
from tfrewrite.passes.context import Context
from tfrewrite.passes.litert.padding_plan import SIZE_OPERANDS, SUMMING_PRODUCTS, Plan, parts_of, plan_padding
from tfrewrite.passes.repairs.repairer import frozen_variables, record


def pad_empty_tensors(module: Module, context: Context) -> bool:
    """For x of shape [batch, n, 8], where n may be 0:

    y = MatMul(Softmax(MatMul(x, x')), x)   becomes   p = ConcatV2(x, Fill([batch, max(n, 1) - n, 8], 0.0))
                                                      y = Slice(MatMul(Softmax(MatMul(p, p')), p), [batch, n, 8])
    """
    sizes, by_body = Sizes(module), defaultdict[Body, list[Node]](list)
    constants = Folding(context.options.time_limit, frozen_variables(module, context)).likely
    for node in module.editable():
        by_body[node.body].append(node)
    plans = {body: plan_padding(body, nodes, sizes, constants) for body, nodes in by_body.items()}
    for body, plan in plans.items():
        if plan.guarded:
            _Padder(module, body, plan, sizes).edit()
        for node in plan.guarded:
            record(module, node, "runs on padding if its operand is empty")
    return any(plan.guarded for plan in plans.values())


def padded_to(b: Builder, x: Value, axis: int, size: Operand, filler: Operand = None) -> Value:
    """With zeros at the end of an axis. Not Pad, behind which the converter knows no size any more."""
    missing = b.dims(x)
    missing[axis] = b.sub(size, missing[axis])
    return b.op("ConcatV2", [x, b.zeros(missing, x.dtype) if filler is None else b.op("Fill", missing, filler)], axis)


def unless_short(b: Builder, x: Value, needs: dict[int, int], number: float, dtype: tf.DType) -> Value:
    """The number, or an error at run time if an axis of `x` is shorter than it needs to be."""
    is_short = b.any(b.op("Less", b.shape(x), [needs.get(axis, 0) for axis in range(x.rank or 0)]))
    return b.gather(b.constant([number], dtype), b.cast(is_short, tf.int32))


class _Padder:
    def __init__(self, module: Module, body: Body, plan: Plan, sizes: Sizes) -> None:
        self._body, self._plan, self._sizes = body, plan, sizes
        self._b = Builder(module, body, "padding", plan.guarded[0].origin)
        self._numbers: dict[tuple[Formula, bool], Operand] = {}
        self._padded: dict[Value, Value] = {}
        self._true: dict[Value, Value] = {}

    def edit(self) -> None:
        """Each node is inferred again in its turn, so that no size stands for both the padded and the true one."""
        for node in self._body.ordered():
            if node in self._plan.nodes:
                self._run_padded(node)
            elif not self._is_measure(node):
                node.set_inputs(list(map(self._cut, node.inputs)))
                self._b.infer(node)
        self._body.exit.set_inputs(list(map(self._cut, self._body.results)))

    def _is_measure(self, node: Node) -> bool:
        return node.op in ("Shape", "Size") and node.inputs[0].node in self._plan.nodes

    def _measure(self, node: Node) -> Value:
        """The true shape, without the copy that a cut would make."""
        b, dims = self._b, self._true_dims(node.inputs[0])
        found = b.tensor(dims if node.op == "Shape" else reduce(b.mul, dims or [1]))
        return b.cast(found, node.outputs[0].dtype)

    def _run_padded(self, node: Node) -> None:
        originals, places = node.inputs[:], SIZE_OPERANDS.get(node.op, ())
        if windows := windows_of(node):
            inputs = [self._for_windows(node, windows), *map(self._pad, originals[1:])]
        else:
            inputs = [self._asked(node, x) if place in places else self._pad(x) for place, x in enumerate(originals)]
        node.set_inputs(inputs)
        self._b.infer(node)
        if node.op in SUMMING_PRODUCTS:
            self._zero_empty_sum(node, originals)
        self._padded.update((value, self._padded.get(value, value)) for value in node.outputs)

    def _asked(self, node: Node, operand: Value) -> Value:
        """An operand that says how large the result is, with the padded sizes."""
        asked = self._sizes.items[operand]
        if node.op == "Reshape" and self._plan.sources_of(self._sizes.dims[node.outputs[0]]):
            asked = self._sizes.dims[node.outputs[0]]
        if operand.node.op == "Const":
            return operand
        b, numbers = self._b, [self._number(size, is_padded=True) for size in asked]
        vector = b.tensor(numbers[0] if operand.rank == 0 else numbers)
        return b.cast(b.reshape(vector, operand.shape) if (operand.rank or 0) > 1 else vector, operand.dtype)

    def _for_windows(self, node: Node, windows: dict[int, Window]) -> Value:
        """The operand, with room for as many windows as the padded result has."""
        b, x, sources = self._b, node.inputs[0], self._plan.sources
        lengths, counts = self._sizes.dims[x], self._sizes.dims[node.outputs[0]]
        short = {axis: each for axis, each in windows.items() if sources.get(counts[axis]) and each != Window(1, 1)}
        # A multiple of a padded size could hold too many windows.
        is_too_long = any(sources.get(lengths[axis]) and lengths[axis] not in self._plan.origins for axis in short)
        starts_anew = bool(short) and (is_too_long or x.node not in self._plan.nodes)
        padded = self._pad_axes(b, self._cut(x), lengths, short) if starts_anew else self._pad(x)
        for axis, window in short.items():
            count = 1 if counts[axis] in self._plan.origins else self._number(counts[axis], is_padded=True)
            room = b.add(b.mul(b.sub(count, 1), window.stride), window.span)
            if starts_anew or window.span > 1:
                padded = padded_to(b, padded, axis, b.maximum(b.dim(padded, axis), room), self._filler(node, axis))
        return padded

    def _filler(self, node: Node, axis: int) -> Value | None:
        """A zero that fails where TensorFlow would, for a length that is far too short."""
        b, x = self._b, node.inputs[0]
        if not (least := self._sizes.unproved(node, accepted_sizes(node)).get(axis)):
            return None
        is_short = b.op("Less", self._true_dims(x)[axis], least)
        return b.gather(b.constant([0], x.dtype), b.cast(is_short, tf.int32))

    def _zero_empty_sum(self, node: Node, operands: list[Value]) -> None:
        """A product over an empty axis is zero, and need not be empty."""
        b, plan, result = self._b, self._plan, node.outputs[0]
        hidden = plan.sources_of(self._sizes.dims[result])
        shown = [[dim for dim in self._sizes.dims[x] if not plan.sources_of((dim,)) <= hidden] for x in operands]
        if all(shown):
            has_terms = b.op("Greater", reduce(b.minimum, (self._number(dim, is_padded=False) for dim in shown[0])), 0)
            self._padded[result] = b.select(has_terms, result, 0)

    def _pad(self, value: Value) -> Value:
        if value not in self._padded:
            b, dims, loop, arg = self._b, self._sizes.dims.get(value, ()), self._body.owner, value.source()
            empty = [dim for dim in dims if self._plan.sources.get(dim)]
            is_fixed = (
                loop and calls.is_loop(loop) and arg.node is self._body.entry and calls.is_invariant(loop, arg.index)
            )
            if loop and is_fixed and empty and all(dim in self._plan.origins for dim in empty):  # once, not each step
                self._padded[value] = b.capture(self._pad_axes(b.inside(loop.body), loop.inputs[arg.index], dims, {}))
            else:
                self._padded[value] = self._pad_axes(b, self._cut(value), dims, {})
        return self._padded[value]

    def _pad_axes(self, b: Builder, x: Value, dims: tuple[Formula, ...], skipped: dict[int, Any]) -> Value:
        for axis, dim in enumerate(dims):
            if self._plan.sources.get(dim) and axis not in skipped:
                size = self._number(dim, is_padded=True) if b is self._b else b.maximum(b.dim(x, axis), 1)
                x = padded_to(b, x, axis, size)
        return x

    def _cut(self, value: Value) -> Value:
        if self._is_measure(value.node) and value not in self._true:
            self._true[value] = self._measure(value.node)
        if value.node not in self._plan.nodes:
            return self._true.get(value, value)
        if value not in self._true:
            dims, padded = self._sizes.dims.get(value, ()), self._padded[value]
            is_padded = self._plan.sources_of(dims)
            self._true[value] = (
                self._b.op("Slice", padded, [0] * len(dims), self._true_dims(value)) if is_padded else padded
            )
        return self._true[value]

    def _true_dims(self, value: Value) -> list[Operand]:
        return [self._number(dim, is_padded=False) for dim in self._sizes.dims[value]]

    def _number(self, size: Formula, is_padded: bool) -> Operand:
        if not size.terms:
            return size.constant
        key = size, is_padded and bool(self._plan.sources[size])
        if key not in self._numbers:
            self._numbers[key] = self._computed(*key)
        return self._numbers[key]

    def _computed(self, size: Formula, is_padded: bool) -> Operand:
        b = self._b
        if size not in self._plan.origins:
            parts, scale = [self._number(part, is_padded) for part in parts_of(size)], size.factors()[0]
            if scale > 1 or (size.term and size.term.kind == "product"):
                return reduce(b.mul, [*parts, *[scale] * (scale > 1)])
            if size.term and size.term.kind == "minimum":
                return reduce(b.minimum, parts)
            largest = reduce(b.maximum, parts)  # of a broadcast, unless one of them is 0
            return largest if is_padded else b.mul(largest, reduce(b.minimum, [*parts, 1]))
        if is_padded:
            return b.maximum(self._number(size, is_padded=False), 1)
        first, second = self._plan.origins[size]
        if isinstance(first, Value):
            return b.dim(first, second)  # type: ignore[arg-type]
        length = b.add(self._number(second, is_padded=False), first.stride - first.span)  # type: ignore[arg-type]
        return b.maximum(b.op("FloorDiv", length, first.stride) if first.stride > 1 else length, 0)
