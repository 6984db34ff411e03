"""Keeps shape arithmetic out of the middle of a model, where each piece of it ends an XNNPACK partition."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterable

import tensorflow as tf

from tfrewrite.ir import calls, clones, traits
from tfrewrite.ir.analysis.formulas import Formula, of
from tfrewrite.ir.analysis.size_rules import PRODUCTS
from tfrewrite.ir.analysis.sizes import Sizes
from tfrewrite.ir.builder import Builder, Operand
from tfrewrite.ir.graph import Body, Node, Value
from tfrewrite.ir.module import Module
from tfrewrite.passes.context import Context

_KEEPING_SIZES = (*PRODUCTS, "Transpose", "Softmax")
"""The converter knows as much of their results as inference does. After other ops a reshape may be there to tell it."""
_ON_THE_LAST_AXIS = ("Softmax", "LogSoftmax", "BiasAdd")


def has_open_products(module: Module) -> bool:
    """Whether a matrix product's result is reshaped to sizes that are known only at run time."""
    reshapes = (node for node in module.walk() if node.op == "Reshape" and not node.inputs[1].fact.is_constant)
    return any(node.op == "Einsum" for node in module.walk()) or any("MatMul" in n.inputs[0].node.op for n in reshapes)


def inline_layers(module: Module, context: Context) -> bool:
    """Inlines the calls inside a model with open sizes, so that its layers can share shapes. A signature's own stay."""
    if not has_open_products(module):
        return False
    calling = [node for node in module.editable() if calls.is_call(node) and _depth(node.body) > 1]
    for node in reversed(calling):  # inner ones first, since inlining copies them
        clones.inline(node, node.bodies[0])
    return bool(calling)


def _depth(body: Body) -> int:
    """A signature's wrapper, and the function that it calls, are 1 and 2."""
    return 0 if body.parent is None else 1 + _depth(body.parent)


def share_shapes(module: Module, context: Context) -> bool:
    """Computes each shape once, from the inputs, and keeps rows flat between the ops that need their axes.

    Before: y = Reshape(MatMul(Reshape(x, [-1, 8]), w), [*Shape(x)[:2], 8]);  z = MatMul(Reshape(Relu(y), [-1, 8]), v)
    After:  z = MatMul(Relu(MatMul(Reshape(x, [-1, 8]), w)), v)
    """
    if not has_open_products(module):
        return False
    sizes, by_body = Sizes(module), defaultdict(list)
    for node in module.editable():
        by_body[node.body].append(node)
    return any([_Sharer(module, sizes, body, nodes).run() for body, nodes in by_body.items()])  # noqa: C419


def _is_one_unknown(sizes: tuple[Formula, ...]) -> bool:
    return sum(bool(each.terms or each.constant < 0) for each in sizes) == 1 and of(0) not in sizes


