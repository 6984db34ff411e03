"""Makes the step of a gradient's loop touch one row, where TensorFlow's touches the whole sequence."""

from __future__ import annotations

from collections.abc import Collection

import tensorflow as tf

from tfrewrite.ir import clones
from tfrewrite.ir.analysis.contents import list_of
from tfrewrite.ir.builder import Builder
from tfrewrite.ir.facts import Fact, compatible, described_dims, refine, static
from tfrewrite.ir.graph import Node, Value
from tfrewrite.ir.loop import Loop
from tfrewrite.ir.module import Module
from tfrewrite.passes.context import Context
from tfrewrite.passes.lists.families import lowerable_families
from tfrewrite.passes.loops.counters import row_index


def trim_backward_steps(module: Module, context: Context) -> bool:
    """Writes one row in each trip of a gradient's loop.

    Before: for t in reversed(range(n)): total += zeros_but_for_row(t, g)
    After:  for t in reversed(range(n)): total[t] = g
    """
    loops = [loop for loop in Loop.among(module.editable()) if any(each.step < 0 for each in loop.counters)]
    lists = {value for family in lowerable_families(module) for value in family.values} if loops else set()
    changed = False
    for loop in loops:
        body = loop.body
        for node in body.ordered():
            changed |= node.op == "Reshape" and _sum_over_known_axes(module, node)
        for arg in body.args[:]:
            if not loop.is_tested(arg.index):
                changed |= _drop_clearing(module, loop, arg, lists) or _write_summands(module, loop, arg, lists)
    return changed


def _sum_over_known_axes(module: Module, reshape: Node) -> bool:
    """The gradient of a broadcast finds its axes at run time, which makes every size after it dynamic."""
    total, own = reshape.inputs[0].source().node, reshape.inputs[1].fact.items
    if total.op != "Sum" or (axes := total.inputs[1].source()).node.op != "BroadcastGradientArgs":
        return False
    x, shapes = total.inputs[0], [shape.fact.items for shape in axes.node.inputs]
    if own is None or None in (*own, *shapes) or own != shapes[axes.index]:
        return False
    if x.fact.dims is None or x.rank != max(len(shape or ()) for shape in shapes):
        return False
    padded = (*[1] * (len(x.fact.dims) - len(own)), *own)
    summed = [axis for axis, size in enumerate(x.fact.dims) if size != padded[axis]]
    if any(padded[axis] != 1 for axis in summed):
        return False
    b = Builder.replacing(module, reshape)
    x = b.op("Sum", x, summed, keep_dims=True) if summed else clones.identity(x, reshape.name)
    reshape.replace_with([b.op("Squeeze", x, squeeze_dims=[*range(len(padded) - len(own))]) if padded != own else x])
    return True


def _drop_clearing(module: Module, loop: Loop, items: Value, lists: Collection[Value]) -> bool:
    """The gradient of a write reads a row and sets it to zero. If the list ends with the loop, nothing sees that."""
    write = items.body.results[items.index].source().node
    if items not in lists or write.op != "TensorListSetItem" or loop.outputs[items.index].users:
        return False
    reads = [user for user in items.uses() if user is not write]
    if len(reads) != 1 or reads[0].op != "TensorListGetItem" or write.inputs[0].source() is not items:
        return False
    read, content = reads[0], list_of(loop.inputs[items.index])
    index, row = write.inputs[1], write.inputs[2]
    if not (counter := loop.counter(index)) or loop.counter(read.inputs[1]) != counter:
        return False
    if not _surely_fits(row, content.declared) or write.outputs[0].uses() != [items.body.exit]:
        return False
    if content.has_unset and read.inputs[2].source().node.op != "Shape":
        return False  # an unset row might take its shape from a cleared one
    if not content.has_unset:
        read.set_input(2, Builder.replacing(module, read).constant(-1))
    write.replace_with([write.inputs[0]], [read])
    return True


def _write_summands(module: Module, loop: Loop, total: Value, lists: Collection[Value]) -> bool:
    """The gradient of a read adds a sequence that is zero but for one row. If each row comes once, it is written."""
    add = total.body.results[total.index].source().node
    if add.op not in ("AddN", "AddV2") or len(add.inputs) != 2 or total.uses() != [add]:
        return False
    if loop.maker(total.index).op != "ZerosLike" or add.outputs[0].uses() != [total.body.exit]:
        return False
    summand = next(value.source().node for value in add.inputs if value.source() is not total)
    if total in lists and _is_list_of_one_row(loop, summand, loop.inputs[total.index]):
        add.replace_with([Builder.replacing(module, add).op("TensorListSetItem", total, *summand.inputs[1:])])
        return True
    if index := _index_of_only_row(loop, summand, loop.inputs[total.index]):
        _collect_in_list(module, loop, total.index, index, summand.inputs[-1])
        return True
    return False


def _is_list_of_one_row(loop: Loop, write: Node, zeros: Value) -> bool:
    if write.op != "TensorListSetItem" or write.attr("resize_if_index_out_of_bounds"):
        return False
    if write.inputs[0].source().node.op != "TensorListReserve" or not loop.counter(write.inputs[1]):
        return False
    ours, theirs = list_of(write.outputs[0]), list_of(zeros)
    is_alike = ours.declared.is_constant and ours.declared == theirs.declared and ours.length == theirs.length
    row = write.inputs[2].fact.dims
    return is_alike and None not in (ours.length, row) and bool(theirs.rows and theirs.rows.dims == row)


def _index_of_only_row(loop: Loop, gradient: Node, zeros: Value) -> Value | None:
    """The `t` of the gradient of `x[t]`, if it counts and cannot be negative."""
    dims = zeros.fact.dims
    if gradient.op != "StridedSliceGrad" or zeros.dtype != tf.float32 or not dims:
        return None
    if gradient.inputs[0].fact.items != dims or gradient.inputs[-1].fact.dims != dims[1:]:
        return None
    index = row_index(gradient, len(dims))
    return index if index and loop.stays_natural(index) else None


def _collect_in_list(module: Module, loop: Loop, slot: int, index: Value, row: Value) -> None:
    b = Builder.replacing(module, loop.node)
    sizes = b.tensor(b.dims(loop.inputs[slot])[1:])
    declared = b.tensor([-1 if size is None else size for size in row.shape or ()])
    held = loop.add_variable(b.op("TensorListFromTensor", loop.inputs[slot], declared), ())
    loop.set_next(held.index, b.inside(loop.body).op("TensorListSetItem", held, index, row))
    loop.outputs[slot].replace_with(b.op("TensorListStack", loop.outputs[held.index], sizes, element_dtype=row.dtype))


def _surely_fits(row: Value, element_shape: Fact) -> bool:
    promised = static(described_dims(element_shape))
    return element_shape.is_constant and compatible(row.shape, promised) and refine(row.shape, promised) == row.shape
