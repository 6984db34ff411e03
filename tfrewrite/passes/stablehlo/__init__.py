"""Carries shapes through XlaCallModule, and specialises its module."""

from __future__ import annotations

from tfrewrite.ir.module import Module
from tfrewrite.support.config.options import Options


def refine_modules(module: Module, options: Options) -> None:
    if any(node.op == "XlaCallModule" for node in module.walk()):
        from tfrewrite.passes.stablehlo.refining import refine  # other models need not load TensorFlow's MLIR bindings

        refine(module)
