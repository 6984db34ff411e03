"""A rule replaces one op by others. Rules come in sets, and a target says which sets it wants."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, TypeVar

import tensorflow as tf

from tfrewrite.ir.analysis.bounds import FloatBounds
from tfrewrite.ir.graph import Node

FLOAT32 = (tf.float32,)

ANY_OP = "*"
"""In place of op names, for a rule that goes by types or attributes."""

EDITED: Any = object()
"""What a rule returns when it has changed the graph itself, and the node stays."""

_Apply = TypeVar("_Apply", bound=Callable[..., Any])


def has_plain_operands(node: Node) -> bool:
    """Whether Gather and Concat have kernels for the types of all its inputs."""
    lacking = (tf.string, tf.float64, tf.complex64, tf.complex128, tf.variant, tf.resource)
    return not any(value.dtype in lacking for value in node.inputs)


class Stage(Enum):
    BEFORE_LISTS = auto()
    """For rules that make lists, or that remove what would keep a list or a float64 alive."""
    AFTER_LISTS = auto()
    GUARDS = auto()
    """For rules that keep a builtin from the values that it gets wrong. They fire only where those can occur."""
    EMPTY_OPERANDS = auto()
    """For rules that need to know which sizes can be 0. Only they have `Context.sizes`."""
    LAST = auto()
    """For rules that look at what the others left, once dead code is gone."""


@dataclass(frozen=True)
class Rule:
    name: str
    ops: tuple[str, ...]
    apply: Callable[..., Any]
    """Takes a builder, the node and its inputs. Returns the new outputs, EDITED, or None if nothing is wrong."""
    action: str = ""
    """For the report."""
    error: float = 0.0
    """The bound on |result - original| / max(1, |original|). 0 is exact."""
    types: Collection[tf.DType] | None = None
    """The rule sees only nodes that read or make one of these."""
    stage: Stage = Stage.AFTER_LISTS
    when: str = ""
    """For the manual: which nodes it fires on, and what it cannot cover."""
    traced: bool = False
    """Whether `apply` is a plain TensorFlow function of the op's operands and attributes."""
    only_if: Callable[[Node], bool] | None = None
    """A quick look at the node, before any work is done for it."""
    guarded: bool = False
    """Whether its new nodes get guards, as the user's own do. Otherwise it minds NaN and infinity itself."""
    needed_if: Callable[[Node, FloatBounds], bool] | None = None
    """Makes the rule a guard. It tells whether the node may meet a value that its builtin gets wrong."""
    constants: Mapping[int, str] = field(default_factory=dict)
    """For a rule on text: the operands that must be constant, with their names. They come as Python values."""

    def takes(self, node: Node) -> bool:
        has_type = self.types is None or any(value.dtype in self.types for value in (*node.inputs, *node.outputs))
        return has_type and (self.only_if is None or self.only_if(node))


class RuleSet:
    """Rules for one op are tried in the order in which they joined the set."""

    def __init__(self, rules: Iterable[Rule] = (), **defaults: Any) -> None:
        """`defaults` are fields of `Rule`, for the rules that are added later."""
        self._rules = {rule.name: rule for rule in rules}
        self._defaults = defaults

    def __iter__(self) -> Iterator[Rule]:
        return iter(self._rules.values())

    def __len__(self) -> int:
        return len(self._rules)

    def __add__(self, other: RuleSet) -> RuleSet:
        return RuleSet([*self, *other])

    def __sub__(self, other: RuleSet) -> RuleSet:
        return RuleSet(rule for rule in self if rule.name not in other._rules)

    def at(self, stage: Stage) -> RuleSet:
        return RuleSet(rule for rule in self if rule.stage is stage)

    @property
    def ops(self) -> set[str]:
        return {op for rule in self for op in rule.ops}

    def first_for(self, op: str) -> Rule:
        return next(rule for rule in self if op in rule.ops)

    def add(self, *ops: str, **fields: Any) -> Callable[[_Apply], _Apply]:
        """A decorator that makes its function the rule for these ops. `fields` are those of `Rule`."""
        fields = {**self._defaults, **fields, **({"stage": Stage.GUARDS} if "needed_if" in fields else {})}

        def enter(apply: _Apply) -> _Apply:
            name = f"{apply.__module__.rpartition('.')[2]}.{apply.__name__}"
            if name in self._rules:
                raise ValueError(f"Two rules are called {name}.")
            self._rules[name] = Rule(name, ops, apply, **fields)
            return apply

        return enter
