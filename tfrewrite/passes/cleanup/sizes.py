"""What follows from fixed shapes becomes a constant."""

from __future__ import annotations

from collections.abc import Container
from typing import Any

import numpy as np

from tfrewrite.ir.builder import Builder
from tfrewrite.ir.facts import is_static
from tfrewrite.ir.graph import Value
from tfrewrite.ir.module import Module
from tfrewrite.passes.context import Context


def fold_sizes(module: Module, context: Context, varying: Container[Value] = ()) -> bool:
    """Replaces each size that inference knows by a constant, so that work done only for a shape goes.

    Before: zeros(shape(cell(x)))
    After:  zeros([1, 32])
    """
    changed = False
    for node in module.editable():
        b = Builder.replacing(module, node)
        for value in node.outputs if node.op != "Const" else ():
            shape: Any = value.shape
            if value in varying or not value.users or not is_static(shape):
                continue
            if value.fact.is_constant:
                value.replace_with(b.constant(np.reshape(value.fact.items, shape), value.dtype))  # type: ignore[arg-type]
            elif node.op in ("ZerosLike", "OnesLike") and value.dtype.is_numeric:
                value.replace_with(b.op("Fill", b.constant(shape), b.constant(int(node.op == "OnesLike"), value.dtype)))
            changed |= not value.users
    return changed
