"""Gives each tensor whose size depends on values a fixed shape, and a count beside it."""

from __future__ import annotations

from tfrewrite.ir import clones, journal, traits
from tfrewrite.ir.analysis.constants import Folding
from tfrewrite.ir.analysis.inference import Inference
from tfrewrite.ir.analysis.intervals import Intervals
from tfrewrite.ir.facts import is_static
from tfrewrite.ir.graph import Node, Value, legal_name
from tfrewrite.ir.module import Module, Port, Signature, tensor_name
from tfrewrite.passes.bounds.padded import Padded, Padder, Unbounded, whole
from tfrewrite.passes.bounds.rules import RULES
from tfrewrite.passes.context import Context
from tfrewrite.passes.repairs.repair_builder import RepairBuilder
from tfrewrite.passes.repairs.repairer import frozen_variables, record
from tfrewrite.passes.repairs.tracer import Tracer
from tfrewrite.passes.whole_model.duplicate_variables import read_restored_duplicates
from tfrewrite.support.diagnostics import Blocker, Cause, Declined, Refusal

_OPS = RULES.ops


def bound_sizes(module: Module, context: Context) -> bool:
    """Pads such tensors to the largest size that they can have. An output gets a second one with its true shape.

    Before: y = boolean_mask(x: float32[8], x > 0)             y: float32[?]
    After:  y = the same entries, and zeros behind them        y: float32[8],  y_shape: int32[1]
    """
    if all(is_static(value.shape) for node in module.walk() for value in node.outputs if _is_data(value)):
        return False
    changed = clones.inline_calls(module.graph, module.graph.ordered(module.roots()))
    padding, inference = _Padding(module, context), Inference(module)
    for node in module.graph.ordered(module.roots()):
        inference.infer_node(node)
        changed |= padding.visit(node)
    if padding.add_shape_outputs() or module.has_new_interface:
        read_restored_duplicates(module, context)
    return changed


def _is_data(value: Value) -> bool:
    return value.dtype is not None and value.dtype.is_numpy_compatible


class _Padding:
    def __init__(self, module: Module, context: Context) -> None:
        self._module, self._context, self._intervals = module, context, Intervals()
        self._folding = Folding(context.options.time_limit, frozen_variables(module, context))
        self._padded: dict[Value, Padded] = {}

    def _padder(self, node: Node) -> Padder:
        b = RepairBuilder.at(self._module, node, self._folding, Tracer(self._context), self._context)
        return Padder(b, self._intervals)

    def visit(self, node: Node) -> bool:
        """A size that is only unknown to inference is left to the converter, and then to the target's check."""
        takes_padded = any(value in self._padded for value in node.inputs)
        if node.op in traits.PASS_THROUGH:
            pairs = ((new, self._padded[old]) for old, new in zip(node.inputs, node.outputs) if old in self._padded)
            self._padded.update((new, padded._replace(value=new)) for new, padded in list(pairs))
            return False
        if not takes_padded and all(is_static(value.shape) for value in node.outputs if _is_data(value)):
            return False
        with journal.transaction() as edits:
            try:
                if node.op not in _OPS or not all(is_static(value.shape) for value in node.inputs):
                    kind = "a loop or a branch" if node.bodies else "this op"
                    raise Declined(f"{kind} cannot take a tensor whose size depends on values")
                self._replace(node, is_source=not takes_padded)
            except Declined as reason:
                if takes_padded or isinstance(reason, Unbounded):
                    raise self._refusal(node, reason) from None
                edits.roll_back()
                return False
        return True

    def _replace(self, node: Node, is_source: bool) -> None:
        p, operands = self._padder(node), [self._padded.get(value) or whole(value) for value in node.inputs]
        with p.b:
            made = RULES.first_for(node.op).apply(p, node, *operands)
            results: list[Padded] = [made] if isinstance(made, Padded) else made
            for place, (result, old) in enumerate(zip(results, node.outputs)):
                if not is_static(result.value.shape):
                    raise Declined("its size depends on values in a way that has no padded form")
                for axis, size in enumerate((old.shape if is_source else old.declared) or ()):  # the rule may know less
                    if size is not None and axis in result.open_axes:
                        result = result.with_count(p.resized(result.value, axis, size), axis, size)
                results[place] = result._replace(value=clones.identity(result.value, node.name))
        self._padded.update((each.value, each) for each in results if each.open_axes)
        if is_source and any(each.open_axes for each in results):
            record(self._module, node, "padded its result to a fixed size")
        node.replace_with([each.value for each in results])

    def _refusal(self, node: Node, reason: Declined) -> Refusal:
        inputs = {self._module.tensor(port.tensor).node: name for name, port in self._signature.inputs.items()}
        sizes = [value.node for value in node.inputs if value.dtype.is_integer]
        scalars = [inputs[n] for n in self._module.graph.ordered(sizes) if n in inputs and n.outputs[0].rank in (0, 1)]
        hint = f"cut the model before it with --output_arrays={node.origin.name}, and do the rest in the app"
        if isinstance(reason, Unbounded):
            fixed = f"fix it with --constant_inputs={scalars[0]}=VALUE, or " if scalars else ""
            hint = f"{fixed}bound it in the model with tf.minimum"
        target = f"--target={self._context.options.target} needs fixed sizes"
        return Refusal(Blocker(node.op, node.origin, f"{target}, and {reason}", hint, cause=Cause.FORM))

    @property
    def _signature(self) -> Signature:
        return next(iter(self._module.signatures.values()))

    def add_shape_outputs(self) -> bool:
        module, outputs = self._module, self._signature.outputs
        padded = {
            name: self._padded[v] for name, port in outputs.items() if (v := module.tensor(port.tensor)) in self._padded
        }
        for name, result in padded.items():
            if (shape_name := f"{name}_shape") in outputs:
                raise self._refusal(result.value.node, Declined(f"the output '{shape_name}' is taken"))
            p = self._padder(result.value.node)
            with p.b:
                module.graph.exit.set_input(module.pinned[outputs[name].tensor], p.filled(result, 0))
                shape = clones.identity(p.b.tensor(list(result.counts)), legal_name(shape_name))
            module.pin(tensor_name(shape), shape)
            outputs[shape_name], module.shape_outputs[name] = Port(tensor_name(shape)), shape_name
        module.has_new_interface |= bool(padded)
        return bool(padded)
