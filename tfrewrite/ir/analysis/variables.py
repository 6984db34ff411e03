"""Which variables a SavedModel restores, and what they then hold."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
import tensorflow as tf

from tfrewrite.ir import attrs, calls
from tfrewrite.ir.analysis.constants import as_converted, as_converted_in_loops
from tfrewrite.ir.graph import Node
from tfrewrite.ir.model import SavedModel
from tfrewrite.ir.module import Module
from tfrewrite.ir.reading import Reader

_WRITING_OPS = ("Assign", "Scatter", "ResourceScatter", "ResourceApply", "ResourceSparseApply", "ResourceStridedSlice")


def checkpoint_keys(module: Module) -> dict[str, str]:
    """For each variable's node, by name, the key that the saver reads into it."""
    reader = Reader(module.source)
    graph = reader.module.graph
    functions = {function.signature.name: function for function in module.source.library.function}
    restoring = [node for node in graph.nodes.values() if node.op in calls.CALLS and _restores(node, functions)]
    reader.expand(restoring)
    keys, names = {}, dict[Node, Any]()
    for node in graph.walk():
        if node.op not in ("AssignVariableOp", "Assign"):
            continue
        variable, value = map(as_converted, node.inputs)
        if value.node.op == "RestoreV2" and (listed := as_converted(value.node.inputs[1]).node).op == "Const":
            if listed not in names:
                names[listed] = tf.make_ndarray(listed.attr("value"))
            keys[variable.node.name] = names[listed][value.index].decode(errors="replace")
    return keys


def _restores(call: Node, functions: dict[str, Any]) -> bool:
    pending, seen = [call.attr("f")], set()
    while pending:
        if (name := pending.pop()) in functions and name not in seen:
            seen.add(name)
            pending += (found for proto in functions[name].node_def for found in attrs.functions_named(proto))
        elif name == "RestoreV2":
            return True
    return False


class FrozenVariables:
    """The variables that no signature writes, of which the converter makes constants. Reads only when asked."""

    def __init__(self, module: Module, saved_model: SavedModel) -> None:
        self._module = module
        self._path = str(saved_model.folder / "variables" / "variables")
        writes = (node for node in module.walk() if node.op.startswith(_WRITING_OPS))
        self._written = {as_converted_in_loops(node.inputs[0]).node for node in writes}

    @cached_property
    def _keys(self) -> dict[str, str]:
        return checkpoint_keys(self._module)

    @cached_property
    def _reader(self) -> Any:
        return tf.train.load_checkpoint(self._path)

    def includes(self, variable: Node) -> bool:
        return variable not in self._written

    def read(self, variable: Node) -> np.ndarray | None:
        try:
            return np.asarray(self._reader.get_tensor(self._keys[variable.origin.name]))
        except (KeyError, ValueError, RuntimeError, tf.errors.OpError):  # whoever loads the model reports that
            return None
