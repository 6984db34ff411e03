"""The values of a SavedModel's variables. They stay on disk until one is asked for."""

from __future__ import annotations

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf.trackable_object_graph_pb2 import TrackableObjectGraph

from tfrewrite.ir import attrs, traits
from tfrewrite.ir.analysis.constants import as_converted, as_converted_in_loops
from tfrewrite.ir.graph import Node, Value
from tfrewrite.ir.graph_reader import Reader
from tfrewrite.ir.model import SavedModel
from tfrewrite.ir.module import Module

OBJECT_GRAPH_KEY = "_CHECKPOINTABLE_OBJECT_GRAPH"
_RESTORING_OPS = ("RestoreV2", "Restore", "RestoreSlice")


class _Entry(NamedTuple):
    key: str
    part: str = ""
    """For one part of a partitioned variable, as in "10 4 0,5:-": the whole shape, then each axis's start and size."""


class Checkpoint:
    """Variables are named as their nodes in the original top-level graph."""

    def __init__(self, saved_model: SavedModel) -> None:
        self._meta_graph = saved_model.meta_graph
        self._path = str(saved_model.folder / "variables" / "variables")

    def holds(self, name: str) -> bool:
        return name in self._entries or name in self.keys_by_object

    def restores(self, name: str) -> bool:
        """Whether the saver does, which is all that a loader without the object graph has."""
        return name in self._entries

    def read(self, name: str) -> np.ndarray | None:
        """None if the checkpoint does not hold it, or is damaged."""
        try:
            entry = self._entries.get(name) or _Entry(self.keys_by_object[name])
            array = np.asarray(self._reader.get_tensor(entry.key))
        except (KeyError, ValueError, RuntimeError, tf.errors.OpError):
            return None
        return array[tuple(map(_extent, entry.part.split()[-1].split(":")))] if entry.part else array

    def restored(self, value: Value) -> np.ndarray | None:
        """What an output of the saver's RestoreV2 holds. None for any other value."""
        entries = _entries_of(value.node) if value.node.op in _RESTORING_OPS else []
        try:
            return np.asarray(self._reader.get_tensor(entries[value.index].key))
        except (IndexError, ValueError, RuntimeError, tf.errors.OpError):
            return None

    @cached_property
    def _reader(self) -> Any:
        return tf.train.load_checkpoint(self._path)

    @cached_property
    def _entries(self) -> dict[str, _Entry]:
        """Only the saver's own ops say which key goes into which variable."""
        graph_def = self._meta_graph.graph_def
        reader = Reader(graph_def)
        graph = reader.module.graph
        functions = {function.signature.name: function for function in graph_def.library.function}
        reader.expand([node for node in graph.nodes.values() if node.op in traits.CALLS and _restores(node, functions)])
        saver = graph.nodes.get(self._meta_graph.saver_def.restore_op_name)
        entries, listed = {}, dict[Node, list[_Entry]]()
        for node in graph.walk([saver] if saver else []):
            if node.op in ("AssignVariableOp", "Assign"):
                variable, value = map(as_converted, node.inputs)
                if value.node.op in _RESTORING_OPS:
                    if value.node not in listed:
                        listed[value.node] = _entries_of(value.node)
                    if listed[value.node]:
                        entries[variable.node.name] = listed[value.node][value.index]
        return entries

    @cached_property
    def keys_by_object(self) -> dict[str, str]:
        """A model may have no saver. A signature's call takes the objects that its function is bound to."""
        objects = self._meta_graph.object_graph_def
        if not objects.nodes:
            return {}
        stored = TrackableObjectGraph.FromString(self._reader.get_tensor(OBJECT_GRAPH_KEY)).nodes
        same, pending = {0: 0}, [0]
        while pending:
            number = pending.pop()
            named = {child.local_name: child.node_id for child in stored[same[number]].children}
            for child in objects.nodes[number].children:
                if child.local_name in named and child.node_id not in same:
                    same[child.node_id] = named[child.local_name]
                    pending.append(child.node_id)
        keys = {}
        for node in self._meta_graph.graph_def.node:
            if node.op in traits.CALLS and (function := objects.concrete_functions.get(node.attr["f"].func.name)):
                inputs = [name for name in node.input if not name.startswith("^")]
                for name, number in zip(reversed(inputs), reversed(function.bound_inputs)):
                    for each in stored[same[number]].attributes if number in same else ():
                        if each.name == "VARIABLE_VALUE":
                            keys[name] = each.checkpoint_key
        return keys


class FrozenVariables:
    """The variables that no signature writes, of which the converter makes constants."""

    def __init__(self, module: Module, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint
        writes = (node for node in module.walk() if traits.writes_variable(node.op))
        self._written = {as_converted_in_loops(node.inputs[0]).node for node in writes}

    def includes(self, variable: Node) -> bool:
        return variable not in self._written

    def read(self, variable: Node) -> np.ndarray | None:
        return self._checkpoint.read(variable.origin.name)


def _entries_of(restore: Node) -> list[_Entry]:
    sources = [as_converted(value).node for value in restore.inputs[1:]]
    if any(node.op != "Const" for node in sources):
        return []
    columns = (np.ravel(tf.make_ndarray(node.attr("value"))) for node in sources)
    return [_Entry(*(text.decode(errors="replace") for text in row)) for row in zip(*columns)]


def _extent(text: str) -> slice:
    if text == "-":
        return slice(None)
    start, size = map(int, text.split(","))
    return slice(start, start + size)


def _restores(call: Node, functions: dict[str, Any]) -> bool:
    pending, seen = [call.attr("f")], set()
    while pending:
        if (name := pending.pop()) in functions and name not in seen:
            seen.add(name)
            pending += (found for proto in functions[name].node_def for found in attrs.functions_named(proto))
        elif name in _RESTORING_OPS:
            return True
    return False
