"""Writes out each step of a loop, and both sides of a branch."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tfrewrite.ir import calls, clones, traits
from tfrewrite.ir.analysis.inference import Inference
from tfrewrite.ir.builder import Builder
from tfrewrite.ir.facts import is_static
from tfrewrite.ir.graph import Body, Node, Value
from tfrewrite.ir.loop import Loop
from tfrewrite.ir.module import Module
from tfrewrite.passes.context import Context
from tfrewrite.support.diagnostics import Blocker, Cause, ModelError, Refusal, Repair
from tfrewrite.support.words import words

MAX_OPS = 20_000
"""The most ops that all steps together may have."""

_SAFE_ON_ANY_INTEGER = words(
    """Add AddV2 Sub Mul Neg Abs Maximum Minimum Cast Equal NotEqual Less LessEqual Greater GreaterEqual Select
    SelectV2 Pack Unpack ConcatV2 Shape ZerosLike XlaDynamicUpdateSlice"""
)
_SAFE_ON_ANY_FIRST = words("Reshape ExpandDims Squeeze Transpose Slice StridedSlice Tile Sum Max Min OneHot")
_REJECT_SOME_VALUES = ("CheckNumerics", "Cholesky", "MatrixInverse", "MatrixSolve", "StringToNumber", "EnsureShape")


def unroll(module: Module, context: Context) -> bool:
    """Removes every loop and branch.

    Before: for i in range(2): h = f(h);   y = a(h) if c else b(h)
    After:  h = f(f(h));                   y = SelectV2(c, a(h), b(h))
    """
    return _Expansion(module).in_body(module.graph, module.roots())


def inline_single_steps(module: Module, context: Context) -> bool:
    """Replaces a loop of one trip by its body, as a streaming model for one frame has it."""
    loops = [loop for loop in Loop.among(module.graph.ordered(module.roots())) if loop.trips == 1]
    for loop in loops:
        clones.inline(loop.node, loop.body)
    return bool(loops)


class _Expansion:
    def __init__(self, module: Module) -> None:
        self._module, self._inference = module, Inference(module)
        self._has_writes = any(traits.writes_variable(node.op) for node in module.walk())
        self._count = 0
        self._shared: dict[tuple[Node | Value, ...], list[Value]] = {}
        """The copy of a node for these inputs. So all steps read one set of weights."""
        self._last_effects: list[Node] = []
        self._guesses: list[Node] = []
        """The branches whose sides are being written, without knowing which is taken."""
        self._b: Builder
        self._site: Node

    def in_body(self, body: Body, roots: Sequence[Node] | None = None) -> bool:
        changed = False
        for node in body.ordered(roots):
            if changed:
                self._inference.infer_node(node)
            if calls.is_call(node):
                changed |= self.in_body(node.bodies[0])
            elif node.bodies:
                self._replace(node)
                changed = True
            elif node.op.removeprefix("Ref") in ("Enter", "Switch"):
                raise _refusal(node, "it is TF1 control flow that was not raised", "drop --noupgrade_legacy")
        return changed

    def _replace(self, node: Node) -> None:
        self._b, self._site = Builder(self._module, node.body, node.name, node.origin), node
        self._last_effects, self._shared = list(node.controls), {}
        results = self._expand(node, list(node.inputs))
        results = [clones.identity(each, f"{node.name}/output", self._last_effects) for each in results]
        self._module.notes.count([node])
        self._module.notes.repairs.append(Repair(node.op, node.origin, "unrolled"))
        if node in node.body.exit.controls or calls.has_effects(node):
            node.body.exit.add_controls(self._last_effects)
        node.replace_with(results, self._last_effects)

    def _expand(self, node: Node, inputs: list[Value]) -> list[Value]:
        if calls.is_call(node):
            return self._write(node.bodies[0], inputs)
        if loop := Loop.of(node):
            return self._steps(loop, inputs)
        if inputs[0].fact.dims == () and isinstance(choice := inputs[0].fact.scalar, int):
            return self._write(node.bodies[0 if choice else 1], inputs[1:])
        return self._select(node, inputs[0], inputs[1:])

    def _steps(self, loop: Loop, variables: list[Value]) -> list[Value]:
        """A loop that may stop early takes all steps up to its bound. A flag picks the results of the last live one."""
        b, is_live = self._b, None
        results, shapes = list(variables), dict[int, Value]()
        while (test := self._test(loop, variables)).fact.scalar != 0:
            if not isinstance(test.fact.scalar, int):
                is_live = b.reshape(test if is_live is None else b.op("LogicalAnd", is_live, test), [])
            variables = self._write(loop.body, variables)
            for slot, (old, new) in enumerate(zip(results, variables)):
                if is_live is None or old is new:
                    results[slot] = new
                elif not (is_static(old.shape) and is_static(new.shape) and old.rank == new.rank):
                    raise _refusal(loop.node, f"it may stop early, and a variable goes from {old.type} to {new.type}")
                else:
                    if old.shape != new.shape or slot in shapes:
                        shapes[slot] = b.select(is_live, b.shape(new), shapes.get(slot) or b.shape(old))
                    results[slot] = b.select(is_live, _padded(b, new, old), _padded(b, old, new))
        return [b.op("Slice", x, [0] * (x.rank or 0), shapes[n]) if n in shapes else x for n, x in enumerate(results)]

    def _test(self, loop: Loop, variables: list[Value]) -> Value:
        self._spend()
        (test,) = self._write(loop.condition, variables)
        if isinstance(test.fact.scalar, int):
            return test
        if not _has_bound(test):
            hint = "pin the length with --input_shapes or a count with --constant_inputs, or set maximum_iterations"
            raise _refusal(loop.node, "the number of its steps is known only at run time", hint)
        if calls.has_effects(loop.node):
            raise _refusal(loop.node, "it may stop early, and its steps have effects")
        return test

    def _select(self, node: Node, predicate: Value, operands: list[Value]) -> list[Value]:
        if predicate.dtype != tf.bool or predicate.shape != ():
            raise _refusal(node, "its predicate is not one bool")
        self._guesses.append(node)
        sides = list(zip(*(self._write(body, operands) for body in node.bodies)))
        self._guesses.pop()
        for a, b in sides:
            if a is not b and (a.rank is None or a.fact.dims != b.fact.dims or not a.dtype.is_numpy_compatible):
                raise _refusal(node, f"one side gives {a.type} and the other {b.type}, which no select can join")
        return [a if a is b else self._b.select(predicate, a, b) for a, b in sides]

    def _write(self, body: Body, arguments: list[Value]) -> list[Value]:
        values = dict(zip(body.args, arguments, strict=True))
        for node in body.ordered():
            inputs = [values[each] for each in node.inputs]
            if node.bodies:
                values.update(zip(node.outputs, self._expand(node, inputs)))
            elif node.op in ("Identity", "IdentityN", "NoOp"):
                values.update(zip(node.outputs, inputs))
            else:
                values.update(zip(node.outputs, self._shared.get((node, *inputs)) or self._copy(node, inputs)))
        return [values[each] for each in body.results]

    def _copy(self, node: Node, inputs: list[Value]) -> list[Value]:
        """Ops with effects run one after the other, in an order that the body allows."""
        copy = clones.copy_nodes([node], self._b.body, dict(zip(node.inputs, inputs)))[node]
        self._inference.infer_node(copy)
        if self._guesses and (calls.has_effects(copy) or copy in self._inference.conflicts or _may_fail(copy)):
            reason = f"both of its sides would run, and {node.op} {node.origin} may fail or have an effect"
            raise _refusal(self._guesses[-1], reason)
        outputs = copy.outputs
        if calls.is_stateful(copy) if self._has_writes else calls.has_effects(copy):
            copy.add_controls(self._last_effects)
            self._last_effects = [copy]
        elif outputs and all(each.fact.is_constant for each in outputs):
            self._b.body.remove(copy)
            outputs = [self._b.constant(np.reshape(each.fact.items, each.shape), each.dtype) for each in outputs]  # type: ignore[arg-type]
            self._shared[(node, *inputs)] = outputs
            return outputs
        else:
            self._shared[(node, *inputs)] = outputs
        self._spend()
        return outputs

    def _spend(self) -> None:
        self._count += 1
        if self._count > MAX_OPS:
            raise ModelError(
                f"--unroll: at {self._site.origin} the model passes the limit of {MAX_OPS:,} ops. "
                "Pin a shorter length with --input_shapes, or add --stream_frames."
            )


def _has_bound(test: Value) -> bool:
    """Whether one of the terms that the condition joins with "and" is known beforehand, as a counter's test is."""
    if test.node.op == "LogicalAnd":
        return any(map(_has_bound, test.node.inputs))
    return test.fact.is_constant


