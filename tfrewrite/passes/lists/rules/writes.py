"""Ops that change a list."""

from __future__ import annotations

from dataclasses import replace

from tfrewrite.ir.analysis.contents import SET_ROWS
from tfrewrite.ir.builder import Builder
from tfrewrite.ir.graph import Value
from tfrewrite.passes.lists import buffers
from tfrewrite.passes.lists.columns import Buffers, largest
from tfrewrite.passes.lists.rules.registry import RULES, Op
from tfrewrite.passes.lists.values import Batch, ListValue, Lowered


@RULES.add("TensorListSetItem")
def set_item(b: Builder, op: Op, items: ListValue, index: Value, item: Lowered) -> ListValue:
    if op.is_in_range:
        return items.write(b, index, item)
    if not op.attr("resize_if_index_out_of_bounds"):
        return items.write(b, items.checked(b, index), item)
    index = b.guarded(index, index < 0)
    return _reaching(b, items, index + 1).write(b, index, item)


@RULES.add(SET_ROWS)
def set_rows(
    b: Builder, op: Op, items: ListValue, start: Value, source: ListValue, offset: Value, count: Value
) -> ListValue:
    end, is_bad = start + count, start < 0
    if op.attr("grows"):
        items = _reaching(b, items, end)
    else:
        is_bad = is_bad | (end > items.length)
    rows = source.held if op.attr("takes_all") else source.rows(b, offset, count)
    return items.write_rows(b, start if op.is_in_range else b.guarded(start, is_bad), rows)


@RULES.add("TensorListPushBack")
def push_back(b: Builder, op: Op, items: ListValue, item: Lowered) -> ListValue:
    return items.grown_to(b, items.within_limit(b, b.add(items.length, 1))).write(b, items.length, item)


@RULES.add("TensorListPushBackBatch")
def push_back_batch(b: Builder, op: Op, lists: Batch, tensor: Value) -> Batch:
    is_other_size = b.op("NotEqual", b.dim(tensor, 0), len(lists))
    items = (buffers.pick(b, tensor, b.guarded(index, is_other_size)) for index in range(len(lists)))
    return tuple(push_back(b, op, each, item) for each, item in zip(lists, items))


@RULES.add("TensorListResize")
def resize(b: Builder, op: Op, items: ListValue, size: Value) -> ListValue:
    size = b.guarded(size, size < 0)
    return items.shrunk_to(b, b.minimum(items.length, size)).grown_to(b, size)


@RULES.add("TensorListScatterIntoExistingList")
def scatter_into(b: Builder, op: Op, items: ListValue, tensor: Value, indices: Value) -> ListValue:
    return scatter_rows(b, items, items.layout.columns[0].fit_rows(b, items.held[0], tensor), indices)


def scatter_rows(b: Builder, items: ListValue, rows: Buffers, indices: Value) -> ListValue:
    """A Gather from the old rows and the new. LiteRT's scatter ops would not let the last duplicate win."""
    count = b.dim(indices, 0)
    is_bad = b.any(indices < 0) | b.op("NotEqual", count, b.dim(rows[0], 0))
    items = items.grown_to(b, b.guarded(largest(b, indices + 1, items.length), is_bad))
    capacity = items.capacity(b)
    # Each place bids with its own number, and each new row with a higher one.
    places = b.concat([b.range(capacity), indices])
    winners = b.op("UnsortedSegmentMax", b.range(capacity + count), places, capacity)
    pairs = zip(*items.layout.columns[0].align(b, items.held[0], rows))
    return replace(items, held=(tuple(b.gather(b.concat(pair), winners) for pair in pairs),))


@RULES.add("TensorListConcatLists")
def concat_lists(b: Builder, op: Op, first: ListValue | Batch, second: ListValue | Batch) -> ListValue | Batch:
    if isinstance(first, tuple) or isinstance(second, tuple):
        return tuple(concat_lists(b, op, *pair) for pair in zip(first, second, strict=True))  # type: ignore[arg-type]
    columns = zip(first.layout.columns, first.rows(b), second.rows(b))
    held = tuple(tuple(map(b.concat, zip(*column.align(b, head, tail)))) for column, head, tail in columns)
    return replace(first, length=b.add(first.length, second.length), held=held).never_empty(b)


def _reaching(b: Builder, items: ListValue, end: Value) -> ListValue:
    """The list, grown to `end` rows if it has fewer. Only growth is held against its limit."""
    added = b.select(end > items.length, end, 0) if items.layout.has_limit else end
    return items.grown_to(b, b.maximum(items.length, items.within_limit(b, added)))
