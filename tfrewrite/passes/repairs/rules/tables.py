"""Lookups in tables whose contents are known. LiteRT's own tables go from string to int64 and back, and no further."""

from __future__ import annotations

import contextlib
import hashlib
from typing import Any

import numpy as np
import tensorflow as tf

from tfrewrite.ir.analysis import tables
from tfrewrite.ir.graph import Node, Value
from tfrewrite.ops import Tensor
from tfrewrite.ops import indexing as ix
from tfrewrite.ops.shapes import size_of
from tfrewrite.passes.repairs.repair_builder import RepairBuilder
from tfrewrite.passes.rule import RuleSet
from tfrewrite.support.diagnostics import Declined

RULES = RuleSet()

_BUILTIN_TYPES = ((tf.string, tf.int64), (tf.int64, tf.string))
_KNOWN = "Constants, the checkpoint or an asset fill the table, and nothing else writes it."


def _is_builtin(known: tables.Tables, handle: Value) -> bool:
    """Whether the converter makes a builtin table of it."""
    if (table := tables.table_behind(handle)) is None or table.op != "HashTableV2":
        return False
    has_its_types = (table.attr("key_dtype"), table.attr("value_dtype")) in _BUILTIN_TYPES
    return has_its_types and all(writer.op == "LookupTableImportV2" for writer in known.writers(table))


def contents(b: RepairBuilder, handle: Value) -> tables.Table:
    try:
        return b.context.tables.read(handle)  # type: ignore[union-attr]
    except tables.UnknownTable as reason:
        raise Declined(str(reason)) from None


@RULES.add(
    *tables.SIZES,
    action="replaced by a constant, or made a scalar",
    when="LiteRT's own op answers with a vector. The size is a constant if the table's contents are known.",
)
def lookup_table_size(b: RepairBuilder, node: Node, handle: Value) -> Value | None:
    with contextlib.suppress(Declined):
        return b.constant(len(contents(b, handle).keys), tf.int64) if b.context.tables else None
    if all(user.op == "Reshape" for user in node.outputs[0].users):
        return None
    # The converter takes the size for a scalar, and would drop a Reshape to one.
    return b.op("Max", b.concat([b.reshape(b.like(node, [handle])[0], [1]), [0]]), 0)


@RULES.add(*tables.FINDS, action="replaced by a bisection, or for strings by a builtin table", when=_KNOWN)
def lookup_table_find(b: RepairBuilder, node: Node, handle: Value, wanted: Value, default: Value) -> Any:
    if b.context.tables is None or _is_builtin(b.context.tables, handle):
        return None
    table = contents(b, handle)
    if wanted.dtype == tf.string and default.dtype == tf.int64 and table.values.ndim == 1 and default.rank == 0:
        return _builtin_lookup(b, table.keys, table.values, wanted, default)
    if wanted.dtype == tf.string:
        places = _builtin_lookup(b, table.keys, np.arange(len(table.keys)), wanted, b.constant(-1, tf.int64))
    else:
        places = integer_places(b, table.keys, wanted)
    if default.dtype != tf.string:
        return numbers_at(b, table.values, places, default)
    if table.values.ndim > 1 or default.rank != 0:
        raise Declined("its table holds vectors of strings, or each key has a default of its own")
    return _builtin_lookup(b, np.arange(len(table.keys)), table.values, b.cast(places, tf.int64), default)


def integer_places(b: RepairBuilder, keys: np.ndarray, wanted: Value) -> Any:
    return b.trace(_places, b.constant(keys, wanted.dtype), wanted)[0]


def numbers_at(b: RepairBuilder, values: np.ndarray, places: Value, default: Value) -> Any:
    """The default where the place is -1."""
    if default.dtype == tf.float32 and np.isinf(values).any():  # the converter would make those finite
        bits = numbers_at(b, values.view(np.int32), places, b.op("Bitcast", default, type=tf.int32))
        return b.op("Bitcast", bits, type=tf.float32)
    return b.trace(_values_at, b.constant(values, default.dtype), places, default)[0]


def _places(keys: Tensor, wanted: Tensor) -> Tensor:
    """-1 for a key that is missing."""
    places = ix.flat(ix.search(tf.expand_dims(keys, 0), tf.expand_dims(ix.flat(wanted), 0)))
    is_there = (places < size_of(keys)) & tf.equal(tf.gather(ix.with_spare_row(keys), places), ix.flat(wanted))
    return tf.reshape(tf.where(is_there, places, -1), tf.shape(wanted))


def _values_at(values: Tensor, places: Tensor, default: Tensor) -> Tensor:
    places = tf.cast(places, tf.int32)
    found = tf.gather(ix.with_spare_row(values), tf.maximum(places, 0))
    return tf.where(places >= 0 if values.shape.rank == 1 else tf.expand_dims(places, -1) >= 0, found, default)


def _builtin_lookup(b: RepairBuilder, keys: np.ndarray, values: np.ndarray, wanted: Value, default: Value) -> Value:
    """The table is filled where it is read, so no loader has to know of it. Only the first filling does any work."""
    name = hashlib.sha256(repr((keys.tolist(), values.tolist())).encode()).hexdigest()
    handle = b.op("HashTableV2", shared_name=f"table_{name}", key_dtype=wanted.dtype, value_dtype=default.dtype)
    b.wait_for(
        [b.node("LookupTableImportV2", handle, b.constant(keys, wanted.dtype), b.constant(values, default.dtype))]
    )
    found = b.op("LookupTableFindV2", handle, wanted, default)
    return b.reshape(found, b.shape(wanted))