def _padded(b: Builder, value: Value, other: Value) -> Value:
    """With zeros up to the other's shape, where that is larger."""
    amounts = [[0, max(wanted - size, 0)] for size, wanted in zip(value.shape, other.shape)]  # type: ignore[arg-type,operator]
    return b.op("Pad", value, amounts) if np.any(amounts) else value


def _may_fail(node: Node) -> bool:
    """An index, a size or a divisor may be sound only where the predicate holds."""
    if node.op in _REJECT_SOME_VALUES:
        return True
    if node.op in _SAFE_ON_ANY_INTEGER:
        return False
    if node.op == "GatherV2" and node.inputs[1].fact.is_constant and isinstance(node.inputs[2].fact.scalar, int):
        size = node.inputs[0].shape and node.inputs[0].shape[node.inputs[2].fact.scalar]
        return not size or not all(index in range(size) for index in node.inputs[1].fact.items or ())
    if node.op in ("Reshape", "Slice", "StridedSlice") and not is_static(node.inputs[0].shape):
        return True
    operands = node.inputs[node.op in _SAFE_ON_ANY_FIRST :]
    integers = [each for each in operands if each.dtype is not None and each.dtype.is_integer]
    if node.op.endswith(("Div", "Mod")) and integers:
        return not integers[1].fact.is_constant or 0 in (integers[1].fact.items or ())
    return "Gather" in node.op or not all(each.fact.is_constant for each in integers)


def _refusal(node: Node, reason: str, hint: str = "drop --unroll, or take a target that has loops") -> Refusal:
    return Refusal(Blocker(node.op, node.origin, f"it cannot be unrolled: {reason}", hint, cause=Cause.FORM))
