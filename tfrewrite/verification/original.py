"""What the original's graph says about how to feed it and how to compare its answers."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import tensorflow as tf

from tfrewrite.ir import calls, traits
from tfrewrite.ir.analysis.dependence import outputs_affected_by
from tfrewrite.ir.analysis.input_shapes import clues_for, compared_numbers
from tfrewrite.ir.analysis.size_solver import SizeSolver
from tfrewrite.ir.graph import Node
from tfrewrite.ir.model import Model
from tfrewrite.ir.module import Module, Port, Signature, split_tensor_name
from tfrewrite.verification.feeds import Generator

_MAX_WORDS = 24
_MAX_THRESHOLDS = 8
_NO_STATE = (*traits.READ_VARIABLES, *traits.VARIABLES, "Assert", "Print", "PrintV2", "CheckNumerics", "XlaCallModule")
_LOCAL_STATE = ("TensorArray", "Stack", "HashTable", "LookupTableFind", "LookupTableSize")
_SELECTING = ("Where", "NonMaxSuppression", "CombinedNonMaxSuppression", "DynamicPartition", "CTC")
_SATURATING = ("Sigmoid", "Tanh", "Softmax", "Exp", "Erf", "Softsign", "XlaCallModule")
_CHOOSING = ("ArgMax", "ArgMin", "TopKV2", "Multinomial", "StatelessMultinomial")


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
    is_changed = module.has_lost_inputs or {"_Arg", "LegacyFedInput"} & set(ops.values())
    return None if is_changed else replace(source, signatures=signatures)


@dataclass(frozen=True)
class Character:
    """What decides how the answers of a model can be compared. Outputs are named as (signature, output)."""

    has_state: bool
    """Whether a call may change the answer of the next, randomness aside."""
    has_choices: bool
    """Whether it has a loop or a branch."""
    has_selections: bool
    """Whether the size of a tensor may depend on values."""
    random_op: str | None
    random_outputs: frozenset[tuple[str, str]]
    decoded_outputs: frozenset[tuple[str, str]]
    """Those that follow from choices that a loop makes one after another."""
    ranked_outputs: frozenset[tuple[str, str]]
    """Those that follow from the order of scores which may saturate, and then tie."""


def character(module: Module) -> Character:
    nodes, in_frames = list(module.walk()), calls.nodes_in_frames(module.graph)

    def is_random(node: Node) -> bool:
        return traits.is_random(node.op) or node.op == "Timestamp"

    def decodes(node: Node) -> bool:
        return node.op.startswith("CTC") or (node.op in _CHOOSING and (node in in_frames or _is_in_loop(node)))

    def ranks(node: Node) -> bool:
        return node.op in _CHOOSING or "NonMaxSuppression" in node.op or node.op.startswith("CTC")

    effects = (node for node in nodes if not node.bodies and calls.has_effects(node, harmless=_NO_STATE))
    return Character(
        has_state=any(not is_random(node) and not node.op.startswith(_LOCAL_STATE) for node in effects),
        has_choices=any(
            node.op in ("Switch", "Select", "SelectV2") or (node.bodies and not calls.is_call(node)) for node in nodes
        ),
        has_selections=any(node.op.startswith(_SELECTING) for node in nodes),
        random_op=next((f"{node.op} {node.origin}" for node in nodes if is_random(node)), None),
        random_outputs=outputs_affected_by(module, is_random),
        decoded_outputs=outputs_affected_by(module, decodes),
        ranked_outputs=outputs_affected_by(module, ranks)
        if any(node.op in _SATURATING for node in nodes)
        else frozenset(),
    )


def _is_in_loop(node: Node) -> bool:
    owner = node.body.owner
    return owner is not None and (calls.is_loop(owner) or _is_in_loop(owner))


def thresholds(module: Module) -> tuple[float, ...]:
    """The constants that scalars are compared with, since those decide branches and end loops."""
    numbers = (
        number
        for node in module.walk()
        if node.outputs[:1] and node.outputs[0].rank == 0
        for number in compared_numbers(node)
    )
    return tuple(dict.fromkeys(numbers))[:_MAX_THRESHOLDS]


def weight_bytes(module: Module) -> int:
    shapes = (
        n.attr("shape") if n.op in traits.VARIABLES else n.outputs[0].shape
        for n in module.walk()
        if n.op in ("Const", *traits.VARIABLES)
    )
    return 4 * sum(math.prod(size or 1 for size in shape or ()) for shape in shapes)


def generator(module: Module, key: str, wanted: Signature, vocabulary: tuple[bytes, ...] = ()) -> Generator:
    """`wanted` is the result's signature, whose shapes may be narrower."""
    clues = clues_for(module, module.signatures[key])
    clues = {name: replace(clues[name], shape=port.shape) for name, port in wanted.inputs.items()}
    dtypes = {name: port.dtype for name, port in wanted.inputs.items()}
    words = (vocabulary or _words(module)) if tf.string in dtypes.values() else ()
    has_loops = any(node.op in (*traits.LOOPS, "Enter", "XlaCallModule") for node in module.walk())
    return Generator(key, dtypes, clues, words, SizeSolver(module, module.signatures[key]), has_loops, _keys(module))


def _keys(module: Module) -> tuple[int, ...]:
    """Some integers of each constant that may fill a table."""
    functions = (each.node_def for each in module.source.library.function)
    nodes = [node for nodes in (module.source.node, *functions) for node in nodes]
    if not any(node.op.startswith("LookupTableFind") for node in nodes):
        return ()
    tensors = (node.attr["value"].tensor for node in nodes if node.op == "Const" and "value" in node.attr)
    lists = (each for each in tensors if each.dtype in (tf.int64, tf.int32) and len(each.tensor_shape.dim) == 1)
    return tuple(sorted({int(key) for each in lists for key in tf.make_ndarray(each)[:_MAX_WORDS]}))


def _words(module: Module) -> tuple[bytes, ...]:
    """Text that the model holds, such as a vocabulary, is text that it tells apart."""
    library = module.source.library.function
    nodes = (node for nodes in (module.source.node, *(each.node_def for each in library)) for node in nodes)
    tensors = (node.attr["value"].tensor for node in nodes if node.op == "Const" and "value" in node.attr)
    lists = (each.string_val for each in tensors if len(each.string_val) > 1 or each.tensor_shape.dim)
    words = (word for each in lists for word in each[:_MAX_WORDS] if 0 < len(word) < 40 and not set(word) & set(b"/\0"))
    return tuple(sorted(set(words))[:_MAX_WORDS])
