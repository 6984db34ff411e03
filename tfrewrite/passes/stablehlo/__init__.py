"""Carries shapes through XlaCallModule, and specialises its module."""

from __future__ import annotations

from tfrewrite.ir.module import Module
from tfrewrite.passes.context import Context


def refine_modules(module: Module, context: Context) -> bool:
    if not any(node.op == "XlaCallModule" for node in module.walk()):
        return False
    from tfrewrite.passes.stablehlo.refinement import refine  # other models need not load TensorFlow's MLIR bindings

    refine(module)
    return True
