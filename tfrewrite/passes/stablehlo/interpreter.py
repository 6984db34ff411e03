"""Runs a module's ops on TensorFlow tensors. Under `tf.function`, that writes the module as a graph."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import tensorflow as tf

from tfrewrite.ir.analysis.formulas import Formula
from tfrewrite.passes.stablehlo.arrays import Array
from tfrewrite.passes.stablehlo.sizes import Arithmetic
from tfrewrite.passes.stablehlo.vhlo import Op, Program, Region, Slot
from tfrewrite.support.diagnostics import Declined, first_line

Rule = Callable[..., Any]
"""Takes the interpreter, the op and its operands. Returns an Array, a tensor, or a list of those."""
RULES: dict[str, Rule] = {}
"""By the op's name. A custom call or a composite has its own name, behind an @."""


def rule(*names: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


class Unraisable(Declined):
    def __init__(self, op: Op, reason: str) -> None:
        super().__init__(reason)
        self.op = op


class BrokenAssertion(Exception):
    """The module does not take operands of these shapes."""


@dataclass
class Interpreter:
    program: Program
    may_update_slices: bool = True
    minds_float_edges: bool = True
    sizes: Arithmetic = field(default_factory=Arithmetic)
    values: dict[Slot, Array] = field(default_factory=dict)
    demands: list[Formula] = field(default_factory=list)
    """What the module asserts to be at least 0."""

    def run(self, region: Region, args: Sequence[Array]) -> list[Array]:
        self.values.update(zip(region.args, args, strict=True))
        for op in region.ops:
            try:
                self.values.update(zip(op.results, self._apply(op), strict=True))
            except Unraisable:
                raise
            except (Declined, ValueError, TypeError, NotImplementedError, tf.errors.OpError) as error:
                raise Unraisable(op, first_line(error)) from error
        return [self.values[each] for each in region.results]

    def _apply(self, op: Op) -> list[Array]:
        own_name = op.attrs.get("call_target_name") or op.attrs.get("name")
        if not (apply := RULES.get(f"@{own_name}") or RULES.get(op.name)):
            raise Declined("tfrewrite has no form for it")
        if any(each.dtype is None for each in (*op.operands, *op.results)):
            raise Declined("it has a type that TensorFlow lacks")
        made = apply(self, op, *(self.values[each] for each in op.operands))
        results = made if isinstance(made, list) else [made]
        for result, slot in zip(results, op.results):
            if not isinstance(result, Array):
                result.set_shape(slot.shape)
        return [each if isinstance(each, Array) else Array.of(self.sizes, each) for each in results]

    def probe(self, region: Region, samples: Sequence[Any]) -> list[Any]:
        """What a region on scalars answers for each entry of these NumPy vectors."""
        with tf.init_scope():
            args = [Array(self.sizes, slot.dtype, (), (), tf.constant(x)) for slot, x in zip(region.args, samples)]
            return [each.core.numpy() for each in self.run(region, args)]
