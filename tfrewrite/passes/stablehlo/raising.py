"""Replaces each XlaCallModule by the TensorFlow ops that compute the same, so that all other passes apply."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import tensorflow as tf

from tfrewrite.ir import calls
from tfrewrite.ir.analysis.formulas import of
from tfrewrite.ir.builder import Builder
from tfrewrite.ir.facts import Symbol, compatible, is_static, refine_shape
from tfrewrite.ir.graph import Body, Node, Value
from tfrewrite.ir.module import Module
from tfrewrite.ops import Tensor
from tfrewrite.passes.cleanup.fresh_facts import update_facts
from tfrewrite.passes.context import Context, Pass
from tfrewrite.passes.control_flow.branches import cases_to_ifs
from tfrewrite.passes.repairs import tracer
from tfrewrite.passes.stablehlo import rules, vhlo
from tfrewrite.passes.stablehlo.arrays import Array
from tfrewrite.passes.stablehlo.idioms import recognise_reductions
from tfrewrite.passes.stablehlo.interpreter import BrokenAssertion, Interpreter, Unraisable
from tfrewrite.passes.stablehlo.modules import CalledModule, failure, read_module
from tfrewrite.support.diagnostics import Declined
from tfrewrite.support.shapes import format_shape


def raise_all(module: Module, context: Context, keeps_demands: bool) -> bool:
    """With `keeps_demands`, what a module asserts about its sizes stays, as Assert nodes."""
    passes = (Pass(cases_to_ifs, needs_facts=False), Pass(recognise_reductions))
    changed = False
    for node in [node for node in module.editable() if node.op == "XlaCallModule"]:
        if changed:  # its operands may come from the last one
            update_facts(module)
        try:
            _raise(module, node, tracer.Tracer(replace(context, traced_passes=passes)), context, keeps_demands)
            changed = True
        except BrokenAssertion as broken:
            given = f" (input shapes: {', '.join(module.refined_inputs)})" if module.refined_inputs else ""
            raise failure(node, f"the shapes break its module's constraints{given}: {broken}") from broken
        except Declined as declined:
            module.notes.declined[node.origin] = reason = _reason(node, declined)
            module.notes.warn(f"XlaCallModule {node.origin} stays one op, since {reason}.")
            changed |= _bypass(module, node)
        changed |= _drop_idle_assignments(node.body)
    return changed


def _raise(module: Module, node: Node, tracing: tracer.Tracer, context: Context, keeps_demands: bool) -> None:
    called = read_module(node)
    if called.calls_back or not called.runs_on_cpu:
        raise Declined("it calls back into TensorFlow" if called.calls_back else "it was not exported for a CPU")
    for index, (value, arg) in enumerate(zip(node.inputs, called.args)):
        if not compatible(value.shape, arg.shape):
            shapes = map(format_shape, (value.shape, arg.shape))
            raise BrokenAssertion("operand {} is {}, and it takes {}".format(index, *shapes))
    program = vhlo.parse(called.artifact)

    def xla_module(*operands: Tensor) -> list[Tensor]:
        run = Interpreter(program, context.options.enable_dynamic_update_slice, context.can.floats)
        main = program.functions["main"]
        results = run.run(main, args := _arguments(run, called, operands))
        fed = [each for each, slot in zip(args, main.args) if not slot.is_token][len(called.platforms) > 1 :]
        for value, array in zip(node.inputs, fed) if _always_runs(node) else ():
            dims = zip(value.fact.dims or (), array.dims)
            module.filled_sizes |= {own for own, dim in dims if isinstance(own, Symbol) and run.sizes.at_most(1, dim)}
        found = [each.full for each, slot in zip(results, main.results) if not slot.is_token]
        demands = [run.sizes.number(each) >= 0 for each in run.demands if keeps_demands and each.terms]
        return [*found, *demands] if len(found) == len(node.outputs) else []

    specs = [tf.TensorSpec(refine_shape(x.shape, arg.shape), x.dtype) for x, arg in zip(node.inputs, called.args)]
    if not (traced := tracing.trace(xla_module, specs, {})):
        raise Declined("its tokens are operands")
    b = Builder.replacing(module, node)
    results = tracer.splice(b, traced, [_shaped(b, value, spec) for value, spec in zip(node.inputs, specs)])
    results, demands = results[: len(node.outputs)], results[len(node.outputs) :]
    for index, (value, stated) in enumerate(zip(results, node.attr("Sout"))):
        if not compatible(value.shape, stated):
            raise BrokenAssertion(
                f"result {index} is {format_shape(value.shape)}, and Sout says {format_shape(stated)}"
            )
    if demands:
        results = [b.op("Identity", each) for each in results]
        checks = [b.node("Assert", each, [each]) for each in demands]
        for each in results:
            each.node.add_controls(checks)
    module.notes.count([node])
    node.replace_with(results)


def _always_runs(node: Node) -> bool:
    owner = node.body.owner
    return owner is None or (calls.is_call(owner) and _always_runs(owner))


def _shaped(b: Builder, value: Value, spec: tf.TensorSpec) -> Value:
    """The module may state more of an operand's shape than the graph does."""
    return value if spec.shape == tf.TensorShape(value.shape) else b.op("EnsureShape", value, shape=tuple(spec.shape))


