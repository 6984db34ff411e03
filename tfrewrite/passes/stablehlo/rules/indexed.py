"""Gather and scatter. Both number the places of the indexed axes in one row, and move whole slices of the others."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from tfrewrite.ir.analysis.formulas import Formula, of
from tfrewrite.ops import Tensor, indexing
from tfrewrite.passes.stablehlo.arrays import ONE, Array, as_int32, transposed
from tfrewrite.passes.stablehlo.interpreter import Interpreter, rule
from tfrewrite.passes.stablehlo.rules import elementwise, layout, reductions
from tfrewrite.passes.stablehlo.vhlo import Op
from tfrewrite.support.diagnostics import Declined


@dataclass
class _Windows:
    """The windows of `operand` that an array of start indices names."""

    operand: Array
    lengths: Sequence[Formula]
    starts: dict[int, Array]
    """For each indexed axis. They have the shape of the indices, without the axis of their components."""
    batch: Sequence[Formula]
    batched: dict[int, int]
    """The operand's axes that go with an axis of the batch."""

    @staticmethod
    def of(x: Array, lengths: Sequence[Formula], indices: Array, op: Op, mapping: str, *batching: str) -> _Windows:
        along, starts = op["index_vector_dim"], {}
        batch = [dim for axis, dim in enumerate(indices.dims) if axis != along]
        places = [None if axis == along else axis - (axis > along) for axis in range(indices.rank)]
        for number, axis in enumerate(op[mapping]):
            first = [of(number * (each == along)) for each in range(indices.rank)]
            part = layout.sliced(indices, first, [ONE if n == along else dim for n, dim in enumerate(indices.dims)])
            part = part.placed(places, batch) if batch else part.reshaped(())
            starts[axis] = part if part.dtype == tf.int32 else elementwise.each_element(as_int32, part)
        pairs = zip(*(op[name] for name in batching))
        return _Windows(x, lengths, starts, batch, {axis: other - (other > along) for axis, other in pairs})

    @property
    def indexed(self) -> list[int]:
        return sorted({*self.starts, *self.batched})

    @property
    def spans(self) -> list[int]:
        """The indexed axes along which a window is longer than 1."""
        return [axis for axis in sorted(self.starts) if self.lengths[axis] != ONE]

    @property
    def others(self) -> list[int]:
        return [axis for axis in range(self.operand.rank) if axis not in self.indexed]

    def last_start(self, axis: int) -> Tensor:
        return self.operand.sizes.number(self.operand.dims[axis] - self.lengths[axis])

    def places(self) -> Array:
        """[*batch, *spans]: where each entry of each window is in the indexed axes, with the windows moved inside."""
        sizes, dims = self.operand.sizes, [*self.batch, *(self.lengths[axis] for axis in self.spans)]

        def counted(place: int) -> Array:
            return Array.of(sizes, tf.range(sizes.number(dims[place])), [dims[place]]).placed([place], dims)

        total = None
        for axis in self.indexed:
            if axis in self.batched:
                index = counted(self.batched[axis])
            else:
                inside = functools.partial(_at_most, last=self.last_start(axis))
                index = elementwise.each_element(inside, self.starts[axis]).placed(range(len(self.batch)), dims)
            if axis in self.spans:
                index = elementwise.each_element(tf.add, index, counted(len(self.batch) + self.spans.index(axis)))
            step = functools.partial(_next_digit, base=sizes.number(self.operand.dims[axis]))
            total = index if total is None else elementwise.each_element(step, total, index)
        return total or Array.constant(sizes, np.zeros((), np.int32)).placed((), dims)

    def trimmed(self) -> Array:
        """The operand, without what no window reaches along the other axes."""
        x = self.operand
        lengths = [dim if axis in self.indexed else self.lengths[axis] for axis, dim in enumerate(x.dims)]
        return layout.sliced(x, [of(0)] * x.rank, lengths)

    def rows(self) -> Array:
        """[places, *others]"""
        x, order = self.trimmed(), [*self.indexed, *self.others]
        moved = x.placed(np.argsort(order).tolist(), [x.dims[axis] for axis in order])
        count = len(self.indexed)
        return moved.reshaped([math.prod(moved.dims[:count], start=ONE), *moved.dims[count:]])

    def targets(self, window_axes: Sequence[int], dropped: Sequence[int]) -> list[int | None]:
        """For [*batch, *spans, *others], each axis's place in a gather's result or in a scatter's updates."""
        kept = [axis for axis in range(self.operand.rank) if axis not in dropped and axis not in self.batched]
        batch = [place for place in range(len(self.batch) + len(kept)) if place not in window_axes]
        return [*batch, *(dict(zip(kept, window_axes)).get(axis) for axis in (*self.spans, *self.others))]


def _at_most(index: Tensor, last: Tensor) -> Tensor:
    return tf.minimum(tf.maximum(index, 0), last)


def _next_digit(total: Tensor, index: Tensor, base: Tensor) -> Tensor:
    return total * base + index


