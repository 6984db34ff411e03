"""The value of --replacements: a mapping from op names to functions, or MODULE:NAME, which says where one is."""

from __future__ import annotations

import importlib
import os
import re
import runpy
import sys
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from tfrewrite.support.diagnostics import UsageError, first_line, suggest


def parse(name: str, value: Any) -> Any:
    """The module is not imported yet, since it imports TensorFlow."""
    if isinstance(value, Mapping):
        return _checked(value)
    if not isinstance(value, str) or not re.fullmatch(r".+:\w+", value):
        raise UsageError(f"--{name} takes MODULE:NAME, or in Python a mapping from op names to functions.")
    return value


def load(value: Any) -> Mapping[str, Callable[..., Any]]:
    return _imported(value, os.getcwd()) if isinstance(value, str) else value or {}


@cache
def _imported(place: str, folder: str) -> dict[str, Callable[..., Any]]:
    module, _, name = place.rpartition(":")
    sys.path.insert(0, folder)
    try:
        names = runpy.run_path(module) if module.endswith(".py") else vars(importlib.import_module(module))
    except (Exception, SystemExit) as error:  # the user's code may raise every kind
        cause = f"{type(error).__name__}: {first_line(error)}"
        raise UsageError(f"--replacements: cannot import '{module}': {cause}") from error
    finally:
        sys.path.remove(folder)
    if name not in names:
        raise UsageError(f"--replacements: '{module}' has no '{name}'.{suggest(name, names)}")
    if not isinstance(names[name], Mapping):
        raise UsageError(f"--replacements: '{place}' is no mapping from op names to functions.")
    return _checked(names[name])


def _checked(functions: Mapping[Any, Any]) -> dict[str, Callable[..., Any]]:
    for op, function in functions.items():
        if not isinstance(op, str) or not callable(function):
            raise UsageError(
                f"--replacements maps op names to functions, and has {op!r}: {first_line(repr(function))}."
            )
    return dict(functions)
