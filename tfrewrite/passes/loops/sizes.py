"""Sizes that stay the same in all steps of a loop."""

from __future__ import annotations

from tfrewrite.ir.facts import Dims, Symbol
from tfrewrite.ir.graph import Node


def are_settled(dims: Dims, loop: Node) -> bool:
    """Whether each is a number, or known before the loop starts."""
    return dims is not None and all(
        isinstance(dim, int) or (isinstance(dim, Symbol) and _is_outside(dim, loop)) for dim in dims
    )


def _is_outside(symbol: Symbol, loop: Node) -> bool:
    return symbol.value.node is not loop and loop.body.is_within(symbol.value.body)
