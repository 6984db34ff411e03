"""The one package that touches TensorFlow's private APIs. Each of its modules has a smoke test."""

from __future__ import annotations

from typing import Any

from tensorflow.python.framework import op_def_registry

_REGISTERED_BY_A_CONVERSION = (
    "TFLite_Detection_PostProcess",
    "UnidirectionalSequenceLstm",
    "UnidirectionalSequenceRnn",
)
"""The host program knows these once it has run the converter, and the child processes never do."""


def op_def(op: str) -> Any:
    """The OpDef of a registered op, or None."""
    return None if op in _REGISTERED_BY_A_CONVERSION else op_def_registry.get(op)
