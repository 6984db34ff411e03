"""Reads and writes of single rows become one Split and one ConcatV2.

GPU delegates take no UNPACK, no scalar GATHER, and no slice of a matrix or that drops an axis.
"""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from tfrewrite.ir.analysis import slices
from tfrewrite.ir.builder import Builder
from tfrewrite.ir.facts import is_static
from tfrewrite.ir.graph import Node, Value
from tfrewrite.ir.module import Module
from tfrewrite.passes.context import Context

_MAX_ROWS = 4096
"""A longer axis is a table, of which few rows are read."""
_MAX_PARTS = 8
"""Enough for the gates of a cell."""
_OPS = ("GatherV2", "Unpack", "XlaDynamicUpdateSlice", "Slice", "StridedSlice")


def split_rows(module: Module, context: Context) -> bool:
    """Replaces an unrolled loop's reads and writes of single rows.

    Before: ys[0] = f(xs[0]); ys[1] = f(xs[1])
    After:  a, b = Split(xs); ys = ConcatV2(f(a), f(b))
    """
    rows, changed = _Rows(module, context.options.unroll), False
    for node in module.editable():
        if node.op in _OPS and (results := rows.replacement(node)):
            node.replace_with(results)
            changed = True
    return changed


class _Rows:
    def __init__(self, module: Module, takes_any_index: bool) -> None:
        self._module, self._takes_any_index = module, takes_any_index
        self._known: dict[tuple[Value, int], list[Value]] = {}
        """The rows of a value along an axis, which they lack."""
        self._parts: dict[tuple[Value, int, int], list[Value]] = {}

    def replacement(self, node: Node) -> list[Value] | None:
        b, x = Builder.replacing(self._module, node), node.inputs[0].source()
        if not x.shape or 0 in x.shape or x.dtype not in (tf.float32, tf.int32, tf.int64, tf.bool):
            return None
        if node.op == "Unpack":
            return [
                b.op("Identity", row) for row in self._of(b, x, node.attr("axis") % len(x.shape), len(node.outputs))
            ]
        made = {"GatherV2": self._read, "XlaDynamicUpdateSlice": self._write}.get(node.op, self._slice)(b, node, x)
        return [made] if made else None

    def _read(self, b: Builder, node: Node, x: Value) -> Value | None:
        index, axis = node.inputs[1], node.inputs[2].fact.scalar
        if index.shape != () or not isinstance(axis, int) or node.attr("batch_dims") or not x.shape:
            return None
        axis %= len(x.shape)
        place, count = index.fact.scalar, x.shape[axis]
        if isinstance(place, int) and count and 0 <= place < count <= _MAX_ROWS:
            return b.op("Identity", self._of(b, x, axis, count)[place])
        if not self._takes_any_index:
            return None
        return b.op("Squeeze", b.gather(x, b.reshape(index, [1]), axis), squeeze_dims=[axis])

    def _slice(self, b: Builder, node: Node, x: Value) -> Value | None:
        shape: Any = x.shape
        cuts = slices.cuts(node, len(shape)) or []
        if x.dtype != tf.float32 or node.attr("new_axis_mask") or not all(cut.is_constant for cut in cuts):
            return None
        taken = [(axis, cut) for axis, cut in enumerate(cuts) if not _takes_all(cut, shape[axis])]
        if cuts and not taken:
            return b.op("Identity", x)
        if len(taken) != 1 or not (size := shape[taken[0][0]]):
            return None
        axis, entries = taken[0][0], taken[0][1].entries(size)
        if entries and taken[0][1].result_axis is None:
            if size <= _MAX_PARTS or (x, axis) in self._known:
                return b.op("Identity", self._of(b, x, axis, size)[entries[0]])
            return b.op("Squeeze", b.slice_axis(x, axis, entries[0], 1), squeeze_dims=[axis])
        if not entries or entries.step != 1 or size % len(entries) or entries[0] % len(entries):
            return None
        count = size // len(entries)
        return (
            b.op("Identity", self._split(b, x, axis, count)[entries[0] // len(entries)])
            if count <= _MAX_PARTS
            else None
        )

    def _split(self, b: Builder, x: Value, axis: int, count: int) -> list[Value]:
        if (x, axis, count) not in self._parts:
            if count == 1:
                parts = [x]
            elif x.dtype == tf.bool:  # SPLIT takes none
                size = (x.shape[axis] or count) // count  # type: ignore[index]
                parts = [b.slice_axis(x, axis, part * size, size) for part in range(count)]
            else:
                parts = b.node("Split", axis, x, num_split=count).outputs
            self._parts[x, axis, count] = parts
        return self._parts[x, axis, count]

    def _write(self, b: Builder, node: Node, buffer: Value) -> Value | None:
        if (place := _written_row(node)) is None:
            return None
        shape: Any = buffer.shape
        rows, update = list(self._of(b, buffer, 0, shape[0])), node.inputs[1].source()
        is_expanded = update.node.op == "ExpandDims" and update.node.inputs[1].fact.scalar == 0
        rows[place] = update.node.inputs[0] if is_expanded else b.op("Squeeze", update, squeeze_dims=[0])
        is_last = not all(_is_next_write(user, node) for user in node.outputs[0].users)
        # The next write needs no more than the rows, so a stand-in of the right shape spares a ConcatV2 for each step.
        written = _stacked(b, rows, shape) if is_last else b.op("Snapshot", buffer)
        self._known[written, 0] = rows
        return written

    def _of(self, b: Builder, x: Value, axis: int, count: int) -> list[Value]:
        if (x, axis) not in self._known:
            shape: Any = x.shape
            if is_static(shape) and axis + 1 < len(shape):  # so that no row needs a reshape of its own
                merged = b.reshape(x, [*shape[:axis], count * shape[axis + 1], *shape[axis + 2 :]])
                rows = self._split(b, merged, axis, count)
            else:
                rows = [b.op("Squeeze", each, squeeze_dims=[axis]) for each in self._split(b, x, axis, count)]
            self._known[x, axis] = rows
        return self._known[x, axis]


def _takes_all(cut: slices.Cut, size: int | None) -> bool:
    is_whole = cut.entries(size) == range(size) if size else (cut.start or 0, cut.stop, cut.step) == (0, None, 1)
    return is_whole and cut.result_axis is not None


def _written_row(node: Node) -> int | None:
    """The place of the one whole row that an XlaDynamicUpdateSlice writes."""
    buffer, update, start = (value.fact for value in node.inputs)
    if not buffer.dims or not start.is_constant or update.dims != (1, *buffer.dims[1:]) or 0 in buffer.dims:
        return None
    place, count = (start.items or ())[0], buffer.dims[0]
    return place if isinstance(place, int) and isinstance(count, int) and 0 <= place < count <= _MAX_ROWS else None


def _is_next_write(user: Node, node: Node) -> bool:
    is_write = user.op == node.op and user.inputs[0] is node.outputs[0] and user.inputs[1] is not node.outputs[0]
    return is_write and _written_row(user) is not None


def _stacked(b: Builder, rows: list[Value], shape: Any) -> Value:
    if is_static(shape) and len(shape) > 1:
        return b.reshape(b.concat(rows), shape)
    return b.op("Identity", b.concat([b.expand(row) for row in rows]))
