"""JAX models. The passes import their work late, since other models need neither MLIR nor its parser."""

from __future__ import annotations

from tfrewrite.ir.graph import Node
from tfrewrite.ir.module import Module
from tfrewrite.passes.context import Context
from tfrewrite.support.diagnostics import Declined


def has_modules(module: Module) -> bool:
    return any(node.op == "XlaCallModule" for node in module.walk())


def size_of(node: Node) -> tuple[int, int]:
    """How many ops and how many float weights an XlaCallModule holds."""
    from tfrewrite.passes.stablehlo import vhlo

    artifact = node.attr("module", "").encode(errors="surrogateescape")
    try:
        ops = list(vhlo.parse(artifact).walk())
    except Declined:
        return len(artifact), len(artifact)  # so much that no cut drops it
    constants = [op.attrs["value"] for op in ops if op.name == "constant" and op.attrs["value"] is not None]
    return len(ops) - len(constants), sum(each.size for each in constants if each.dtype.kind == "f")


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
