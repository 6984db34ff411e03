"""What a lookup table holds, whether constants, the checkpoint or a text file among the assets fill it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf.meta_graph_pb2 import AssetFileDef

from tfrewrite.ir.analysis import vocabularies
from tfrewrite.ir.analysis.constants import Constants, as_converted_in_loops
from tfrewrite.ir.analysis.inference import infer_shapes
from tfrewrite.ir.analysis.variables import Checkpoint
from tfrewrite.ir.graph import Node, Value
from tfrewrite.ir.graph_reader import Reader
from tfrewrite.ir.model import Model
from tfrewrite.ir.module import Module, split_tensor_name

FINDS = ("LookupTableFind", "LookupTableFindV2")
SIZES = ("LookupTableSize", "LookupTableSizeV2")
_WRITING_PREFIXES = ("InitializeTable", "LookupTableImport", "LookupTableInsert", "LookupTableRemove")
_INIT_SIGNATURE = "__saved_model_init_op"


class UnknownTable(Exception):
    """The message says why, as the end of a sentence."""


@dataclass(frozen=True)
class Table:
    keys: np.ndarray
    """Distinct and in ascending order. Strings are bytes in an array of objects."""
    values: np.ndarray
    """A scalar or a vector for each key."""
    writers: tuple[Node, ...]
    """The nodes that fill it, in the model as it was read."""


def writes_table(node: Node) -> bool:
    """The table is then the first input."""
    return node.op.startswith(_WRITING_PREFIXES)


def table_behind(handle: Value) -> Node | None:
    node = as_converted_in_loops(handle).node
    return node if "HashTable" in node.op else None


def is_mutable(table: Node) -> bool:
    return "Mutable" in table.op


def identity(table: Node) -> Hashable:
    """Equal for the nodes that stand for one table, in any copy of the graph."""
    return (table.attr("container"), name) if (name := table.attr("shared_name")) else table.origin


def outermost_caller(node: Node) -> Node:
    while node.body.owner:
        node = node.body.owner
    return node


class Tables:
    """Looks at the whole model, since the initializers and the saver are no part of any signature."""

    def __init__(self, model: Model, checkpoint: Checkpoint | None, seconds: float) -> None:
        self._model, self._checkpoint, self._seconds = model, checkpoint, seconds
        self._known: dict[Hashable, Table] = {}

    def read(self, handle: Value) -> Table:
        """What the table holds whenever a signature runs. Raises UnknownTable."""
        if (table := table_behind(handle)) is None:
            raise UnknownTable("its table is chosen at run time")
        if identity(table) not in self._known:
            self._known[identity(table)] = self._read(table)
        return self._known[identity(table)]

    def already_read(self, table: Node) -> Table | None:
        return self._known.get(identity(table))

    def writers(self, table: Node) -> list[Node]:
        return self._writers.get(identity(table), [])

    def _read(self, table: Node) -> Table:
        writers = self.writers(table)
        if not writers:
            raise UnknownTable("nothing in the model fills its table")
        if is_mutable(table):
            # Loading restores the checkpoint, and then runs the initializers.
            order = {node: place for place, node in enumerate(self._run_by_loading)}
            if None in self._writers or not all(outermost_caller(each) in order for each in writers):
                raise UnknownTable("the model writes its table as it runs")
            writers = sorted(writers, key=lambda each: order[outermost_caller(each)])
        entries: dict[Any, Any] = {}
        for writer in writers:
            keys, values = self._written_by(writer, table)
            pairs = list(zip(keys.tolist(), values.tolist()))
            new = dict(pairs)
            if not is_mutable(table) and (new != (entries or new) or any(new[k] != v == v for k, v in pairs)):
                raise UnknownTable("its table is given two values for one key")
            entries = entries | new if "Insert" in writer.op else new
        ordered = sorted(entries)
        keys = np.array(ordered, table.attr("key_dtype").as_numpy_dtype)
        values = np.array([entries[key] for key in ordered], table.attr("value_dtype").as_numpy_dtype)
        return Table(keys, values.reshape(len(ordered), *_value_shape(table)), tuple(writers))

    def _written_by(self, writer: Node, table: Node) -> tuple[np.ndarray, np.ndarray]:
        if "TextFile" in writer.op:
            try:
                return vocabularies.read(self._asset(writer.inputs[1]), writer, table)
            except (OSError, ValueError, OverflowError) as error:
                raise UnknownTable(f"the file that fills its table cannot be read: {error}") from None
        if len(writer.inputs) != 3:
            raise UnknownTable(f"its table is written by {writer.op}")
        keys, values = map(self._array, writer.inputs[1:])
        if values.size != keys.size * np.prod(_value_shape(table)):
            raise UnknownTable("its table does not have one value for each scalar key")
        keys, values = keys.ravel(), values.reshape(keys.size, *_value_shape(table))
        if "Dense" in table.op:  # saved with its free buckets, whose keys are the table's operands
            table = table_behind(writer.inputs[0]) or table
            is_used = ~np.isin(keys, [self._array(each) for each in table.inputs])
            return keys[is_used], values[is_used]
        return keys, values

    def _array(self, value: Value) -> np.ndarray:
        array = self._checkpoint.restored(as_converted_in_loops(value)) if self._checkpoint else None
        if array is None and (array := self._constants.array(value)) is None:
            raise UnknownTable("what fills its table is not constant")
        return np.asarray(array)

    def _asset(self, filename: Value) -> Path:
        """No other file is read, since a model must not make the rewrite copy any file of this machine into it."""
        node = as_converted_in_loops(filename).node
        if node.op == "ReadVariableOp":  # TF2 keeps the path in a variable
            users = as_converted_in_loops(node.inputs[0]).users
            node = next((each.inputs[1].source().node for each in users if each.op == "AssignVariableOp"), node)
        name = self._assets.get(node.name) if node.body.owner is None else None
        if name is None or self._model.saved_model is None or Path(name).is_absolute() or ".." in Path(name).parts:
            raise UnknownTable("its table is filled from a file that is not among the model's assets")
        return self._model.saved_model.folder / "assets" / name

    @cached_property
    def _assets(self) -> dict[str, str]:
        """File names, by the node that loading feeds with the path."""
        if self._model.saved_model is None:
            return {}
        meta_graph = self._model.saved_model.meta_graph
        listed = meta_graph.collection_def.get("saved_model_assets")
        older = (AssetFileDef.FromString(each.value) for each in (listed.any_list.value if listed else ()))
        return {
            split_tensor_name(each.tensor_info.name)[0]: each.filename for each in (*meta_graph.asset_file_def, *older)
        }

    @cached_property
    def _run_by_loading(self) -> list[Node]:
        if self._model.saved_model is None:
            return []
        meta_graph, graph = self._model.saved_model.meta_graph, self._source.graph
        names = [meta_graph.saver_def.restore_op_name]
        if _INIT_SIGNATURE in meta_graph.signature_def:
            names += [each.name for each in meta_graph.signature_def[_INIT_SIGNATURE].outputs.values()]
        for key in ("saved_model_main_op", "legacy_init_op"):
            names += meta_graph.collection_def[key].node_list.value if key in meta_graph.collection_def else ()
        return graph.ordered(filter(None, (graph.nodes.get(split_tensor_name(name)[0]) for name in names)))

    @cached_property
    def _source(self) -> Module:
        reader = Reader(self._model.graph_def)
        reader.expand(list(reader.module.graph.nodes.values()))
        return reader.module

    @cached_property
    def _constants(self) -> Constants:
        infer_shapes(self._source)
        return Constants(as_converted_in_loops, self._seconds)

    @cached_property
    def _writers(self) -> dict[Hashable, list[Node]]:
        """By table. Under None are those whose table is not known."""
        found = defaultdict(list)
        for node in filter(writes_table, self._source.graph.walk()):
            table = table_behind(node.inputs[0])
            found[table and identity(table)].append(node)
        return dict(found)


def _value_shape(table: Node) -> tuple[int, ...]:
    return tuple(tf.TensorShape(table.attr("value_shape", ())).as_list())
