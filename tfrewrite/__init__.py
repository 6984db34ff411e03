"""Converts TensorFlow models, loops and dynamic shapes included, to builtin TFLite ops, and verifies the result.

Only the names in `__all__` are public. TensorFlow is imported when one that needs it is first used.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tfrewrite.report.public import Report
from tfrewrite.support.config.import_config import GraphImportConfig
from tfrewrite.support.diagnostics import Error, MismatchError, ModelError, UnsupportedError, UsageError

if TYPE_CHECKING:
    from tfrewrite.api import Result, check, rewrite, to_tflite, verify

__all__ = [
    "Error",
    "GraphImportConfig",
    "MismatchError",
    "ModelError",
    "Report",
    "Result",
    "UnsupportedError",
    "UsageError",
    "check",
    "rewrite",
    "to_tflite",
    "verify",
]


def __getattr__(name: str) -> Any:
    if name == "__version__":
        from importlib import metadata

        return metadata.version(__name__)
    if name not in __all__:
        raise AttributeError(f"module 'tfrewrite' has no attribute '{name}'")
    from tfrewrite import api

    return getattr(api, name)