class _Sharer:
    """For one body. In a loop a shape that comes from outside would make each tensor behind it dynamic."""

    def __init__(self, module: Module, sizes: Sizes, body: Body, nodes: list[Node]) -> None:
        self._module, self._nodes, self._dims, self._items = module, nodes, dict(sizes.dims), sizes.items
        self._sources: dict[Formula, tuple[Value, int]] = {}
        """For each size, the first tensor that has it, among those that come before the node in hand."""
        self._note_sources(arg for arg in body.args if arg.users)
        self._made: dict[object, Value] = {}
        self._rows: dict[Value, Value] = {}
        """A tensor's last axis as the columns of a matrix."""
        self._late: set[Value] = set()
        """The integers that are computed from the shape of a tensor which is not the first to have those sizes."""

    def run(self) -> bool:
        changed = False
        for node in self._nodes:
            if not node.outputs or node.controls or node.control_users:
                self._note_sources(node.outputs)
                continue
            changed |= self._share(b := Builder.replacing(self._module, node), node)
            self._note_sources(node.outputs)
            if node.op == "Reshape":
                changed |= self._reshape(b, node)
            else:
                changed |= self._bias_before_heads(b, node) or self._on_rows(b, node)
        return changed

    def _note_sources(self, values: Iterable[Value]) -> None:
        for value in values:
            for axis, dim in enumerate(self._dims.get(value, ()) if value.dtype.is_numpy_compatible else ()):
                if dim.terms and self._plan(dim) is None:
                    self._sources[dim] = value, axis

    def _plan(self, size: Formula) -> list[tuple[int, list[Formula]]] | None:
        """The size as a sum of products of sources. Other arithmetic may rest on a batch that is not empty."""
        if size in self._sources:
            return [(1, [size])]
        parts = [(scale, list(Formula(frozenset([(term, 1)])).factors()[1].elements())) for term, scale in size.terms]
        is_plain = all(scale > 0 and all(each in self._sources for each in factors) for scale, factors in parts)
        order = list(self._sources).index
        if not is_plain or (parts and size.constant < 0):
            return None
        parts = sorted(
            ((scale, sorted(factors, key=order)) for scale, factors in parts), key=lambda p: list(map(order, p[1]))
        )
        return [*parts, (size.constant, [])]

    def _size(self, b: Builder, size: Formula) -> Operand:
        if size.terms and size not in self._made:
            if size in self._sources:
                self._made[size] = b.dim(*self._sources[size])
            else:
                terms: list[list[Operand]] = [[n, *(self._size(b, f) for f in fs)] for n, fs in self._plan(size) or ()]
                products = (b.tensor(functools.reduce(b.mul, each)) for each in terms)
                self._made[size] = functools.reduce(b.add, (each for each in products if each.fact.scalar != 0))
        return self._made[size] if size.terms else size.constant

    def _shape(self, b: Builder, sizes: tuple[Formula, ...], is_for_reshape: bool) -> Value:
        if is_for_reshape and _is_one_unknown(sizes):  # XNNPACK takes a reshape to a constant
            return b.constant([-1 if each.terms else each.constant for each in sizes])
        if sizes not in self._made:
            self._made[sizes] = b.tensor([self._size(b, each) for each in sizes])
        return self._made[sizes]

    def _share(self, b: Builder, node: Node) -> bool:
        output = node.outputs[0]
        if node.op in ("Shape", "Size"):
            firsts = [self._sources[dim][0] for dim in self._dims.get(node.inputs[0], ()) if dim in self._sources]
            self._late.update(() if node.inputs[0] in firsts else node.outputs)
            return False
        if output in self._items and not node.bodies:
            self._late.update(node.outputs if self._late.intersection(node.inputs) else ())
            return False
        changed = False
        for place, value in enumerate(node.inputs):
            sizes = self._items.get(value)
            if (
                value in self._late
                and value.dtype == tf.int32
                and sizes
                and all(map(self._plan, sizes))
                and value.rank in (0, 1)
            ):
                made = self._shape(b, sizes, node.op == "Reshape") if value.rank else b.tensor(self._size(b, sizes[0]))
                self._items[made] = sizes
                node.set_input(place, made)
                changed = True
        return changed

    def _reshape(self, b: Builder, node: Node) -> bool:
        """Notes a matrix that is only given its leading axes back, and lets the next reshape read that matrix."""
        x, output = node.inputs[0], node.outputs[0]
        source = self._rows.get(x, x)
        if source is not x and self._is_matrix_of(source, output) and output.rank == 2:
            self._replace(node, source)
            return True
        if x.node.op in _KEEPING_SIZES and x in self._dims and self._dims[x] == self._dims.get(output):
            self._replace(node, x)
            return True
        node.set_input(0, source)
        changed, sizes = source is not x, self._items.get(node.inputs[1])
        is_open = sizes and not node.inputs[1].fact.is_constant and node.inputs[1].dtype == tf.int32
        if sizes and is_open and _is_one_unknown(sizes) and all(map(self._plan, sizes)):
            node.set_input(1, self._shape(b, sizes, True))
            changed = True
        leading = self._dims.get(output, ())[:-1]
        is_open = sum(bool(each.terms) for each in leading) > 1 and all(map(self._plan, leading))
        if is_open and self._is_matrix_of(source, output):
            self._rows[output] = source
        return changed

    def _is_matrix_of(self, matrix: Value, value: Value) -> bool:
        rows, whole = matrix.shape or (), value.shape or (None,)
        return len(rows) == 2 and bool(whole[-1]) and rows[1] == whole[-1]

    def _bias_before_heads(self, b: Builder, node: Node) -> bool:
        """Adds a bias of the shape [heads, width] before the rows are split into heads, where it joins the product."""
        if node.op != "AddV2" or (split := node.inputs[0].source().node).op != "Reshape":
            return False
        matrix, bias, whole = split.inputs[0], node.inputs[1], split.outputs[0].shape or ()
        if matrix.rank != 2 or bias.rank != 2 or whole[-2:] != bias.shape or matrix.source().node.op not in PRODUCTS:
            return False
        if (whole[-2] or 0) * (whole[-1] or 0) != (matrix.shape or ())[-1]:
            return False
        self._replace(node, b.reshape(b.add(matrix, b.reshape(bias, [-1])), split.inputs[1]))
        return True

    def _on_rows(self, b: Builder, node: Node) -> bool:
        """Does an op on the matrices of its operands, if it treats each row alone."""
        output, operands = node.outputs[0], list(node.inputs)
        if not any(each in self._rows for each in operands) or not output.shape or not output.shape[-1]:
            return False
        if node.op == "Identity" or (node.op == "Transpose" and operands[1].fact.items == (*range(len(output.shape)),)):
            self._rows[output] = self._rows[operands[0]]
            return False
        if node.op in ("Sum", "Mean", "Max", "Min") and node.attr("keep_dims"):
            if operands[1].fact.items not in ((-1,), (len(output.shape) - 1,)):
                return False
            result = b.op(node.op, self._rows[operands[0]], [1], keep_dims=True)
        elif node.op in traits.ELEMENTWISE or (node.op in _ON_THE_LAST_AXIS and node.attr("data_format") != "NCHW"):
            leading = self._dims[output][:-1]
            is_row = [
                each.shape is not None and set(each.shape[:-1]) <= {1} and None not in each.shape for each in operands
            ]
            is_whole = [self._dims.get(x, ())[:-1] == leading and bool(x.shape and x.shape[-1]) for x in operands]
            if not all(map(max, is_row, is_whole)):
                return False
            matrices = [
                x if row and (x.rank or 0) < 3 else self._rows.get(x) or b.reshape(x, [-1, x.shape[-1]])  # type: ignore[index]
                for x, row in zip(operands, is_row)
            ]
            copy = b.bare_node(node.op, matrices)
            copy.proto, copy.changed_attrs = node.proto, dict(node.changed_attrs)
            result = copy.add_output(output.dtype)
            b.infer(copy)
        else:
            return False
        back = b.reshape(result, self._shape(b, self._dims[output], True))
        self._rows[back] = result
        self._replace(node, back)
        return True

    def _replace(self, node: Node, value: Value) -> None:
        old = node.outputs[0]
        self._dims[value] = self._dims.get(old, ())
        self._sources = {size: (value if each is old else each, axis) for size, (each, axis) in self._sources.items()}
        node.replace_with([value])
