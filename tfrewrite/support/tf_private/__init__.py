"""The one package that touches TensorFlow's private APIs. Each of its modules has a smoke test."""

from __future__ import annotations

from typing import Any

from tensorflow.python.framework import op_def_registry


def op_def(op: str) -> Any:
    """The OpDef of a registered op, or None."""
    return op_def_registry.get(op)
