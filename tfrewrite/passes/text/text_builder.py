"""The builder of the text pass: traces functions whose operands and results may be Text."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from tfrewrite.ir.graph import Value
from tfrewrite.passes.repairs.repair_builder import RepairBuilder
from tfrewrite.passes.text.values import START, Text, constant_text

Operand = Any
"""A Value or a Text, a list of those, or a Python value that the function gets as it is."""


class TextBuilder:
    def __init__(self, b: RepairBuilder, made_packed: dict[str, list[bool | None]]) -> None:
        """`made_packed` lasts as long as the builder's tracer, which calls a function once for all like operands."""
        self.b, self._made_packed = b, made_packed

    def constant(self, strings: Any) -> Text:
        spans, pool, is_packed = constant_text(strings)
        return Text(self.b.constant(spans, tf.int64), self.b.constant(pool, tf.uint8), is_packed)

    def merged(self, texts: Sequence[Text]) -> list[Text]:
        """The same strings in one pool. The spans of the first stay as they are, so it may be a list."""
        b, pools = self.b, list(dict.fromkeys(each.pool for each in texts))
        if len(pools) == 1:
            return list(texts)
        offsets, total = {}, b.constant(0)
        for pool in pools:
            offsets[pool], total = b.mul(b.cast(total, tf.int64), START), b.add(total, b.dim(pool, 0))
        joined = b.concat(pools)
        return [Text(e.spans if e.pool is pools[0] else b.add(e.spans, offsets[e.pool]), joined) for e in texts]

    def call(self, function: Callable[..., Any], *operands: Operand, **keywords: Any) -> list[Any]:
        """Each result as a Value or a Text."""
        values: list[Value] = []
        layout = tuple(_layout(each, values) for each in operands)
        key = repr((function, layout, keywords, [value.type for value in values]))
        recipe = _Recipe(function, layout, keywords, key, self._made_packed)
        made = iter(self.b.trace(recipe, *values))
        return [next(made) if each is None else Text(next(made), next(made), each) for each in self._made_packed[key]]


def _layout(operand: Operand, values: list[Value]) -> Any:
    """The operand with None for each Value, which goes to `values`."""
    if isinstance(operand, list):
        return [_layout(each, values) for each in operand]
    if isinstance(operand, Text):
        values += operand[:2]
        return Text(None, None, operand.is_packed)
    if isinstance(operand, Value):
        values.append(operand)
        return None
    return operand


class _Recipe:
    """A function of Text as one of plain tensors. Equal recipes share a trace."""

    def __init__(
        self,
        function: Callable[..., Any],
        layout: tuple[Any, ...],
        keywords: dict[str, Any],
        key: str,
        made_packed: dict[str, list[bool | None]],
    ) -> None:
        self._function, self._layout, self._keywords = function, layout, keywords
        self._key, self._made_packed = key, made_packed
        self.__name__ = function.__name__

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Recipe) and self._key == other._key

    def __call__(self, *tensors: Any) -> list[Any]:
        remaining = iter(tensors)

        def filled(entry: Any) -> Any:
            if isinstance(entry, Text):
                return Text(next(remaining), next(remaining), entry.is_packed)
            return list(map(filled, entry)) if isinstance(entry, list) else next(remaining) if entry is None else entry

        made = self._function(*map(filled, self._layout), **self._keywords)
        results = made if isinstance(made, list) else [made]
        self._made_packed[self._key] = [each.is_packed if isinstance(each, Text) else None for each in results]
        return [tensor for each in results for tensor in (each[:2] if isinstance(each, Text) else [each])]


def keywords_of(function: Callable[..., Any]) -> list[str]:
    return [each.name for each in inspect.signature(function).parameters.values() if each.kind is each.KEYWORD_ONLY]
