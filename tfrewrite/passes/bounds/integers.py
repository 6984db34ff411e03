"""Takes int64 out of a model, for the targets that have int32 only."""

from __future__ import annotations

import tensorflow as tf

from tfrewrite.ir import clones
from tfrewrite.ir.analysis.constants import Folding
from tfrewrite.ir.analysis.inference import Inference
from tfrewrite.ir.analysis.intervals import Intervals
from tfrewrite.ir.builder import Builder
from tfrewrite.ir.graph import Node, Value
from tfrewrite.ir.module import Module
from tfrewrite.passes.context import Context
from tfrewrite.passes.repairs.repair_builder import RepairBuilder
from tfrewrite.passes.repairs.tracer import Tracer
from tfrewrite.passes.whole_model.duplicate_variables import read_restored_duplicates
from tfrewrite.support import tf_private


def narrow_interface(module: Module, context: Context) -> bool:
    """Makes int32 of each integer or bool input and output whose type the target lacks.

    Before: ids: int64 -> model
    After:  ids: int32 -> Cast -> model
    """
    (signature,), types = module.signatures.values(), context.can.interface_types or ()
    old = {name: module.tensor(port.tensor) for name, port in (signature.outputs | signature.inputs).items()}
    narrowed = {n: v for n, v in old.items() if v.dtype.name not in types and (v.dtype.is_integer or v.dtype.is_bool)}
    for name, value in narrowed.items():
        module.narrowed_ports[name] = value.dtype
        module.notes.warn(f"'{name}' is int32 for this target, and not {value.dtype.name}. Its values must fit.")
    for port in (port for name, port in signature.inputs.items() if name in narrowed):
        value = module.tensor(port.tensor)
        b = Builder.replacing(module, value.node)
        fed = b.op("Placeholder", dtype=tf.int32, shape=value.shape)
        fed.declared = value.shape
        b.infer(fed.node)
        value.node.replace_with([b.cast(fed, value.dtype)])
        module.graph.exit.set_input(module.pinned[port.tensor], fed)
        module.graph.rename(fed.node, value.node.name)
    for port in (port for name, port in signature.outputs.items() if name in narrowed):
        value = module.tensor(port.tensor)
        module.graph.exit.set_input(
            module.pinned[port.tensor], Builder.replacing(module, value.node).cast(value, tf.int32)
        )
    if narrowed:
        module.has_new_interface = True
        read_restored_duplicates(module, context)
    return bool(narrowed)


def narrow_int64(module: Module, context: Context) -> bool:
    """Computes in int32 each op whose operands and results are proved to fit. The others stay, and are reported.

    Before: Gather(x, ArgMax[int64](scores) + 1)
    After:  Gather(x, ArgMax[int32](scores) + 1)
    """
    if not any(value.dtype == tf.int64 for node in module.walk() for value in node.outputs):
        return False
    clones.inline_calls(module.graph, module.graph.ordered(module.roots()))
    Inference(module).infer_body(module.graph)
    nodes, intervals, folding = module.graph.ordered(module.roots()), Intervals(), Folding(context.options.time_limit)
    small = {v for node in nodes for v in node.outputs if v.dtype == tf.int64 and intervals.of(v).fits(tf.int32)}
    narrow: dict[Value, Value] = {}
    for node in nodes:
        wide = [value for value in (*node.inputs, *node.outputs) if value.dtype == tf.int64]
        if not wide or not all(value in small or value in narrow for value in wide) or not _takes_int32(node):
            continue
        b = RepairBuilder.at(module, node, folding, Tracer(context), context)
        inputs = [narrow.get(v) or b.cast(v, tf.int32) if v.dtype == tf.int64 else v for v in node.inputs]
        if node.op == "Const":
            results = [b.constant(tf.make_ndarray(node.attr("value")), tf.int32)]
        else:
            results = b.like(node, inputs, tf.int64, tf.int32)
        widened = [new if old.dtype == new.dtype else _widened(b, new) for old, new in zip(node.outputs, results)]
        narrow.update((wider, new) for wider, new in zip(widened, results) if wider is not new)
        node.replace_with(widened)
    return True


def _widened(b: Builder, value: Value) -> Value:
    return b.node("Cast", value, DstT=tf.int64).outputs[0]


def _takes_int32(node: Node) -> bool:
    op_def = tf_private.op_def(node.op)
    if node.bodies or op_def is None or op_def.is_stateful or node.op in ("Bitcast", "Placeholder"):
        return False
    arguments = (*op_def.input_arg, *op_def.output_arg)
    choices = [attr.allowed_values.list.type for attr in op_def.attr if node.attr(attr.name) is tf.int64]
    is_fixed = any(arg.type == tf.int64.as_datatype_enum or arg.type_list_attr for arg in arguments)
    return not is_fixed and all(not each or tf.int32.as_datatype_enum in each for each in choices)
