"""What is known about a value before the model runs."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from tfrewrite.support.shapes import Shape


class Symbol(NamedTuple):
    """A number known only at run time: a dimension of `value`, or with no axis the integer scalar `value` itself."""

    value: Any
    axis: int | None

    @property
    def is_size(self) -> bool:
        """Whether it cannot be negative."""
        return self.axis is not None


Dim = int | Symbol | None
Dims = tuple[Dim, ...] | None


@dataclass(frozen=True, slots=True)
class Fact:
    dims: Dims = None
    items: tuple[Dim, ...] | None = None
    """The elements of a small integer or bool tensor, flattened."""
    content: Content | None = None
    """What a variant or a resource holds."""

    @property
    def shape(self) -> Shape:
        return static(self.dims)

    @property
    def scalar(self) -> Dim:
        return self.items[0] if self.items and len(self.items) == 1 else None

    @property
    def is_constant(self) -> bool:
        return self.items is not None and all(isinstance(item, int) for item in self.items)


@dataclass(frozen=True, slots=True)
class ListContent:
    declared: Fact
    """The element_shape operand that the list was made with."""
    length: Dim
    rows: Fact | None = None
    """Holds for every row that is set. None if there is none."""
    has_unset: bool = False


@dataclass(frozen=True, slots=True)
class OptionalContent:
    components: tuple[Fact, ...] | None


@dataclass(frozen=True, slots=True)
class VariableContent:
    dtype: Any
    shape: Shape


Content = ListContent | OptionalContent | VariableContent


def static(dims: Dims) -> Shape:
    return None if dims is None else tuple(dim if isinstance(dim, int) else None for dim in dims)


def is_static(dims: Dims) -> bool:
    return dims is not None and all(isinstance(dim, int) for dim in dims)


def compatible(a: Dims, b: Dims) -> bool:
    if a is None or b is None:
        return True
    return len(a) == len(b) and all(x == y or not (isinstance(x, int) and isinstance(y, int)) for x, y in zip(a, b))


def certain_broadcast(a: Dims, b: Dims) -> Dims:
    """The common dimensions of two operands, or None unless they are sure to fit."""
    if a is None or b is None:
        return None
    pairs = list(itertools.zip_longest(reversed(a), reversed(b), fillvalue=1))[::-1]
    fits = all(1 in pair or (pair[0] is not None and pair[0] == pair[1]) for pair in pairs)
    return tuple(y if x == 1 else x for x, y in pairs) if fits else None


def refine(a: Dims, b: Dims) -> Dims:
    """Both hold. Numbers win over symbols, and otherwise `a` wins."""
    if a is None or b is None or len(a) != len(b):
        return b if a is None else a
    return tuple(y if x is None or (isinstance(y, int) and not isinstance(x, int)) else x for x, y in zip(a, b))


def refine_shape(a: Shape, b: Shape) -> Shape:
    return static(refine(a, b))


def join_dims(a: Dims, b: Dims) -> Dims:
    """One of the two holds."""
    if a is None or b is None or len(a) != len(b):
        return None
    return tuple(x if x == y else None for x, y in zip(a, b))


def join(a: Fact, b: Fact) -> Fact:
    if a == b:
        return a
    items = join_dims(a.items, b.items) if a.dims == b.dims else None
    return Fact(join_dims(a.dims, b.dims), items, _join_content(a.content, b.content))


def join_rows(a: Fact | None, b: Fact | None) -> Fact | None:
    return join(a, b) if a and b else a or b


def _join_content(a: Content | None, b: Content | None) -> Content | None:
    if isinstance(a, ListContent) and isinstance(b, ListContent):
        length = a.length if a.length == b.length else None
        return ListContent(join(a.declared, b.declared), length, join_rows(a.rows, b.rows), a.has_unset or b.has_unset)
    if isinstance(a, OptionalContent) and isinstance(b, OptionalContent):
        if a.components is None or b.components is None:
            return b if a.components is None else a
        if len(a.components) == len(b.components):
            return OptionalContent(tuple(map(join, a.components, b.components)))
    return a if a == b else None


def forget(fact: Fact, is_gone: Callable[[Symbol], bool]) -> Fact:
    """Drops the symbols that lose their meaning, such as those of one loop iteration."""

    def dim(entry: Dim) -> Dim:
        return None if isinstance(entry, Symbol) and is_gone(entry) else entry

    def dims(entries: Dims) -> Dims:
        return None if entries is None else tuple(map(dim, entries))

    content = fact.content
    if isinstance(content, ListContent):
        rows = content.rows and forget(content.rows, is_gone)
        content = replace(content, declared=forget(content.declared, is_gone), length=dim(content.length), rows=rows)
    elif isinstance(content, OptionalContent) and content.components:
        content = OptionalContent(tuple(forget(component, is_gone) for component in content.components))
    return Fact(dims(fact.dims), dims(fact.items), content)


def described_dims(shape: Fact) -> Dims:
    """The dimensions that an element_shape tensor promises. Its -1 entries promise nothing."""
    if shape.dims is None or len(shape.dims) != 1 or not isinstance(shape.dims[0], int):
        return None
    items = shape.items or (None,) * shape.dims[0]
    return tuple(item if _is_size(item) else None for item in items)


def _is_size(item: Dim) -> bool:
    return item.is_size if isinstance(item, Symbol) else item is not None and item >= 0
