"""What list, optional and variable ops say about the things they hold."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import reduce

import tensorflow as tf

from tfrewrite.ir.facts import (
    Content,
    Dim,
    Dims,
    Fact,
    ListContent,
    OptionalContent,
    VariableContent,
    described_dims,
    join,
    join_dims,
    join_rows,
    refine,
)
from tfrewrite.ir.graph import Node, Value

SET_ROWS = "TensorListSetRows"
"""Not TensorFlow's op: it lives only until lists are lowered.

(list, start, source, offset, count) writes `count` rows of the list `source`, from `offset` on, at `start`.
"""

_UNKNOWN_LIST = ListContent(declared=Fact(), length=None, rows=Fact(), has_unset=True)


def content_facts(node: Node) -> list[Fact] | None:
    """The facts of the node's outputs, or None if it is no op of these kinds."""
    rule = _RULES.get(node.op)
    if node.op in ("AddN", "ZerosLike") and node.outputs[0].dtype != tf.variant:
        return None
    return rule(node, *node.inputs) if rule else None


def carried_content(node: Node) -> Content | None:
    """What the lists hold that an op only packs into a tensor of lists, or takes out of one."""
    if node.op not in ("Pack", "Unpack", "StridedSlice", "GatherV2", "EnsureShape"):
        return None
    lists = [value.fact for value in node.inputs if value.dtype == tf.variant]
    return reduce(join, lists).content if lists else None


def list_of(value: Value) -> ListContent:
    content = value.fact.content
    return content if isinstance(content, ListContent) else _UNKNOWN_LIST


def _list(content: ListContent) -> list[Fact]:
    return [Fact((), None, content)]


def _leading(dims: Dims) -> Dim:
    return dims[0] if dims else None


def _rest(dims: Dims) -> Dims:
    return dims[1:] if dims else None


def _stacked(count: Dim, dims: Dims) -> Fact:
    return Fact(None if dims is None else (count, *dims))


def _row(declared: Fact, dims: Dims, item: Fact | None = None) -> Fact:
    """TensorFlow checks each row against the declared shape, so that shape holds for it."""
    return Fact(refine(described_dims(declared), dims), None, item.content if item else None)


def unset_dims(items: ListContent, element_shape: Value | None, set_dims: Dims) -> Dims:
    """The shape of a row that is unset or absent: what is declared and asked for, and else that of the set rows."""
    # A scalar element_shape says nothing, and so does an entry of -1. An entry that is not known may say anything.
    shapes = [fact for fact in (items.declared, element_shape and element_shape.fact) if fact and fact.dims != ()]
    promised = reduce(refine, map(described_dims, shapes), None)
    if promised is None:
        return None if shapes else set_dims
    if set_dims is None or len(set_dims) != len(promised):
        return promised
    return tuple(
        dim if all(fact.items and fact.items[axis : axis + 1] == (-1,) for fact in shapes) else promised[axis]
        for axis, dim in enumerate(set_dims)
    )


def is_full(items: ListContent) -> bool:
    """Whether it has rows, and all are set."""
    return not items.has_unset and isinstance(items.length, int) and items.length > 0


def _read(items: ListContent, element_shape: Value) -> Fact:
    if items.rows is None:
        return Fact(unset_dims(items, element_shape, None))
    if not items.has_unset:
        return items.rows
    return replace(items.rows, dims=join_dims(unset_dims(items, element_shape, items.rows.dims), items.rows.dims))


def _merged(items: ListContent, element_shape: Value | None) -> Dims:
    """The one shape of all rows that an op takes together."""
    return unset_dims(items, element_shape, items.rows.dims if items.rows else None)


def _written(items: ListContent, item: Fact, **changes: object) -> list[Fact]:
    rows = join_rows(items.rows, _row(items.declared, item.dims, item))
    return _list(replace(items, rows=rows, **changes))  # type: ignore[arg-type]


def _shifted(length: Dim, by: int) -> Dim:
    return max(length + by, 0) if isinstance(length, int) else None


def _count(value: Value) -> Dim:
    count = value.fact.scalar
    return None if isinstance(count, int) and count < 0 else count


def _set_item(node: Node, items: Value, index: Value, item: Value) -> list[Fact]:
    content = list_of(items)
    if not node.attr("resize_if_index_out_of_bounds"):
        return _written(content, item.fact)
    at, length = index.fact.scalar, content.length
    grown = max(length, at + 1) if isinstance(at, int) and isinstance(length, int) else None
    return _written(content, item.fact, length=grown, has_unset=True)


def _set_rows(node: Node, items: Value, start: Value, rows: Value, *_: Value) -> list[Fact]:
    content, grows = list_of(items), node.attr("grows")
    merged = replace(content, rows=join_rows(content.rows, list_of(rows).rows))
    return _list(
        replace(merged, length=None, has_unset=content.has_unset or not node.attr("appends")) if grows else merged
    )


def _from_rows(tensor: Value, element_shape: Value, length: Dim, has_unset: bool) -> list[Fact]:
    return _list(ListContent(element_shape.fact, length, _row(element_shape.fact, _rest(tensor.fact.dims)), has_unset))


