"""The user's own code, which --replacements and --custom_objects name."""

from __future__ import annotations

import importlib
import os
import re
import runpy
import sys
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from tfrewrite.support.config.flag_fields import path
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


def parse_objects(name: str, value: Any) -> Any:
    return dict(value) if isinstance(value, Mapping) else path(name, value)


def names_in(flag: str, module: str) -> dict[str, Any]:
    """Imports a module or runs a file, which may import those beside it."""
    folders = [os.getcwd(), os.path.dirname(os.path.abspath(module))]
    sys.path[:0] = folders
    try:
        return runpy.run_path(module) if module.endswith(".py") else vars(importlib.import_module(module))
    except (Exception, SystemExit) as error:  # the user's code may raise every kind
        raise UsageError(f"--{flag}: cannot import '{module}': {type(error).__name__}: {first_line(error)}") from error
    finally:
        for folder in folders:
            sys.path.remove(folder)


@cache
def _imported(place: str, folder: str) -> dict[str, Callable[..., Any]]:
    """`folder` is the working one, on which the meaning of `place` depends."""
    module, _, name = place.rpartition(":")
    names = names_in("replacements", module)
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
