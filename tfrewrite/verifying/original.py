"""The original model, as the reference that a result is held against."""

from __future__ import annotations

from dataclasses import replace

import tensorflow as tf

from tfrewrite.ir import calls, traits
from tfrewrite.ir.analysis.input_shapes import clues_for
from tfrewrite.ir.model import Model
from tfrewrite.ir.module import Module, Port, Signature, split_tensor_name
from tfrewrite.verifying.feeds import Generator

_MAX_WORDS = 24
_NO_STATE = (
    "ReadVariableOp",
    "ResourceGather",
    "VarHandleOp",
    "VariableV2",
    "Assert",
    "HashTableV2",
    "LookupTableFindV2",
)


def untouched(source: Model, module: Module) -> Model | None:
    """The user's own graph with the module's signatures, unless these name something inside a function."""
    ops = {node.name: node.op for node in source.graph_def.node}

    def own(name: str, port: Port, stored: dict[str, Port]) -> Port | None:
        node, index = split_tensor_name(name)
        if name in stored:
            return replace(port, tensor=stored[name].tensor)
        if node in ops:  # a cut at a node's second output has become a node of its own
            return replace(port, tensor=f"{node}:{index}")
        return None

    signatures = {}
    for key, signature in module.signatures.items():
        stored = source.signatures.get(key, Signature({}, {}))
        inputs = {name: own(name, port, stored.inputs) for name, port in signature.inputs.items()}
        outputs = {name: own(name, port, stored.outputs) for name, port in signature.outputs.items()}
        if None in (*inputs.values(), *outputs.values()):
            return None
        signatures[key] = Signature(inputs, outputs, signature.controls)  # type: ignore[arg-type]
    return None if {"_Arg", "LegacyFedInput"} & set(ops.values()) else replace(source, signatures=signatures)


def has_state(module: Module) -> bool:
    """Whether a call may change the answer of the next."""
    return any(not node.bodies and calls.has_effects(node, harmless=_NO_STATE) for node in module.walk())


def random_op(module: Module) -> str | None:
    nodes = (node for node in module.walk() if traits.is_random(node.op) or node.op in ("Timestamp", "RngReadAndSkip"))
    return next((f"{node.op} {node.origin}" for node in nodes), None)


def generator(module: Module, key: str, wanted: Signature) -> Generator:
    """`wanted` is the result's signature, whose shapes may be narrower."""
    clues = clues_for(module, module.signatures[key])
    clues = {name: replace(clues[name], shape=port.shape) for name, port in wanted.inputs.items()}
    dtypes = {name: port.dtype for name, port in wanted.inputs.items()}
    return Generator(key, dtypes, clues, _words(module) if tf.string in dtypes.values() else ())


def _words(module: Module) -> tuple[bytes, ...]:
    """Text that the model holds, such as a vocabulary, is text that it tells apart."""
    library = module.source.library.function
    nodes = (node for nodes in (module.source.node, *(each.node_def for each in library)) for node in nodes)
    tensors = (node.attr["value"].tensor for node in nodes if node.op == "Const" and "value" in node.attr)
    lists = (each.string_val for each in tensors if len(each.string_val) > 1 or each.tensor_shape.dim)
    words = (word for each in lists for word in each[:_MAX_WORDS] if 0 < len(word) < 40 and b"/" not in word)
    return tuple(sorted(set(words))[:_MAX_WORDS])
