"""A form computes one string op on bytes, in plain TensorFlow."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

_Function = TypeVar("_Function", bound=Callable[..., Any])


class Form(NamedTuple):
    function: Callable[..., Any]
    """Takes the op's operands, with a Text for each string tensor.

    It gets the attributes that it names as keywords, strings as bytes. `op` is the op's name, and `seconds` the time
    limit for a child process. It may raise Declined.
    """
    constants: dict[int, str]
    """The operands that must be constant, with their names for the user. They come as Python values."""


FORMS: dict[str, Form] = {}


def form(*ops: str, constants: dict[int, str] | None = None) -> Callable[[_Function], _Function]:
    def enter(function: _Function) -> _Function:
        FORMS.update(dict.fromkeys(ops, Form(function, constants or {})))
        return function

    return enter
