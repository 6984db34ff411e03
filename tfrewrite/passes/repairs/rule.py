"""What a rule is, and the decorator that enters one in the table."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, TypeVar

import tensorflow as tf

from tfrewrite.ir.graph import Node

FLOAT32 = (tf.float32,)

EDITED: Any = object()
"""What a rule returns when it has changed the graph itself, and the node stays."""

_Apply = TypeVar("_Apply", bound=Callable[..., Any])


class Declined(Exception):
    """The node needs a repair that the rule cannot give. The message ends the sentence of a warning."""


class Stage(Enum):
    BEFORE_LISTS = auto()
    """For rules that make lists, or that remove what would keep a list or a float64 alive."""
    AFTER_LISTS = auto()
    LAST = auto()
    """For rules that look at what the others left, once dead code is gone."""


@dataclass(frozen=True)
class Rule:
    ops: tuple[str, ...]
    action: str
    apply: Callable[..., Any]
    """Takes a builder, the node and its inputs. Returns the new outputs, EDITED, or None if nothing is wrong."""
    error: float
    """The bound on |result - original| / max(1, |original|). 0 is exact."""
    types: Collection[tf.DType] | None
    stage: Stage

    def takes(self, node: Node) -> bool:
        return self.types is None or any(value.dtype in self.types for value in (*node.inputs, *node.outputs))


RULES: list[Rule] = []


def repairs(
    *ops: str,
    action: str,
    error: float = 0.0,
    types: Collection[tf.DType] | None = None,
    stage: Stage = Stage.AFTER_LISTS,
) -> Callable[[_Apply], _Apply]:
    """`action` is for the report. With `types`, the rule sees only nodes that read or make one of them."""

    def enter(apply: _Apply) -> _Apply:
        RULES.append(Rule(ops, action, apply, error, types, stage))
        return apply

    return enter
