"""Python's operators on values. Each adds a node through the builder of the enclosing `with builder:` block."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tfrewrite.ir.graph import Value

active_builder: ContextVar[Any] = ContextVar("active_builder")


def _binary(op: str, is_reflected: bool = False) -> Callable[[Any, Any], Value]:
    def apply(value: Any, other: Any) -> Any:
        return _builder_for(value).op(op, *((other, value) if is_reflected else (value, other)))

    return apply


def _unary(op: str) -> Callable[[Any], Value]:
    return lambda value: _builder_for(value).op(op, value)


def _builder_for(value: Value) -> Any:
    builder = active_builder.get()
    return builder if builder.body is value.body else builder.inside(value.body)


class Operators:
    """`==` stays identity, since values are the keys of dictionaries."""

    __slots__ = ()
    __array_ufunc__ = None  # so that NumPy leaves `array * value` to the value

    __add__, __radd__ = _binary("AddV2"), _binary("AddV2", True)
    __sub__, __rsub__ = _binary("Sub"), _binary("Sub", True)
    __mul__, __rmul__ = _binary("Mul"), _binary("Mul", True)
    __truediv__, __rtruediv__ = _binary("RealDiv"), _binary("RealDiv", True)
    __floordiv__, __rfloordiv__ = _binary("FloorDiv"), _binary("FloorDiv", True)
    __mod__, __rmod__ = _binary("FloorMod"), _binary("FloorMod", True)
    __lt__, __le__ = _binary("Less"), _binary("LessEqual")
    __gt__, __ge__ = _binary("Greater"), _binary("GreaterEqual")
    __and__, __or__ = _binary("LogicalAnd"), _binary("LogicalOr")
    __neg__, __invert__ = _unary("Neg"), _unary("LogicalNot")
