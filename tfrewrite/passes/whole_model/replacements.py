"""Puts the user's own TensorFlow functions in the place of ops."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf

from tfrewrite.ir import attrs, ports
from tfrewrite.ir.analysis.constants import Folding
from tfrewrite.ir.facts import compatible
from tfrewrite.ir.graph import Node, Value
from tfrewrite.ir.module import Module, split_tensor_name
from tfrewrite.passes.cleanup.fresh_facts import update_facts
from tfrewrite.passes.context import Context
from tfrewrite.passes.repairs.repair_builder import RepairBuilder, grouped_inputs
from tfrewrite.passes.repairs.repairer import put_in_place, record
from tfrewrite.passes.repairs.tracer import Tracer
from tfrewrite.support import tf_private
from tfrewrite.support.config import user_functions
from tfrewrite.support.diagnostics import Declined, UsageError, first_line, suggest
from tfrewrite.support.shapes import TensorType
from tfrewrite.support.tf_private import registries

Functions = Mapping[str, Callable[..., Any]]

_CALLING_PYTHON = ("PyFunc", "PyFuncStateless", "EagerPyFunc")


def apply_replacements(module: Module, context: Context) -> bool:
    """Replaces each op that --replacements names by a trace of the user's function."""
    functions, present = user_functions.load(context.options.replacements), {node.op for node in module.walk()}
    for op in functions:
        if op not in present:
            module.notes.warn(f"The replacement for {op} is not used: the model has no such op.{suggest(op, present)}")
        elif not _can_run(op):
            module.notes.warn(
                f"TensorFlow cannot run {op} here, so nothing verifies that its replacement does what the op does. "
                "A verification runs the replacement in the original too."
            )
    return _replace_all(module, context, functions)


def replace_what_cannot_run(module: Module, context: Context) -> bool:
    """Replaces only the ops that TensorFlow has no kernel for, so that a wrong replacement shows in verification."""
    functions = user_functions.load(context.options.replacements)
    return _replace_all(module, context, {op: function for op, function in functions.items() if not _can_run(op)})


def _can_run(op: str) -> bool:
    return op not in _CALLING_PYTHON and registries.has_cpu_kernel(op)


def _replace_all(module: Module, context: Context, functions: Functions) -> bool:
    """Once for each of the model's own nodes, so a function may use the op that it replaces."""
    tracer, folding = Tracer(context, autograph=True), Folding(context.options.time_limit)
    nodes, conflicts = [node for node in module.editable() if node.op in functions], set(module.conflicts)
    for node in nodes:
        if node is not nodes[0] and any(x.shape is None or None in x.shape[1:] for x in node.inputs):
            update_facts(module)  # an earlier replacement may have told more
        _replace(RepairBuilder.at(module, node, folding, tracer, context), node, functions[node.op])
        record(module, node, "replaced by the user's function")
    if nodes:
        update_facts(module)
        _refuse_new_conflicts(module, nodes, conflicts)
    return bool(nodes)


def _replace(b: RepairBuilder, node: Node, function: Callable[..., Any]) -> None:
    op_def = tf_private.op_def(node.op) or b.module.custom_op_defs.get(node.op)
    operands = grouped_inputs(node, op_def)
    try:
        if any(x.dtype is None for x in node.inputs):
            raise Declined("it reads another custom op, whose type is unknown; replace that one too")
        names = tuple(dict.fromkeys(value.port.partition(":")[0] for value in node.outputs if value.port))
        if op_def is None and len(names) > 1:
            function = _by_name(function, [value.port for value in node.outputs])
        results = b.trace(function, *operands, **_keywords(node, op_def, function, len(operands))) or []
    except Exception as error:  # the user's code may raise every kind
        cause = error if isinstance(error, Declined) else f"{type(error).__name__}: {_last_line(error)}"
        raise UsageError(f"The replacement for {node.op} fails at {node.origin}: {cause}") from error
    chosen = _matched(node, op_def, results, is_by_name=op_def is None and len(names) > 1)
    for old, new in zip(node.outputs, chosen):
        wanted = TensorType((dtype := _type_wanted(old)) and dtype.name, old.shape)
        if new.dtype != (dtype or new.dtype) or not compatible(new.shape, old.shape):
            raise UsageError(
                f"The replacement for {node.op} returns {new.type} at {node.origin}, which makes {wanted}."
            )
        old.dtype = new.dtype
    put_in_place(b, node, list(chosen), set())