def _arguments(run: Interpreter, called: CalledModule, operands: tuple[Tensor, ...]) -> list[Array]:
    slots, fed = list(run.program.functions["main"].args), iter(operands)
    first = []
    if len(called.platforms) > 1:
        index = called.platforms.index("CPU") if "CPU" in called.platforms else 0
        first = [Array.of_items(run.sizes, of(index), slots.pop(0).dtype)]
    if sum(not slot.is_token for slot in slots) != len(operands):
        raise Declined("its tokens are operands")
    return [*first, *(rules.control.token(run) if x.is_token else Array.of(run.sizes, next(fed)) for x in slots)]


def _reason(node: Node, declined: Declined) -> str:
    if not isinstance(declined, Unraisable):
        return str(declined)
    artifact = read_module(node).artifact
    source = vhlo.source_of(artifact, list(vhlo.parse(artifact).walk()).index(declined.op))
    return f"its {declined.op.title}{f' (from {source})' if source else ''} cannot be raised: {declined}"


def _bypass(module: Module, node: Node) -> bool:
    """Keras hands every variable through the module, and the converter stops at the uint32 seed of a Dropout."""
    try:
        main = vhlo.parse(read_module(node).artifact).functions["main"]
    except Declined:
        return False
    slots, results = ([each for each in side if not each.is_token] for side in (main.args, main.results))
    b, changed = Builder.replacing(module, node), False
    for place, (value, slot) in enumerate(zip(node.inputs, slots[len(slots) - len(node.inputs) :])):
        if slot.uses == results.count(slot) and value.dtype == tf.uint32 and is_static(slot.shape):
            for output in (output for output, result in zip(node.outputs, results) if result is slot):
                output.replace_with(value)
            node.set_input(place, b.constant(np.zeros(slot.shape, np.uint32)))
            changed = True
    return changed


def _drop_idle_assignments(body: Body) -> bool:
    """Keras then writes each one back, though inference has changed none."""
    users = [node for node in body.nodes.values() if any(x.dtype == tf.resource for x in node.inputs)]
    writers = [node for node in users if node.op != "ReadVariableOp"]
    idle = [
        node
        for node in writers
        if node.op == "AssignVariableOp"
        and (read := node.inputs[1].source().node).op == "ReadVariableOp"
        and read.inputs[0] is node.inputs[0]
        and not any(other is not node and node.inputs[0] in other.inputs for other in writers)
    ]
    for node in idle:
        node.replace_with([])
    return bool(idle)
