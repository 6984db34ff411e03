"""Brings the facts up to date after edits."""

from __future__ import annotations

from tfrewrite.ir.analysis.inference import infer_shapes
from tfrewrite.ir.module import Module


def update_facts(module: Module) -> None:
    """A public function that inference has specialised for its caller becomes that caller's private copy."""
    inference = infer_shapes(module)
    module.conflicts = inference.conflicts
    for body in inference.specialised:
        body.is_public = False
