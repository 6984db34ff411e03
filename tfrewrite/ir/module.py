"""A whole model as passes see it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import tensorflow as tf

from tfrewrite.ir import calls
from tfrewrite.ir.attrs import shape_to_proto
from tfrewrite.ir.facts import Symbol
from tfrewrite.ir.graph import Body, Node, Value
from tfrewrite.ir.stream import Stream
from tfrewrite.support.diagnostics import Notes
from tfrewrite.support.shapes import Shape


@dataclass(frozen=True)
class Port:
    """An input or output of a signature. `tensor` is a top-level name such as "x:0"."""

    tensor: str
    dtype: tf.DType = None
    shape: Shape = None


@dataclass
class Signature:
    inputs: dict[str, Port]
    outputs: dict[str, Port]
    controls: tuple[str, ...] = ()

    def write_to(self, signature_def: Any) -> None:
        signature_def.method_name = signature_def.method_name or "tensorflow/serving/predict"
        for ports, infos in ((self.inputs, signature_def.inputs), (self.outputs, signature_def.outputs)):
            infos.clear()
            for key, port in ports.items():
                infos[key].name = port.tensor
                infos[key].dtype = port.dtype.as_datatype_enum if port.dtype else 0
                infos[key].tensor_shape.CopyFrom(shape_to_proto(port.shape))


@dataclass
class Module:
    graph: Body
    source: Any
    """The GraphDef it was read from. Its library holds the functions that no body stands for."""
    signatures: dict[str, Signature] = field(default_factory=dict)
    """The selected ones."""
    pinned: dict[str, int] = field(default_factory=dict)
    """Tensor names that must survive, each with its place among the graph's results."""
    custom_op_defs: dict[str, Any] = field(default_factory=dict)
    """The definitions that a SavedModel gives for its ops."""
    public_functions: frozenset[str] = frozenset()
    kept_functions: frozenset[str] = frozenset()
    """Those that are written unchanged, beside any rewritten copies that the graph calls."""
    lifted_functions: set[str] = field(default_factory=set)
    keeps_unused_functions: bool = False
    uses_shape_functions: bool = True
    refined_inputs: dict[str, None] = field(default_factory=dict)
    """Each input whose shape the flags narrowed, as text."""
    has_new_interface: bool = False
    """Whether the flags cut a SavedModel elsewhere than at its signatures."""
    has_lost_inputs: bool = False
    """Whether an input of the model became a constant, or was dropped since nothing reads it."""
    has_lowered_lists: bool = False
    conflicts: dict[Node, str] = field(default_factory=dict)
    """The nodes that cannot run with the shapes that were last inferred, and why."""
    stream: Stream | None = None
    """Set once the model takes its sequences block by block."""
    shape_outputs: dict[str, str] = field(default_factory=dict)
    """For each output that is padded to a fixed size, the one that holds its true shape."""
    narrowed_ports: dict[str, tf.DType] = field(default_factory=dict)
    """The inputs and outputs that have become int32, each with the original's type."""
    filled_sizes: set[Symbol] = field(default_factory=set)
    """The sizes of inputs that the original asserts not to be 0."""
    shape_cache: Any = None
    notes: Notes = field(default_factory=Notes)

    def pin(self, tensor: str, value: Value) -> None:
        """Whatever comes to compute `value` is written under this name."""
        if tensor not in self.pinned:
            self.pinned[tensor] = len(self.graph.results)
            self.graph.exit.add_input(value)

    def unpin_all(self) -> None:
        self.pinned.clear()
        self.graph.exit.set_inputs(())

    def tensor(self, name: str) -> Value:
        """An input or output of a signature."""
        return self.graph.results[self.pinned[name]]

    def roots(self, signatures: Iterable[Signature] | None = None) -> list[Node]:
        """The nodes that the selected signatures, or these, run for."""
        found = []
        for signature in self.signatures.values() if signatures is None else signatures:
            found += [self.tensor(port.tensor).node for port in signature.outputs.values()]
            found += [self.graph.nodes[name] for name in signature.controls]
        return found

    def walk(self) -> Iterator[Node]:
        """Every node that the selected signatures need, in order and through all functions."""
        return self.graph.walk(self.roots())

    def editable(self) -> list[Node]:
        """`walk` without the nodes of TF1 loops that were not raised, beside which no node can be added."""
        in_frames = calls.nodes_in_frames(self.graph)
        return [node for node in self.walk() if node not in in_frames]


def split_tensor_name(name: str) -> tuple[str, int]:
    node, colon, index = name.rpartition(":")
    return (node, int(index)) if colon and index.isascii() and index.isdigit() else (name, 0)


def tensor_name(value: Value) -> str:
    return f"{value.node.name}:{value.index}"
