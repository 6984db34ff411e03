"""Chooses each family's layout from what inference proved about it."""

from __future__ import annotations

from functools import reduce

import tensorflow as tf

from tfrewrite.ir.analysis.contents import SET_ROWS, is_full, list_of, unset_dims
from tfrewrite.ir.facts import Dims, Symbol, described_dims, is_static, join_dims, static
from tfrewrite.ir.graph import Node, Value
from tfrewrite.passes.lists.columns import DenseColumn, PaddedColumn, PartType
from tfrewrite.passes.lists.families import Family
from tfrewrite.passes.lists.order import ALLOCATING_OPS, Order
from tfrewrite.passes.lists.shape_codes import ShapeCodes
from tfrewrite.passes.lists.values import BatchLayout, Layout, ListLayout, OptionalLayout, TensorLayout

_MAX_DENSE_RANK = 5  # LiteRT's Concat and Slice take one more, the buffer's own axis
_SHRINKING_OPS = {"TensorListPopBack", "TensorListResize"}
_REGROWING_OPS = ("TensorListResize", "TensorListScatterIntoExistingList")
_ASKED_AT = {
    "TensorListGetItem": 2,
    "TensorListPopBack": 1,
    "TensorListStack": 1,
    "TensorListGather": 2,
    "TensorListConcatV2": 1,
}


class Planner:
    def __init__(self, families: list[Family], order: Order, dynamic_update_slice: bool) -> None:
        self._order = order
        self._dynamic_update_slice = dynamic_update_slice
        self._layouts: dict[Family, Layout] = {}
        self.layouts = {value: self._of_value(value, family) for family in families for value in family.values}

    def _of_value(self, value: Value, family: Family) -> Layout:
        layout = self._of_family(family)
        return BatchLayout(layout, value.shape[0] or 0) if value.shape else layout

    def _of_family(self, family: Family) -> Layout:
        if family not in self._layouts:
            self._layouts[family] = self._list(family) if family.is_list else self._optional(family)
        return self._layouts[family]

    def _optional(self, family: Family) -> OptionalLayout:
        groups = [node.inputs for node in family.nodes if node.op == "OptionalFromValue"]
        groups = groups or [node.outputs for node in family.nodes if node.op == "OptionalGetValue"]
        components: list[Layout] = []
        for index, values in enumerate(zip(*groups)):
            if index in family.elements:
                components.append(self._of_value(values[0], family.elements[index]))
            else:
                components.append(TensorLayout(values[0].dtype, static(reduce(join_dims, (v.shape for v in values)))))
        return OptionalLayout(tuple(components))

    def _list(self, family: Family) -> ListLayout:
        dtype = next(iter(family.element_dtypes()))
        dims = row_dims(family)
        element: Layout
        if dtype == tf.variant:
            element = self._of_family(family.elements[0]) if family.elements else OptionalLayout(())
            columns = tuple(map(_column_for_part, element.part_types()))
        else:
            element = TensorLayout(dtype, static(dims))
            is_dense = not family.is_changed or self._rows_agree(family, dims)
            columns = (DenseColumn(dtype, dims) if is_dense else PaddedColumn(dtype, static(dims)),)
        return ListLayout(
            element,
            columns,
            ShapeCodes(None if dims is None else len(dims)),
            is_exact=not family.is_changed,
            clears_slack=bool(family.ops & _SHRINKING_OPS) and any(map(_may_see_slack, family.nodes)),
            has_limit=any(node.op == "EmptyTensorList" and node.inputs[1].fact.scalar != -1 for node in family.nodes),
            dynamic_update_slice=self._dynamic_update_slice,
        )

    def _rows_agree(self, family: Family, dims: Dims) -> bool:
        """Whether all rows, set or not, have one shape that is known wherever a buffer is made."""
        if dims is None or None in dims or len(dims) > _MAX_DENSE_RANK:
            return False
        symbols = [dim for dim in dims if isinstance(dim, Symbol)]
        for node in family.nodes:
            if node.op in ALLOCATING_OPS and not all(self._order.is_known_at(symbol, node) for symbol in symbols):
                return False
            if node.op == "TensorListConcatV2" and list_of(node.inputs[0]).has_unset and node.inputs[2].shape != (0,):
                return False  # leading_dims gives unset rows their own lengths
            if node.op == "TensorListSplit" and node.inputs[0].rank is None:
                return False
        return True


def row_dims(family: Family) -> Dims:
    """What holds for every row that the family stores, and for every unset row that is read."""
    contents = [list_of(value) for value in family.values]
    stored = [content.rows.dims for content in contents if content.rows]
    seen = stored or [described_dims(content.declared) for content in contents]
    set_dims = reduce(join_dims, seen)
    read = [
        unset_dims(list_of(node.inputs[0]), node.inputs[_ASKED_AT[node.op]], set_dims)
        for node in family.nodes
        if _may_read_no_row(node)
    ]
    dims = reduce(join_dims, [*stored, *read] or seen)
    ranks = {len(declared) for content in contents if (declared := described_dims(content.declared)) is not None}
    return dims if dims is None or ranks <= {len(dims)} else None


def _may_see_slack(node: Node) -> bool:
    """Whether the op may take rows past the length back into the list, or the shape of an unset row from them."""
    if node.op in ("TensorListGetItem", "TensorListPopBack"):
        return list_of(node.inputs[0]).has_unset
    if node.op == SET_ROWS:
        return node.attr("grows") and not node.attr("appends")
    return node.op in _REGROWING_OPS or node.attr("resize_if_index_out_of_bounds", False)


def _may_read_no_row(node: Node) -> bool:
    """Whether the op may have to make up a shape, for a row that is unset or for a list that is empty."""
    if node.op not in _ASKED_AT:
        return False
    content = list_of(node.inputs[0])
    if node.op in ("TensorListGetItem", "TensorListPopBack"):
        return content.has_unset
    return node.op == "TensorListGather" or not is_full(content)


def _column_for_part(part: PartType) -> DenseColumn | PaddedColumn:
    is_dense = is_static(part.shape) and len(part.shape or ()) <= _MAX_DENSE_RANK
    return (DenseColumn if is_dense else PaddedColumn)(part.dtype, part.shape)
