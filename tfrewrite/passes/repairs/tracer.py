"""Traces a plain TensorFlow function, and splices its graph into a body."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf

from tfrewrite.ir import clones, journal
from tfrewrite.ir.builder import Builder
from tfrewrite.ir.graph import Node, Value, legal_name
from tfrewrite.ir.graph_reader import Reader
from tfrewrite.ir.module import Module, Port, Signature, split_tensor_name
from tfrewrite.passes.cleanup.dead_code import remove_dead_code
from tfrewrite.passes.context import Context
from tfrewrite.passes.runner import run_passes
from tfrewrite.support.diagnostics import Declined

Argument = Any
"""What a function is traced for: a TensorSpec, or one constant as a NumPy array."""


class Tracer:
    """Traces a function once for each set of arguments."""

    def __init__(self, context: Context, autograph: bool = False) -> None:
        self._autograph = autograph
        # Whether the model keeps a list of its own says nothing about the lists of a rule.
        self._context = replace(context, options=replace(context.options, allow_tensorlist_pass_through=False))
        self._traces: dict[object, Module | None] = {}

    def trace(
        self, function: Callable[..., Any], arguments: Sequence[Any], keywords: Mapping[str, Any]
    ) -> Module | None:
        """`arguments` may hold lists. The module has no list op left. None if the function returns None."""
        described = (each if isinstance(each, tf.TensorSpec) else _identity(each) for each in _flat(arguments))
        lengths = (len(each) if isinstance(each, list) else None for each in arguments)
        key = (
            function,
            repr({k: _identity(v) if isinstance(v, np.ndarray) else v for k, v in keywords.items()}),
            tuple(lengths),
            tuple(described),
        )
        if key not in self._traces:
            with journal.suspended():
                self._traces[key] = self._trace(function, arguments, keywords)
        return self._traces[key]

    def _trace(
        self, function: Callable[..., Any], arguments: Sequence[Any], keywords: Mapping[str, Any]
    ) -> Module | None:
        def call(*fed: Any) -> list[Any]:
            tensors = iter(fed)
            operands = tf.nest.map_structure(
                lambda each: next(tensors) if isinstance(each, tf.TensorSpec) else tf.constant(each), list(arguments)
            )
            results = function(*operands, **keywords)
            return [] if results is None else [tf.identity(each) for each in tf.nest.flatten(results)]

        specs = [each for each in _flat(arguments) if isinstance(each, tf.TensorSpec)]
        with tf.init_scope():
            traced = tf.function(call, autograph=self._autograph).get_concrete_function(*specs)
        if not traced.outputs:
            return None
        if any(each.dtype == tf.resource for each in traced.captured_inputs):
            raise Declined("its replacement uses a variable or a table from outside itself")
        module = _read(traced)
        run_passes(module, self._context.traced_passes, self._context)
        if module.notes.refused:
            raise Declined(f"its replacement has a list that cannot be lowered: {module.notes.refused[0].reason}")
        # TensorFlow numbers functions by a counter of the process, and the same model must give the same bytes.
        for node in module.walk():
            for index, body in enumerate(node.bodies):
                body.name = f"{legal_name(getattr(function, '__name__', 'rule')).replace('.', '_')}_{node.op}_{index}"
        return module


def splice(b: Builder, traced: Module, operands: Sequence[Value]) -> list[Value]:
    """`operands` stand for the arguments that were no constants."""
    (signature,) = traced.signatures.values()
    fed, results = (
        [traced.tensor(port.tensor) for port in side.values()] for side in (signature.inputs, signature.outputs)
    )
    results = [value.source() for value in results]
    values = dict(zip(fed, operands, strict=True))
    nodes = [node for node in traced.graph.ordered(value.node for value in results) if node.op != "Placeholder"]
    for copy in clones.copy_nodes(nodes, b.body, values).values():
        b.claim(copy)
    b.module.has_lowered_lists |= traced.has_lowered_lists
    return [values[value] for value in results]


def _read(traced: Any) -> Module:
    reader = Reader(traced.graph.as_graph_def())
    module = reader.module
    signature = module.signatures["rule"] = Signature({}, {})
    count = len(traced.inputs) - len(traced.captured_inputs)
    for tensor, captured in zip(traced.inputs[count:], traced.captured_inputs):
        node = module.graph.nodes[tensor.op.name]
        node.replace_with([Builder.replacing(module, node).constant(captured.numpy(), captured.dtype)])
    for ports, tensors in ((signature.inputs, traced.inputs[:count]), (signature.outputs, traced.outputs)):
        for tensor in tensors:
            name, index = split_tensor_name(tensor.name)
            ports[tensor.name] = Port(tensor.name)
            module.pin(tensor.name, module.graph.nodes[name].outputs[index])
    needed: list[Node] = module.graph.ordered(module.roots())
    reader.expand(needed)
    remove_dead_code(module.graph)
    return module


def _flat(arguments: Sequence[Any]) -> list[Argument]:
    return list(tf.nest.flatten(list(arguments)))


def _identity(array: np.ndarray) -> object:
    return array.dtype, array.shape, repr(array.tolist()) if array.dtype == object else array.tobytes()