def _last_line(error: Exception) -> str:
    """AutoGraph puts the user's traceback before the message."""
    text = str(error).strip()
    return first_line(text.rpartition("\n\n")[2] if text.startswith("in user code") else error)


def _keywords(node: Node, op_def: Any, function: Callable[..., Any], operand_count: int) -> dict[str, Any]:
    """The attributes that the function names, or all if it takes any keyword."""
    given = {attr.name: attr.default_value for attr in op_def.attr if attr.HasField("default_value")} if op_def else {}
    given.update({name: node.raw_attr(name) for name in sorted(node.proto.attr) if not name.startswith("_")})
    parameters = list(inspect.signature(function).parameters.values())
    named = {p.name for place, p in enumerate(parameters) if place >= operand_count or p.kind is p.KEYWORD_ONLY}
    takes_all = any(each.kind is each.VAR_KEYWORD for each in parameters)
    return {
        name: tf.make_ndarray(value.tensor) if value.HasField("tensor") else attrs.decode(value)
        for name, value in given.items()
        if takes_all or name in named
    }


def _by_name(function: Callable[..., Any], wanted: list[str]) -> Callable[..., Any]:
    """Inside a function, a GraphDef names the outputs of an unknown op and does not say in which order they stand."""

    def call(*operands: Any, **keywords: Any) -> list[Any]:
        results, pairs = function(*operands, **keywords), list(map(split_tensor_name, wanted))
        if not isinstance(results, Mapping) or any(name not in results for name, _ in pairs):
            names = ", ".join(sorted({name for name, _ in pairs}))
            raise Declined(f"the model does not give the order of the op's outputs, so return a dict of {names}")
        return [tf.nest.flatten(results[name])[index] for name, index in pairs]

    call.__signature__ = inspect.signature(function)  # type: ignore[attr-defined]
    return call


def _matched(node: Node, op_def: Any, results: list[Value], is_by_name: bool) -> list[Value]:
    """One result for each output. Without the op's definition, only the outputs that are read are known."""
    places = [
        split_tensor_name(value.port)[1] if value.port and not op_def and not is_by_name else value.index
        for value in node.outputs
    ]
    stated = node.attr("_output_shapes") if not is_by_name else None
    count, is_exact = max(len(stated or ()), max(places, default=-1) + 1), bool(op_def or stated)
    if len(results) < count or (is_exact and len(results) > count):
        raise UsageError(
            f"The replacement for {node.op} returns {len(results)} results at {node.origin}, "
            f"which has {'' if is_exact else 'at least '}{count}."
        )
    return [results[place] for place in places]


def _type_wanted(value: Value) -> tf.DType:
    """That of an unknown op's output is told by those who read it."""
    for user in value.users if value.dtype is None else ():
        if op_def := tf_private.op_def(user.op):
            return ports.input_types(user, op_def)[user.inputs.index(value)]
    return value.dtype


def _refuse_new_conflicts(module: Module, replaced: list[Node], known: set[Node]) -> None:
    """Where the model states no shape for an op's output, a wrong one shows in a node behind it."""
    for node in module.walk():
        if node in module.conflicts and node not in known:
            origins = {each.origin for each in node.body.ordered([node])}
            ops = sorted({each.op for each in replaced if each.origin in origins} or {each.op for each in replaced})
            raise UsageError(
                f"The replacement for {' or '.join(ops)} returns a shape that does not fit: "
                f"at {node.op} {node.origin}, {module.conflicts[node]}"
            )
