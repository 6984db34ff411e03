"""JAX models. The passes import their work late, since other models need neither MLIR nor its parser."""

from __future__ import annotations

from tfrewrite.ir.module import Module
from tfrewrite.passes.context import Context


def has_modules(module: Module) -> bool:
    return any(node.op == "XlaCallModule" for node in module.walk())


def raise_modules(module: Module, context: Context, keeps_demands: bool = False) -> bool:
    """Writes each module's StableHLO as TensorFlow ops.

    Before: y = XlaCallModule(x, module="tanh(dot_general(x, w))")
    After:  y = Tanh(MatMul(x, w))
    """
    if not has_modules(module):
        return False
    from tfrewrite.passes.stablehlo.raising import raise_all

    return raise_all(module, context, keeps_demands)


def refine_modules(module: Module, context: Context) -> bool:
    """Carries shapes through the modules that stay, and specialises each one whose operands are static."""
    if not has_modules(module):
        return False
    from tfrewrite.passes.stablehlo.refinement import refine

    refine(module)
    return True
