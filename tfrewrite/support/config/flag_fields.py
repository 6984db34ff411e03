"""A flag is a dataclass field that carries its help text and its parser. The command line is built from these."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from tfrewrite.support.diagnostics import UsageError, suggest

Parser = Callable[[str, Any], Any]
"""Takes the flag's name and what was given for it. Raises UsageError."""

_SWITCH_WORDS = {
    **dict.fromkeys(("true", "t", "yes", "on", "1"), True),
    **dict.fromkeys(("false", "f", "no", "off", "0", ""), False),
}


@dataclass(frozen=True)
class Flag:
    group: str
    help: str
    parse: Parser
    default: Any
    is_repeatable: bool = False

    @property
    def is_switch(self) -> bool:
        return self.parse is _switch


def flag(group: str, help: str, parse: Parser, default: Any = None, is_repeatable: bool = False) -> Any:
    return field(default=default, metadata={"flag": Flag(group, help, parse, default, is_repeatable)})


def switch(group: str, help: str, default: bool | None = False) -> Any:
    """A default of None leaves the choice to the target or the output."""
    return flag(group, help, _switch, default)


def flags_of(kind: Any) -> dict[str, Flag]:
    return {each.name: each.metadata["flag"] for each in fields(kind) if "flag" in each.metadata}


def split_off(kind: Any, given: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """What is given for the flags of `kind`, and the rest."""
    own = {name: given[name] for name in flags_of(kind) if name in given}
    return own, {name: value for name, value in given.items() if name not in own}


def parse_all(kind: Any, given: Mapping[str, Any], noun: str) -> dict[str, Any]:
    """The values for a dataclass of flags. None stands for a flag's default."""
    declared = flags_of(kind)
    for name in given:
        if name not in declared:
            raise UsageError(f"Unknown {noun} '{name}'.{suggest(name, declared)}")
    return {name: declared[name].parse(name, value) for name, value in given.items() if value is not None}


def _switch(name: str, value: Any) -> bool:
    word = str(value).strip().lower()
    if word not in _SWITCH_WORDS:
        raise UsageError(f"{name} takes True or False, not {value!r}.")
    return _SWITCH_WORDS[word]


def text(name: str, value: Any) -> str:
    if not isinstance(value, str):
        raise UsageError(f"{name} takes the text of the flag, not {value!r}.")
    return value


def path(name: str, value: Any) -> str:
    if not isinstance(value, str | os.PathLike):
        raise UsageError(f"--{name} takes a path, not {value!r}.")
    return os.path.expanduser(value)


def listed(name: str, value: Any) -> tuple[Any, ...]:
    if isinstance(value, str | os.PathLike | Mapping):
        return (value,)
    if not isinstance(value, Iterable):
        raise UsageError(f"--{name} takes one entry or a list, not {value!r}.")
    return tuple(value)


def number(name: str, value: Any) -> float:
    try:
        parsed = float(value)
    except (TypeError, ValueError):
        parsed = math.nan
    if not 0 <= parsed < math.inf:
        raise UsageError(f"--{name} takes a number that is not negative, not {value!r}.")
    return parsed


def one_of(*choices: str) -> Parser:
    def parse(name: str, value: Any) -> Any:
        if value not in choices:
            raise UsageError(f"--{name} takes {', '.join(choices[:-1])} or {choices[-1]}, not '{value}'.")
        return value

    return parse
