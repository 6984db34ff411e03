"""The rules for list ops, and what a rule may know about its op."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tfrewrite.ir.facts import ListContent
from tfrewrite.passes.lists.columns import Evaluate
from tfrewrite.passes.rule import RuleSet
from tfrewrite.support.shapes import Shape


@dataclass(frozen=True)
class Op:
    attr: Callable[..., Any]
    layout: Any
    """Of the first result, if that is a list or an optional."""
    content: ListContent
    """What is known of the first operand, if that is a list."""
    result_shapes: list[Shape]
    result_dtypes: list[Any]
    is_in_range: bool
    """Whether the index is proved to name a row."""
    evaluate: Evaluate


RULES = RuleSet()
"""Each takes a Builder, an Op and the lowered operands. It returns the lowered result, or a Python list of several."""