@rule("gather", "dynamic_gather")
def _gather(run: Interpreter, op: Op, x: Array, indices: Array, *lengths: Array) -> Array:
    (sizes,) = layout.stated(op, ["slice_sizes"], lengths)
    windows = _Windows.of(
        x, sizes, indices, op, "start_index_map", "operand_batching_dims", "start_indices_batching_dims"
    )
    targets = windows.targets(op["offset_dims"], op["collapsed_slice_dims"])
    kept = [axis for axis in range(x.rank) if axis not in (*op["collapsed_slice_dims"], *windows.batched)]
    stated = {
        **dict(zip(targets, windows.batch)),
        **{place: sizes[axis] for place, axis in zip(op["offset_dims"], kept)},
    }
    dims = [stated[place] for place in range(len(stated))]
    if not windows.batch:
        starts = [windows.starts[axis].entries()[0] if axis in windows.starts else of(0) for axis in range(x.rank)]
        return layout.sliced(x, layout.clamped(x, starts, sizes), sizes).reshaped(dims)
    places, count = windows.places(), len(windows.batch) + len(windows.spans)
    before = windows.indexed[0] if len(windows.indexed) == 1 else 0  # one axis is read where it is
    table = windows.trimmed() if before else windows.rows()
    found = tf.gather(table.full, places.core, axis=before)
    order = [*targets[count : count + before], *(targets[axis] for axis in places.axes), *targets[count + before :]]
    return x.like(found, [ONE if place is None else dims[place] for place in order]).placed(order, dims)


@rule("scatter")
def _scatter(run: Interpreter, op: Op, x: Array, indices: Array, updates: Array, *more: Array) -> Array:
    region = op.regions[0]
    kind = "set" if region.results == region.args[1:] else reductions.kind_of(region)
    if more or kind not in ("set", *_SEGMENTS):
        raise Declined("it combines its updates by something other than a sum, a product or an extreme")
    dropped = (*op["inserted_window_dims"], *op["input_batching_dims"])
    stated = dict(zip((axis for axis in range(x.rank) if axis not in dropped), op["update_window_dims"]))
    lengths = [updates.dims[stated[axis]] if axis in stated else ONE for axis in range(x.rank)]
    names = "scatter_dims_to_operand_dims", "input_batching_dims", "scatter_indices_batching_dims"
    windows = _Windows.of(x, lengths, indices, op, *names)
    # XLA skips a window that does not lie inside.
    fits = Array.constant(run.sizes, np.array(True)).placed((), windows.batch)
    for axis, start in windows.starts.items():
        last = windows.last_start(axis)
        if (
            start.items is None
            or layout.clamped(x, [start.entries()[0]] * x.rank, lengths)[axis] != start.entries()[0]
            or windows.batch
        ):
            fits = elementwise.each_element(lambda a, i, last=last: a & (i >= 0) & (i <= last), fits, start)
    if not windows.batch:
        return _write_window(run, kind, windows, updates.reshaped(lengths), fits)

    places, rows = windows.places(), windows.rows()
    count, targets = rows.shape[0], windows.targets(op["update_window_dims"], dropped)
    ids = elementwise.each_element(lambda a, i: tf.where(a, i, -1), fits.placed(range(fits.rank), places.dims), places)
    moved = updates.placed(
        [targets.index(n) if n in targets else None for n in range(updates.rank)], [*ids.dims, *rows.dims[1:]]
    )
    flat = moved.reshaped([math.prod(ids.dims, start=ONE), *rows.dims[1:]])
    merged = rows.like(_merged(kind, rows.full, indexing.flat(ids.full), flat.full, count))
    part, order = windows.trimmed(), [*windows.indexed, *windows.others]
    result = part.like(
        transposed(merged.reshaped([part.dims[axis] for axis in order]).full, np.argsort(order).tolist())
    )
    return layout.updated(run, x, result, [of(0)] * x.rank)


_SEGMENTS = {"add": "Sum", "multiply": "Prod", "maximum": "Max", "minimum": "Min", "or": "Max", "and": "Min"}


def _merged(kind: str, rows: Tensor, ids: Tensor, updates: Tensor, count: Tensor) -> Tensor:
    """An id of -1 is left out. Of several rows that are set in one place, the last stays, as in XLA on a CPU."""
    if rows.dtype == tf.bool and kind != "set":
        return (
            _merged(
                {"or": "maximum", "and": "minimum"}.get(kind, kind),
                tf.cast(rows, tf.int32),
                ids,
                tf.cast(updates, tf.int32),
                count,
            )
            > 0
        )
    if kind in ("or", "and"):
        raise Declined("it combines the bits of its updates")
    if kind in ("add", "multiply"):
        return elementwise.form(kind, rows.dtype)(rows, indexing.combined(_SEGMENTS[kind], updates, ids, count))
    both, own = tf.concat([rows, updates], 0), tf.range(count)
    if kind == "set":
        return tf.gather(both, tf.maximum(own, indexing.combined("Max", tf.range(tf.size(ids)) + count, ids, count)))
    return indexing.extremes(_SEGMENTS[kind], both, tf.concat([own, ids], 0), count)


def _write_window(run: Interpreter, kind: str, windows: _Windows, update: Array, fits: Array) -> Array:
    x = windows.operand
    starts = [windows.starts[axis].entries()[0] if axis in windows.starts else of(0) for axis in range(x.rank)]
    old = layout.sliced(x, starts := layout.clamped(x, starts, update.dims), update.dims)
    new = update if kind == "set" else elementwise.each_element(elementwise.form(kind, x.dtype), old, update)
    return layout.updated(run, x, new if fits.scalar else elementwise.each_element(tf.where, fits, new, old), starts)