def _split(node: Node, tensor: Value, element_shape: Value, lengths: Value) -> list[Fact]:
    sizes = set(lengths.fact.items or [None])
    rows = _stacked(sizes.pop() if len(sizes) == 1 else None, _rest(tensor.fact.dims))
    return _list(ListContent(element_shape.fact, _leading(lengths.fact.dims), rows))


def _concat(node: Node, items: Value, element_shape: Value | None = None, *_: Value) -> list[Fact]:
    content = list_of(items)
    dims = _merged(content, element_shape)
    count, size = content.length, _leading(dims)
    total = count * size if isinstance(count, int) and isinstance(size, int) and not content.has_unset else None
    return [_stacked(total, _rest(dims)), Fact((count,))]


def _stack(node: Node, items: Value, element_shape: Value) -> list[Fact]:
    content, wanted = list_of(items), node.attr("num_elements")
    return [_stacked(content.length if wanted == -1 else wanted, _merged(content, element_shape))]


def _pop_back(node: Node, items: Value, element_shape: Value) -> list[Fact]:
    content = list_of(items)
    return [*_list(replace(content, length=_shifted(content.length, -1))), _read(content, element_shape)]


def _concat_lists(node: Node, first: Value, second: Value) -> list[Fact]:
    content, a, b = join(first.fact, second.fact).content, list_of(first).length, list_of(second).length
    if not isinstance(content, ListContent):
        return [Fact(first.fact.dims)]
    length = a + b if isinstance(a, int) and isinstance(b, int) else None
    return [Fact(first.fact.dims, None, replace(content, length=length))]


def _push_back_batch(node: Node, lists: Value, items: Value) -> list[Fact]:
    content = list_of(lists)
    (pushed,) = _written(content, Fact(_rest(items.fact.dims)), length=_shifted(content.length, 1))
    return [replace(pushed, dims=lists.fact.dims)]


def _add(node: Node, *terms: Value) -> list[Fact]:
    return [reduce(join, (term.fact for term in terms))]


def _optional_values(node: Node, optional: Value) -> list[Fact]:
    content = optional.fact.content
    components = content.components if isinstance(content, OptionalContent) else None
    if components is None or len(components) != len(node.outputs):
        return [Fact(shape) for shape in node.attr("output_shapes")]
    return list(components)


def _variable_shape(handle: Value) -> Dims:
    content = handle.fact.content
    return content.shape if isinstance(content, VariableContent) else None


def _resource_gather(node: Node, handle: Value, indices: Value) -> list[Fact]:
    shape, picked, skipped = _variable_shape(handle), indices.fact.dims, node.attr("batch_dims") + 1
    return [Fact(None if shape is None or picked is None else (*picked, *shape[skipped:]))]


_RULES: dict[str, Callable[..., list[Fact]]] = {
    "TensorListReserve": lambda n, shape, count: _list(
        ListContent(shape.fact, _count(count), None, _count(count) != 0)
    ),
    "EmptyTensorList": lambda n, shape, limit: _list(ListContent(shape.fact, 0)),
    "TensorListFromTensor": lambda n, tensor, shape: _from_rows(tensor, shape, _leading(tensor.fact.dims), False),
    "TensorListScatter": lambda n, tensor, indices, shape: _from_rows(tensor, shape, None, True),
    "TensorListScatterV2": lambda n, tensor, indices, shape, count: _from_rows(tensor, shape, None, True),
    "TensorListScatterIntoExistingList": lambda n, items, tensor, indices: _written(
        list_of(items), Fact(_rest(tensor.fact.dims)), length=None, has_unset=True
    ),
    "TensorListSplit": _split,
    "TensorListSetItem": _set_item,
    SET_ROWS: _set_rows,
    "TensorListPushBack": lambda n, items, item: _written(
        list_of(items), item.fact, length=_shifted(list_of(items).length, 1)
    ),
    "TensorListPushBackBatch": _push_back_batch,
    "TensorListPopBack": _pop_back,
    "TensorListResize": lambda n, items, size: _list(replace(list_of(items), length=_count(size), has_unset=True)),
    "TensorListConcatLists": _concat_lists,
    "TensorListGetItem": lambda n, items, index, shape: [_read(list_of(items), shape)],
    "TensorListGather": lambda n, items, indices, shape: [
        _stacked(_leading(indices.fact.dims), _merged(list_of(items), shape))
    ],
    "TensorListStack": _stack,
    "TensorListConcat": _concat,
    "TensorListConcatV2": _concat,
    "TensorListLength": lambda n, items: [Fact((), (list_of(items).length,))],
    "TensorListElementShape": lambda n, items: [list_of(items).declared],
    "AddN": _add,
    "ZerosLike": lambda n, value: [value.fact],
    "OptionalNone": lambda n: [Fact((), None, OptionalContent(None))],
    "OptionalFromValue": lambda n, *values: [
        Fact((), None, OptionalContent(tuple(replace(value.fact, items=None) for value in values)))
    ],
    "OptionalGetValue": _optional_values,
    "VarHandleOp": lambda n: [Fact((), None, VariableContent(n.attr("dtype"), n.attr("shape")))],
    "ReadVariableOp": lambda n, handle: [Fact(_variable_shape(handle))],
    "ResourceGather": _resource_gather,
}
